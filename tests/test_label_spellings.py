"""A placeholder, or a second spelling of a label, does not become a class."""

import numpy as np
import pandas as pd
import pytest

from minigcn import Graph, NodeClassifier

GRAPH = Graph(np.random.default_rng(0).normal(size=(12, 2)))
MODEL = NodeClassifier(model="mlp", max_epochs=1)


@pytest.mark.parametrize("code", [-100, -999, -99.0])
def test_negative_placeholder_needs_mask(code):
    y = np.array([0, 1, code] * 4)
    with pytest.raises(ValueError, match=f"y != {code:.0f}"):
        MODEL.fit(GRAPH, y)
    assert MODEL.fit(GRAPH, y, y != code).classes_.tolist() == [0, 1]
    assert MODEL.fit(GRAPH, y, np.ones(12, bool)).classes_.tolist() == [code, 0, 1]


@pytest.mark.parametrize("labels", [[0, 1, "1"], ["cat", "dog", "dog "], [True, False, "True"]])
def test_two_spellings_of_one_label_are_refused(labels):
    with pytest.raises(ValueError, match="one spelling"):
        MODEL.fit(GRAPH, labels * 4)


def test_lists_of_labels_name_the_fix():
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        MODEL.fit(GRAPH, pd.Series([["a"], ["a", "b"]] * 6))
