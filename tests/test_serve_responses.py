"""The responses of `minigcn serve` equal the estimator's results on the whole graph."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import minigcn
from minigcn.cli.arguments import build_parser
from minigcn.cli.serve import load_service

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")

SMALL = {"hidden_dim": 8, "max_epochs": 4, "random_state": 0}
EXPORTS = {"npz": None, "onnx": {}, "columns": {"features": "columns", "degrees": True}}
every_format = pytest.mark.parametrize("file_format", EXPORTS)


@pytest.fixture
def start_service(tmp_path):
    def start(model, file_format="npz", flags=(), export=None, **tables):
        path = tmp_path / ("model.npz" if file_format == "npz" else "model.onnx")
        if file_format == "npz":
            model.save(path)
        else:
            model.to_onnx(path, **export or EXPORTS[file_format])
        for name, table in tables.items():
            table.to_csv(table_path := tmp_path / f"{name}.csv", index=False)
            flags = *flags, f"--{name.replace('_', '-')}", str(table_path)
        return load_service(build_parser().parse_args(["serve", str(path), *flags]))

    return start


def to_rows(table):
    return json.loads(table.to_json(orient="records"))


def list_dates(rng, count, first_day=0):
    days = 19_723 + first_day + np.sort(rng.integers(300, size=count))  # from 2024-01-01
    return days.astype("M8[D]").astype(str)


def generate_tables(has_times=False):
    """The last three of 80 nodes are new. The edges have repeats, weights, types and features."""
    rng, ids = np.random.default_rng(0), np.array([f"n{index}" for index in range(80)])
    nodes = pd.DataFrame({"id": ids, "age": rng.normal(size=80).round(3), "y": np.arange(80) % 3})
    nodes["city"], nodes.loc[[4, 78], "age"] = rng.choice(["Oslo", "Rome"], 80), np.nan
    sources = rng.integers(74, size=150)
    ends = np.c_[[sources, sources + rng.integers(1, 4, 150)], [[5, 5, 40, 77], [77, 77, 78, 78]]]
    edges = pd.DataFrame({"source": ids[ends[0]], "target": ids[ends[1]]})
    edges["weight"], edges["type"] = rng.integers(1, 5, 154), rng.choice(["call", "mail"], 154)
    edges["cost"] = rng.normal(size=154).round(3)
    if has_times:
        nodes["time"], nodes["joined"] = list_dates(rng, 80), list_dates(rng, 80, -400)[::-1]
        edges["time"] = rng.permutation(list_dates(rng, 154, -100))
        nodes.loc[78, "time"], nodes.loc[79, "time"] = "2024-05-01", None
    stored = {"nodes": nodes[:77], "edges": edges[:150]}
    request = {"nodes": to_rows(nodes[77:].drop(columns="y")), "edges": to_rows(edges[150:])}
    return stored, request, {"nodes": nodes, "edges": edges}


def assert_values(rows, key, expected):
    values = [list(row[key].values()) if key == "probabilities" else row[key] for row in rows]
    np.testing.assert_allclose(values, expected, atol=2e-5, rtol=1e-4)


@every_format
@pytest.mark.parametrize("has_times", [False, True])
def test_new_and_stored_nodes(start_service, file_format, has_times):
    stored, request, whole = generate_tables(has_times)
    data = minigcn.read_tables(**stored, label="y")
    model = minigcn.NodeClassifier(model="gat", heads=2, **SMALL).fit(data.graph, data.y)
    service = start_service(model, file_format, **stored)
    graph = minigcn.read_tables(**whole, like=model).graph

    rows = service.predict(request)
    assert [list(row) for row in rows] == [["id", "label", "probabilities"]] * 3
    assert [row["id"] for row in rows] == ["n77", "n78", "n79"]
    assert [row["label"] for row in rows] == list(map(str, model.predict(graph)[77:]))
    assert_values(rows, "probabilities", model.predict_proba(graph)[77:])
    assert_values(service.embed(request), "embedding", model.transform(graph)[77:])
    rows = service.predict(request | {"ids": ["n78", "n6", "n60"]})
    assert_values(rows, "probabilities", model.predict_proba(graph)[[78, 6, 60]])
    rows = service.predict({"nodes": request["nodes"][2:]})
    assert_values(rows, "probabilities", model.predict_proba(graph)[79:])
    rows = service.predict({"ids": ["n6", "n5", "n6"]})
    assert_values(rows, "probabilities", model.predict_proba(data.graph)[[6, 5, 6]])


def test_response_equals_that_of_stored_graph(start_service, tmp_path):
    stored, request, _ = generate_tables()
    stored["nodes"] = stored["nodes"].assign(y=np.arange(77) % 2, z=np.arange(77) // 40)
    data = minigcn.read_tables(**stored, label=["y", "z"])
    model = minigcn.NodeClassifier(model="gcn", **SMALL).fit(data.graph, data.y)
    rows = start_service(model, "columns", **stored).predict(request)
    session = minigcn.runtime.open_model(tmp_path / "model.onnx")
    runtime = minigcn.runtime.StoredGraph(session, *map(to_rows, stored.values()))
    for row, expected in zip(rows, runtime.predict(**request), strict=True):
        assert row == expected | {"probabilities": pytest.approx(expected["probabilities"], 1e-4)}


def test_regressor_and_embedder(start_service):
    stored, request, whole = generate_tables()
    data = minigcn.read_tables(**stored, label="y", numeric_label=True)
    regressor = minigcn.NodeRegressor(model="ressage", **SMALL).fit(data.graph, data.y)
    graph = minigcn.read_tables(**whole, like=regressor).graph
    rows = start_service(regressor, **stored).predict(request)
    assert_values(rows, "prediction", regressor.predict(graph)[77:])
    embedder = minigcn.NodeEmbedder(**SMALL).fit(data.graph)
    rows = start_service(embedder, **stored).embed(request)
    assert_values(rows, "embedding", embedder.transform(graph)[77:])


def generate_purchases(has_times):
    """Users and items share integer ids. User 30 and item 20 are new."""
    rng = np.random.default_rng(0)
    edges = pd.DataFrame({"user": rng.integers(30, size=300), "item": rng.integers(20, size=300)})
    edges = pd.concat([edges, pd.DataFrame({"user": [30, 30, 3], "item": [1, 20, 20]})])
    edges = edges.assign(time=list_dates(rng, 303)) if has_times else edges
    users = pd.DataFrame({"id": range(31), "age": rng.normal(size=31).round(3)})
    items = pd.DataFrame({"id": range(21), "price": rng.normal(size=21).round(3)})
    whole = {"edges": edges, "nodes": users, "target_nodes": items}
    counts = {"edges": 300, "nodes": 30, "target_nodes": 20}
    request = {name: to_rows(table[counts[name] :]) for name, table in whole.items()}
    return {name: table[: counts[name]] for name, table in whole.items()}, request, whole


@pytest.mark.parametrize(
    ("file_format", "has_times"),
    [("npz", False), ("columns", False), ("npz", True), ("onnx", True)],
)
def test_two_sided_links(start_service, file_format, has_times):
    stored, request, whole = generate_purchases(has_times)
    data = minigcn.read_tables(**stored)
    model = minigcn.LinkPredictor(model="lightgcn", **SMALL).fit(data.graph)
    service = start_service(model, file_format, **stored)
    for tables, new, user in (stored, {}, "3"), (whole, request, "30"):
        data = minigcn.read_tables(**tables, like=model)
        graph, ids = data.graph, np.array(data.ids)
        pairs = [{"user": user, "item": item} for item in (1, 2)]
        rows = service.predict(new | {"pairs": pairs})
        assert [(row["source"], row["target"]) for row in rows] == [(user, "1"), (user, "2")]
        expected = model.predict_proba(graph, [[f"source:{user}"] * 2, ["target:1", "target:2"]])
        assert_values(rows, "probability", expected)
        for selection, arguments in [
            ({"ids": [user]}, [[user]]),
            ({"ids": [user], "candidates": list(range(9))}, [[user], list("012345678")]),
            ({"target_ids": [4]}, [["target:4"]]),
        ]:
            rows = service.recommend(new | selection | {"k": 3})
            [top_nodes], [expected] = model.recommend(graph, 3, *arguments)
            assert [row["target"] for row in rows] == ids[top_nodes[top_nodes >= 0]].tolist()
            assert_values(rows, "probability", expected[top_nodes >= 0])
    rows = service.embed(request)
    assert [(row["id"], row["side"]) for row in rows] == [("30", "source"), ("20", "target")]
    assert_values(rows, "embedding", model.transform(graph, ["source:30", "target:20"]))


def test_pair_with_time_uses_only_earlier_edges(start_service, monkeypatch):
    edges = generate_purchases(has_times=True)[0]["edges"]
    model = minigcn.LinkPredictor(model="lightgcn", **SMALL)
    model.fit(minigcn.read_tables(edges, two_sided=True).graph)
    service = start_service(model, edges=edges)
    past = minigcn.read_tables(edges[edges.time < "2024-08-01"], like=model).graph
    rows = service.predict({"pairs": [{"user": 3, "item": 4, "time": "2024-08-01"}]})
    assert_values(rows, "probability", model.predict_proba(past, [["source:3"], ["target:4"]]))
    with pytest.raises(ValueError, match=r"different times .* the limit is 10"):
        service.predict({"pairs": to_rows(edges)})
    with pytest.raises(ValueError, match="k is '3', but must be an integer"):
        service.recommend({"ids": [3], "k": "3"})
    with pytest.raises(ValueError, match="110,000 suggestions, and the limit is 100,000"):
        service.recommend({"ids": [3] * 10_000, "k": 11})
    monkeypatch.setattr("minigcn.serving.services.MAX_SCORE_COUNT", 99)
    with pytest.raises(ValueError, match="50 candidates for each of 2 nodes, and the limit is 99"):
        service.recommend({"ids": [3, 4]})
    assert service.recommend({"ids": [3, 4], "candidates": list(range(20))})


def test_featureless_one_sided_links(start_service):
    stored, request, whole = generate_tables()
    edges = stored["edges"][["source", "target"]]
    model = minigcn.LinkPredictor(model="sgc", **SMALL).fit(minigcn.read_tables(edges).graph)
    service = start_service(model, edges=edges)
    new = {"nodes": [{"id": "n77"}, {"id": "n78"}], "edges": request["edges"]}
    for table, rows, node in (edges, {}, "n5"), (whole["edges"], new, "n77"):
        graph = minigcn.read_tables(table, like=model).graph
        expected = model.predict_proba(graph, [[node], ["n6"]])
        rows = service.predict(rows | {"pairs": [{"source": node, "target": "n6"}]})
        assert_values(rows, "probability", expected)
    assert_values(service.embed(new), "embedding", model.transform(graph, ["n77", "n78"]))


@pytest.mark.parametrize(
    ("file_format", "has_times", "has_nodes"),
    [("npz", True, True), ("onnx", True, False), ("npz", False, False)],
)
def test_labelled_edges(start_service, file_format, has_times, has_nodes):
    _, _, whole = generate_purchases(has_times)
    rng, edges = np.random.default_rng(1), whole.pop("edges")
    edges = edges.assign(amount=rng.normal(size=303).round(3), rating=rng.normal(size=303))
    whole["nodes"]["joined"] = rng.permutation(list_dates(rng, 31, -400))
    whole["target_nodes"]["listed"] = rng.permutation(list_dates(rng, 21, -400))
    nodes = whole if has_nodes else {}
    stored = {name: table[:-1] for name, table in nodes.items()} | {"edges": edges[:300]}
    data = minigcn.read_tables(**stored, label="rating", two_sided=True)
    model = minigcn.EdgeRegressor(model="mlp", **SMALL).fit(data.graph, data.pairs, data.y)
    service = start_service(model, file_format, **stored)
    history = minigcn.read_tables(**stored, like=model).graph
    pairs = edges[297:].drop(columns="rating")
    untimed = pairs.drop(columns="time", errors="ignore")
    if has_nodes:  # the nodes' dates are ages at each pair's time
        with pytest.raises(ValueError, match="column 'time': the row has no such key"):
            service.predict({"pairs": to_rows(untimed[:1])})
    for table in [pairs] if has_nodes else [pairs, untimed]:
        request = {name: to_rows(rows[-1:]) for name, rows in nodes.items()}
        request["pairs"] = to_rows(table)
        pair_graph = minigcn.read_tables(table, **nodes, like=model).graph
        rows = service.predict(request)
        assert (rows[-1]["source"], rows[-1]["target"]) == ("3", "20")
        assert_values(rows, "prediction", model.predict(history, pair_graph))
        assert_values(service.embed(request), "embedding", model.transform(history, pair_graph))


@every_format
def test_whole_graphs(start_service, file_format):
    rng, graph_ids = np.random.default_rng(0), np.repeat([f"g{i}" for i in range(20)], 3)
    nodes = pd.DataFrame({"id": list("abc") * 20, "graph": graph_ids, "mass": rng.random(60)})
    edges = pd.DataFrame({"source": list("abc") * 20, "target": list("bca") * 20})
    tables = {"nodes": nodes.round(3), "edges": edges.assign(graph=graph_ids)[1:]}
    graphs = pd.DataFrame({"id": graph_ids[::3], "y": np.arange(20) % 2})
    data = minigcn.read_tables(**tables, graphs=graphs, label="y")
    model = minigcn.GraphClassifier(model="gcn", **SMALL).fit(data.graphs, data.y)
    service = start_service(model, file_format)
    request = {"nodes": to_rows(tables["nodes"][:6]), "edges": to_rows(tables["edges"][:5])}
    rows = service.predict(request)
    assert [row["id"] for row in rows] == ["g0", "g1"]
    assert_values(rows, "probabilities", model.predict_proba(data.graphs[:2]))
    assert_values(service.embed(request), "embedding", model.transform(data.graphs[:2]))
    no_edges = data.graphs[0].replace(edge_index=None)
    rows = service.predict({"nodes": request["nodes"][:3], "edges": []})
    assert_values(rows, "probabilities", model.predict_proba([no_edges]))
    with pytest.raises(ValueError, match="--edges has no effect"):
        start_service(model, edges=edges)


@pytest.mark.parametrize("file_format", ["npz", "onnx"])
def test_smiles(start_service, file_format):
    pytest.importorskip("rdkit")
    smiles = ["C" * (1 + index // 2) + "ON"[index % 2] for index in range(20)]
    table = {"smiles": smiles, "y": np.arange(20) / 3}
    data = minigcn.read_tables(graphs=table, smiles="smiles", label="y", numeric_label=True)
    model = minigcn.GraphRegressor(model="gine", **SMALL).fit(data.graphs, data.y)
    service, new = start_service(model, file_format), ["c1ccccc1O", "C", "C"]
    rows = service.predict({"graphs": [{"smiles": text} for text in new]})
    assert [row["id"] for row in rows] == new
    assert_values(rows, "prediction", model.predict(minigcn.from_smiles(new)))
    with pytest.raises(ValueError, match=re.escape("'C(('")):
        service.predict({"graphs": [{"smiles": "C(("}]})


def test_file_with_built_in_graph_serves_only_stored_nodes(start_service):
    stored, request, _ = generate_tables()
    data = minigcn.read_tables(**stored, label="y")
    model = minigcn.NodeClassifier(model="gcn", **SMALL).fit(data.graph, data.y)
    service = start_service(model, "onnx", export={"graph": data.graph}, **stored)
    rows = service.predict({"ids": ["n3"]})
    assert_values(rows, "probabilities", model.predict_proba(data.graph)[[3]])
    with pytest.raises(ValueError, match="graph built in, so it takes no new nodes"):
        service.predict(request)


def test_invalid_request_error_reports_location_and_cause(start_service):
    stored, request, _ = generate_tables()
    data = minigcn.read_tables(**stored, label="y")
    model = minigcn.NodeClassifier(model="gcn", **SMALL).fit(data.graph, data.y)
    service, node, edge = start_service(model, **stored), request["nodes"][0], request["edges"][0]
    for invalid, message in [
        ([], "must be a JSON object"),
        ({"node": []}, "The key 'node' is not used. This model takes the keys ids, nodes, edges"),
        ({"nodes": []}, "List at least one"),
        ({"nodes": node}, "nodes must be a list"),
        ({"nodes": [3]}, "nodes[0] must be an object"),
        ({"ids": [None]}, "ids[0] must be an id"),
        ({"ids": ["n1"] * 10_001}, "10,001 items, and the limit is 10,000"),
        ({"ids": ["n1", "x"]}, "ids[1]: node 'x' is not in the graph"),
        ({"nodes": [node, node]}, "Two nodes have the id 'n77'"),
        ({"nodes": [node | {"id": "n1"}]}, "nodes[0]: node 'n1' is already in the stored graph"),
        ({"nodes": [node | {"id": None}]}, "nodes[0]: the id is blank"),
        ({"nodes": [{"id": "new"}]}, "nodes[0], column 'age': the row has no such key"),
        ({"nodes": [node | {"age": "old"}]}, "nodes[0], column 'age'"),
        ({"nodes": [node], "edges": [edge | {"source": "x"}]}, "edges[0], column 'source'"),
        ({"nodes": [node], "edges": [edge | {"target": "n1"}]}, "edges[0] joins two stored nodes"),
        ({"nodes": [node], "edges": [edge | {"weight": -1}]}, "edges[0] has the weight -1"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            service.predict(invalid)
