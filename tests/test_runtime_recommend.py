"""`recommend` in the Python and JavaScript runtimes, against `LinkPredictor.recommend`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_retrieval import SAVED, fit_links

pytest.importorskip("onnxruntime")

from test_runtime import export_directory, node, run_command  # noqa: F401

from minigcn.runtime import open_model, recommend

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
KINDS = [
    *("two-sided", "two-sided features", "two-sided times", "two-sided times repeats"),
    *("untyped sides directed", "plain", "directed types", "directed times repeats", "version 1"),
]
NODE_PROGRAM = """import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-node";
import { openModel } from "./model.mjs";
const [path, calls] = process.argv.slice(1);
const { recommend } = await openModel(ort, readFileSync(path));
const run = ({ nodes, ...options }) => recommend(nodes, options).catch((error) => error.message);
console.log(JSON.stringify(await Promise.all(JSON.parse(calls).map(run))));"""


@pytest.fixture(params=["python", "node"])
def run(request):
    """A function from a file and the arguments of some calls, to their rows or error messages."""
    if request.param == "python":
        return run_python
    program, directory = map(request.getfixturevalue, ("node", "export_directory"))
    command = directory, program, "--input-type=module", "-e", NODE_PROGRAM
    return lambda path, calls: json.loads(run_command(*command, path, json.dumps(calls)).stdout)


def run_python(path, calls):
    def run_call(call):
        try:
            return recommend(model, **call)
        except ValueError as error:
            return str(error)

    model = open_model(path)
    return list(map(run_call, calls))


@pytest.mark.parametrize("kind", KINDS)
def test_runtimes_recommend_as_estimator(kind, run, tmp_path):
    model, graph = fit_links(kind)
    model.to_onnx(path := tmp_path / "m.onnx", graph)
    ids = list(map(str, graph.node_ids or range(graph.num_nodes)))
    names = [node_id.rpartition(":")[2] for node_id in ids]
    calls = [{"nodes": ids, "k": 3}, {"nodes": ids[::7], "k": 1000}]
    calls.append({"nodes": ids[::3], "k": 4, "candidates": ids[::-2] + ids[:2]})
    for call, rows in zip(calls, run(path, calls), strict=True):
        top_nodes, probabilities = model.recommend(graph, **call)
        sources = graph.select(call["nodes"])[np.nonzero(is_valid := top_nodes >= 0)[0]]
        pairs = zip(sources, top_nodes[is_valid], strict=True)
        expected = [(names[source], names[target]) for source, target in pairs]
        assert [(row["source"], row["target"]) for row in rows] == expected
        assert_allclose([row["probability"] for row in rows], probabilities[is_valid], atol=1e-5)


def test_runtime_reads_sides_and_reports_errors(run, tmp_path):
    model, graph = fit_links("two-sided")
    model.to_onnx(path := tmp_path / "m.onnx", graph)
    calls = [{"nodes": 12, "side": "target"}, {"nodes": ["target:12.0"]}, {"nodes": "absent"}]
    by_side, by_prefix, *errors = run(path, [*calls, {"nodes": [1], "k": 0}])
    assert by_side == by_prefix and len(by_side) == 10
    assert "'absent' is not in the built-in graph" in errors[0] and "k is 0" in errors[1]
    model.to_onnx(path)
    assert "Export its .npz file again" in run(path, calls)[0]
    assert "predicts links" in run(SAVED / "v1-gcn-fixed-graph.onnx", calls)[0]
