"""The times of a Graph's nodes and edges, and the split by time."""

import pickle
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest

import minigcn
from minigcn import Graph
from minigcn.graph.collection import induce_subgraph, join, unbatch
from minigcn.graph.times import check_times, format_time, split_by_time, to_seconds

NOON = np.datetime64("2024-03-01T12:00", "us")


def build_graph(directed=False):
    edges = [[0, 0, 1, 2], [1, 1, 2, 3]]
    times = {"node_time": [1, 2, None, 4], "edge_time": [5, 6, 7, 8]}
    return Graph(np.eye(4), edges, directed=directed, **times)


@pytest.mark.parametrize(
    "value",
    [
        np.datetime64("2024-03-01T12", "ns"),
        datetime(2024, 3, 1, 12),
        datetime(2024, 3, 1, 12, tzinfo=UTC),
        datetime(2024, 3, 1, 7, tzinfo=timezone(timedelta(hours=-5))),
        "2024-03-01T13:00+01:00",
    ],
)
def test_dates_are_stored_in_utc(value):
    times = check_times([value, None], 2, "time")
    assert times[0] == NOON and np.isnat(times[1]) and not times.flags.writeable
    assert to_seconds(times).tolist() == [1709294400, -np.inf]
    assert format_time(times[0]) == "2024-03-01 12:00"


def test_pandas_time_zone_is_converted():
    pd = pytest.importorskip("pandas")
    series = pd.Series(pd.to_datetime(["2024-03-01 21:00", None])).dt.tz_localize("Asia/Tokyo")
    for values in (series, series.tolist()):
        np.testing.assert_array_equal(Graph(num_nodes=2, node_time=values).node_time[0], NOON)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ({"edge_time": [1, 2]}, r"edge_time has shape \(2,\)"),
        ({"node_time": [1, np.inf]}, r"node_time\[1\] is inf"),
        ({"node_time": ["2024-01-01", "03/04/2024"]}, r"node_time\[1\] is '03/04/2024'"),
        ({"node_time": [date(2024, 1, 1), 3]}, r"node_time\[1\] is a number"),
        ({"node_time": ["2024-01-01T00:00Z", "2024-01-01"]}, "without a time zone"),
        ({"node_time": [True, False]}, "dtype bool"),
        ({"node_time": [1, 2], "edge_time": [NOON]}, "edge_time holds dates"),
    ],
)
def test_invalid_times_are_rejected(times, message):
    with pytest.raises(ValueError, match=message):
        Graph(edge_index=[[0], [1]], **times)


def test_derived_graphs_keep_each_event():
    graph = build_graph()
    union, batch = join([graph, graph])
    for copy in (
        graph.replace(x=None),
        pickle.loads(pickle.dumps(graph)),
        unbatch(union, batch)[1],
    ):
        np.testing.assert_array_equal(copy.edge_time, [5, 6, 7, 8])
        np.testing.assert_array_equal(copy.node_time, [1, 2, np.nan, 4])
    subgraph = induce_subgraph(graph, np.array([1, 0]))
    assert (subgraph.node_time.tolist(), subgraph.edge_time.tolist()) == ([2, 1], [5, 6])
    with pytest.raises(ValueError, match="edge_time belongs to the old edges"):
        graph.replace(edge_index=[[0], [1]])
    with pytest.raises(ValueError, match="Graph 1"):
        join([graph, graph.replace(edge_time=None)])


def test_pieces_keep_times():
    graph = build_graph(directed=True).replace(node_time=None)
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1, num_layers=1).fit(graph, [0, 1, 0, 1])
    assert model.piece(graph, [1], padding=False).graph.edge_time.tolist() == [5, 6]
    assert 8 in model.piece(graph, [3]).graph.edge_time
    piece = model.piece_for_new(graph, np.ones((1, 4)), [[3], [4]], edge_time=[9])
    assert piece.graph.edge_time[-1] == 9


def test_from_networkx_reads_times():
    nx = pytest.importorskip("networkx")
    events = nx.MultiGraph([("a", "b", {"at": 3}), ("a", "b", {"at": 5})])
    assert minigcn.from_networkx(events, edge_time="at").edge_time.tolist() == [3, 5]


def test_split_by_time_keeps_equal_times_in_one_part():
    times = np.random.default_rng(0).permutation(100)
    np.testing.assert_array_equal(split_by_time(times), np.digitize(times, [70, 85]))
    assert split_by_time(np.repeat([1, 2, 3, 4], [68, 10, 8, 14])).tolist() == (
        [0] * 68 + [1] * 18 + [2] * 14
    )
    assert split_by_time(np.repeat([1, 2, 3], [1, 1, 9])).tolist() == [0, 1] + [2] * 9
    assert split_by_time(np.repeat([1, 2, 3], [99, 1, 1])).tolist() == [0] * 99 + [1, 2]
    assert split_by_time(np.array([7, 7])).tolist() == [0, 0]
