// Converting rows to the inputs of an exported file, and its outputs to rows. A row is an object by
// column name. It is the port of minigcn/runtime/rows.py.

import { createParser, formatId, respellId } from "./cells.mjs";
import { createClockAdder, createDateParser } from "./dates.mjs";

const ENDPOINTS = ["source", "target"];
const NEO4J_SUFFIX = /^.*:((?:start_|end_)?id)(?:\(.*\))?$|:(?:int|long|float|double)$/;

const normalizeName = (name) => name.trim().toLowerCase().replace(/[\s_-]+/g, "_").replace(NEO4J_SUFFIX, "$1");

const isBlank = (label) => [null, undefined, "", NaN].includes(typeof label === "string" ? label.trim() : label);

/** Set each placeholder such as 99999 in that `column` of `rows` to NaN. It is the port of minigcn/columns/placeholders.py. */
function maskPlaceholders(rows, column) {
  const isCandidate = (value) => /^(9{5,15}|-9{3,15})$/.test(value);
  const others = rows.map((row) => row[column]).filter((value) => !isBlank(value) && !isCandidate(value));
  const low = others.reduce((a, b) => Math.min(a, b), Infinity);
  const high = others.reduce((a, b) => Math.max(a, b), -Infinity);
  if (others.length < 20 || low === high) return;
  const margin = 5 * (high - low);
  for (const row of rows) {
    const value = row[column];
    if (isCandidate(value) && (value > high + margin || value < (low >= 0 ? 0 : low - margin))) row[column] = NaN;
  }
}

/** Return the cell in the first of the columns `names` that `row` has. */
function getCell(row, ...names) {
  for (const name of names.filter(Boolean)) {
    if (Object.hasOwn(row, name)) return row[name];
    const key = Object.keys(row).find((key) => normalizeName(key) === normalizeName(name));
    if (key !== undefined) return row[key];
  }
  throw new Error("the row has no such key. Give a blank cell explicitly");
}

const getId = (row, ...names) => formatId(getCell(row, ...names));

/** Map `rows` with `callback`, and add the location to any error. */
function mapRows(rows, tableName, columnName, callback) {
  return Array.from(rows, (row, index) => {
    try {
      return callback(row, index);
    } catch (error) {
      throw new Error(`${tableName}[${index}], column '${columnName}': ${error.message}.`);
    }
  });
}

/** Return a function from an id to its index in `ids`. */
function buildIndex(ids, noun) {
  const indexOf = new Map(ids.map((id, index) => [id, index]));
  const duplicate = ids.find((id, index) => indexOf.get(id) !== index);
  if (duplicate !== undefined) throw new Error(`Two ${noun}s have the id '${duplicate}'. Keep one row for each.`);
  return (id) => {
    const index = indexOf.get(id) ?? indexOf.get(respellId(id));
    if (index === undefined) throw new Error(`${noun} '${id}' has no row`);
    return index;
  };
}

/** Return `encode` and `decode` for one file. `shapes` has the shape of each of its inputs. */
export function createRowCodec(metadata, shapes) {
  if (metadata.link_history) {
    throw new Error("This model also takes pair_features, which rows do not give. Run it with minigcn, or fit it with --no-time.");
  }
  if (!metadata.columns || metadata.fixed_graph) {
    throw new Error("Rows need a model exported with --input columns and no built-in graph.");
  }
  const { encoding } = metadata;
  const edgeRoles = encoding.edges ?? {};
  const vectorIndexOf = new Map(metadata.node_ids.map((id, index) => [String(id), index]));
  const longFeatures = encoding.columns.find(({ kind }) => kind === "long")?.values;
  const featureIndexOf = new Map(longFeatures?.map((name, index) => [name, index]));
  const isTwoSided = Boolean(encoding.two_sided);
  const prefixes = isTwoSided ? ["source:", "target:"] : [""];
  const getEndpoints = (row) => ENDPOINTS.map((role) => getId(row, edgeRoles[role], role));

  /** Return the file's inputs, and the ids of each row of its outputs. */
  function encode(nodes, edges, { graphs, pairs, targetNodes } = {}) {
    const isUnused = { graphs: graphs && !shapes.batch, pairs: pairs && !shapes.pairs, targetNodes: targetNodes && !isTwoSided };
    for (const name in isUnused) if (isUnused[name]) throw new Error(`The model does not use ${name}.`);
    if (!edges) throw new Error("The model needs edges, even if they are an empty list.");
    let edgeIds = mapRows(edges, "edges", "source or target", getEndpoints);
    const pairIds = mapRows(pairs ?? [], "pairs", "source or target", getEndpoints);
    let [nodeIds, nodeRows, keys] = [[], [], []];
    prefixes.forEach((prefix, end) => {
      const listEndpoints = () => new Set([...edgeIds, ...pairIds].flatMap((pair) => (isTwoSided ? pair[end] : pair)));
      const rows = [nodes, targetNodes][end] ?? Array.from(listEndpoints(), (id) => ({ id }));
      const ids = mapRows(rows, "nodes", "id", (row) => getId(row, encoding[["id", "target_id"][end]], "id"));
      nodeIds = nodeIds.concat(ids.map((id) => prefix + id));
      nodeRows = nodeRows.concat(rows);
      keys = keys.concat(ids.map((id) => (isTwoSided ? { id, side: ENDPOINTS[end] } : { id })));
    });
    const sides = isTwoSided ? keys.map(({ side }) => side) : null;

    const inputs = {};
    if (shapes.batch) {
      const getGraphId = (row) => getId(row, encoding.graph_column, "graph", "id");
      const batch = mapRows(nodeRows, "nodes", "graph", (row) => getId(row, encoding.graph_column, "graph"));
      const graphIds = graphs ? mapRows(graphs, "graphs", "id", getGraphId) : [...new Set(batch)];
      inputs.batch = mapRows(batch, "nodes", "graph", buildIndex(graphIds, "graph"));
      keys = graphIds.map((id) => ({ id }));
      if (new Set(nodeIds).size < nodeIds.length) {
        // Ids are unique only within a graph.
        nodeIds = nodeIds.map((id, i) => `${batch[i]}/${id}`);
        edgeIds = mapRows(edges, "edges", "graph", (row, i) => edgeIds[i].map((id) => `${getGraphId(row)}/${id}`));
      }
    }

    const getNodeIndex = buildIndex(nodeIds, "node");
    const indexEndpoints = (ids, tableName) =>
      ENDPOINTS.map((role, end) => mapRows(ids, tableName, role, (pair) => getNodeIndex(prefixes.at(-end) + pair[end])));
    inputs.edge_index = indexEndpoints(edgeIds, "edges");
    if (shapes.pairs) {
      inputs.pairs = indexEndpoints(pairIds, "pairs");
      keys = pairIds.map(([source, target]) => ({ source, target }));
    }
    if (shapes.edge_weight) {
      const cells = mapRows(edges, "edges", "weight", (row) => getCell(row, edgeRoles.weight, "weight"));
      const parseCell = createParser(cells, { kind: "number", decimal: edgeRoles.decimal ?? "." }, metadata, edges);
      inputs.edge_weight = mapRows(cells, "edges", "weight", parseCell);
    }
    if (shapes.node_index) inputs.node_index = nodeIds.map((id) => vectorIndexOf.get(id) ?? vectorIndexOf.get(respellId(id)) ?? -1);
    const rowsOf = { node: nodeRows, edge: edges, graph: graphs };
    const times = readTimes(rowsOf, sides, inputs.batch);
    for (const table in times) {
      const unit = metadata.time_columns[table === "node" && times.graph ? "graph" : table].kind === "date" ? 1e6 : 1;
      if (shapes[`minigcn.${table}_time`]) inputs[`minigcn.${table}_time`] = times[table].map((time) => time / unit);
    }
    for (const column of metadata.columns) {
      const rows = rowsOf[column.of];
      if (!rows) throw new Error(`The model needs graphs, with the column '${column.name}'.`);
      Object.assign(inputs, encodeColumn({ ...column, rowTimes: times[column.of] }, rows, column.of === "node" ? sides : null));
    }
    return [inputs, keys];
  }

  /** Return the times of the "node", "edge" and "graph" rows. A node has its graph's time. */
  function readTimes(rowsOf, sides, batch) {
    const times = {};
    for (const [table, column] of Object.entries(metadata.time_columns ?? {})) {
      const [of, side] = table === "target" ? ["node", "target"] : [table, "source"];
      if (!rowsOf[of]) throw new Error(`The model needs graphs, with the column '${column.name}'.`);
      const isOtherSide = (i) => of === "node" && sides && sides[i] !== side;
      const getCells = (name) => mapRows(rowsOf[of], `${of}s`, name, (row, i) => (isOtherSide(i) ? null : getCell(row, name)));
      const cells = getCells(column.name);
      const parseCell =
        column.kind === "date" ? createDateParser(cells, column, metadata, true) : createParser(cells, { ...column, decimal: "." }, metadata);
      times[of] = mapRows(cells, `${of}s`, column.name, (cell, i) => (isOtherSide(i) ? (times[of]?.[i] ?? NaN) : parseCell(cell)));
      if (!column.clock) continue;
      const clockCells = getCells(column.clock);
      const addClock = createClockAdder(clockCells, metadata);
      times[of] = mapRows(times[of], `${of}s`, column.clock, (time, i) => (isOtherSide(i) ? time : addClock(time, clockCells[i])));
    }
    if (!times.graph) return times;
    const later = batch.findIndex((graph, i) => times.node?.[i] > times.graph[graph]);
    if (later >= 0) throw new Error(`nodes[${later}] is later than its graph's time.`);
    return { ...times, node: batch.map((graph) => times.graph[graph]) };
  }

  /** Return the inputs of one column. `sides` has each row's side, for the nodes of a two-sided graph. */
  function encodeColumn(column, rows, sides) {
    if (column.kind === "side") return { [column.input]: sides };
    const side = sides && column.name.startsWith("target.") ? "target" : "source";
    const name = side === "target" ? column.name.slice("target.".length) : column.name;
    // The other side is blank in this column.
    const cells = mapRows(rows, `${column.of}s`, name, (row, i) => (sides && sides[i] !== side ? null : getCell(row, name)));
    if (column.kind === "long") return encodeLongTable(column, cells);
    const features = (column.of === "edge" ? encoding.edge_columns : encoding.columns) ?? [];
    const feature = features.find(({ name, of }) => name === column.name && (of === "graph") === (column.of === "graph"));
    const values = feature ? feature.values : metadata[`${column.of}_types`];
    const tableRows = sides ? rows.filter((_, i) => sides[i] === side) : rows;
    const parseCell = createParser(cells, { ...feature, ...column, values, width: shapes[column.input][1] }, metadata, tableRows);
    return { [column.input]: mapRows(cells, `${column.of}s`, name, parseCell) };
  }

  /** Return the CSR inputs of a long table. Each cell is an object of values by feature. */
  function encodeLongTable(column, cells) {
    const [indptr, indices, values] = [[0], [], []];
    const parseCell = createParser(cells.flatMap((cell) => Object.values(cell ?? {})), column, metadata);
    mapRows(cells, "nodes", column.name, (cell) => {
      for (const feature of Object.keys(cell ?? {}).filter((feature) => featureIndexOf.has(feature))) {
        indices.push(featureIndexOf.get(feature));
        values.push(parseCell(cell[feature]));
      }
      indptr.push(indices.length);
    });
    const { input } = column;
    return { [`${input}_indptr`]: indptr, [`${input}_indices`]: indices, [`${input}_values`]: values };
  }

  /** Return the input `known_labels`. In a two-sided graph, the ids are those of sources. */
  function encodeKnownLabels(labels, keys) {
    if (typeof labels !== "object" || Array.isArray(labels)) throw new Error("knownLabels must be an object or a Map of labels by node id.");
    const { label_names: names, target: kind } = metadata;
    const width = metadata.label_correction.strength.length;
    const getNodeIndex = buildIndex(keys.filter(({ side }) => side !== "target").map(({ id }) => id), "node");
    const findClass = (label) => names.findIndex((name) => name === String(label) || (typeof label === "boolean" && name.toLowerCase() === String(label)));
    const codes = keys.map(() => (kind === "classes" ? -1 : Array(width).fill(NaN)));
    for (const [id, label] of labels instanceof Map ? labels : Object.entries(labels)) {
      const index = getNodeIndex(formatId(id));
      if (isBlank(label)) continue;
      const items = [label].flat();
      const numbers = items.map((item) => (isBlank(item) ? null : Number(item)));
      const [code, isValid, expected] =
        kind === "classes"
          ? [findClass(label), findClass(label) >= 0, `one of ${names}`]
          : kind === "flags"
            ? [names.map((_, i) => Number(items.map(findClass).includes(i))), items.every((item) => findClass(item) >= 0), `a list of any of ${names}`]
            : [numbers, numbers.length === width && !numbers.includes(NaN), `${width} number(s)`];
      if (!isValid) throw new Error(`knownLabels: node '${id}' has ${JSON.stringify(label)}, but needs ${expected}, or null.`);
      codes[index] = code;
    }
    if (kind !== "classes" && kind !== "flags") for (let column = 0; column < width; column++) maskPlaceholders(codes, column);
    return codes;
  }

  /** Return each row of `keys` with its label and probabilities, its prediction, or its embedding. */
  function decode(keys, { label, probabilities, predictions, embeddings }) {
    return keys.map((row, i) => {
      if (label) {
        const byClass = Object.fromEntries(metadata.label_names.map((name, j) => [name, probabilities[i][j]]));
        return { ...row, label: Array.isArray(label[i]) ? label[i].filter(Boolean) : label[i], probabilities: byClass };
      }
      if (probabilities) return { ...row, probability: probabilities[i] };
      if (predictions) return { ...row, prediction: predictions[i].length === 1 ? predictions[i][0] : predictions[i] };
      return { ...row, embedding: embeddings[i] };
    });
  }
  return { encode, encodeKnownLabels, decode };
}
