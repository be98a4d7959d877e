"""Labels, masks, weights, groups and features that have an index."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import minigcn
from minigcn import Graph, GraphClassifier, NodeClassifier
from minigcn.tasks.row_selection import select_labels

RNG, COUNT = np.random.default_rng(0), 40
OPTIONS = {"model": "gcn", "hidden_dim": 4, "max_epochs": 3, "random_state": 0}
EDGES, ORDER = RNG.integers(COUNT, size=(2, 60)), RNG.permutation(COUNT)
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(size=COUNT),
        "y": RNG.integers(2, size=COUNT),
        "train": np.arange(COUNT) < 25,
        "val": np.arange(COUNT) >= 30,
        "weight": RNG.uniform(0.1, 2, COUNT),
        "group": np.arange(COUNT) // 4,
    }
)
GRAPHS = [Graph(np.full((2, 1), value), [[0], [1]]) for value in FRAME["a"]]
FIT_COLUMNS = "y", "train", "val", "weight"
INDEXES = {
    "strings": pd.Index([f"n{i}" for i in range(COUNT)]),
    "large integers": pd.Index(100 + 3 * ORDER),
    "named permutation": pd.Index(ORDER[::-1], name="id"),
}


def build_inputs(kind, frame):
    if kind == "node ids":
        return Graph(frame[["a"]].to_numpy(), EDGES, node_ids=list(map(str, frame.index)))
    if kind == "feature index":
        return Graph(frame[["a"]], EDGES, node_ids=[f"other{i}" for i in range(COUNT)])
    graphs = pd.Series(GRAPHS, frame.index)
    return graphs if kind == "graph series" else graphs.to_dict()


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("kind", ["node ids", "feature index", "graph series", "graph dict"])
def test_shuffled_series_give_the_results_of_arrays(kind, index):
    frame = FRAME.set_axis(index)
    data, shuffled = build_inputs(kind, frame), frame.iloc[ORDER]
    estimator = NodeClassifier if isinstance(data, Graph) else GraphClassifier
    expected = estimator(**OPTIONS).fit(data, *(frame[c].to_numpy() for c in FIT_COLUMNS))
    variants = [[shuffled[c] for c in FIT_COLUMNS]]
    if kind != "feature index":
        variants.append([shuffled[c].to_dict() for c in FIT_COLUMNS])
    for y, train, val, weights in variants:
        model = estimator(**OPTIONS).fit(data, y, train, val, weights)
        assert_array_equal(model.predict_proba(data), expected.predict_proba(data))
        is_correct = model.predict(data) == frame["y"].to_numpy()
        assert model.score(data, y, val) == is_correct[30:].mean()
        assert minigcn.evaluate(model, data, y, val)["accuracy"] == is_correct[30:].mean()


@pytest.mark.parametrize("kind", ["node ids", "graph series"])
def test_cross_validation_aligns_groups_and_mask(kind):
    frame = FRAME.set_axis(INDEXES["strings"])
    data = build_inputs(kind, frame)
    model = (NodeClassifier if isinstance(data, Graph) else GraphClassifier)(**OPTIONS)
    expected, actual = (
        minigcn.cross_validate(model, data, f["y"], 2, f["group"], f["train"], f["weight"])
        for f in (frame, frame.iloc[ORDER])
    )
    assert actual["mean"]["log_loss"] == expected["mean"]["log_loss"]


@pytest.mark.parametrize("kind", ["node ids", "graph series"])
def test_omitted_rows_are_unlabelled_and_unselected(kind):
    frame = FRAME.set_axis(INDEXES["large integers"])
    data, subset = build_inputs(kind, frame), frame.iloc[[27, 3, 9]]
    rows, y = select_labels(subset["y"], data, None)
    assert rows.tolist() == [3, 9, 27]
    assert y.tolist() == FRAME["y"][rows].tolist() and type(y[0]) is int
    assert select_labels(frame["y"], data, subset["train"])[0].tolist() == [3, 9]


def test_masks_can_hold_ids():
    frame = FRAME.set_axis(INDEXES["strings"])
    for kind in "node ids", "graph series":
        data = build_inputs(kind, frame)
        assert select_labels(frame["y"], data, frame.index[[7, 2]])[0].tolist() == [2, 7]


def test_graph_aligns_features_types_and_selection():
    frame = FRAME.set_axis(INDEXES["strings"])
    shuffled = frame.iloc[ORDER]
    graph = Graph(shuffled[["a"]], node_ids=frame.index, node_type=shuffled["group"])
    assert_array_equal(graph.x[:, 0], FRAME["a"].astype(np.float32))
    assert_array_equal(graph.node_type, FRAME["group"])
    assert graph.select(shuffled["val"]).tolist() == list(range(30, COUNT))
    with pytest.raises(ValueError, match="index of x has 39 of the 40 nodes"):
        Graph(shuffled[["a"]][1:], node_ids=frame.index)


def test_index_that_matches_nothing_keeps_positions():
    shuffled = FRAME.iloc[ORDER]
    graph = Graph(shuffled[["a"]].to_numpy(), node_ids=range(1, COUNT + 1))
    assert_array_equal(select_labels(shuffled["y"], graph, None)[1], shuffled["y"])
    with pytest.warns(minigcn.DataWarning, match="matched by position"):
        assert_array_equal(select_labels(shuffled["y"], GRAPHS, None)[1], shuffled["y"])


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (Graph(num_nodes=COUNT), FRAME["y"].iloc[ORDER], "row numbers"),
        (Graph(node_ids=ORDER), FRAME["y"], "row numbers"),
        (Graph(node_ids=range(1, COUNT + 1)), FRAME["y"][3:9], "row numbers"),
        (Graph(num_nodes=COUNT), FRAME["y"][:9], "needs 40 labels"),
        (Graph(node_ids="abc"), pd.Series([0, 1, 0], list("cax")), "node 'x'"),
        (Graph(node_ids="abc"), pd.Series([0, 1, 0], list("caa")), "duplicates"),
        (pd.Series(GRAPHS).iloc[ORDER], FRAME["y"], "row numbers"),
        (pd.Series(GRAPHS), FRAME["y"].iloc[ORDER], "row numbers"),
        (pd.Series(GRAPHS)[:20], FRAME["y"].iloc[ORDER[:20]], "not among the graphs"),
    ],
)
def test_ambiguous_or_unknown_index_raises(data, y, message):
    with pytest.raises(ValueError, match=message):
        select_labels(y, data, None)
