"""An index and a model's node vectors match ids as tables do."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn.tasks.row_selection import align_values

ORDER = [2, 0, 1]


def build_series(keys, name):
    return pd.Series(np.arange(3), pd.Index(keys, name=name)).iloc[ORDER]


@pytest.mark.parametrize(
    ("node_ids", "keys"),
    [
        (["a", "b", "c"], [b"a", b"b", b"c"]),
        (["5.0", "6.0", "7.0"], [5.0, 6.0, 7.0]),
        (["5", "6", "7"], ["5.0", "6.0", "7.0"]),
        (["5", "6", "7"], [Decimal("5.00"), Decimal("6.00"), Decimal("7.00")]),
    ],
)
def test_index_matches_other_spelling_of_ids(node_ids, keys):
    aligned = align_values(build_series(keys, "key"), minigcn.Graph(node_ids=node_ids), "y")
    assert aligned.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["id", "customer_id", "userId"])
def test_id_index_that_matches_no_node_is_refused(name):
    graph = minigcn.Graph(node_ids=["005", "006", "007"])
    with pytest.raises(ValueError, match="labels the node 7, which is not in the graph"):
        align_values(build_series([5, 6, 7], name), graph, "y")
    assert align_values(build_series([5, 6, 7], "paid"), graph, "y").tolist() == ORDER


def test_node_vectors_match_ids_written_as_floats(tmp_path):
    pytest.importorskip("onnxruntime")
    from minigcn.runtime import open_model, predict_rows

    edges = {"source": ["1", "2", "3"], "target": ["2", "3", "4"]}
    respelled = {end: [f"{node}.0" for node in nodes] for end, nodes in edges.items()}
    graph = minigcn.read_tables(edges).graph
    model = minigcn.NodeEmbedder(max_epochs=2, hidden_dim=4, random_state=0).fit(graph)
    expected = model.transform(graph)
    assert_allclose(model.transform(minigcn.read_tables(respelled, like=model).graph), expected)
    model.to_onnx(tmp_path / "m.onnx", features="columns")
    nodes = [{"id": f"{node}.0"} for node in graph.node_ids]
    rows = predict_rows(
        open_model(tmp_path / "m.onnx"), nodes, pd.DataFrame(respelled).to_dict("records")
    )
    assert_allclose([row["embedding"] for row in rows], expected, atol=1e-5)
