// Run an exported model with onnxruntime-node, and print its outputs as JSON.
//
//     node predict.mjs MODEL.onnx INPUTS.json
//
// INPUTS.json holds rows under "nodes" and "edges", or else an array for each of the model's inputs.

import { readFileSync } from "node:fs";
import { openModel, parseJson } from "./model.mjs";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // must come before the import
const ort = await import("onnxruntime-node");

try {
  const [modelPath, inputsPath] = process.argv.slice(2);
  if (!inputsPath) throw new Error("usage: node predict.mjs MODEL.onnx INPUTS.json");
  const { predict, predictRows } = await openModel(ort, readFileSync(modelPath));
  const text = new TextDecoder().decode(readFileSync(inputsPath));
  const inputs = JSON.parse(text);
  const hasRows = "nodes" in inputs || "edges" in inputs;
  const { nodes, edges, graphs, pairs, target_nodes: targetNodes, known_labels: knownLabels, expected, ...otherEntries } = hasRows ? parseJson(text) : {};
  const [unknownName] = Object.keys(otherEntries);
  if (unknownName) throw new Error(`There is no table ${unknownName}, only nodes, edges, graphs, pairs, target_nodes.`);
  const outputs = hasRows ? predictRows(nodes, edges, { graphs, pairs, targetNodes, knownLabels }) : predict(inputs);
  console.log(JSON.stringify(await outputs));
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
