"""`minigcn.distributed` and `--scheduler`, on a cluster of processes on 127.0.0.1."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

import minigcn
from minigcn import distributed
from minigcn.cli import main
from minigcn.model.fitted import FittedModel

DATA = Path(__file__).parents[1] / "examples" / "data"
SMALL = {"hidden_dim": 8, "max_epochs": 3, "random_state": 0}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster, timeout=120) as running_client:
        yield running_client


@pytest.fixture(scope="module")
def graph():
    """A weighted ring, whose nodes are in random order."""
    rng = np.random.default_rng(0)
    order = rng.permutation(200)
    return minigcn.Graph(rng.normal(size=(200, 3)), [order, np.roll(order, 1)], rng.random(200))


@pytest.fixture(scope="module")
def classifier(graph):
    labels = np.where(graph.x[:, 0] > 0, "high", "low")
    return minigcn.NodeClassifier(model="gcn", **SMALL).fit(graph, labels)


def assert_same_results(client, name, model, graph, *args, **options):
    actual = getattr(distributed, name)(model, graph, client, *args, **options)
    expected = getattr(model, name)(graph, *args, **options)
    for pair in zip(actual, expected, strict=True) if name == "recommend" else [(actual, expected)]:
        assert pair[0].shape == pair[1].shape
        if pair[1].dtype.kind == "f":
            np.testing.assert_allclose(*pair, atol=1e-5)
        else:
            np.testing.assert_array_equal(*pair)


def test_nodes_match_one_machine(client, classifier, graph):
    for name in "predict", "predict_proba", "transform":
        assert_same_results(client, name, classifier, graph)
    assert_same_results(client, "predict_proba", classifier, graph, nodes=[17, 5, 17])
    regressor = minigcn.NodeRegressor(model="ressage", **SMALL).fit(graph, graph.x[:, :2])
    assert_same_results(client, "predict", regressor, graph)


@pytest.mark.parametrize("degrees", [False, True])
def test_exported_file_matches_one_machine(client, classifier, graph, degrees, tmp_path):
    classifier.to_onnx(tmp_path / "model.onnx", degrees=degrees)
    assert_same_results(client, "predict_proba", minigcn.load(tmp_path / "model.onnx"), graph)


def test_links_match_one_machine(client):
    graph = minigcn.read_tables(DATA / "watched.csv", two_sided=True).graph
    model = minigcn.LinkPredictor(model="lightgcn", **SMALL).fit(graph)
    assert_same_results(client, "predict_proba", model, graph, [list("12345"), list("54321")])
    assert_same_results(client, "recommend", model, graph, 3)
    options = {"nodes": ["2", "1"], "candidates": list("12345")}
    assert_same_results(client, "recommend", model, graph, **options)
    assert_same_results(client, "transform", model, graph)


def test_labelled_edges_and_whole_graphs_match_one_machine(client, graph):
    timed = graph.replace(edge_weight=None, edge_time=np.arange(200.0))
    model = minigcn.EdgeRegressor(model="mlp", **SMALL).fit(timed, None, graph.edge_weight)
    pairs = graph.edge_index[:, :9]
    assert_same_results(client, "predict", model, timed, pairs, time=np.arange(9) * 20)
    graphs = [minigcn.Graph(graph.x[i : i + 3], [[0], [1 + i % 2]]) for i in range(30)]
    model = minigcn.GraphClassifier(model="gcn", **SMALL).fit(graphs, np.arange(30) % 2)
    assert_same_results(client, "predict_proba", model, graphs)


def test_scheduler_flag_writes_same_table(client, tmp_path):
    for name, tables, task in [
        ("teams", ["--edges", DATA / "edges.csv", "--nodes", DATA / "nodes.csv"], "--label=team"),
        ("films", ["--edges", DATA / "watched.csv", "--two-sided"], "--task=link-prediction"),
    ]:
        path, tables = str(tmp_path / f"{name}.npz"), list(map(str, tables))
        assert main(["fit", *tables, task, "--max-epochs=2", "-o", path]) == 0
        outputs, task_count = [], client.run_on_scheduler(count_tasks)
        for flags in [], ["--scheduler", client.scheduler.address]:
            assert main(["predict", path, *tables, *flags, "-o", str(tmp_path / "out.csv")]) == 0
            outputs.append(pd.read_csv(tmp_path / "out.csv"))
        pd.testing.assert_frame_equal(*outputs, atol=1e-5)
        assert client.run_on_scheduler(count_tasks) > task_count


def count_tasks(dask_scheduler):
    return dask_scheduler.n_tasks


def test_invalid_arguments_are_reported(client, classifier, graph):
    with pytest.raises(ValueError, match=r"client is a str, but must be a dask\.distributed"):
        distributed.predict(classifier, graph, "127.0.0.1")
    with pytest.raises(ValueError, match="A NodeClassifier has no method recommend"):
        distributed.recommend(classifier, graph, client)
    with pytest.raises(ValueError, match="trained on 3 features"):
        distributed.predict(classifier, graph.replace(x=graph.x[:, :2]), client)


def test_killed_worker_changes_no_result(client, classifier, graph, monkeypatch):
    extract_piece, sizes, process_ids = FittedModel.extract_piece, [], client.run(os.getpid)

    def extract_and_kill(*arguments):
        piece = extract_piece(*arguments)
        sizes.append(piece.graph.num_nodes)
        if len(sizes) == 10:  # the worker that holds the most inputs and results
            keys_of = client.has_what()
            os.kill(process_ids[max(keys_of, key=lambda name: len(keys_of[name]))], signal.SIGKILL)
        return piece

    monkeypatch.setattr(distributed, "MAX_TASK_ROW_COUNT", 10)
    monkeypatch.setattr(FittedModel, "extract_piece", extract_and_kill)
    assert_same_results(client, "predict_proba", classifier, graph)
    assert len(sizes) == 20
    assert max(sizes) <= 10 + 8  # the targets of a piece are two arcs of the ring
    assert set(client.run(os.getpid, on_error="ignore").values()) != set(process_ids.values())
