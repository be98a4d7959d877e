// Opening and running an exported model, in Node or in a browser. `ort` is either onnxruntime.

const NO_KNOWN_LABELS_MESSAGE =
  "This file has no input known_labels. Fit a model of nodes with this version, and export it with --known-labels.";

/** Parse JSON, with a string for each integer that a number would round, such as a 64-bit id. */
export function parseJson(text) {
  const keepDigits = (key, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value;
  return JSON.parse(text, /(?<![\d.])\d{16}/.test(text) ? keepDigits : undefined); // a reviver is slow
}

function toBytes(source) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source?.byteLength !== undefined) return new Uint8Array(source);
  throw new Error("The model must be the bytes of its file, as an ArrayBuffer or a Uint8Array.");
}

const decodeText = (bytes) => new TextDecoder().decode(bytes);

/** Return the bytes of each metadata entry by key. onnxruntime's JavaScript API does not expose them. */
function readEntries(source) {
  const entries = new Map();
  for (const [field, entry] of readProtobufFields(toBytes(source))) {
    if (field !== 14) continue; // ModelProto.metadata_props
    const parts = new Map(readProtobufFields(entry));
    entries.set(decodeText(parts.get(1)), parts.get(2));
  }
  return entries;
}

/** Return the model's metadata, without the large entries that only `recommend` reads. */
export function readMetadata(source) {
  const metadata = {};
  for (const [key, value] of readEntries(source)) {
    try {
      if (!key.startsWith("recommender")) metadata[key] = parseJson(decodeText(value));
    } catch {
      // Other tools add entries of plain text.
    }
  }
  return metadata;
}

/**
 * Return a copy of the model in which `known_labels` is a required input. onnxruntime's JavaScript
 * API cannot feed an input that has a default value, so this renames that initializer.
 */
function requireKnownLabels(source) {
  const bytes = new Uint8Array(source);
  const graph = new Map(readProtobufFields(bytes)).get(7); // ModelProto.graph
  for (const [field, tensor] of readProtobufFields(graph)) {
    const name = field === 5 && new Map(readProtobufFields(tensor)).get(8); // GraphProto.initializer, TensorProto.name
    if (!name || decodeText(name) !== "known_labels") continue;
    name[0] = "_".charCodeAt(0);
    return bytes;
  }
  throw new Error(NO_KNOWN_LABELS_MESSAGE);
}

/**
 * `predict` takes an array for each input, nested or typed, and returns nested arrays, with `labels`
 * for classes. `predictRows` takes rows of the tables, and returns a prediction for each id.
 * `recommend` takes ids of a link model's built-in graph, and returns the best `k` pairs of each.
 */
export async function openModel(ort, source, options = {}) {
  const bytes = toBytes(source);
  const openSession = (content) => ort.InferenceSession.create(content, { logSeverityLevel: 4, ...options });
  const defaultSession = await openSession(bytes);
  const metadata = readMetadata(bytes);
  const shapes = Object.fromEntries(defaultSession.inputMetadata.map(({ name, shape }) => [name, shape]));
  const recommenderEntries = readEntries(metadata.estimator === "LinkPredictor" && metadata.fixed_graph ? bytes : new Uint8Array());
  // At a strength of 0 known labels have no effect, and the file may lack their input.
  const correctedModel = metadata.label_correction?.strength.some(Boolean) && !shapes.known_labels && bytes;
  let codec, recommender, labelSession;

  async function predict(inputs) {
    if (inputs.known_labels && !metadata.label_correction) throw new Error(NO_KNOWN_LABELS_MESSAGE);
    const session = inputs.known_labels && correctedModel ? await (labelSession ??= openSession(requireKnownLabels(correctedModel))) : defaultSession;
    const unused = Object.keys(inputs).find((name) => !Object.hasOwn(shapes, name) && name !== "known_labels");
    if (unused) throw new Error(`The model does not use ${unused}. It takes ${session.inputNames.join(", ")}.`);
    const feeds = {};
    for (const input of session.inputMetadata) {
      const array = inputs[input.name] ?? (input.name.match(/^((weighted_)?degrees|known_labels)$/) && []);
      if (!array) throw new Error(`The model needs the input ${input.name}.`);
      feeds[input.name] = toTensor(ort, input, array);
    }
    const results = await session.run(feeds).catch((error) => {
      const failedCheck = String(error.message ?? error).match(/minigcn: (.*?) \(check/);
      throw failedCheck ? new Error(`${failedCheck[1]}.`) : error;
    });
    const firstOutput = results.logits ? "logits" : "embeddings";
    if (results[firstOutput].data.some(Number.isNaN)) {
      throw new Error(`The output ${firstOutput} is NaN. Check the inputs for invalid values.`);
    }
    const outputs = Object.fromEntries(Object.entries(results).map(([name, tensor]) => [name, toArrays(tensor)]));
    if (metadata.target === "classes") {
      outputs.labels = outputs.probabilities.map((row) => {
        // A rare class needs a lower probability.
        const ratios = row.map((probability, i) => probability / (metadata.thresholds?.[i] ?? 1));
        return metadata.class_names[ratios.indexOf(Math.max(...ratios))];
      });
    }
    return outputs;
  }

  /** The options are the other tables, `knownLabels` by node id, and the inputs `degrees` and `weighted_degrees`. */
  async function predictRows(nodes, edges, { graphs, pairs, targetNodes, knownLabels, ...degrees } = {}) {
    codec ??= (await import("./rows.mjs")).createRowCodec(metadata, shapes);
    const [inputs, keys] = codec.encode(nodes, edges, { graphs, pairs, targetNodes });
    if (knownLabels) inputs.known_labels = metadata.label_correction ? codec.encodeKnownLabels(knownLabels, keys) : [];
    return codec.decode(keys, await predict({ ...degrees, ...inputs }));
  }

  /** The options are `k`, the ids of the `candidates`, and in a two-sided graph the `side` of `nodes`. */
  async function recommend(nodes, options) {
    recommender ??= import("./recommender.mjs").then(async ({ createRecommender }) => {
      const readEntry = (key) => recommenderEntries.has(key) && JSON.parse(decodeText(recommenderEntries.get(key)));
      return createRecommender(ort, metadata, readEntry).finally(() => recommenderEntries.clear()); // which frees the bytes
    });
    return (await recommender)(nodes, options);
  }
  return { predict, predictRows, recommend, metadata };
}

const TYPED_ARRAYS = { int64: BigInt64Array, float32: Float32Array, float64: Float64Array };

/** A matrix is a list of rows, or one flat typed array. */
function toTensor(ort, { name, type, shape }, array) {
  const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
  const isNested = isList(array[0]);
  let values = isNested ? array.flatMap((row) => Array.from(row)) : array;
  let dims = isNested ? [array.length, array[0].length] : [values.length];
  if (shape.length === 2 && !isNested) {
    dims = typeof shape[1] === "number" ? [values.length / shape[1], shape[1]] : [shape[0], values.length / shape[0]];
  }
  const validators = {
    int64: (value) => typeof value === "bigint" || Number.isInteger(value),
    string: (value) => typeof value === "string",
  };
  const isRectangular = dims.every(Number.isInteger) && (!isNested || array.every((row) => row.length === dims[1]));
  if (!isList(array) || !isRectangular || !values.every(validators[type] ?? ((value) => value === null || typeof value === "number"))) {
    throw new Error(`${name} must hold ${type} values, in rows of one length.`);
  }
  if (type !== "string" && !(values instanceof TYPED_ARRAYS[type])) {
    values = TYPED_ARRAYS[type].from(values, type === "int64" ? BigInt : (value) => value ?? NaN);
  }
  return new ort.Tensor(type, values, dims);
}

function toArrays({ data, dims: [rowCount, width] }) {
  if (data instanceof BigInt64Array) data = Array.from(data, (value) => (Number.isSafeInteger(Number(value)) ? Number(value) : String(value)));
  if (width === undefined) return Array.from(data);
  return Array.from({ length: rowCount }, (_, i) => Array.from(data.slice(i * width, (i + 1) * width)));
}

/** Yield the strings and nested messages of a protobuf message. Its other fields here are all varints. */
function* readProtobufFields(bytes) {
  let offset = 0;
  const readVarint = () => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      value += (bytes[offset] & 127) * scale;
      if (!(bytes[offset++] & 128)) return value;
    }
  };
  while (offset < bytes.length) {
    const [tag, length] = [readVarint(), readVarint()];
    if (tag % 8 === 2) yield [tag >> 3, bytes.subarray(offset, (offset += length))];
  }
}
