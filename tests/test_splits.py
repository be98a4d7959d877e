"""Splits ignore the row order, keep duplicates and entities together, and can be scored."""

import json

import numpy as np
import pandas as pd
import pytest

import minigcn
from minigcn import Graph, read_tables
from minigcn.cli import main
from minigcn.graph.collection import join
from minigcn.graph.identity import find_duplicate_nodes, hash_graphs
from minigcn.tasks.supervised import SupervisedTask

FAST_OPTIONS = {"model": "gcn", "hidden_dim": 4, "max_epochs": 1, "random_state": 0}


def generate_nodes(row_count=120, copy_count=1):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    nodes = pd.concat([nodes.assign(y=rng.choice(["p", "q"], row_count))] * copy_count)
    return nodes.assign(id=[f"n{index}" for index in range(len(nodes))]).reset_index(drop=True)


def generate_graphs(count=30):
    rng = np.random.default_rng(0)
    return [Graph(rng.normal(size=(4, 2)), [[0, 1, 2], [1, 2, 3]]) for _ in range(count)]


def reverse_nodes(graph):
    edges = graph.num_nodes - 1 - graph.edge_index
    return Graph(graph.x[::-1], np.hstack([edges, edges[::-1]]))


def list_parts(data, names):
    masks = data.train_mask, data.val_mask, data.test_mask
    return [set(np.array(names)[mask].tolist()) for mask in masks]


def assert_disjoint(parts):
    assert all(parts)
    assert sum(map(len, parts)) == len(set().union(*parts))


@pytest.fixture
def fitted_rows(monkeypatch):
    """The training and validation indices of each fit."""
    calls, get_fields = [], SupervisedTask._get_label_fields

    def record_rows(task, labels):
        calls.append((labels.train, labels.val))
        return get_fields(task, labels)

    monkeypatch.setattr(SupervisedTask, "_get_label_fields", record_rows)
    return calls


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("level", ["nodes", "graphs"])
def test_validation_and_folds_ignore_order_and_keep_duplicates(level, copy_count, fitted_rows):
    nodes, graphs = generate_nodes(30, copy_count), generate_graphs()
    graphs += [reverse_nodes(graph) for graph in graphs] * (copy_count - 1)
    results = []
    for order in np.arange(len(nodes)), np.random.default_rng(1).permutation(len(nodes)):
        table = nodes.iloc[order]
        if level == "nodes":
            model = minigcn.NodeClassifier(**FAST_OPTIONS)
            inputs = Graph(table[["a", "b", "c"]].to_numpy(), node_ids=table["id"])
        else:
            model, inputs = minigcn.GraphClassifier(**FAST_OPTIONS), [graphs[i] for i in order]
        fitted_rows.clear()
        model.fit(inputs, y := table["y"].tolist())
        minigcn.cross_validate(model, inputs, y, folds=2)
        results.append([[set(order[rows] % 30) for rows in call] for call in fitted_rows])
        for (train, val), parts in zip(fitted_rows, results[-1], strict=True):
            assert_disjoint(parts)
            assert len(train) + len(val) == copy_count * sum(map(len, parts))
    assert len(results[0]) == 3
    assert results[0] == results[1]


def test_graph_hash_distinguishes_structure_features_and_direction():
    x, path = np.eye(3), [[0, 1], [1, 2]]
    variants = [
        {"x": x, "edge_index": path},
        {"x": x, "edge_index": [[0, 0], [1, 2]]},
        {"x": x, "edge_index": [[1, 2], [0, 1]]},
        {"x": 2 * x, "edge_index": path},
        {"x": x, "edge_index": path, "edge_attr": [[1], [0]]},
        {"x": x, "edge_index": path, "edge_type": ["a", "b"]},
    ]
    graphs = [Graph(**{"edge_attr": [[0], [0]], "edge_type": ["a"] * 2} | v) for v in variants]
    assert len(set(hash_graphs(*join(graphs)))) == 5
    assert len(set(hash_graphs(*join([g.replace(directed=True) for g in graphs])))) == 6


def test_equal_rows_of_few_categories_are_not_duplicates():
    codes = np.random.default_rng(0).integers(0, 6, (300, 2))
    x = np.hstack([np.eye(6)[column] for column in codes.T])
    assert len(set(find_duplicate_nodes(x, np.arange(300)))) == 300


def test_table_split_keeps_repeated_rows_together_in_any_order():
    nodes, results = generate_nodes(copy_count=3), []
    for table in nodes, nodes.sample(frac=1, random_state=0):
        results.append(list_parts(read_tables(None, table, label="y"), table["a"]))
    assert_disjoint(results[0])
    assert list(map(len, results[0])) == [84, 18, 18]
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["customer_id", "PatientID", "subject", "device_id"])
@pytest.mark.parametrize("is_numeric", [False, True])
def test_entity_with_one_label_stays_in_one_part(name, is_numeric):
    rng, entities = np.random.default_rng(0), np.arange(120) // 4 * 7 + 100
    y = rng.normal(size=30).repeat(4) + rng.normal(0, 0.1, 120)
    nodes = generate_nodes().assign(**{name: entities, "y": y if is_numeric else y > 0})
    options = {"label": "y", "numeric_label": is_numeric}
    data = read_tables(None, nodes, **options)
    assert data.columns[name] == "groups"
    assert_disjoint(list_parts(data, entities))
    assert_disjoint(list_parts(read_tables(None, nodes, **options, ignore=name), entities))
    assert read_tables(None, nodes, **options, category=name).groups is None


def test_ids_that_are_categories_stay_features():
    nodes = generate_nodes().assign(store_id=np.arange(120) % 6, user_id=np.arange(120) // 4)
    nodes["y"] = (nodes["store_id"] % 2 == 0) ^ (nodes["a"] > 1.5)
    assert read_tables(None, nodes, label="y").groups is None


def test_groups_decide_validation_if_split_column_has_none():
    nodes = generate_nodes().assign(site=np.arange(120) // 5, part=["train"] * 100 + ["test"] * 20)
    data = read_tables(None, nodes, label="y", split="part", groups="site")
    assert_disjoint(list_parts(data, nodes["site"]))
    assert data.test_mask.tolist() == [False] * 100 + [True] * 20


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("groups", [None, "site"])
def test_rare_class_is_in_every_part(groups, seed):
    nodes = generate_nodes().assign(site=np.arange(120) % 40, y=np.arange(120) < 3)
    data = read_tables(None, nodes, label="y", groups=groups, random_state=seed)
    assert list_parts(data, data.y) == [{False, True}] * 3


def test_evaluate_scores_only_unseen_rows_as_test(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = generate_nodes()

    def count_rows(table, *arguments):
        table.to_csv("nodes.csv", index=False)
        edges = {"source": table["id"][:2], "target": table["id"][:2]}
        pd.DataFrame(edges).to_csv("edges.csv", index=False)
        assert main([*arguments, "--nodes", "nodes.csv", "--edges", "edges.csv", "--json"]) == 0
        scores = json.loads(capsys.readouterr().out)["scores"]
        return {name: part["count"] for name, part in scores.items()}

    counts = count_rows(nodes[:100], "fit", "--label", "y", "--max-epochs", "1", "-o", "m.npz")
    assert count_rows(nodes[99::-1], "evaluate", "m.npz") == counts
    assert count_rows(nodes, "evaluate", "m.npz") == counts | {"test": counts["test"] + 20}
    assert count_rows(nodes[100:], "evaluate", "m.npz") == {"labelled": 20}
    copies = pd.concat([nodes[:100], nodes[:100].assign(id=lambda table: "copy" + table["id"])])
    assert count_rows(copies, "evaluate", "m.npz") == {k: 2 * n for k, n in counts.items()}
