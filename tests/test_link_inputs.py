"""How pairs, sides, node types and the edges' own columns are read for links."""

import json

import numpy as np
import pandas as pd
import pytest

import minigcn
from minigcn import Graph, LinkPredictor, ids, positions
from minigcn.cli import main

OPTIONS = {"model": "lightgcn", "hidden_dim": 8, "max_epochs": 3, "random_state": 0}


def generate_edges():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(1, 31, (200, 2)), columns=["source", "target"])
    return edges.query("source < target").drop_duplicates().reset_index(drop=True)


@pytest.fixture(scope="module", params=[False, True])
def fitted(request):
    graph = minigcn.read_tables(generate_edges(), two_sided=request.param).graph
    return graph, LinkPredictor(**OPTIONS).fit(graph)


@pytest.mark.parametrize(
    "convert",
    [
        ids,
        lambda pairs: ids(pairs.tolist()),
        lambda pairs: ids(tuple(pairs)),
        lambda pairs: ids(pd.DataFrame(pairs.T)),
        lambda pairs: [ids(pairs[0]), ids(pairs[1])],
        lambda pairs: pairs.astype(str),
        lambda pairs: pd.DataFrame(pairs.T.astype(str), columns=["source", "target"]),
        lambda pairs: pd.DataFrame(pairs[::-1].T.astype(str), columns=["target", "source"]),
        lambda pairs: {"source": list(map(str, pairs[0])), "target": list(map(str, pairs[1]))},
    ],
)
def test_pairs_of_ids_are_read_from_any_container(fitted, convert):
    graph, model = fitted
    pairs, prefixes = np.array([[3, 12], [20, 25]]), ["source:", "target:"]
    prefixes = prefixes if graph.node_type is not None else ["", ""]
    indices = [[graph.node_ids.index(f"{prefixes[i]}{n}") for n in pairs[i]] for i in (0, 1)]
    expected = model.predict_proba(graph, positions(indices))
    assert expected.all() and (model.predict_proba(graph, convert(pairs)) == expected).all()


def test_ambiguous_integer_pairs_are_refused(fitted):
    graph, model = fitted
    for call in model.predict, model.score, LinkPredictor(**OPTIONS).fit:
        with pytest.raises(ValueError, match="could be a position, or the id"):
            call(graph, [[3, 12], [20, 25]])
    assert 0 <= model.score(*minigcn.split_edges(graph, 0.2, 0)) <= 1


def test_bare_candidates_are_on_the_other_side_of_the_query():
    graph = minigcn.read_tables(generate_edges(), two_sided=True).graph
    model = LinkPredictor(**OPTIONS).fit(graph)
    top_nodes, _ = model.recommend(graph, 5, ["target:9"], ["15"])
    assert [graph.node_ids[node] for node in top_nodes[0]] == ["source:15"]


@pytest.mark.parametrize("directed", [False, True])
def test_holdout_ignores_the_order_of_edges_and_nodes(directed):
    def hold_out(seed):
        nodes = {"id": np.random.default_rng(seed).permutation(31)}
        edges = generate_edges().sample(frac=1, random_state=seed)
        graph = minigcn.read_tables(edges, nodes, directed=directed).graph
        return np.array(graph.node_ids)[minigcn.split_edges(graph, 0.3, 0)[1]].tolist()

    assert hold_out(1) == hold_out(2)


def test_evaluate_refuses_edges_of_the_graph_and_a_mask(fitted):
    graph, model = fitted
    with pytest.raises(ValueError, match="edges of the graph too"):
        minigcn.evaluate(model, graph, positions(graph.edge_index[:, :3]))
    with pytest.raises(ValueError, match="Omit mask"):
        minigcn.evaluate(model, *minigcn.split_edges(graph), mask=[0])


def build_typed_graph(has_features, directed=False):
    """The types a, b and c have 15 nodes each, and edges a→b, b→c and c→c."""
    rng = np.random.default_rng(0)
    edges = rng.integers(15, size=(2, 120)) + 15 * np.tile([[0, 1, 2], [1, 2, 2]], 40)
    x = rng.normal(size=(45, 2)) if has_features else None
    return Graph(x, edges, directed=directed, node_type=np.repeat(["a", "b", "c"], 15))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("has_features", [False, True])
def test_only_types_that_edges_join_are_suggested(has_features, directed, tmp_path):
    graph = build_typed_graph(has_features, directed)
    LinkPredictor(**OPTIONS).fit(graph).save(tmp_path / "m.npz")
    model = minigcn.load(tmp_path / "m.npz")
    expected = {(0, 1), (1, 2), (2, 2)} | (set() if directed else {(1, 0), (2, 1)})
    graph = graph if has_features else graph.replace(node_type=None)
    top_nodes, _ = model.recommend(graph, 45)
    assert {
        (i // 15, j // 15) for i, row in enumerate(top_nodes) for j in row[row >= 0]
    } == expected
    pairs = np.indices((45, 45)).reshape(2, -1)
    assert set(zip(*pairs[:, model.predict_proba(graph, pairs) > 0] // 15, strict=True)) == expected


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command):
        status = main([*command.split(), "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


FIT = "fit --task link-prediction --edges e.csv --model lightgcn --max-epochs 2 -o m.npz"


def test_split_column_names_the_test_edges(run_command):
    edges = generate_edges()
    edges["part"] = ["test"] * 7 + ["val"] * 12 + ["train"] * (len(edges) - 19)
    edges.assign(is_real=edges.index % 2).to_csv("e.csv", index=False)
    assert run_command(f"{FIT} --split part")["scores"]["test"]["count"] == 7
    assert "--label names the column 'is_real'" in run_command(f"{FIT} --label is_real")


def test_other_columns_of_pairs_are_reported_or_refused(run_command):
    edges = generate_edges()
    edges.assign(relation=np.where(edges.index % 2, "x", "y")).to_csv("e.csv", index=False)
    edges.assign(comment="z").to_csv("p.csv", index=False)
    run_command(f"{FIT} --edge-type relation")
    predict = "predict m.npz --edges e.csv -o o.csv --pairs"
    assert "Not used from p.csv: comment." in run_command(f"{predict} p.csv")["notes"]
    assert "column 'relation'" in run_command(f"{predict} e.csv")


def build_export_graph(kind):
    if kind.startswith("types"):
        return build_typed_graph(kind == "types with features", directed=True)
    edges = generate_edges()
    if kind.startswith("inferred"):
        edges["source"] = "u" + edges["source"].astype(str)
    users = edges["source"].unique()
    nodes = {"id": users, "age": np.sqrt(np.arange(len(users)))} if "features" in kind else None
    return minigcn.read_tables(edges, nodes, two_sided=kind.startswith("sides")).graph


@pytest.mark.parametrize(
    "kind", ["sides", "sides with features", "inferred sides", "types", "types with features"]
)
def test_exported_file_equals_python_on_every_pair(kind, tmp_path):
    pytest.importorskip("onnxruntime")
    from minigcn.onnx.input_feed import build_graph_feed
    from minigcn.runtime import open_model

    graph = build_export_graph(kind)
    model = LinkPredictor(**OPTIONS).fit(graph)
    pairs = np.indices((graph.num_nodes,) * 2).reshape(2, -1)
    expected = model.predict_proba(graph, positions(pairs))
    assert 0.2 < np.mean(expected == 0) < 0.8
    variants = [{}, {"portable": True}, {"graph": graph}]
    for options in variants + [{"features": "columns"}] * bool(graph.encoding):
        model.to_onnx(tmp_path / "m.onnx", **options)
        session = open_model(tmp_path / "m.onnx")
        feed = build_graph_feed(
            session, model.signature_, graph, "features" in options, pairs=pairs
        )
        assert session.run(["probabilities"], feed)[0] == pytest.approx(expected, abs=1e-4)
