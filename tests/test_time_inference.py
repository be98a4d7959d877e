"""Which columns make up a table's time, and tables whose dates must not stop a fit."""

from datetime import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import minigcn
from minigcn import read_tables
from minigcn.cli import main

COUNT = 100
RNG = np.random.default_rng(0)
TIMES = pd.Timestamp("2024-01-10") + pd.to_timedelta(RNG.integers(20 * 1440, size=COUNT), "min")
NODES = pd.DataFrame({"id": range(COUNT), "size": RNG.random(COUNT), "y": ["a", "b"] * 50})
EDGES = pd.DataFrame({"source": range(COUNT), "target": RNG.permutation(COUNT)})
OPTIONS = {"model": "mlp", "max_epochs": 2}


def fit_nodes(edges, nodes):
    data = read_tables(edges, nodes, label="y")
    return minigcn.NodeClassifier(**OPTIONS).fit(data.graph, data.y, data.train_mask)


@pytest.mark.parametrize(
    ("date_name", "clock_name", "clocks"),
    [
        ("date", "time", TIMES.strftime("%H:%M")),
        ("Date", "Time", TIMES.strftime("%I:%M:%S %p")),
        ("order_date", "order_time", TIMES.strftime("%H:%M:%S+00:00")),
        ("InvoiceDate", "InvoiceTime", TIMES.time),
    ],
)
def test_time_of_day_column_completes_date(date_name, clock_name, clocks):
    columns = {date_name: TIMES.strftime("%d/%m/%Y"), clock_name: clocks}
    data = read_tables(EDGES, NODES.assign(**columns), label="y", time=date_name)
    assert_array_equal(data.graph.node_time, TIMES)
    assert_array_equal(read_tables(EDGES.assign(**columns)).graph.edge_time, TIMES)
    assert_array_equal(read_tables(EDGES.assign(**columns, y=NODES.y), label="y").pair_time, TIMES)


def test_edge_model_with_time_of_day_predicts_pairs_without_times():
    data = read_tables(EDGES.assign(date=TIMES.date, time=TIMES.time, y=NODES.y), label="y")
    model = minigcn.EdgeClassifier(**OPTIONS).fit(data.graph, data.pairs, data.y)
    assert model.predict(data.graph, read_tables(EDGES, like=model).graph).shape == (COUNT,)


def test_model_requires_valid_time_of_day():
    nodes = NODES.assign(date=TIMES.date, time=TIMES.strftime("%H:%M"))
    model = fit_nodes(EDGES, nodes)
    assert_array_equal(read_tables(EDGES, nodes, like=model).graph.node_time, TIMES)
    with pytest.raises(ValueError, match="no column 'time'"):
        read_tables(EDGES, nodes.drop(columns="time"), like=model)
    nodes.loc[3, "time"] = "noon"
    with pytest.raises(ValueError, match=r"row 3.*'noon' is not a time of day"):
        read_tables(EDGES, nodes, like=model)


@pytest.mark.parametrize(
    ("cells", "options"),
    [(["45:10"], {}), (["01:23.4"], {}), ([90], {}), ([time(9)], {"ignore": "time"})],
)
def test_other_time_column_leaves_date_unchanged(cells, options):
    data = read_tables(EDGES, NODES.assign(date=TIMES.date, time=cells * COUNT), **options)
    assert_array_equal(data.graph.node_time, TIMES.normalize())


@pytest.mark.parametrize(
    "pattern", ["%d/%b/%Y:%H:%M:%S +0000", "%Y-%m-%d %H:%M Europe/Paris", "%Y-%m-%d_%H-%M-%S"]
)
def test_time_in_unsupported_format_raises(pattern):
    with pytest.raises(ValueError, match=r"row 0.*is not a date"):
        read_tables(EDGES, NODES.assign(time=TIMES.strftime(pattern)), label="y")


@pytest.mark.parametrize("median", [1e8, 2e9, 1e12])
def test_large_durations_are_not_unix_times(median):
    durations = np.round(median * np.logspace(-1, 1, COUNT))
    data = read_tables(EDGES, NODES.assign(time=durations), label="y")
    assert data.graph.node_time is None
    assert data.columns["time"] == "number"


@pytest.mark.parametrize("second_count", [1, 30, 70])
def test_unix_times_in_mixed_units_raise(second_count):
    numbers = TIMES.as_unit("ms").asi8 // np.where(np.arange(COUNT) < second_count, 1000, 1)
    with pytest.raises(ValueError, match=r"Use one unit|is not a date"):
        read_tables(EDGES, NODES.assign(timestamp=numbers), label="y")


@pytest.mark.parametrize("sentinel", [0, -1])
def test_unix_time_sentinel_is_blank(sentinel):
    nodes = NODES.assign(timestamp=[sentinel, *TIMES.as_unit("s").asi8[1:]])
    assert np.isnat(read_tables(EDGES, nodes).graph.node_time).tolist() == [True] + [False] * 99
    with pytest.raises(ValueError, match="a labelled row needs a time"):
        read_tables(EDGES, nodes, label="y")


def test_link_pairs_take_time_of_day(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    links = pd.DataFrame({"source": np.arange(600) % 30, "target": RNG.integers(30, 90, 600)})
    links = links.assign(date=np.repeat(TIMES.date, 6), time=np.repeat(TIMES.strftime("%H:%M"), 6))
    links.to_csv("links.csv", index=False)
    links[:1].assign(target=links.target[1], date=links.date.max(), time="23:59:59").to_csv(
        "pairs.csv", index=False
    )
    fit = "fit --edges links.csv --two-sided --task link-prediction --model sgc --max-epochs 1"
    assert main([*fit.split(), "-o", "model.npz"]) == 0
    assert main(["evaluate", "model.npz", "--edges", "links.csv", "--pairs", "pairs.csv"]) == 0
    assert "Not used" not in capsys.readouterr().out


def test_random_split_note_names_numeric_time_column():
    data = read_tables(EDGES, NODES.assign(time=np.arange(COUNT) // 5), label="y")
    assert any("pass time='time'" in note for note in data.notes)


@pytest.mark.parametrize("cell", ["unknown", "2021-02-30", "2019"])
def test_invalid_edge_date_is_unused_without_node_times(cell):
    valid = EDGES.assign(since=TIMES.strftime("%Y-%m-%d"))
    invalid = valid.assign(since=[cell, *valid.since[1:]])
    assert any("since" in note for note in read_tables(invalid, NODES, label="y").notes)
    model = fit_nodes(valid, NODES)
    assert len(model.predict(read_tables(invalid, NODES, like=model).graph)) == COUNT
    for nodes, label in (NODES.assign(time=TIMES), "y"), (NODES, None):
        with pytest.raises(ValueError, match="is not a date"):
            read_tables(invalid, nodes, label=label)


@pytest.mark.parametrize("other_date", ["2024-01-01", "2024-03-01"])
def test_nearly_constant_time_splits_randomly(other_date):
    dates = [other_date] * 2 + ["2024-02-01"] * (COUNT - 2)
    data = read_tables(EDGES, NODES.assign(date=dates), label="y")
    assert data.train_mask.sum() == pytest.approx(70, abs=2)
    assert any("the split is random" in note for note in data.notes)


@pytest.mark.parametrize(("unit", "name"), [("D", "time of week"), ("h", "time of day")])
def test_edge_model_has_calendar_features_at_coarse_resolution(unit, name):
    data = read_tables(EDGES.assign(time=TIMES.floor(unit), y=NODES.y), label="y")
    model = minigcn.EdgeClassifier(**OPTIONS).fit(data.graph, data.pairs, data.y)
    assert f"{name} (sine)" in model.feature_names_
