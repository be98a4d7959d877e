"""Bipartite graphs, the link scorer, cold start and serving."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import textbook
from graphs import cases, make_random_case
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import minigcn
from minigcn import DataWarning, LinkPredictor, ops, read_tables
from minigcn.cli import main
from minigcn.graph import link_heuristics
from minigcn.model.fitted import NumpyBackend

TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def ratings(users=200, prefix=""):
    """Each user picks 8 of the 20 films of their own taste, and the first films are popular."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(3, 23)
    picks = [
        u % 4 + 4 * rng.choice(20, 8, replace=False, p=popularity / popularity.sum())
        for u in range(users)
    ]
    return {
        "user": [f"{prefix}{u}" for u in range(users) for _ in range(8)],
        "film": np.ravel(picks),
    }


@pytest.fixture(scope="module")
def fitted():
    data = read_tables(ratings(), two_sided=True)
    graph, held_out = minigcn.split_edges(data.graph, 0.1, 0)
    return data, graph, held_out, LinkPredictor(random_state=0).fit(graph)


@given(cases(st.integers(2, 12)))
def test_shared_neighbours_equal_the_dense_formula(case):
    in_adjacency = (textbook.neighbours_and_degrees(case)[0] > 0).astype(float)
    expected = in_adjacency.T / np.maximum(in_adjacency.sum(axis=1), 1) @ in_adjacency.T
    pairs = np.indices(in_adjacency.shape).reshape(2, -1)
    nodes = np.arange(case.num_nodes)
    assert_allclose(ops.shared_neighbours(case.graph, pairs).data, expected.ravel(), atol=1e-6)
    assert_allclose(
        (
            link_heuristics.get_out_neighbours(case.graph, nodes)
            @ link_heuristics.get_second_hop(case.graph, nodes)
        ).toarray(),
        expected,
        atol=1e-6,
    )
    assert_allclose(ops.out_degrees(case.graph).data[:, 0], in_adjacency.sum(axis=0))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("featureless", [False, True])
def test_scorer_equals_formula_in_predictions_rankings_and_exports(directed, featureless, tmp_path):
    case = make_random_case(150, 400, directed=directed, weighted=True)
    graph = case.graph.replace(x=None) if featureless else case.graph
    model = LinkPredictor(model="lightgcn", hidden_dim=4, max_epochs=5, random_state=0).fit(graph)
    z, in_adjacency = (
        model.transform(graph),
        (textbook.neighbours_and_degrees(case)[0] > 0).astype(float),
    )
    out_degrees, in_degrees = in_adjacency.sum(axis=0)[:, None], in_adjacency.sum(axis=1)
    products = z[:, :2] @ z[:, 2:].T if directed else z @ z.T
    shared = np.sqrt(in_adjacency.T / np.maximum(in_degrees, 1) @ in_adjacency.T)
    pair_features = np.stack(
        np.broadcast_arrays(products, np.log1p(out_degrees), np.log1p(in_degrees), shared, 1.0), -1
    )
    counts = (out_degrees, in_degrees) if featureless else [out_degrees[:, 0] + in_degrees] * 2
    is_cold_source, is_cold_target = counts[0].reshape(-1, 1) == 0, counts[1] == 0
    scorer = model.fitted_.task.scorer
    weights = np.where(is_cold_target[:, None], scorer.cold_weights[1], scorer.weights)
    weights = np.where(is_cold_source[..., None], scorer.cold_weights[0], weights)
    weights[is_cold_source & is_cold_target, 0] *= scorer.cold_weights[1][0] / scorer.weights[0]
    logits = (pair_features * weights).sum(axis=-1)
    expected, pairs = 1 / (1 + np.exp(-logits)), np.indices((150, 150)).reshape(2, -1)

    model.save(tmp_path / "m.npz")
    files = {"any": {}, "portable": {"portable": True}, "fixed": {"graph": graph}}
    for name, options in files.items():
        model.to_onnx(tmp_path / f"{name}.onnx", **options)
    new = np.where((in_adjacency.T > 0) | np.eye(150, dtype=bool), 0, expected)
    for estimator in model, *map(minigcn.load, tmp_path.iterdir()):
        assert_allclose(estimator.predict_proba(graph, pairs), expected.ravel(), **TOLERANCES)
        assert_allclose(
            estimator.predict_proba(graph, pairs[:, 200:203]),
            expected.ravel()[200:203],
            **TOLERANCES,
        )
        assert_allclose(estimator.recommend(graph, 5)[1], -np.sort(-new)[:, :5], **TOLERANCES)


def test_bipartite_recommendations_beat_popularity(fitted):
    data, graph, held_out, model = fitted
    assert graph.num_nodes == 280 and data.ids.count("5") == 2
    top_nodes, _ = model.recommend(graph, 10**12)
    assert (
        top_nodes.shape == (280, 80)
        and (top_nodes[200:] == -1).all()
        and (top_nodes[top_nodes >= 0] >= 200).all()
    )
    assert (model.recommend(graph, 3, nodes=["target:5"])[0] < 200).all()
    assert model.predict_proba(graph, minigcn.positions([[0, 200], [1, 201]])).tolist() == [0, 0]

    scores = minigcn.evaluate(model, graph, held_out)
    hits = (top_nodes[held_out[0], :20] == held_out[1][:, None]).any(axis=1)
    assert scores["recall_at_20"] == pytest.approx(
        np.mean([hits[held_out[0] == u].mean() for u in set(held_out[0])])
    )
    best_ranks = [
        np.isin(top_nodes[u], held_out[1, held_out[0] == u]).argmax() + 1 for u in set(held_out[0])
    ]
    assert scores["mrr"] == pytest.approx(np.mean(1 / np.array(best_ranks)))
    assert scores["recall_at_20"] > 0.95 > 0.7 > scores["rule"]["most popular"]["recall_at_20"]


def test_candidates_and_similar_nodes(fitted):
    data, graph, _, model = fitted
    top_nodes, _ = model.recommend(graph, 5, nodes=["7"], candidates=["75", "76"])
    assert [data.ids[i] for i in top_nodes[0]] == ["75", "76"]
    nearest, cosines = model.similar(graph, 4, nodes=["7", "target:2"])
    assert [{int(data.ids[i]) % 4 for i in row} for row in nearest] == [{3}, {2}]
    assert (nearest[0] < 200).all() and (nearest[1] >= 200).all()
    z = model.transform(graph)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    assert_allclose(cosines[0], -np.sort(-z[:200] @ z[graph.select(["7"])[0]])[1:5], atol=1e-5)


def test_repeated_recommend_uses_cached_embeddings(fitted, monkeypatch):
    _, graph, _, model = fitted
    expected = model.recommend(graph, 3)[0][[9]]
    monkeypatch.setattr(NumpyBackend, "compute", None)
    assert (model.recommend(graph, 3, minigcn.positions(9))[0] == expected).all()


def test_new_user_is_ranked_by_edges_or_popularity(fitted):
    model, old = fitted[-1], ratings()
    edges = {"user": [*old["user"], "new", "new"], "film": [*old["film"], 1, 5]}
    data = read_tables(edges, {"id": [*set(edges["user"]), "cold"]}, like=model)
    with pytest.warns(DataWarning, match="2 nodes"):
        new, cold = model.recommend(data.graph, 5, nodes=["new", "cold"])[0]
    assert {int(data.ids[i]) % 4 for i in new} == {1}
    assert data.graph.degrees[cold, 0].tolist() == sorted(data.graph.degrees[202:, 0])[:-6:-1]


def test_bipartite_graph_is_detected_from_disjoint_endpoints():
    edges = ratings(40, "u")
    graph = read_tables(edges).graph
    model = LinkPredictor(max_epochs=2).fit(graph)
    assert "two-sided" in model.notes_[0]
    assert not any(
        graph.node_ids[i].startswith("u") for i in model.recommend(graph, 9, ["u1"])[0][0]
    )
    with pytest.raises(ValueError, match="both a source and a target"):
        model.recommend(
            graph.replace(edge_index=np.hstack([graph.edge_index, graph.edge_index[::-1]]))
        )
    assert (
        LinkPredictor(max_epochs=2)
        .fit(read_tables(edges, one_sided=True).graph)
        .fitted_.task.known_targets
        is None
    )


def test_weak_feature_keeps_node_vectors():
    edges = ratings(prefix="u")
    ids = list(map(str, {*edges["user"], *edges["film"].tolist()}))
    nodes = {"id": sorted(ids), "kind": ["user" if "u" in node else "film" for node in sorted(ids)]}
    graph, held_out = minigcn.split_edges(read_tables(edges, nodes).graph, 0.1, 0)
    assert LinkPredictor(random_state=0).fit(graph).score(graph, held_out) > 0.9


def test_command_line_fits_and_recommends(tmp_path, capsys):
    def write_table(name, *rows):
        with open(tmp_path / name, "w", newline="") as file:
            csv.writer(file).writerows(rows)
        return str(tmp_path / name)

    def run_command(*arguments):
        assert main([*arguments, *tables, "-o", output]) == 0
        with open(output) as file:
            return list(csv.reader(file))

    edges = write_table("e.csv", ["userId", "movieId"], *zip(*ratings().values(), strict=True))
    films = write_table("f.csv", ["movieId", "genre"], *([i, "abcd"[i % 4] * 2] for i in range(80)))
    model, output, tables = (
        str(tmp_path / "m.npz"),
        str(tmp_path / "o.csv"),
        ["--edges", edges, "--target-nodes", films],
    )
    assert main(["fit", "--task", "link-prediction", "--edges", edges, "-o", model]) == 1
    assert "--two-sided" in capsys.readouterr().err
    assert (
        main(
            [
                "fit",
                "--task",
                "link-prediction",
                *tables,
                "-o",
                model,
                "--max-epochs",
                "40",
                "--json",
            ]
        )
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert report["scores"]["test"]["mrr"] > report["baselines"]["most popular"]["mrr"]
    assert report["columns"]["target.genre"].startswith("category")

    assert len(run_command("predict", model, "--top", "2")) == 1 + 2 * 200
    for header in [], [["userId"]], [["Who to mail"], []]:
        only = write_table("only.csv", *header, [7], [2])
        rows = run_command("predict", model, "--top", "1", "--only", only)
        assert [(source, int(target) % 4) for source, target, _ in rows[1:]] == [("7", 3), ("2", 2)]
    pairs = write_table("p.csv", ["userId", "movieId"], rows[1][:2])
    assert float(run_command("predict", model, "--pairs", pairs)[1][2]) == pytest.approx(
        float(rows[1][2]), abs=1e-4
    )
    assert run_command(
        "predict", model, "--only", only, "--candidates", write_table("c.csv", [79])
    )[1][:2] == ["7", "79"]
    assert run_command("similar", model, "--top", "1", "--only", only)[0] == [
        "id",
        "similar",
        "side",
        "cosine",
    ]
    assert run_command("embed", model)[-1][:2] == ["79", "target"]
    assert (
        main(["predict", model, *tables, "-o", output, "--only", write_table("x.csv", [7], [999])])
        == 1
    )
    assert "x.csv, line 2" in capsys.readouterr().err


@pytest.mark.parametrize("count", [40, 120])
def test_weak_feature_keeps_small_graph_accurate(count):
    """With 40 edges it holds none out, and with 120 just ten."""
    rng, size = np.random.default_rng(0), count // 8
    users, films = np.nonzero(np.arange(size * 2)[:, None] % 2 == np.arange(10) % 2)
    pairs = rng.permutation([users, films + 2 * size], axis=1)
    graph = minigcn.Graph((np.arange(2 * size + 10) < 2 * size)[:, None], pairs[:, :count])
    model = minigcn.LinkPredictor(random_state=0).fit(graph)
    assert ("val_loss" in model.history_) == (count == 120)
    assert model.score(graph, pairs[:, count:]) > 0.9


@pytest.mark.parametrize("padding", [False, True])
@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", ["mlp", "sgc"])
def test_piece_pair_scores_equal_full_graph(name, directed, two_sided, padding):
    rng = np.random.default_rng(0)
    edges = (300 * rng.random((2, 900)) ** 2).astype(int) + np.array([[0], [300 * two_sided]])
    graph = minigcn.Graph(rng.normal(size=(600, 3)), edges, directed=directed)
    model = minigcn.LinkPredictor(model=name, max_epochs=2, random_state=0).fit(graph)
    pairs = np.array([edges[0, :3], edges[1, 3:6]])
    piece = model.piece(graph, pairs.ravel(), padding)
    actual = model.predict_proba(piece.graph, np.reshape(piece.targets, (2, -1)))
    assert np.allclose(actual, model.predict_proba(graph, pairs), atol=1e-5)


def test_isolated_user_is_not_overconfident_with_uniform_degrees():
    rng = np.random.default_rng(0)
    films = [100 + rng.choice(50, 6, replace=False) for _ in range(99)]
    graph = minigcn.Graph(None, [np.repeat(np.arange(99), 6), np.ravel(films)], num_nodes=150)
    model = minigcn.LinkPredictor(random_state=0).fit(graph)
    assert model.recommend(graph, 1, nodes=[99])[1].item() < 0.9


@pytest.mark.parametrize("ids", ["film\n1\n", "id,side\n1,target\n", "target:1\n"])
def test_only_flag_selects_target_nodes(ids, tmp_path):
    watched = str(Path(__file__).parents[1] / "examples" / "data" / "watched.csv")
    model, only, output = (str(tmp_path / name) for name in ("m.npz", "only.csv", "out.csv"))
    graph = minigcn.read_tables(watched, two_sided=True).graph
    minigcn.LinkPredictor(max_epochs=1).fit(graph).save(model)
    Path(only).write_text(ids)
    assert (
        main(["similar", model, "--edges", watched, "--only", only, "--top", "1", "-o", output])
        == 0
    )
    assert Path(output).read_text().splitlines()[1].split(",")[::2] == ["1", "target"]
