import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import textbook
from graphs import cases
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array, csr_array, csr_matrix

import minigcn
from minigcn import GCN, Graph, normalize_adjacency
from minigcn.graph.graph import FIELDS

UNWEIGHTED_PAIR, WEIGHTED_PAIR = np.full((2, 2), 0.5), [[0.25, 0.75], [0.75, 0.25]]
INV_SQRT_6 = 6**-0.5
RULES = {
    "one direction": ([(0, 1)], None, False, UNWEIGHTED_PAIR),
    "reverse direction": ([(1, 0)], None, False, UNWEIGHTED_PAIR),
    "both directions": ([(0, 1), (1, 0)], None, False, UNWEIGHTED_PAIR),
    "duplicate": ([(0, 1), (0, 1)], None, False, UNWEIGHTED_PAIR),
    "256 duplicates": ([(0, 1)] * 256, None, False, UNWEIGHTED_PAIR),
    "path": (
        [(0, 1), (1, 2)],
        None,
        False,
        [[0.5, INV_SQRT_6, 0], [INV_SQRT_6, 1 / 3, INV_SQRT_6], [0, INV_SQRT_6, 0.5]],
    ),
    "weight in one direction": ([(0, 1)], [3], False, WEIGHTED_PAIR),
    "weight in both directions": ([(0, 1), (1, 0)], [3, 3], False, WEIGHTED_PAIR),
    "duplicate weights are summed": ([(0, 1), (0, 1)], [1, 2], False, WEIGHTED_PAIR),
    "weights within tolerance": ([(0, 1), (1, 0)], [3, 3.000001], False, WEIGHTED_PAIR),
    "weight 0": ([(0, 1), (1, 0), (0, 0)], [3, 0, 0], False, WEIGHTED_PAIR),
    "loop is not doubled": ([(0, 1), (0, 0), (0, 0)], None, False, UNWEIGHTED_PAIR),
    "explicit loop keeps its weight": (
        [(0, 1), (0, 0), (1, 1)],
        [1, 3, 3],
        False,
        [[0.75, 0.25], [0.25, 0.75]],
    ),
    "directed": ([(0, 1)], None, True, [[1, 0], [0.5**0.5, 0.5]]),
    "no edges": ([], None, False, np.eye(2)),
}


@pytest.mark.parametrize("rule", RULES)
def test_normalization_rule_holds_for_graph_matrix_and_table(rule):
    pairs, weights, directed, expected = RULES[rule]
    node_count, edges = len(expected), np.array(pairs, int).reshape(-1, 2).T
    graph = Graph(edge_index=edges, edge_weight=weights, num_nodes=node_count, directed=directed)
    matrix = coo_array(
        (np.ones(len(pairs), bool) if weights is None else weights, edges), (node_count, node_count)
    )
    table = {"source": edges[0], "target": edges[1]} | ({"weight": weights} if weights else {})
    table_graph = minigcn.read_tables(table, {"id": range(node_count)}, directed=directed).graph
    for result in (
        graph.adjacency.csr,
        table_graph.adjacency.csr,
        normalize_adjacency(matrix, directed),
        normalize_adjacency(matrix.toarray(), directed),
    ):
        assert isinstance(result, csr_array)
        assert result.dtype == np.float32
        assert_allclose(result.toarray(), expected, atol=1e-6)


@given(cases())
def test_normalization_equals_dense_formula(case):
    a, degrees = textbook.neighbours_and_degrees(case)
    expected = {
        "gcn": textbook.a_hat(case),
        "mean": a / degrees[:, None],
        "symmetric": a / np.sqrt(np.outer(degrees, degrees)),
    }
    for kind, matrix in expected.items():
        assert_allclose(case.graph.get_adjacency(kind).csr.toarray(), matrix, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"edge_index": [[0, 1], [1, 0]], "edge_weight": [3, 5]},
            "0→1 has weight 3.*1→0 has weight 5.*directed",
        ),
        ({"edge_index": [[0, 1], [1, 2]], "edge_weight": [1, -1]}, r"edge_weight\[1\] is -1"),
        ({"edge_index": [[0], [1]], "edge_weight": [np.nan]}, r"edge_weight\[0\] is nan"),
        ({"edge_index": [[0], [1]], "edge_weight": [np.inf]}, r"edge_weight\[0\] is inf"),
        ({"edge_index": [[0], [1]], "edge_weight": [1, 2]}, "one for each"),
        ({"x": [[1, 2], [np.nan, np.inf]]}, r"x\[1, 0\] is nan"),
        ({"x": np.array([[1, np.inf]], np.float16)}, r"x\[0, 1\] is inf"),
        ({"x": csr_array([[0, 0], [0, np.inf]])}, r"x\[1, 1\] is inf"),
        ({"x": [[1e300]]}, "finite in float32"),
        ({"x": [["a"]]}, "real numbers"),
        ({"x": [1, 2]}, "reshape"),
        ({"x": csr_array(([1.0], [7], [0, 1]), (1, 2))}, "not a valid sparse matrix"),
        ({"x": np.ones((2, 1)), "edge_index": [[0, 5], [2, 1]]}, r"edge_index\[1, 0\] is 2"),
        ({"edge_index": [[0], [-1]]}, r"edge_index\[1, 0\] is -1"),
        ({"edge_index": [[0.5], [1]]}, "not a node index"),
        ({"edge_index": [[0, 1], [1, 2], [2, 3]]}, "Transpose"),
        ({"edge_index": [[0], [10**13]]}, "limit is 250,000,000"),
        ({"x": np.ones((2, 1)), "num_nodes": 3}, "num_nodes gives 3, x gives 2"),
        ({"node_ids": ["a", "a"]}, "'a' more than once"),
        ({}, "1 or more"),
    ],
)
def test_invalid_graph_error_reports_location(arguments, message):
    with pytest.raises(ValueError, match=message):
        Graph(**arguments)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, -2], [0, 0]], r"A\[0, 1\] is -2"),
        (np.ones((2, 3)), "square"),
        (coo_array((10**13, 10**13)), "limit"),
    ],
)
def test_invalid_adjacency_matrix_raises(matrix, message):
    with pytest.raises(ValueError, match=message):
        normalize_adjacency(matrix)


@pytest.mark.parametrize("array_type", [np.array, csr_matrix])
def test_graph_is_immutable(array_type):
    x, edges = array_type(np.ones((2, 2), np.float32)), np.array([[0], [1]])
    graph = Graph(x, edges)
    x[0, 0], edges[0, 0] = 7, 1
    for instance in (graph, pickle.loads(pickle.dumps(graph))):
        assert (instance.x[0, 0], instance.edge_index[0, 0]) == (1, 0)
        with pytest.raises(ValueError, match="read-only"):
            instance.x[0, 0] = 2
        with pytest.raises(AttributeError, match="is immutable"):
            instance.directed = True


def test_only_read_only_memmap_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 2), np.float32))
    for mode, shared in ("r", True), ("r+", False):
        x = np.load(tmp_path / "x.npy", mmap_mode=mode)
        assert np.shares_memory(Graph(x).x, x) == shared


def test_featureless_input_equals_identity_with_input_dropout():
    graph, model = Graph(edge_index=[[0, 1], [1, 2]]), GCN(3, 4, 2, input_dropout=0.3)
    outputs = []
    for x in (None, csr_array(np.eye(3))):
        minigcn.manual_seed(1)
        outputs.append(model(x, graph).data)
    assert_array_equal(*outputs)
    assert_allclose(model.eval()(None, graph).data, model(np.eye(3), graph).data, atol=1e-6)


def test_featureless_input_allocates_no_square_array():
    tracemalloc.start()
    graph = Graph(edge_index=[[0], [49_999]])
    minigcn.NodeClassifier(hidden_dim=4, max_epochs=2).fit(graph, np.arange(50_000) % 2).predict(
        graph
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_from_networkx_and_from_scipy():
    import networkx as nx

    club = nx.karate_club_graph()
    expected = minigcn.datasets.karate_club()
    for graph in (
        minigcn.from_networkx(club, weight=None),
        minigcn.from_scipy(nx.adjacency_matrix(club, weight=None)),
    ):
        assert not graph.weighted
        assert_allclose(graph.adjacency.csr.toarray(), expected.graph.adjacency.csr.toarray())
    assert expected.y.tolist() == [club.nodes[n]["club"] for n in club]

    digraph = nx.DiGraph([("b", "a", {"weight": 3})])
    nx.set_node_attributes(digraph, {"b": {"age": 1, "v": [2, 3]}, "a": {"age": 4, "v": [5, 6]}})
    graph = minigcn.from_networkx(digraph, x=["age", "v"])
    assert (graph.node_ids, graph.directed, graph.x.tolist()) == (
        ("b", "a"),
        True,
        [[1, 2, 3], [4, 5, 6]],
    )
    assert_allclose(graph.adjacency.csr.toarray(), [[1, 0], [1.5, 0.25]])


@pytest.mark.parametrize("count", [2**16 - 1, 2**16, 2**16 + 1, 2**20])
def test_sort_keys_do_not_overflow_for_highest_node_indices(count):
    adjacency = Graph(edge_index=[[0, count - 2], [count - 1, count - 1]]).adjacency.csr
    path = [0, count - 1, count - 2]
    expected = [[0.5, INV_SQRT_6, 0], [INV_SQRT_6, 1 / 3, INV_SQRT_6], [0, INV_SQRT_6, 0.5]]
    assert_allclose(adjacency[path][:, path].toarray(), expected, rtol=1e-6)
    assert adjacency.nnz == count + 4


@given(case=cases())
def test_cached_transpose_equals_scipy_transpose(case):
    for kind in "gcn", "symmetric", "mean", "none":
        matrix = case.graph.get_adjacency(kind)
        assert_array_equal(matrix.T.toarray(), matrix.csr.toarray().T)


def test_replace_shares_unchanged_fields():
    graph = Graph(np.eye(3), [[0, 1], [1, 2]], [2, 3], 3, True, "abc", "uvw", {"columns": []})
    assert tuple(inspect.signature(Graph).parameters) == FIELDS
    other = graph.replace(x=2 * graph.x)
    assert_allclose(other.x, 2 * np.eye(3))
    assert all(getattr(other, name) is getattr(graph, name) for name in FIELDS if name != "x")
    assert other.adjacency is graph.adjacency
    for change in {"directed": False}, {"edge_weight": None}, {"edge_weight": [5, 1]}:
        other = graph.replace(**change)
        expected = Graph(**{name: getattr(graph, name) for name in FIELDS} | change)
        assert other.x is graph.x
        assert_allclose(other.adjacency.toarray(), expected.adjacency.toarray())
    wider = graph.replace(x=np.ones((4, 5)), node_ids=None)
    assert (wider.adjacency.shape, wider.feature_names, wider.encoding) == ((4, 4), None, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((2, 3))}, "edge_index.* is 2"),
        ({"x": np.full((3, 3), np.nan)}, "finite"),
        ({"edge_index": [[1, 2], [0, 0]]}, "Pass edge_weight too"),
        ({"edge_index": [[1], [0]], "edge_weight": [1, 2]}, "one for each of 1 edges"),
        ({"features": None}, "no features"),
    ],
)
def test_replace_validates_changed_fields(change, message):
    with pytest.raises(ValueError, match=message):
        Graph(np.eye(3), [[0, 1], [1, 2]], [2, 3]).replace(**change)
