"""An undirected graph does not silently average the features of an edge and its reverse."""

import numpy as np
import pytest

from minigcn import Graph, GraphClassifier, NodeClassifier
from minigcn.graph.warning import DataWarning

PATH = np.array([np.arange(9), np.arange(1, 10)])
EDGES, Y = np.hstack([PATH, PATH[::-1]]), np.arange(10) % 2


def fit_classifier(edge_attr, model="gine", directed=False):
    graph = Graph(np.eye(10), EDGES, edge_attr=edge_attr, directed=directed)
    return NodeClassifier(model=model, max_epochs=1).fit(graph, Y)


def test_features_that_differ_by_direction_require_directed():
    with pytest.raises(ValueError, match=r"18 edges, such as 0→1.*directed=True"):
        fit_classifier(np.arange(18))
    graphs = [Graph(np.eye(10), EDGES, edge_attr=np.arange(18))] * 10
    with pytest.raises(ValueError, match="directed=True"):
        GraphClassifier(model="gine", max_epochs=1).fit(graphs, Y)


@pytest.mark.filterwarnings("error::minigcn.graph.warning.DataWarning")
def test_symmetric_directed_or_unused_features_are_accepted():
    for model in (
        fit_classifier(np.arange(18) % 9),
        fit_classifier(np.arange(18), directed=True),
        fit_classifier(np.arange(18), model="gcn"),
    ):
        assert "reverse" not in " ".join(model.notes_)


def test_occasional_reverse_edge_is_reported():
    with pytest.warns(DataWarning, match=r"2 edges, such as 8→9.*directed=True"):
        fit_classifier(np.r_[np.arange(9), np.arange(8), 20])
