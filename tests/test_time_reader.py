"""Dates in tables: parsing them, finding each table's time, and the split that follows it."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigcn
from minigcn import read_tables
from minigcn.columns.column import Column, ColumnSource
from minigcn.columns.date_parsing import parse_dates

COUNT = 40
IDS = [f"n{index}" for index in range(COUNT)]
DAYS = np.datetime64("2024-01-01") + np.arange(COUNT)
DAY = np.timedelta64(1, "D")
EDGES = {"source": IDS[:-1], "target": IDS[1:]}
NODES = {"id": IDS, "size": np.cos(np.arange(COUNT)), "y": ["a", "b"] * (COUNT // 2)}


def format_days(pattern, days=DAYS):
    return [day.strftime(pattern) for day in days.tolist()]


def fit_model(data):
    return minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(data.graph, data.y)


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-14 14:05", "2024/3/14 14:05:00.000", "2024-03-14T15:05:00+01:00"),
        *("14.03.2024 14:05", "3/14/2024 2:05 PM", "14 Mar 2024 14:05Z", "14/03/24 14:05"),
        *("March 14th, 2024 at 2:05 p.m.", "Thu, 14 Mar 2024 08:35:00 -0530", "20240314T140500Z"),
        *("Thu Mar 14 07:05:00 PDT 2024", "14. März 2024, 14:05", "2024年3月14日 14:05"),
        *("1710425100", 1710425100_000, 1710425100 * 10**9, 202403141405, 45365.586805555555),
        datetime(2024, 3, 14, 14, 5, tzinfo=UTC),
        pd.Timestamp("2024-03-14 10:05", tz="America/New_York"),
    ],
)
def test_date_spelling_parses_to_utc(cell):
    dates, _ = parse_dates(Column.from_values("a", [cell, None], ColumnSource("rows")))
    assert_array_equal(dates, np.array(["2024-03-14T14:05", "NaT"], "M8[us]"))


@pytest.mark.parametrize("name", ["time", "Timestamp", "date", "DATETIME"])
def test_default_split_follows_named_time(name):
    data = read_tables(EDGES, NODES | {name: format_days("%d/%m/%Y")[::-1]}, label="y")
    assert_array_equal(data.graph.node_time, DAYS[::-1])
    assert_array_equal(data.train_mask, np.arange(COUNT) >= 12)
    assert_array_equal(data.test_mask, np.arange(COUNT) < 6)
    assert f"{name!r}: validation from 2024-01-29, and test from 2024-02-04" in data.notes[-1]


def test_serial_days_are_time_but_durations_are_not():
    serial_days = 45292 + np.arange(COUNT)
    data = read_tables(EDGES, NODES | {"time": serial_days}, label="y")
    assert_array_equal(data.graph.node_time, DAYS)
    for column in {"response_time": serial_days}, {"time": np.linspace(9000, 80000, COUNT)}:
        assert read_tables(EDGES, NODES | column, label="y").graph.node_time is None


@pytest.mark.parametrize("options", [{"split": "random"}, {"time": False}, {"groups": "shop"}])
def test_option_overrides_time_split(options):
    nodes = NODES | {"date": DAYS, "shop": [f"s{index % 9}" for index in range(COUNT)]}
    data = read_tables(EDGES, nodes, label="y", **options)
    assert DAYS[data.test_mask].min() < DAYS[data.train_mask].max()
    assert (data.graph.node_time is None) == ("time" in options)


def test_other_date_name_gives_random_split_and_note():
    nodes = NODES | {"ordered_at": DAYS, "time": ["12:30:00"] * COUNT}
    data = read_tables(EDGES, nodes, label="y")
    assert data.graph.node_time is None
    assert "random" in data.notes[-1] and "time='ordered_at'" in data.notes[-1]
    steps = read_tables(EDGES, NODES | {"step": range(COUNT)}, label="y", time="step")
    assert_array_equal(steps.graph.node_time, np.arange(COUNT))


@pytest.mark.parametrize("has_nodes", [False, True])
def test_each_listed_edge_keeps_its_time(has_nodes, tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("source,target,paid\n" + "".join(f"n0,n1,{day}\n" for day in DAYS))
    graph = read_tables(path, NODES if has_nodes else None).graph
    assert_array_equal(graph.edge_time, DAYS)
    assert graph.edge_attr is None
    path.write_text("n0 n1 7\nn1 n2 9\n")
    assert read_tables(path, time="3").graph.edge_time.tolist() == [7, 9]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("soon", "row 3, column 'date': 'soon' is not a date"),
        ("2024-02-30", "row 3, column 'date': '2024-02-30' is not a date"),
        ("", "row 3, column 'date': a labelled row needs a time.*time=False"),
        ("03/04/2024", "row 3.*could be 2024-04-03 or 2024-03-04.*date_order='dmy'"),
        ("2024-01-04 10:00", "row 3.*has no time zone"),
    ],
)
def test_invalid_time_error_reports_row(cell, message):
    cells = format_days("%Y-%m-%dT%H:%MZ")
    cells[3] = cell
    with pytest.raises(ValueError, match=message):
        read_tables(EDGES, NODES | {"date": cells}, label="y")


def test_unclear_time_column_is_refused():
    with pytest.raises(ValueError, match="names 'when'"):
        read_tables(EDGES, NODES, time="when")
    with pytest.raises(ValueError, match="both 'time' and 'date'"):
        read_tables(EDGES, NODES | {"date": DAYS, "time": DAYS[::-1]})
    edges = EDGES | {"sent": DAYS[1:], "read": DAYS[1:] + DAY}
    with pytest.raises(ValueError, match=r"'edge\.sent'"):
        read_tables(edges, NODES | {"date": DAYS}, label="y")
    graph = read_tables(edges, NODES | {"date": DAYS}, label="y", time="edge.read").graph
    assert_array_equal(graph.edge_time, DAYS[1:] + DAY)


def test_saved_model_keeps_date_order(tmp_path):
    data = read_tables(EDGES, NODES | {"on": format_days("%m/%d/%Y")}, label="y", time="on")
    fit_model(data).save(tmp_path / "m.npz")
    model = minigcn.load(tmp_path / "m.npz")
    graph = read_tables(EDGES, NODES | {"on": ["03/04/2024"] * COUNT}, like=model).graph
    assert graph.node_time[0] == np.datetime64("2024-03-04")
    with pytest.raises(ValueError, match="in this column's order, mdy"):
        read_tables(EDGES, NODES | {"on": ["25/04/2024"] * COUNT}, like=model)
    for time, advice in (None, "Add it"), (False, "Omit time=False"):
        with pytest.raises(ValueError, match=f"each node's time, the column 'on'. {advice}"):
            read_tables(EDGES, NODES, like=model, time=time)


def test_date_feature_is_age_and_later_date_is_blank():
    offsets = np.arange(COUNT) % 5 - 3
    nodes = NODES | {"date": DAYS, "due": DAYS + offsets}
    for options, fill in ({}, 2), ({"number": "due"}, -1):
        graph = read_tables(EDGES, nodes, label="y", **options).graph
        features = dict(zip(graph.feature_names, graph.x.T, strict=True))
        assert_allclose(features["due age"], np.where(offsets > 0, fill, -offsets))
        assert ("due is blank" in features) == (not options)
        assert_allclose(features["date weekday sine"][:7], features["date weekday sine"][7:14])
        assert "date hour sine" not in features


def test_date_without_hour_is_blank_on_day_of_row():
    times = DAYS + np.timedelta64(10, "h")
    nodes = NODES | {"time": times, "refunded": DAYS - np.arange(COUNT) % 3}
    graph = read_tables(EDGES, nodes, label="y").graph
    is_blank = graph.x[:, graph.feature_names.index("refunded is blank")]
    assert_array_equal(is_blank, np.arange(COUNT) % 3 == 0)


def test_unusable_date_feature_is_ignored_with_reason():
    closed = np.where(np.arange(COUNT) % 2, DAYS.astype(str), "")
    columns = read_tables(EDGES, NODES | {"closed": closed}, label="y").columns
    assert "determine the label" in columns["closed"]
    opened = ["03/04/2024", "05/04/2024"] * (COUNT // 2)
    assert "date_order=" in read_tables(EDGES, NODES | {"opened": opened}).columns["opened"]


def test_encoders_are_fitted_on_training_period():
    is_late = np.arange(COUNT) >= 28
    nodes = NODES | {"date": DAYS, "shop": np.where(is_late, "new", "old")}
    nodes["size"] = np.where(is_late, 1000, np.arange(COUNT) % 3 + 0.5)
    columns = read_tables(EDGES, nodes, label="y").graph.encoding["columns"]
    assert (columns[0]["values"], columns[1]["fill"]) == (["old"], 1.5)


def test_graph_time_splits_graphs_and_bounds_nodes():
    graphs = {"id": IDS, "y": NODES["y"], "date": DAYS}
    nodes = {"id": IDS, "graph": IDS, "time": DAYS - np.arange(COUNT) % 3}
    data = read_tables(None, nodes, graphs=graphs, label="y")
    assert_array_equal(data.test_mask, np.arange(COUNT) >= 34)
    assert data.graphs[5].node_time == DAYS[5] and data.graphs[5].x[0, 0] == 2
    with pytest.raises(ValueError, match="later than its graph's time"):
        read_tables(None, nodes | {"time": DAYS + DAY}, graphs=graphs, label="y")


def test_two_sided_targets_have_no_time_by_default():
    edges = {"order": IDS, "customer": ["c0", "c1"] * (COUNT // 2)}
    targets = {"id": ["c0", "c1"], "joined": ["2020-01-01", "2020-01-11"]}
    data = read_tables(edges, NODES | {"date": DAYS}, target_nodes=targets, label="y")
    assert np.isnat(data.graph.node_time).tolist() == [False] * COUNT + [True] * 2
    assert data.columns["target.joined"] == "date: days, weekday"
