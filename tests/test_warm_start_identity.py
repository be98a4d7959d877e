"""A warm start holds out no trained example, however the examples are identified."""

import numpy as np
import pandas as pd
import pytest
from test_warm_start import SMALL, get_hashes, run_fit

import minigcn
from minigcn.graph.fit_record import TRAIN, UNSEEN, VAL, FitRecord, hash_edges

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
RNG = np.random.default_rng(0)
X, EDGES = RNG.normal(size=(90, 3)), RNG.permutation(np.triu_indices(90, 1), axis=1)[:, :400]
IDS = {
    "none": None,
    "names": [f"n{index}" for index in range(90)],
    "other names": [f"m{index}" for index in range(90)],
    "shifted": list(range(1, 91)),
}


def fit_task(model, task, ids, edge_count=300, start_time=None):
    times = None if start_time is None else start_time + np.arange(edge_count)
    graph = minigcn.Graph(X, EDGES[:, :edge_count], node_ids=IDS[ids], edge_time=times)
    if task == "edges":
        return model.fit(graph, minigcn.positions(graph.edge_index), X[graph.edge_index[0], 0])
    return model.fit(graph, *[X[:, 0]] * (task == "nodes"))


@pytest.mark.parametrize(
    ("task", "earlier_ids", "later_ids"),
    [
        ("links", "none", "names"),
        ("links", "none", "shifted"),
        ("links", "names", "none"),
        ("links", "names", "other names"),
        ("edges", "none", "names"),
        ("nodes", "names", "other names"),
    ],
)
def test_examples_with_other_ids_do_not_validate(task, earlier_ids, later_ids):
    classes = {"links": "LinkPredictor", "edges": "EdgeRegressor", "nodes": "NodeRegressor"}
    model = getattr(minigcn, classes[task])(model="mlp", warm_start=True, **SMALL)
    fit_task(model, task, earlier_ids)
    with pytest.warns(minigcn.DataWarning, match="ids or times have changed"):
        fit_task(model, task, later_ids)
    assert "val_loss" not in model.history_
    if task != "nodes":
        assert "val_loss" in fit_task(model, task, later_ids, 400).history_


def test_edges_with_other_times_do_not_validate():
    model = minigcn.LinkPredictor(model="mlp", warm_start=True, **SMALL)
    for start_time in 0, 1000:
        fit_task(model, "links", "names", start_time=start_time)
    assert "val_loss" not in model.history_


def test_command_never_tests_on_renamed_edges(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for prefix in "nm":
        ids = np.array([f"{prefix}{index}" for index in range(90)])
        pd.DataFrame({"id": ids, "a": X[:, 0]}).to_csv(f"{prefix}_nodes.csv", index=False)
        edges = pd.DataFrame({"source": ids[EDGES[0]], "target": ids[EDGES[1]]})
        edges.assign(part=["train", "test"] * 200).to_csv(f"{prefix}_edges.csv", index=False)
    flags = "--task link-prediction --model mlp --max-epochs 2"
    run_fit(capsys, f"--edges n_edges.csv --nodes n_nodes.csv {flags} -o a.npz")
    for extra in "--split part", "":
        flags = f"--edges m_edges.csv --nodes m_nodes.csv --warm-start a.npz -o a.npz {extra}"
        assert "test" not in run_fit(capsys, flags)["scores"]
    graph = minigcn.Graph(None, EDGES, node_ids=IDS["other names"])
    assert np.isin(hash_edges(graph), get_hashes(minigcn.load("a.npz"))["train"]).all()


@pytest.mark.parametrize("start", [0, 10])  # from 10, the original has left the data
def test_late_duplicate_does_not_move_time_boundaries(start):
    hashes = np.random.default_rng(0).integers(2**63, size=200, dtype=np.uint64)
    record = FitRecord({"train": hashes[:70], "val": hashes[70:85]})
    hashes, times = hashes[start:].copy(), np.arange(start, 200.0)
    expected = record.extend_time_split(hashes, times, [0.15, 0.15], True)
    hashes[-2], expected[-2] = record.hashes["train"][3], -1
    actual = record.extend_time_split(hashes, times, [0.15, 0.15], True)
    assert actual.tolist() == expected.tolist() and {TRAIN, VAL, UNSEEN} < set(actual)


def test_late_duplicate_graph_leaves_validation_graphs():
    def make_graph(index, time):
        return minigcn.Graph(X[index : index + 2], [[0], [1]], node_time=[time] * 2)

    graphs = [make_graph(index, index) for index in range(60)] + [make_graph(0, 60)]
    model = minigcn.GraphRegressor(model="gcn", warm_start=True, **SMALL)
    trained = get_hashes(model.fit(graphs[:30], X[:30, 0]))["train"]
    val_hashes = get_hashes(model.fit(graphs, X[:61, 0]))["val"]
    assert len(val_hashes) >= 5 and not np.isin(val_hashes, trained).any()
