"""Link prediction on edges with times."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import Graph, LinkPredictor
from minigcn.cli import main
from minigcn.graph.holdout import find_active_nodes, find_edges
from minigcn.graph.pairs import filter_edges
from minigcn.model.ranking import append_negatives
from minigcn.tasks.link import LinkTask
from minigcn.tasks.linking import history
from minigcn.tasks.linking.history import HALF_LIVES, EdgeHistory, HistoryLayout

OPTIONS = {"model": "lightgcn", "hidden_dim": 4, "max_epochs": 3, "random_state": 0}
USER_COUNT, NODE_COUNT, EDGE_COUNT = 60, 120, 900


def generate_graph(kind="two-sided"):
    """Edges go to 3 trending items, which change every 180 edges, or to a user's favourite."""
    rng, times = np.random.default_rng(0), np.arange(EDGE_COUNT)
    users = rng.integers(USER_COUNT, size=EDGE_COUNT)
    trending = 3 * (times // 180) + rng.integers(3, size=EDGE_COUNT)
    others = np.where(rng.random(EDGE_COUNT) < 0.6, users, rng.integers(60, size=EDGE_COUNT))
    edges = np.array([users, USER_COUNT + np.where(rng.random(EDGE_COUNT) < 0.3, trending, others)])
    if kind != "two-sided":
        edges[:, ::3] = edges[::-1, ::3].copy()
    return Graph(None, edges, num_nodes=NODE_COUNT, directed=kind == "directed", edge_time=times)


@pytest.fixture(scope="module")
def fitted():
    graph = generate_graph()
    return graph, LinkPredictor(**OPTIONS).fit(graph)


@pytest.mark.parametrize("block_size", [7, 1 << 22])
@pytest.mark.parametrize("node_count", [12, 400])  # dense and sparse products
def test_features_equal_dense_formulas(node_count, block_size, monkeypatch):
    monkeypatch.setattr(history, "MAX_BLOCK_ENTRY_COUNT", block_size)
    rng = np.random.default_rng(0)
    edges, times = rng.integers(12, size=(2, 50)), rng.integers(20, size=50)
    graph = Graph(None, edges, num_nodes=node_count, directed=True, edge_time=times)
    layout, pairs = HistoryLayout(40, False, True, True), np.indices((12, 12)).reshape(2, -1)
    state = EdgeHistory(graph, layout)
    _, _, target, paths, own = layout.split_weights(state.compute_pair_features(pairs))

    edges, times = edges[:, edges[0] != edges[1]], times[edges[0] != edges[1]]
    ages = (times > times[:, None]).sum(axis=1) + ((times == times[:, None]).sum(axis=1) - 1) / 2
    counts = np.zeros((12, 12))
    np.add.at(counts, tuple(edges), 0.5 ** (ages / (HALF_LIVES[3] * 40)))
    a = np.minimum(counts + counts.T, 1)
    s = a / np.sqrt(np.outer(a.sum(axis=1) + 1, a.sum(axis=1) + 1))
    means = (s @ s @ s).mean(axis=1)
    three_hops = np.log1p(s @ s @ s / np.sqrt(np.outer(means, means)))
    assert_allclose(target[:12, 3], np.log1p(a.sum(axis=1)), atol=1e-5)
    assert_allclose(paths[:, 1], three_hops.ravel(), atol=1e-5)
    assert_allclose(paths[:, 4], np.sqrt(a / (a.sum(axis=1) + 1) @ a).ravel(), atol=1e-5)
    assert_allclose(own[:, [3, -2]].T, np.log1p([counts.ravel(), counts.T.ravel()]), atol=1e-5)
    assert_allclose(state.paths[1].compute_block(*[np.arange(12)] * 2), three_hops, atol=1e-5)


def test_recommendations_follow_the_latest_trend(fitted):
    graph, model = fitted
    top_nodes, _ = model.recommend(graph, 1, np.arange(USER_COUNT))
    assert np.isin(top_nodes - USER_COUNT, [12, 13, 14]).mean() > 0.6
    earlier = filter_edges(graph, graph.edge_time < 700)
    top_nodes, _ = model.recommend(earlier, 1, np.arange(USER_COUNT))
    assert np.isin(top_nodes - USER_COUNT, [9, 10, 11]).mean() > 0.6


def test_validation_edges_are_the_latest():
    graph = generate_graph()
    graph = graph.replace(edge_time=graph.edge_time // 100)
    _, split = LinkTask().split_data(LinkPredictor().get_params(), graph, None)
    assert split.graph.edge_time.tolist() == graph.edge_time[:800].tolist()
    earlier, later = ({*map(tuple, e.T)} for e in np.split(graph.edge_index, [800], axis=1))
    assert {*map(tuple, split.later_edges.T)} == later - earlier


@pytest.mark.parametrize("allow_repeats", [False, True])
def test_split_edges_holds_out_the_latest(allow_repeats):
    graph = generate_graph()
    past, pairs = minigcn.split_edges(graph, 0.1, allow_repeats=allow_repeats)
    earlier, later = ({*map(tuple, e.T)} for e in np.split(graph.edge_index, [810], axis=1))
    assert past.edge_time.tolist() == list(range(810))
    assert {*map(tuple, pairs.T)} == (later if allow_repeats else later - earlier)


def test_new_user_is_matched_by_features():
    rng, nodes = np.random.default_rng(0), np.arange(NODE_COUNT + 6)
    users = rng.integers(USER_COUNT, size=500)
    edges = [users, USER_COUNT + users % 3 + 3 * rng.integers(20, size=500)]
    graph = Graph(np.eye(3)[nodes % 3], edges, edge_time=np.arange(500))
    model = LinkPredictor(model="sgc", max_epochs=20, random_state=0).fit(graph)
    top_nodes, _ = model.recommend(graph, 5, nodes[-6:])
    assert (top_nodes % 3 == nodes[-6:, None] % 3).all()


def test_probabilities_do_not_rise_as_the_graph_grows():
    graph = generate_graph()
    model = LinkPredictor(**OPTIONS).fit(earlier := filter_edges(graph, graph.edge_time < 450))
    pairs = np.indices((USER_COUNT, 60)).reshape(2, -1) + np.array([[0], [USER_COUNT]])
    means = [model.predict_proba(g, pairs).mean() for g in (earlier, graph)]
    assert means[1] == pytest.approx(means[0], abs=0.1) and max(means) < 0.6


def test_complete_graph_fits_with_allow_repeats():
    users, times = np.tile(np.arange(10), 30), np.arange(300)
    items = 10 + np.where(times < 40, times // 10, users % 4)
    graph = Graph(None, [users, items], edge_time=times)
    model = LinkPredictor(**OPTIONS, two_sided=True, allow_repeats=True).fit(graph)
    assert model.recommend(graph, 1, np.arange(4))[0].ravel().tolist() == [10, 11, 12, 13]


def test_scores_ignore_later_nodes_and_the_order_and_unit_of_times(fitted):
    graph, model = fitted
    past, pairs = filter_edges(graph, graph.edge_time < 600), graph.edge_index[:, 600:]
    order = np.random.default_rng(0).permutation(600)
    dates = np.datetime64("2020-01-01") + past.edge_time[order].astype("timedelta64[h]")
    other = Graph(None, past.edge_index[:, order], num_nodes=NODE_COUNT + 9, edge_time=dates)
    with pytest.warns(minigcn.DataWarning, match="new to the model"):
        actual = model.predict_proba(other, pairs)
    assert_allclose(actual, model.predict_proba(past, pairs), atol=1e-6)


def test_allow_repeats_suggests_earlier_neighbours(fitted):
    graph, model = fitted
    users = np.arange(USER_COUNT)
    favourites = (USER_COUNT + users)[:, None]
    assert not (model.recommend(graph, 5, users)[0] == favourites).any()
    model = LinkPredictor(**OPTIONS, allow_repeats=True).fit(graph)
    assert (model.recommend(graph, 2, users)[0] == favourites).any(axis=1).mean() > 0.9
    untimed = graph.replace(edge_time=None)
    model = LinkPredictor(**OPTIONS, allow_repeats=True).fit(untimed)
    assert (model.recommend(untimed, 60, users)[0] >= 0).all()


@pytest.mark.parametrize("kind", ["two-sided", "undirected", "directed"])
def test_rankings_pairs_explanations_and_files_agree(kind, tmp_path):
    graph = generate_graph(kind)
    model = LinkPredictor(**OPTIONS, allow_repeats=True).fit(graph)
    pairs = np.indices((NODE_COUNT, NODE_COUNT)).reshape(2, -1)
    expected = model.predict_proba(graph, pairs).reshape(NODE_COUNT, NODE_COUNT)
    assert np.allclose(expected, expected.T, atol=1e-5) == (kind != "directed")
    nodes = np.array([3, 70])
    top_nodes, probabilities = model.recommend(graph, 5, nodes)
    assert_allclose(probabilities, expected[nodes[:, None], top_nodes], atol=1e-5)

    explanation = model.explain(graph, (3, 63))
    logit = sum(score for _, score in explanation.features)
    assert_allclose([explanation.value, 1 / (1 + np.exp(-logit))], expected[3, 63], atol=1e-5)
    assert explanation.edges[0][:2] == (3, 63) and "earlier edges of the pair" in str(explanation)

    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx", portable=kind == "two-sided")
    for loaded in map(minigcn.load, tmp_path.iterdir()):
        assert_allclose(loaded.predict_proba(graph, pairs), expected.ravel(), atol=1e-4)
        assert_allclose(loaded.recommend(graph, 5, nodes)[1], probabilities, atol=1e-4)
    from minigcn.runtime import open_model, predict

    inputs = {"edge_index": graph.edge_index, "pairs": pairs}
    inputs["pair_features"] = model.compute_features(graph, pairs)
    outputs = predict(open_model(tmp_path / "m.onnx"), inputs)
    assert_allclose(outputs["probabilities"], expected.ravel(), atol=1e-4)


def test_evaluate_skips_repeats_and_reports_recent_popularity(fitted):
    graph, model = fitted
    past, pairs = filter_edges(graph, graph.edge_time < 850), graph.edge_index[:, 850:]
    scores, known = minigcn.evaluate(model, past, pairs), {*map(tuple, past.edge_index.T)}
    assert scores["count"] == sum(tuple(pair) not in known for pair in pairs.T) < 50
    assert scores["rule"]["recently popular"]["auc"] > 0.6


def test_graph_without_times_is_refused(fitted):
    graph, model = fitted
    with pytest.raises(ValueError, match="edge_time"):
        model.recommend(graph.replace(edge_time=None))
    with pytest.raises(ValueError, match="whole graph"):
        model.piece(graph, [0])


@pytest.mark.parametrize("edge_count", [3, 12, 70])
@pytest.mark.parametrize("allow_repeats", [False, True])
def test_tiny_graph_with_blank_times_fits(edge_count, allow_repeats):
    graph = filter_edges(generate_graph(), np.arange(edge_count))
    graph = graph.replace(edge_time=np.r_[np.nan, graph.edge_time[1:]])
    model = LinkPredictor(**OPTIONS, allow_repeats=allow_repeats).fit(graph)
    assert model.fitted_.task.history and (model.recommend(graph, 1, [0])[1] > 0).all()


def test_equal_times_give_the_model_of_no_times():
    graph = generate_graph()
    graphs = [graph.replace(edge_time=times) for times in (None, np.zeros(EDGE_COUNT))]
    untimed, tied = (LinkPredictor(**OPTIONS).fit(graph) for graph in graphs)
    assert (untimed.recommend(graph)[1] == tied.recommend(graph)[1]).all()
    assert "distinct times" in tied.notes_[1]


FIT = "fit --task link-prediction --edges e.csv --two-sided --model sgc --max-epochs 2 -o m.npz"


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, **tables):
        for name, table in tables.items():
            table.to_csv(f"{name}.csv", index=False)
        status = main([*command.split(), "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def generate_table():
    edges = pd.DataFrame(generate_graph().edge_index.T, columns=["user", "item"])
    return edges.assign(date=pd.date_range("2020-01-01", periods=EDGE_COUNT))


def test_test_edges_affect_only_the_final_refit(run_command):
    def fit_table(edges):
        report = run_command(FIT, e=edges)
        return report, minigcn.load("m.npz").fitted_.task

    edges = generate_table()
    report, task = fit_table(edges)
    assert any("2021-09-22, and the test at 2022-02-04" in note for note in report["notes"])
    assert list(report["baselines"]) == ["recently popular"]
    edges.loc[765:, "item"] = edges["item"].to_numpy()[:764:-1]
    _, other = fit_table(edges)
    assert other.scorer == task.scorer and other.history.extra_weights == task.history.extra_weights
    assert other.history.window_weights != task.history.window_weights


def test_commands_use_times_and_repeats(run_command):
    edges = generate_table()
    past, later = edges[:800], edges[800:].query("item in @edges[:800].item")
    run_command(f"{FIT} --allow-repeats", e=past, p=later)
    run_command("predict m.npz --edges e.csv --top 1 -o o.csv")
    assert pd.read_csv("o.csv").eval("target == source + 60").mean() > 0.8
    assert run_command("evaluate m.npz --edges e.csv --pairs p.csv")["scores"]["pairs"]["mrr"] > 0.5
    assert run_command("explain m.npz --edges e.csv --pair 3 63")["pair"] == [
        "source:3",
        "target:63",
    ]
    assert "later edges" in run_command("evaluate m.npz --edges e.csv --pairs e.csv")
    assert "'date'" in run_command("predict m.npz --edges e.csv -o o.csv", e=past[["user", "item"]])


def test_split_flag_overrides_the_split_by_time(run_command):
    edges = generate_table().assign(part=["train"] * 800 + ["val"] * 80 + ["test"] * 20)
    report = run_command(f"{FIT} --split part --allow-repeats", e=edges)
    assert report["scores"]["test"]["count"] == len(edges[880:].groupby(["user", "item"]))
    assert list(run_command(f"{FIT} --split random")["baselines"]) == ["most popular"]


def test_dated_pairs_use_only_strictly_earlier_edges(run_command):
    def predict_pairs(edges, pairs):
        report = run_command("predict m.npz --edges h.csv --pairs p.csv -o o.csv", h=edges, p=pairs)
        assert report["wrote"] == ["o.csv"]
        return pd.read_csv("o.csv")["probability"].to_numpy()

    edges, rows = generate_table(), [899, 500, 700, 500]
    run_command(f"{FIT} --allow-repeats", e=edges)
    pairs = edges.iloc[[*rows, 3, 0]].reset_index(drop=True)
    pairs.loc[4, "date"] = None  # a blank time is after every edge
    expected = [
        predict_pairs(edges[:count], pairs.loc[[index], ["user", "item"]])[0]
        for index, count in enumerate([*rows, EDGE_COUNT])
    ]
    actual = predict_pairs(edges.sample(frac=1, random_state=0), pairs)
    assert_allclose(actual[:5], expected, atol=1e-4)
    assert 0 < actual[5] < 1  # no edge is earlier


def test_exported_file_refuses_raw_rows_and_scores_dated_pairs(run_command, tmp_path):
    pytest.importorskip("onnxruntime")
    run_command(FIT, e=generate_table())
    assert "--no-time" in run_command("export m.npz --input columns -o m.onnx")
    assert not (tmp_path / "m.onnx").exists()
    assert "pair_features" in run_command("export m.npz -o m.onnx")["text"]
    from minigcn.runtime import open_model, predict_rows

    with pytest.raises(ValueError, match=r"minigcn\.load"):
        predict_rows(open_model("m.onnx"), None, [], pairs=[])

    edges = generate_table()
    outputs = []
    for model_file in "m.npz", "m.onnx":
        run_command(f"predict {model_file} --edges e.csv --pairs p.csv -o o.csv", p=edges[::300])
        outputs.append(pd.read_csv("o.csv")["probability"])
    assert_allclose(*outputs, atol=1e-4)


@pytest.mark.parametrize("directed", [False, True])
def test_auc_of_random_edges_from_new_nodes_is_near_chance(directed):
    sources = np.repeat(np.arange(1, 700), 3)
    targets = np.random.default_rng(0).integers(sources)
    graph = Graph(None, [sources, targets], directed=directed, edge_time=sources)
    past, pairs = minigcn.split_edges(graph, 0.15)
    model = LinkPredictor(**OPTIONS, two_sided=False).fit(past)
    negatives = append_negatives(model.fitted_, past, pairs)[:, pairs.shape[1] :]
    is_active = find_active_nodes(past)
    assert (is_active[negatives] == is_active[pairs]).all()
    assert not find_edges(graph, negatives).any()
    assert model.score(past, pairs) == pytest.approx(0.5, abs=0.07)


def test_old_node_is_recommended_new_nodes_if_all_edges_come_from_new_nodes():
    rng, nodes = np.random.default_rng(0), np.arange(600)
    sources = np.repeat(nodes[6:], 3)
    targets = sources % 6 + 6 * rng.integers(sources // 6)  # earlier, and of the same topic
    graph = Graph(np.eye(6)[nodes % 6], [sources, targets], edge_time=sources)
    past, _ = minigcn.split_edges(graph, 0.15)
    model = LinkPredictor(model="sgc", max_epochs=10, random_state=0).fit(past)
    top_nodes, _ = model.recommend(past, 5, nodes[200:260])
    assert (~find_active_nodes(past)[top_nodes]).mean() > 0.8
