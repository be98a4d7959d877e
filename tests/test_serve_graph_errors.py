"""Invalid requests to `minigcn serve` with a model of whole graphs."""

import pytest

import minigcn
from minigcn.serving.services import GraphService

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
SMALL = {"model": "gcn", "hidden_dim": 4, "max_epochs": 2, "random_state": 0}
NODES = [{"graph": "a", "id": index, "size": index / 2} for index in range(2)]
EDGE = {"graph": "a", "source": 0, "target": 1}


def fit_service(**tables):
    data = minigcn.read_tables(**tables, label="y")
    return GraphService(minigcn.GraphClassifier(**SMALL).fit(data.graphs, data.y))


@pytest.fixture(scope="module")
def graph_service():
    ids = [f"g{index}" for index in range(8)]
    return fit_service(
        graphs={"graph": ids, "y": ["low", "high"] * 4},
        nodes={"graph": ids * 2, "id": [0] * 8 + [1] * 8, "size": [i / 3 for i in range(16)]},
        edges={"graph": ids, "source": [0] * 8, "target": [1] * 8},
    )


@pytest.fixture(scope="module")
def molecule_service():
    pytest.importorskip("rdkit")
    graphs = {"smiles": ["C" * count + "O" for count in range(1, 9)], "y": ["low", "high"] * 4}
    return fit_service(graphs=graphs, smiles="smiles")


@pytest.mark.parametrize(
    ("request_body", "message"),
    [
        ({"nodes": [{}]}, r"nodes\[0\] has no cells"),
        ({"nodes": [*NODES, NODES[0]]}, r"is also at .* Keep one row for each\.$"),
        ({"nodes": NODES, "edges": [EDGE | {"target": 9}]}, r"node '9' is not in .* features\.$"),
        ({"nodes": [{"id": 0, "size": 1}]}, r"needs a column of each node's graph\.$"),
    ],
)
def test_graph_error_names_no_option(graph_service, request_body, message):
    with pytest.raises(ValueError, match=message):
        graph_service.predict(request_body)


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([{"smiles": "C(("}], r"RDKit can read .* Correct it\.$"),
        ([{"smiles": "C"}, {"smiles": "N", "id": "m2"}], r"graphs\[0\], column 'id'"),
        ([{"smiles": "O"}, {"smiles": ["C"]}], r"graphs\[1\], column 'smiles': .* not a list"),
    ],
)
def test_invalid_molecule_is_refused(molecule_service, graphs, message):
    with pytest.raises(ValueError, match=message):
        molecule_service.predict({"graphs": graphs})
