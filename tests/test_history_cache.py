"""A graph's prepared history holds the labels of a fit, so two fits must not share it."""

import copy

import numpy as np
import pytest
from test_edge_labels import FAST, ROWS, generate_events

from minigcn import EdgeRegressor


@pytest.mark.parametrize("has_times", [True, False])
def test_warm_start_on_same_graph_uses_its_own_labels(has_times):
    graph, y = generate_events(has_times=has_times)
    earlier = EdgeRegressor(**FAST).fit(graph, graph, np.where(ROWS < 250, y, np.nan))
    earlier_features = earlier.compute_features(graph, graph)
    model = copy.copy(earlier).set_params(warm_start=True).fit(graph, graph, y)
    expected = model.compute_features(graph.replace(x=graph.x.copy()), graph)
    assert (expected != earlier_features).any()
    np.testing.assert_array_equal(model.compute_features(graph, graph), expected)
    np.testing.assert_array_equal(earlier.compute_features(graph, graph), earlier_features)
