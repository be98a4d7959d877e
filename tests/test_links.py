import tracemalloc

import numpy as np
import pytest
import textbook
from graphs import cases, make_random_case, seeds
from hypothesis import assume, given, strategies as st
from numpy.testing import assert_allclose

import minigcn
from minigcn import Graph, LinkPredictor
from minigcn.graph.pairs import NegativeSampler
from minigcn.tasks.link import LinkTask

NO_EDGES = np.empty((2, 0), int)


@given(cases(st.integers(3, 14)), seeds)
def test_held_out_edges_leave_the_graph_and_negatives_are_never_edges(case, seed):
    is_edge = (textbook.build_adjacency(case).T > 0) | np.eye(case.num_nodes, dtype=bool)
    assume(not is_edge.all())
    train_graph, held_out = minigcn.split_edges(case.graph, 0.4, seed)
    expected = is_edge.copy()
    assert is_edge[*held_out].all()
    expected[*held_out] = False
    expected[*held_out[::-1]] = False
    assert ((train_graph.adjacency.csr.toarray().T > 0) == expected).all()
    assert not is_edge[*NegativeSampler(train_graph, held_out).sample(500)].any()


def test_validation_edges_carry_no_messages(monkeypatch):
    message_graphs, graph = [], Graph(edge_index=[[0, 1, 1, 2, 3], [1, 0, 2, 3, 4]])
    build_objective = LinkTask.build_objective

    def record_graph(task, split, *args):
        message_graphs.append(split.graph)
        return build_objective(task, split, *args)

    monkeypatch.setattr(LinkTask, "build_objective", record_graph)
    LinkPredictor(max_epochs=1).fit(graph, val_pairs=[[1], [0]])
    assert message_graphs[0].edge_index.tolist() == [[1, 2, 3], [2, 3, 4]]


@pytest.mark.parametrize("batch_size", [None, 256])
def test_held_out_edges_of_geometric_graph_are_predicted(batch_size):
    points = np.random.default_rng(0).random((300, 2))
    near = np.triu(np.linalg.norm(points[:, None] - points, axis=2) < 0.1, 1)
    graph, held_out = minigcn.split_edges(Graph(edge_index=np.nonzero(near), num_nodes=300), 0.1, 0)
    model = LinkPredictor(hidden_dim=16, max_epochs=30, batch_size=batch_size, random_state=0).fit(
        graph
    )
    assert model.score(graph, held_out) > 0.95


@pytest.mark.parametrize("directed", [False, True])
def test_recommendations_are_the_best_scored_new_pairs(directed):
    case = make_random_case(15, 40, directed=directed)
    graph = case.graph
    model = LinkPredictor(hidden_dim=6, max_epochs=5, random_state=0).fit(graph)
    scores = model.predict_proba(graph, np.indices((15, 15)).reshape(2, -1)).reshape(15, 15)
    scores[(textbook.build_adjacency(case).T > 0) | np.eye(15, dtype=bool)] = 0
    top_nodes, probabilities = model.recommend(graph, k=20)
    assert_allclose(probabilities[:, :15], -np.sort(-scores), atol=1e-6)
    assert_allclose(
        np.take_along_axis(scores, top_nodes, 1) * (top_nodes >= 0), probabilities, atol=1e-6
    )
    assert_allclose(
        model.recommend(graph, 3, nodes=[7, 2])[1], probabilities[[7, 2], :3], atol=1e-6
    )


def test_recommend_uses_less_than_quadratic_memory():
    graph = make_random_case(20_000, 40_000).graph
    model = LinkPredictor(hidden_dim=4, max_epochs=1).fit(graph)
    tracemalloc.start()
    top_nodes, _ = model.recommend(graph, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert top_nodes.min() >= 0
    assert peak < 20_000**2 * 4 / 8


@pytest.mark.parametrize(
    ("edges", "message"), [(NO_EDGES, "no edge"), ([[0, 1, 2], [1, 2, 0]], "Every pair")]
)
def test_empty_or_complete_graph_raises(edges, message):
    with pytest.raises(ValueError, match=message):
        LinkPredictor().fit(Graph(edge_index=edges, num_nodes=3))
