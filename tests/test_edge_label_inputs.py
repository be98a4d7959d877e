"""Numeric labels, groups and the label delay of a table of labelled edges."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import minigcn
from minigcn import read_tables
from minigcn.cli import main

COUNT = 200
OPTIONS = {"model": "mlp", "hidden_dim": 8, "max_epochs": 2, "random_state": 0}
RNG = np.random.default_rng(0)
RATINGS = pd.DataFrame(
    {
        "source": [f"u{user}" for user in RNG.integers(40, size=COUNT)],
        "target": [f"f{film}" for film in RNG.integers(20, size=COUNT)],
        "time": pd.date_range("2024-01-01", periods=COUNT),
        "rating": RNG.integers(1, 6, COUNT),
    }
)


def fit_regressor(data, **options):
    return minigcn.EdgeRegressor(**OPTIONS, **options).fit(
        data.graph, data.pairs, data.y, data.train_mask, data.val_mask, time=data.pair_time
    )


@pytest.mark.parametrize("ratings", [RATINGS.rating, RATINGS.rating / 2, RNG.normal(size=COUNT)])
def test_regressor_takes_labels_of_text_file_without_numeric_label(ratings, tmp_path):
    RATINGS.assign(rating=ratings).to_csv(path := tmp_path / "ratings.csv", index=False)
    results = []
    for options in {}, {"numeric_label": True}:
        data = read_tables(path, label="rating", **options)
        model = fit_regressor(data)
        history = read_tables(path, like=model).graph
        score = minigcn.evaluate(model, data.graph, data.y, mask=data.test_mask)["rmse"]
        results.append([score, *model.predict(history, data.pairs, time=data.pair_time)])
    assert_array_equal(*results)


def test_evaluate_command_scores_regressor_fitted_on_text_labels(tmp_path, capsys):
    RATINGS.to_csv(path := tmp_path / "ratings.csv", index=False)
    data = read_tables(path, label="rating")
    model = fit_regressor(data)
    model.save(tmp_path / "model.npz")
    assert main(["evaluate", str(tmp_path / "model.npz"), "--edges", str(path), "--json"]) == 0
    expected = minigcn.evaluate(model, data.graph, data.y, mask=data.val_mask)["rmse"]
    assert json.loads(capsys.readouterr().out)["scores"]["val"]["rmse"] == pytest.approx(expected)


def test_text_labels_with_possible_thousands_separator_raise():
    data = read_tables(RATINGS.assign(rating=["1.500", "900"] * (COUNT // 2)), label="rating")
    with pytest.raises(ValueError, match="numeric_label=True"):
        fit_regressor(data)


def test_continuous_labels_are_rejected_as_classes():
    with pytest.raises(ValueError, match="too many for classes"):
        read_tables(RATINGS.assign(y=RNG.normal(size=COUNT)), label="y", numeric_label=False)


@pytest.mark.parametrize("end", ["source", "target"])
def test_groups_can_name_endpoint_column(end):
    data = read_tables(RATINGS, label="rating", groups=end)
    assert not set(RATINGS[end][data.test_mask]) & set(RATINGS[end][data.train_mask])
    model = fit_regressor(data)
    assert_array_equal(read_tables(RATINGS, label="rating", like=model).test_mask, data.test_mask)
    new_pairs = read_tables(RATINGS.drop(columns="rating")[:3], like=model).graph
    assert model.predict(data.graph, new_pairs).shape == (3,)


def test_label_delay_without_times_names_missing_times():
    data = read_tables(RATINGS.drop(columns="time"), label="rating")
    with pytest.raises(ValueError, match="needs a time for each label"):
        fit_regressor(data, label_delay="14d")


def test_label_delay_flag_is_rejected_for_node_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    RATINGS.to_csv("edges.csv", index=False)
    ids = sorted({*RATINGS.source, *RATINGS.target})
    pd.DataFrame({"id": ids, "y": np.arange(len(ids)) % 2}).to_csv("nodes.csv", index=False)
    command = "fit --edges edges.csv --nodes nodes.csv --label y --label-delay 3d -o model.npz"
    assert main(command.split()) == 1
    assert "--label-delay does not apply to node-classification" in capsys.readouterr().err
