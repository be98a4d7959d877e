"""Each attribute of a PyG or NetworkX object is used, or reported as unused."""

import warnings

import networkx as nx
import numpy as np
import pytest

from minigcn import from_networkx, from_pyg
from minigcn.graph.warning import DataWarning

pytestmark = pytest.mark.filterwarnings("error::minigcn.graph.warning.DataWarning")


@pytest.fixture
def make_data():
    with warnings.catch_warnings(action="ignore"):
        pyg = pytest.importorskip(
            "torch_geometric", reason='needs the peers: pip install ".[bench]"'
        )
    import torch

    def make_data(is_hetero, node_attributes, edge_attributes):
        edge_attributes = {"edge_index": [[0, 1], [1, 2]]} | edge_attributes
        data = pyg.data.HeteroData() if is_hetero else pyg.data.Data()
        stores = (data["a"], data["a", "to", "a"]) if is_hetero else (data, data)
        stores[0].num_nodes = 3
        for store, attributes in zip(stores, (node_attributes, edge_attributes), strict=True):
            for name, values in attributes.items():
                store[name] = torch.tensor(values)
        return data

    return make_data


@pytest.mark.parametrize("is_hetero", [False, True])
def test_meaning_of_edge_attr_does_not_depend_on_its_values(make_data, is_hetero):
    for values in [2.0, 3.0], [[2.0], [3.0]], [0.0, 3.0], [[-1], [3]]:
        graph = from_pyg(make_data(is_hetero, {}, {"edge_attr": values}))
        assert (graph.weighted, graph.edge_attr[:, 0].tolist()) == (False, list(np.ravel(values)))
    graph = from_pyg(make_data(is_hetero, {}, {"edge_attr": [[2.0], [3.0]]}), weight="edge_attr")
    assert (graph.edge_weight.tolist(), graph.edge_attr) == ([2, 3], None)


@pytest.mark.parametrize("is_hetero", [False, True])
def test_pyg_attributes_are_used_or_reported(make_data, is_hetero):
    nodes = {"x": [[1], [2], [3]], "z": [6, 7, 8], "y": [0, 1, 0], "train_mask": [True] * 3}
    data = make_data(is_hetero, nodes, {"weight": [4.0, 5.0], "distance": [1.0, 2.0]})
    with pytest.warns(DataWarning, match=r"\['distance', 'z'\] are not used"):
        assert from_pyg(data).edge_weight.tolist() == [4, 5]
    graph = from_pyg(data, x=["x", "z"], weight="distance", ignore="weight")
    assert (graph.x.sum(axis=0).tolist(), graph.edge_weight.tolist()) == ([6, 21], [1, 2])
    with pytest.raises(ValueError, match="no attribute 'pos'"):
        from_pyg(data, x="pos")


def test_networkx_attributes_are_used_or_reported():
    network = nx.Graph([("a", "b", {"cost": 2})])
    nx.set_node_attributes(network, 1, "age")
    with pytest.warns(DataWarning, match=r"node attributes \['age'\]"):
        from_networkx(network, weight="cost")
    with pytest.warns(DataWarning, match=r"edge attributes \['cost'\]"):
        from_networkx(network, x="age")
    assert not from_networkx(network, ignore=["age", "cost"]).weighted
