"""A fit that continues from an earlier model."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tasks import LABELS, TASKS
from test_model_file import EXPECTED, SAVED, Saved

import minigcn
from minigcn.cli import main
from minigcn.graph.fit_record import TRAIN, UNSEEN, VAL, FitRecord
from minigcn.graph.holdout import hold_out_random_edges
from minigcn.graph.identity import hash_pairs
from minigcn.graph.splitting import Examples
from minigcn.tasks.link import LinkTask
from minigcn.training.specs import MODEL_SPECS

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
SMALL = {"hidden_dim": 4, "max_epochs": 3, "random_state": 0}


def make_edges(count, has_times=False):
    """The first `count` rows of one table, whose later rows have new users and films."""
    rng, limits = np.random.default_rng(0), 30 + np.arange(1000) // 20
    edges = {"user": rng.integers(limits), "film": rng.integers(limits)}
    edges |= {"time": np.arange(19_000, 20_000).astype("M8[D]")} if has_times else {}
    return pd.DataFrame(edges)[:count]


def read_graph(edges, like=None):
    return minigcn.read_tables(edges, two_sided=True, like=like).graph


def reload(model, tmp_path):
    model.save(tmp_path / "m.npz")
    return minigcn.load(tmp_path / "m.npz").set_params(warm_start=True)


def get_hashes(model):
    return model.fitted_.report.example_hashes


def run_fit(capsys, flags):
    assert main(["fit", "--json", *flags.split()]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("task_name", TASKS)
def test_warm_start_with_zero_lr_keeps_embeddings(task_name, tmp_path):
    task = TASKS[task_name]
    data = task.generate_data(60)
    model = reload(earlier := task.fit(data), tmp_path).set_params(lr=0.0)
    y = [LABELS[task.labels](70)] if task.labels else []
    model.fit(task.generate_data(70), *y)
    assert_allclose(model.transform(data), earlier.transform(data), atol=1e-5)
    assert not np.isin(get_hashes(model).get("val", []), get_hashes(earlier).get("train", [])).any()


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_every_network_adds_new_nodes_and_keeps_absent_ones(name):
    ids = [f"n{index}" for index in range(30)]
    ring = np.array([np.arange(20), (np.arange(20) + 1) % 20])
    graphs = [minigcn.Graph(None, ring, node_ids=nodes) for nodes in (ids[:20], ids[:9:-1])]
    earlier = minigcn.NodeEmbedder(model=name, **SMALL | {"hidden_dim": 8}).fit(graphs[0])
    model = copy.copy(earlier).set_params(warm_start=True).fit(graphs[1])
    assert set(model.signature_.node_ids) == set(ids)
    weights = model.model_.state_dict()
    for key, array in earlier.model_.state_dict().items():
        if array.shape[0] == 20:
            assert_array_equal(weights[key][:10], array[:10])


def test_training_on_all_edges_keeps_vector_of_absent_node():
    edges = make_edges(1000)
    earlier = minigcn.LinkPredictor(model="lightgcn", **SMALL).fit(read_graph(edges[:600]))
    model = copy.copy(earlier).set_params(warm_start=True)
    model.fit(read_graph(edges[edges.user != 3], earlier))
    assert "val_loss" in model.history_  # so a second stage has trained on the validation edges
    index = earlier.signature_.node_ids.index("source:3")
    expected, actual = (m.model_.state_dict()["network.linear.weight"] for m in (earlier, model))
    assert_array_equal(actual[index], expected[index])
    assert (actual[index + 1] != expected[index + 1]).all()


def test_ensemble_keeps_its_members_and_scaling():
    rng = np.random.default_rng(0)
    graph = minigcn.Graph(rng.normal(size=(90, 3)), rng.integers(90, size=(2, 200)))
    y = graph.x[:, 0] + rng.normal(size=90)
    earlier = minigcn.NodeRegressor(warm_start=True, **SMALL).fit(graph, y)
    model = copy.copy(earlier).fit(graph.replace(x=graph.x * 2), y + 1)
    assert len(model.settings_.get("members", ())) == len(earlier.settings_.get("members", ()))
    assert model.scaling_.arrays is earlier.scaling_.arrays
    assert_array_equal(model.target_.mean, earlier.target_.mean)


@pytest.mark.parametrize("has_times", [False, True])
def test_chain_validates_only_on_unseen_edges(has_times, tmp_path, monkeypatch):
    splits, calibrate = [], LinkTask.calibrate
    monkeypatch.setattr(
        LinkTask, "calibrate", lambda *a: splits.append(a[1]) or calibrate(*a), raising=True
    )
    edges = make_edges(1000, has_times)
    model = minigcn.LinkPredictor(model="lightgcn", **SMALL).fit(read_graph(edges[:600]))
    seen = set(zip(edges.user[:600], edges.film[:600], strict=True))
    for start, stop in (200, 800), (0, 1000):  # the second has edges again that the first lacks
        model = reload(model, tmp_path)
        model.fit(graph := read_graph(edges[start:stop], model))
        val_edges = np.split(splits[-1].val_pairs, 2, axis=1)[0]
        pairs = {tuple(int(graph.node_ids[n][7:]) for n in pair) for pair in val_edges.T}
        # With times, a later row is unseen even if it repeats a pair.
        later = set(zip(edges.user[stop - 200 : stop], edges.film[stop - 200 : stop], strict=True))
        assert pairs and pairs <= (later if has_times else later - seen)
        seen = set(zip(edges.user[:stop], edges.film[:stop], strict=True))
    assert len(get_hashes(model)["train"]) == (1000 if has_times else len(seen))
    assert reload(model, tmp_path).recommend(graph, 3)[0].max() >= 0


def test_given_validation_rows_exclude_trained_ones():
    club = minigcn.datasets.karate_club()
    rows = np.arange(34)
    model = minigcn.NodeClassifier(model="gcn", warm_start=True, **SMALL)
    model.fit(club.graph, club.y, rows % 3 == 0, rows % 3 == 1)
    with pytest.warns(minigcn.DataWarning, match="12 of the 23 validation rows"):
        model.fit(club.graph, club.y, rows % 3 == 2, rows % 3 < 2)
    assert [len(get_hashes(model)[part]) for part in ("train", "val")] == [23, 11]


@pytest.mark.parametrize(
    ("options", "label", "message"),
    [
        ({"hidden_dim": 9}, None, "hidden_dim is 9, but the earlier model has 4"),
        ({"model": "sage"}, None, "model is 'sage'"),
        ({}, "other", "'other' is not a class"),
        ({"lr": 1e30}, None, "diverged"),
    ],
)
def test_failed_warm_start_changes_nothing(options, label, message):
    club = minigcn.datasets.karate_club()
    model = minigcn.NodeClassifier(model="gcn", warm_start=True, **SMALL).fit(club.graph, club.y)
    expected, y = model.predict_proba(club.graph), club.y.astype(object)
    y[:4] = label or y[:4]
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(club.graph, y)
    assert_array_equal(model.predict_proba(club.graph), expected)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".npz")])
def test_saved_model_of_any_version_continues(name):
    record = EXPECTED[name]
    model = minigcn.load(SAVED / name, model=Saved if "custom" in name else None)
    if "smiles" in record:
        pytest.importorskip("rdkit")
        inputs = [minigcn.from_smiles(record["smiles"] * 3)]
    elif "database" in record:
        data = minigcn.read_database(SAVED / record["database"], SAVED / record["rows"], like=model)
        inputs = [data.graph]
    else:
        tables = (SAVED / record.get(table, f"{table}.csv") for table in ("edges", "nodes"))
        data = minigcn.read_tables(*tables, like=model)
        inputs = [data.graphs or data.graph] + [data.graph] * model.predicts_edge_labels
    y = []
    if target := getattr(model, "target_", None):
        y = [np.roll(np.asarray(model.predict(*inputs)), 1, axis=0)]
        if not model.is_regression:
            y[0][:2] = target.classes[:2] if y[0].ndim == 1 else [[0], [1]]
    expected = model.transform(*inputs)
    model.set_params(warm_start=True, lr=0.0, max_epochs=1).fit(*inputs, *y)
    assert np.corrcoef(model.transform(*inputs).ravel(), expected.ravel())[0, 1] > 0.5


def test_model_without_record_trains_without_validation():
    graph = read_graph(make_edges(600))
    model = minigcn.LinkPredictor(model="lightgcn", warm_start=True, **SMALL).fit(graph)
    get_hashes(model).clear()
    with pytest.warns(minigcn.DataWarning, match="does not list its training rows"):
        model.fit(graph)
    assert "val_loss" not in model.history_
    parts = FitRecord(get_hashes(model)).find_parts(hash_pairs(graph, graph.edge_index))
    assert (parts == TRAIN).all()


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("task", ["link-prediction", "embedding", "edge-regression --label y"])
def test_command_continues_from_edge_tables(task, has_times, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    edges = make_edges(1000, has_times)
    if "label" in task:
        edges["y"] = edges.user % 3 + np.random.default_rng(0).normal(size=1000)
    edges[:700].to_csv("old.csv", index=False)
    edges[::-1].to_csv("new.csv", index=False)
    flags = f"--two-sided --task {task} --hidden-dim 4 --max-epochs 2 --model mlp"
    run_fit(capsys, f"--edges old.csv {flags} -o old.npz")
    report = run_fit(capsys, "--edges new.csv --warm-start old.npz -o new.npz")
    assert task == "embedding" or "test" in report["scores"]
    old, new = (get_hashes(minigcn.load(name)) for name in ("old.npz", "new.npz"))
    assert np.isin(old["train"], new["train"]).all() and len(new["train"]) > len(old["train"])
    run_fit(capsys, f"--edges new.csv {flags} --warm-start new.npz -o new.npz")


def test_command_tests_only_on_unseen_nodes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(240), "age": rng.normal(size=240)})
    nodes["y"] = rng.choice(["a", "b"], 240)
    nodes[:200].to_csv("old.csv", index=False)
    nodes.to_csv("new.csv", index=False)
    pd.DataFrame(rng.integers(200, size=(400, 2)), columns=["source", "target"]).to_csv(
        "e.csv", index=False
    )
    run_fit(capsys, "--edges e.csv --nodes old.csv --label y --model gcn --max-epochs 2 -o a.npz")
    flags = "--edges e.csv --nodes new.csv --warm-start a.npz -o b.npz"
    report = run_fit(capsys, flags)
    old, new = (get_hashes(minigcn.load(name)) for name in ("a.npz", "b.npz"))
    assert all(np.isin(old[part], new[part]).all() for part in ("train", "val"))
    assert list(report["scores"]) == ["train", "val", "test"]
    assert [len(new["train"]), len(new["val"])] == [168, 36]
    content = Path("b.npz").read_bytes()
    for extra in "--ignore age", "--category age", "--label age", "--task embedding", "--folds 2":
        assert main(["fit", *flags.split(), *extra.split()]) == 1
        assert extra.split()[0] in capsys.readouterr().err
    assert Path("b.npz").read_bytes() == content


@pytest.mark.parametrize("new_count", [0, 1, 10, 300])
def test_chain_keeps_the_size_of_its_test_set(new_count):
    hashes = np.random.default_rng(0).integers(2**63, size=4000, dtype=np.uint64)
    record = FitRecord({"train": hashes[:700], "val": hashes[700:849]})
    for count in 1000 + new_count * np.arange(1, 11):
        examples = Examples(hashes[:count], np.arange(count))
        parts = record.extend_split(examples, [0.15, 0.15], 0)
        assert (record.find_parts(examples.hashes[parts == UNSEEN]) == UNSEEN).all()
        train, val = (examples.hashes[parts == part] for part in (TRAIN, VAL))
        record = FitRecord(record.extend({"train": train, "val": val}))
    assert_allclose(np.bincount(parts) / count, [0.7, 0.15, 0.15], atol=0.005)


def test_earlier_validation_edges_are_not_tested():
    graph = minigcn.Graph(None, [np.arange(300), np.arange(1, 301)])
    hashes = hash_pairs(graph, graph.edge_index)
    record = FitRecord({"train": hashes[:200], "val": hashes[200:280]})
    _, edges = hold_out_random_edges(graph, 0.1, record, is_test=True)
    assert edges.shape[1] == 10 and edges.min() >= 280


def test_evaluate_omits_rows_that_a_warm_start_trained_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    nodes = pd.DataFrame({"id": range(200), "age": np.sin(np.arange(200)), "y": ["a", "b"] * 100})
    nodes["date"] = np.arange(19_000, 19_200).astype("M8[D]")
    nodes[:100].to_csv("old.csv", index=False)
    nodes.to_csv("new.csv", index=False)
    Path("e.csv").write_text("source,target\n1,2\n")
    run_fit(capsys, "--edges e.csv --nodes old.csv --label y --model gcn --max-epochs 2 -o a.npz")
    run_fit(capsys, "--edges e.csv --nodes new.csv --warm-start a.npz -o b.npz")
    for name, has_test_rows in ("a.npz", True), ("b.npz", False):
        assert main(["evaluate", name, "--edges", "e.csv", "--nodes", "old.csv", "--json"]) == 0
        assert ("test" in json.loads(capsys.readouterr().out)["scores"]) == has_test_rows
