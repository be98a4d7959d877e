// Top-k links from a file with a built-in graph. It is the port of minigcn/runtime/recommender.py.

import { formatId, respellId } from "./cells.mjs";

const SIDES = ["source", "target"];

function applyTransform(name, values) {
  if (name === "log1p") for (let i = 0; i < values.length; i++) values[i] = Math.log(1 + values[i]); // exact enough in float64
  else if (name === "sqrt") for (let i = 0; i < values.length; i++) values[i] = Math.sqrt(values[i]);
  else if (name === "exclude") values.fill(-Infinity);
}

/** Return `recommend` for one file. `readEntry` parses one entry of its metadata, if that exists. */
export async function createRecommender(ort, metadata, readEntry) {
  if (metadata.estimator !== "LinkPredictor") throw new Error("recommend needs a model that predicts links.");
  const tables = readEntry("recommender");
  if (!tables) {
    throw new Error(
      "This file has no tables to recommend from: it has no built-in graph, or an earlier version wrote it. " +
        "Export its .npz file again, with --edges and any --nodes.",
    );
  }
  const arrays = {};
  function load(key) {
    if (arrays[key]) return arrays[key];
    const [dtype, text] = readEntry(key).split(":");
    return (arrays[key] = new (dtype === "f4" ? Float32Array : Int32Array)(Uint8Array.fromBase64(text).buffer));
  }
  const indexOf = new Map(tables.ids.map((id, index) => [id, index]));
  const ids = tables.has_side_prefixes ? tables.ids.map((id) => id.replace(/^(source|target):/, "")) : tables.ids;
  const [queries, items] = [load(tables.queries), load(tables.items)];
  const width = items.length / ids.length;
  const sides = tables.sides && load(tables.sides);
  const codes = tables.types && load(tables.types.codes);
  const terms = tables.terms.map((term) => ({ ...term, matrices: term.matrices.map((keys) => keys.map(load)) }));
  const session = await ort.InferenceSession.create(Uint8Array.fromBase64(tables.product_model), { intraOpNumThreads: 2 });
  const defaultCandidates = [];
  const pairTerms = new Float32Array(ids.length);
  const buffers = allocateBuffers(ids.length, Math.max(0, ...terms.map((term) => term.weights.length)));

  function findNodes(nodeIds, side) {
    return Array.from(typeof nodeIds === "object" ? nodeIds : [nodeIds], (cell) => {
      const id = formatId(cell);
      const spelling = [id, respellId(id), `${side}:${id}`, respellId(`${side}:${id}`)].find((key) => indexOf.has(key));
      if (spelling !== undefined) return indexOf.get(spelling);
      throw new Error(`Node '${id}' is not in the built-in graph. Check its spelling, or export the model with a graph that has it.`);
    });
  }

  /** With `isReverse` they are sources. A node of unknown side is one only if it is in `nodeIds`. */
  function getCandidates(nodeIds, isReverse) {
    const side = isReverse ? -1 : 1;
    const matrix = isReverse ? queries : items; // the same, but for an unknown side
    if (nodeIds == null) {
      const hasSide = (node) => !sides || sides[node] === side;
      return (defaultCandidates[+isReverse] ??= takeRows(matrix, Int32Array.from(ids.keys()).filter(hasSide)));
    }
    const nodes = Int32Array.from(new Set(findNodes(nodeIds, SIDES[+!isReverse]))).sort();
    return takeRows(matrix, nodes.filter((node) => sides?.[node] !== -side));
  }

  /** Return `nodes`, and a tensor of their rows of `matrix`. */
  function takeRows(matrix, nodes) {
    const rows = new Float32Array(nodes.length * width);
    nodes.forEach((node, i) => rows.set(matrix.subarray(node * width, (node + 1) * width), i * width));
    return [nodes, new ort.Tensor("float32", rows, [nodes.length, width])];
  }

  /** A candidate that cannot be suggested gets -Infinity. */
  function addPairTerms(logits, node, candidates, isReverse) {
    pairTerms.fill(0)[node] = -Infinity;
    for (const { transform, weights, matrices } of terms) {
      const count = weights.length;
      const [columns, values] = multiplySparseRow(node, matrices, count, buffers);
      applyTransform(transform, values);
      for (let i = 0; i < columns.length; i++) {
        let total = 0;
        for (let j = 0; j < count; j++) total += weights[j] * values[i * count + j];
        pairTerms[columns[i]] += total;
      }
    }
    for (let i = 0; i < logits.length; i++) logits[i] += pairTerms[candidates[i]];
    if (codes) {
      const { allowed } = tables.types; // a code of -1 selects the last row or column
      const isAllowed = isReverse ? allowed.map((row) => row.at(codes[node])) : allowed.at(codes[node]);
      for (let i = 0; i < logits.length; i++) if (!isAllowed.at(codes[candidates[i]])) logits[i] = -Infinity;
    }
  }

  return async function recommend(nodes, { k = 10, candidates, side = SIDES[0], ...others } = {}) {
    const [unknownName] = Object.keys(others);
    if (unknownName) throw new Error(`There is no option ${unknownName}, only k, candidates and side.`);
    if (!Number.isInteger(k) || k < 1) throw new Error(`k is ${k}, but must be an integer, 1 or more.`);
    const allowedSides = sides ? SIDES : SIDES.slice(0, 1);
    if (!allowedSides.includes(side)) throw new Error(`side is '${side}', but for this model it must be ${allowedSides.join(" or ")}.`);
    const [cache, rows] = [[], []];
    for (const node of findNodes(nodes, side)) {
      const isReverse = sides?.[node] > 0;
      const [targets, targetItems] = (cache[+isReverse] ??= getCandidates(candidates, isReverse));
      const { products } = await session.run({ query: takeRows(queries, [node])[1], items: targetItems });
      const logits = products.data;
      addPairTerms(logits, node, targets, isReverse);
      for (const i of findTopIndices(logits, k)) {
        rows.push({ source: ids[node], target: ids[targets[i]], probability: 1 / (1 + Math.exp(-logits[i])) });
      }
    }
    return rows;
  };
}

function allocateBuffers(nodeCount, count) {
  const [values, sums] = [new Float32Array(nodeCount * count), new Float32Array(nodeCount * count)];
  return { columns: new Int32Array(nodeCount), values, sums, isReached: new Uint8Array(nodeCount) };
}

/**
 * Return one row of `count` products of CSR matrices, whose entries have a value for each product: the columns that it
 * reaches, and their values in that layout. Both are views of `buffers`.
 */
function multiplySparseRow(row, [[indptr, indices, data], ...others], count, buffers) {
  const [start, end] = [indptr[row], indptr[row + 1]];
  buffers.columns.set(indices.subarray(start, end));
  buffers.values.set(data.subarray(start * count, end * count));
  const size = others.reduce((size, matrix) => multiplyInPlace(buffers, size, matrix, count), end - start);
  return [buffers.columns.subarray(0, size), buffers.values.subarray(0, size * count)];
}

/** Multiply the first `size` entries of the row in the buffers by a matrix, and return its new size. */
function multiplyInPlace({ columns, values, sums, isReached }, size, [indptr, indices, data], count) {
  sums.fill(0); // this also loads it into the cache, faster than the scattered additions would
  isReached.fill(0);
  for (let i = 0; i < size; i++) {
    const [first, second, third] = [values[i * count], values[i * count + 1], values[i * count + 2]];
    for (let entry = indptr[columns[i]], end = indptr[columns[i] + 1]; entry < end; entry++) {
      const sumOffset = indices[entry] * count;
      const dataOffset = entry * count;
      isReached[indices[entry]] = 1;
      sums[sumOffset] += first * data[dataOffset]; // the loop over the products is unrolled for the usual three
      if (count > 1) sums[sumOffset + 1] += second * data[dataOffset + 1];
      if (count > 2) sums[sumOffset + 2] += third * data[dataOffset + 2];
      for (let j = 3; j < count; j++) sums[sumOffset + j] += values[i * count + j] * data[dataOffset + j];
    }
  }
  size = 0;
  for (let node = 0; node < isReached.length; node++) {
    columns[size] = node;
    size += isReached[node]; // a branch here would be unpredictable
  }
  for (let i = 0; i < size; i++) for (let j = 0; j < count; j++) values[i * count + j] = sums[columns[i] * count + j];
  return size;
}

/** Return the `k` largest finite scores' indices, best first. Of equal ones, the lowest index comes first. */
function findTopIndices(scores, k) {
  const selectBest = (indices) => indices.sort((a, b) => scores[b] - scores[a] || a - b).slice(0, k);
  let [best, threshold] = [[], -Infinity];
  for (let i = 0; i < scores.length; i++) {
    if (scores[i] > threshold && best.push(i) === 2 * k) {
      best = selectBest(best);
      threshold = scores[best.at(-1)];
    }
  }
  return selectBest(best);
}
