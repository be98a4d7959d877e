"""`wordsage`, and the default fit of bags of words with many labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import minigcn
from minigcn import Graph, NodeRegressor

RNG = np.random.default_rng(0)
LENGTHS = RNG.uniform(0.5, 3, 700)  # in logarithms
WORDS = 1.0 * (RNG.random((700, 500)) < np.exp(LENGTHS)[:, None] / 250)
GRAPH = Graph(csr_array(WORDS), RNG.integers(700, size=(2, 1400)))
Y = np.abs(np.log1p(WORDS.sum(axis=1)) - 2.5)  # which no single word predicts


def test_default_fit_learns_document_length_and_survives_saving(tmp_path):
    model = NodeRegressor(random_state=0, max_epochs=40).fit(GRAPH, Y, np.arange(600))
    assert {row["model"].split()[0] for row in model.leaderboard_} == {"sage", "appnp", "wordsage"}
    assert model.settings_["model"] == "wordsage"
    assert model.settings_["patience"] == 12
    model.save(tmp_path / "m.npz")
    predictions = minigcn.load(tmp_path / "m.npz").predict(GRAPH)
    assert_allclose(predictions, model.predict(GRAPH))
    assert np.corrcoef(predictions[600:], Y[600:])[0, 1] > 0.9


@pytest.mark.parametrize("value", [0, -1])
def test_rows_without_positive_words_give_finite_predictions(value):
    model = NodeRegressor(model="wordsage", max_epochs=2).fit(GRAPH, Y)
    assert np.isfinite(model.predict(GRAPH.replace(x=csr_array(WORDS * value)))).all()
