"""Top-k from an exported file, and a vector index: python -m benchmarks.retrieval [speed] [index]

"speed" is the median time of the top 10 of gowalla's 40,981 items, for a new user in each call.
It does not depend on the weights, so the fit is short. The rows with times draw those at random.
"index" is the fraction of the top 10 of `recommend` among an exact index's first candidates.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import minigcn
from benchmarks import future_links, harness, links
from minigcn.graph.link_heuristics import get_out_neighbours

EXPORT_DIRECTORY = Path(__file__).parents[1] / "export"
QUERY_COUNT, CANDIDATE_COUNTS = 300, (10, 100, 500)
NODE_PROGRAM = """import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-node";
import { openModel } from "./model.mjs";
const [path, ids] = process.argv.slice(1);
const { recommend } = await openModel(ort, readFileSync(path));
for (const id of JSON.parse(ids)) {
  const start = performance.now();
  await recommend([id]);
  console.log((performance.now() - start) / 1000);
}"""


def export_gowalla(path, has_times):
    """Return some users' ids."""
    graph, rng = links.read_ratings("gowalla")[0], np.random.default_rng(0)
    if has_times:
        graph = graph.replace(edge_time=rng.permutation(graph.edge_index.shape[1]))
    options = {"max_epochs": 1, "allow_repeats": has_times, "random_state": 0}
    minigcn.LinkPredictor(**options).fit(graph).to_onnx(path, graph)
    users = rng.permutation(np.flatnonzero(graph.node_type == "source"))[:QUERY_COUNT]
    return [graph.node_ids[user] for user in users]


def measure_python(path, ids):
    from minigcn.runtime import open_model, recommend

    model, seconds = open_model(path), []
    for node in ids:
        start = time.perf_counter()
        recommend(model, [node])
        seconds.append(time.perf_counter() - start)
    return seconds


def measure_node(path, ids):
    command = ["node", "--input-type=module", "-e", NODE_PROGRAM, path, json.dumps(ids)]
    return list(map(float, subprocess.check_output(command, cwd=EXPORT_DIRECTORY).split()))


def print_speed(title, path, ids):
    cells = []
    for first, *others in harness.run_isolated(measure_python, path, ids), measure_node(path, ids):
        cells += map(harness.format_duration, (statistics.median(others), first))
    harness.print_row(title, *cells, f"{Path(path).stat().st_size / 2**20:.0f}")


def compute_index_recalls(model, graph, skips_known=True):
    """With `skips_known`, the index skips known neighbours, and they are candidates besides."""
    queries, items = model.get_index_vectors(graph)
    is_source = graph.node_type != "target" if graph.node_type is not None else None
    nodes = np.unique(graph.edge_index[0] if is_source is not None else graph.edge_index)
    nodes = np.random.default_rng(0).permutation(nodes)[:QUERY_COUNT]
    expected, _ = model.recommend(graph, 10, minigcn.positions(nodes))
    scores, rows = queries[nodes] @ items.T, np.arange(len(nodes))
    is_known = get_out_neighbours(graph, nodes).toarray() * skips_known > 0
    scores[is_known] = scores[rows, nodes] = -np.inf
    if is_source is not None:
        scores[:, is_source] = -np.inf
    ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    ranks[is_known] = 0
    return [np.mean(np.take_along_axis(ranks, expected, 1) < count) for count in CANDIDATE_COUNTS]


def main(parts):
    harness.describe_machine("onnxruntime")
    if "speed" in parts:
        if not (EXPORT_DIRECTORY / "node_modules").exists():
            sys.exit(f"Run `npm install` in {EXPORT_DIRECTORY} first.")
        harness.print_header("model", "Python", "first call", "Node.js", "first call", "MiB")
        for title, has_times in ("two-sided", False), ("with times and repeats", True):
            with tempfile.TemporaryDirectory() as directory:
                path = f"{directory}/gowalla.onnx"
                print_speed(title, path, harness.run_isolated(export_gowalla, path, has_times))
    if "index" in parts:
        harness.print_header("graph", *(f"{count} candidates" for count in CANDIDATE_COUNTS))
        graphs = {"lastfm": (links.read_ratings("lastfm")[0], False)}
        graphs |= {name: (links.split_test_edges(name, 0)[0], False) for name in ("cora", "email")}
        for title, (name, repeats) in future_links.ROWS.items():
            graphs[title] = future_links.read_split(name, repeats)[0], repeats
        for title, (graph, repeats) in graphs.items():
            model, _ = links.fit_timed(graph, 0, allow_repeats=repeats)
            harness.print_row(title, *(f"{r:.1%}" for r in compute_index_recalls(model, graph)))
            if repeats:
                recalls = compute_index_recalls(model, graph, skips_known=False)
                harness.print_row(f"{title}, the index alone", *(f"{r:.1%}" for r in recalls))


if __name__ == "__main__":
    main(sys.argv[1:] or ["speed", "index"])
