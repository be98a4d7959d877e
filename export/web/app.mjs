import { openModel } from "../model.mjs";

const COLORS = ["#3d8fe0", "#f0862b"];
const RADIUS = 23; // in pixels, large enough for a touch target
const getElement = (id) => document.getElementById(id);
const getEdgeKey = (a, b) => `${Math.min(a, b)}-${Math.max(a, b)}`;

function appendSvg(parent, tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

/** A force-directed layout, with its long axis along that of `size`, and no overlapping nodes. */
function computeLayout(nodeCount, pairs, size) {
  const points = Array.from({ length: nodeCount }, (_, i) => [(i - nodeCount / 2) / 3, Math.sin(i * 2.4) * 2]);
  const applyForce = (a, b, force) => {
    const delta = [b[0] - a[0], b[1] - a[1]];
    const step = force(Math.hypot(...delta) + 0.01);
    delta.forEach((length, axis) => ((a[axis] += length * step), (b[axis] -= length * step)));
  };
  for (let iteration = 0; iteration < 600; iteration++) {
    for (const [a, b] of pairs) applyForce(points[a], points[b], () => 0.02);
    points.forEach((a, i) => points.slice(i + 1).forEach((b) => applyForce(a, b, (d) => -0.03 / d ** 2.5)));
    for (const point of points) point[1] *= 0.997;
  }
  if (size[1] > size[0]) points.forEach((point) => point.reverse());
  const clamp = (value, axis) => Math.min(Math.max(value, RADIUS + 3), size[axis] - RADIUS - 3);
  const positions = points.map((point) =>
    point.map((value, axis) => {
      const values = points.map((other) => other[axis]);
      const [low, high] = [Math.min(...values), Math.max(...values)];
      return ((value - low) / (high - low)) * size[axis];
    }),
  );
  for (let iteration = 0; iteration < 200; iteration++) {
    const computeRepulsion = (distance) => Math.min(0, distance - 2 * RADIUS - 8) / distance / 2;
    positions.forEach((a, i) => positions.slice(i + 1).forEach((b) => applyForce(a, b, computeRepulsion)));
    for (const point of positions) point.forEach((value, axis) => (point[axis] = clamp(value, axis)));
  }
  return positions;
}

async function fetchFile(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`${name} is missing. Run: python export_model.py web/karate.onnx`);
  return response;
}

async function main() {
  if (!globalThis.ort) throw new Error("onnxruntime-web is missing. Run: npm install");
  const bytes = new Uint8Array(await (await fetchFile("karate.onnx")).arrayBuffer());
  const { predict, metadata } = await openModel(ort, bytes);
  const [sources, targets] = (await (await fetchFile("karate.json")).json()).edge_index;
  const initialEdges = sources.map((source, i) => [source, targets[i]]);
  const svg = document.querySelector("svg");
  const size = [svg.clientWidth, Math.max(500, 240000 / svg.clientWidth)];
  svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  const points = computeLayout(metadata.num_nodes, initialEdges, size);
  const edges = new Map();
  let selected = null;
  let pendingRender = Promise.resolve();

  const nodes = points.map(([x, y], index) => {
    const node = appendSvg(getElement("nodes"), "g", { class: "node", tabindex: 0, role: "button" });
    appendSvg(node, "circle", { cx: x, cy: y, r: RADIUS });
    appendSvg(node, "text", { x, y: y - 7 }).textContent = index;
    appendSvg(node, "text", { x, y: y + 8, class: "confidence" });
    appendSvg(node, "title");
    node.onclick = () => selectNode(index);
    node.onkeydown = (event) => event.key === "Enter" && selectNode(index);
    return node;
  });

  function selectNode(index) {
    if (selected !== null && selected !== index) toggleEdge(selected, index);
    selected = selected === null ? index : null;
    nodes.forEach((node, i) => node.classList.toggle("selected", i === selected));
  }

  function toggleEdge(a, b) {
    if (!edges.delete(getEdgeKey(a, b))) edges.set(getEdgeKey(a, b), [a, b]);
    pendingRender = pendingRender.then(renderGraph); // a session runs one request at a time
  }

  function resetEdges() {
    edges.clear();
    for (const [a, b] of initialEdges) edges.set(getEdgeKey(a, b), [a, b]);
    pendingRender = pendingRender.then(renderGraph);
  }

  async function renderGraph() {
    const pairs = [...edges.values()];
    const edge_index = [0, 1].map((end) => pairs.map((pair) => pair[end]));
    const { probabilities, labels } = await predict({ edge_index });

    getElement("edges").replaceChildren();
    for (const [a, b] of pairs) {
      const edge = appendSvg(getElement("edges"), "g", { class: "edge", id: `edge-${getEdgeKey(a, b)}` });
      const [[x1, y1], [x2, y2]] = [points[a], points[b]];
      for (const part of ["hit-area", "stroke"]) appendSvg(edge, "line", { x1, y1, x2, y2, class: part });
      edge.onclick = () => toggleEdge(a, b);
    }
    nodes.forEach((node, i) => {
      const confidence = Math.max(...probabilities[i]);
      const color = COLORS[probabilities[i].indexOf(confidence)];
      node.firstChild.style.fill = `color-mix(in srgb, ${color} ${20 + 160 * (confidence - 0.5)}%, white)`;
      node.querySelector(".confidence").textContent = `${Math.round(100 * confidence)}%`;
      node.lastChild.textContent = `${labels[i]}, ${(100 * confidence).toFixed(2)}%`;
    });
    getElement("status").textContent = `${pairs.length} friendships`;
  }

  metadata.class_names.forEach((name, i) => {
    const entry = getElement("legend").appendChild(document.createElement("span"));
    entry.textContent = name;
    entry.style.borderColor = COLORS[i];
  });
  getElement("reset").onclick = resetEdges;
  resetEdges();
  await pendingRender;
}

main().catch((error) => (getElement("status").textContent = error.message));
