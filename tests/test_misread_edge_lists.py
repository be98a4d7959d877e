"""Tables whose first two cells in a row are not the two ends of an edge."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from test_tables import get_edge_ids

from minigcn import read_tables

EDGE_INDEX = np.random.default_rng(0).integers(20, size=(2, 50))
EDGES = pd.DataFrame({"source": EDGE_INDEX[0], "target": EDGE_INDEX[1]}).astype(str)
CITIES = nx.Graph([("New York", "San Jose", {"weight": 3.0}), ("San Jose", "Lima", {"weight": 2})])


@pytest.mark.parametrize("combine", [list, set, ";".join, "|".join, ", ".join])
def test_cell_with_several_targets_is_refused(combine):
    with pytest.raises(ValueError, match=r"'target'.*several nodes"):
        read_tables(EDGES.groupby("source").target.agg(combine).reset_index())


@pytest.mark.parametrize(
    "names",
    [[(i, j) for i in range(4) for j in range(5)], [f"Doe, {i}" for i in range(19)] + ["Cy"]],
)
def test_id_with_comma_is_one_node(names):
    data = read_tables({"source": names[1:], "target": names[:-1]})
    assert data.graph.num_nodes == 20


def test_untransposed_edge_index_is_refused(tmp_path):
    np.savetxt(path := tmp_path / "e.txt", EDGE_INDEX, fmt="%d")
    for edges in path, pd.DataFrame(EDGE_INDEX):
        with pytest.raises(ValueError, match="Transpose"):
            read_tables(edges, weight=False)


@pytest.mark.parametrize("network", [CITIES, nx.grid_2d_graph(2, 2)])
def test_ids_are_not_split_at_spaces(network, tmp_path):
    nx.write_edgelist(network, path := tmp_path / "e.txt")
    with pytest.raises(ValueError, match="ids with spaces"):
        read_tables(path)
    nx.write_edgelist(network, path, delimiter="\t")
    assert read_tables(path).graph.num_nodes == len(network)


@pytest.mark.parametrize("delimiter", "\t,;|")
def test_ids_with_spaces_keep_their_weights(delimiter, tmp_path):
    nx.write_edgelist(CITIES, path := tmp_path / "e.txt", delimiter=delimiter)
    graph = read_tables(path).graph
    assert get_edge_ids(graph) == [("New York", "San Jose"), ("San Jose", "Lima")]
    assert graph.edge_weight.tolist() == [3, 2]
