"""A prediction sees its history, and by no indirect path a later event or a held-out label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigcn
from minigcn import EdgeRegressor, Graph, read_tables
from minigcn.cli import main

FAST = {"model": "mlp", "hidden_dim": 8, "max_epochs": 2, "random_state": 0}
ROWS = np.arange(200)
PAIRS = np.random.default_rng(0).integers(40, size=(2, len(ROWS)))
Y = np.random.default_rng(1).normal(size=len(ROWS))


def format_days(days):
    return np.datetime_as_string(np.asarray(19_000 + days).astype("M8[D]")).tolist()


def read_orders(customer_dates, extra_edges, **options):
    """Order i is on day i. Its customer, node 200 + i % 20, has no time, and nor has node 220."""
    nodes = {
        "id": np.arange(221),
        "date": format_days(ROWS) + [""] * 21,
        "y": np.where(Y > 0, "a", "b").tolist() + [None] * 21,
        "noted_on": [""] * 200 + customer_dates,
    }
    edges = np.vstack([np.c_[ROWS, 200 + ROWS % 20], *extra_edges])
    tables = {"source": edges[:, 0], "target": edges[:, 1]}, nodes
    return read_tables(*tables, label="y", one_sided=True, **options)


def test_date_of_undated_node_is_ignored_if_it_reaches_earlier_node():
    first_orders = format_days(np.arange(20))
    for dates, extra_edges, options, is_used in [
        ([*first_orders, ""], [], {}, True),
        ([*format_days(np.arange(20) + 30), ""], [], {}, False),
        ([*format_days(np.arange(20) + 30), ""], [], {"number": "noted_on"}, True),
        ([*first_orders, format_days(300)], [], {}, True),
        ([*first_orders, format_days(300)], [[220, 219]], {}, False),
    ]:
        data = read_orders(dates, extra_edges, **options)
        assert any("noted_on" in name for name in data.graph.feature_names or ()) == is_used
        assert is_used or "a node that would receive them" in data.columns["noted_on"]


def test_scored_pair_needs_time():
    graph = Graph(num_nodes=40)
    model = EdgeRegressor(**FAST).fit(graph, PAIRS, Y, ROWS < 150, time=ROWS)
    with pytest.raises(ValueError, match=r"pair 150 .* has a label but no time"):
        model.score(graph, PAIRS, Y, ROWS >= 150)
    with pytest.raises(ValueError, match=r"pair 199 .* has a label but no time"):
        minigcn.evaluate(model, graph, Y, pairs=PAIRS, time=np.r_[ROWS[:-1], np.nan])


def test_evaluate_command_needs_time_of_pairs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"source": PAIRS[0], "target": PAIRS[1], "y": Y})
    table.assign(date=format_days(ROWS)).to_csv("e.csv", index=False)
    table.tail(30).to_csv("p.csv", index=False)
    fit = "fit --task edge-regression --label y --model mlp --max-epochs 1 -o m.npz --edges e.csv"
    assert not main(fit.split())
    assert main(["evaluate", "m.npz", "--edges", "e.csv", "--pairs", "p.csv"])
    assert "p.csv lacks the time, 'date'" in capsys.readouterr().err


def test_without_times_scored_labels_are_not_history():
    graph, is_train = Graph(edge_index=[ROWS % 20, 20 + ROWS // 20], edge_label=Y), Y < 0.5
    model = EdgeRegressor(**FAST, validation_share=0).fit(graph, graph, Y, is_train)
    unlabelled = graph.replace(edge_label=None)
    for mask in ~is_train, None:
        expected = model.score(unlabelled, graph, Y, mask)
        assert_allclose(model.score(graph, graph, Y, mask), expected, atol=1e-6)
        assert_allclose(minigcn.evaluate(model, graph, Y, mask)["r2"], expected, atol=1e-6)
    assert (model.predict(graph, graph) != model.predict(unlabelled, graph)).any()


def test_edges_without_times_are_as_late_as_their_nodes():
    rng = np.random.default_rng(0)
    edges = np.array([np.arange(80) % 40, 40 + np.arange(80)])
    node_time = np.r_[np.full(40, np.nan), rng.integers(200, size=80)]
    graph = Graph(rng.normal(size=(120, 1)), edges, node_time=node_time)
    model = EdgeRegressor(**FAST).fit(graph, PAIRS, Y, time=ROWS)
    past = graph.replace(edge_index=edges[:, node_time[40:] < 100])
    full_outputs, past_outputs = (model.predict(g, PAIRS, ROWS) for g in (graph, past))
    assert_array_equal(full_outputs[:101], past_outputs[:101])
    assert (full_outputs != past_outputs).any()


def test_constant_date_does_not_hide_history():
    table = {"source": PAIRS[0], "target": PAIRS[1], "y": Y, "date": format_days(0 * ROWS)}
    data = read_tables(table, label="y", one_sided=True)
    assert data.pair_time is None and "date (one value)" in " ".join(data.notes)
    model = EdgeRegressor(**FAST).fit(data.graph, data.pairs, data.y, data.train_mask)
    assert "mean y of target's incoming labels" in model.feature_names_
    later = read_tables(table | {"date": format_days(ROWS)}, like=model).graph
    assert model.predict(later, later).shape == Y.shape

    data = read_tables(table, label="y", one_sided=True, time="date")
    with pytest.warns(minigcn.DataWarning, match="uses no history"):
        EdgeRegressor(**FAST).fit(data.graph, data.pairs, data.y)


def test_edge_with_only_a_day_is_refused_beside_node_with_an_hour():
    nodes = {"id": ROWS, "date": [f"{day} 14:00" for day in format_days(ROWS)], "y": Y}

    def read_edges(dates, **options):
        edges = {"source": ROWS[:-1], "target": ROWS[1:], "date": dates}
        return read_tables(edges, nodes, label="y", numeric_label=True, **options).graph

    same_days = format_days(ROWS[1:])
    with pytest.raises(ValueError, match=r"row 0, column 'date'.*no time of day.*'edge\.date'"):
        read_edges(same_days)
    assert read_edges(same_days, ignore="edge.date").edge_time is None
    assert read_edges([f"{day} 23:59:59" for day in same_days]).edge_time is not None
    assert read_edges(format_days(ROWS[1:] + 5)).edge_time is not None
