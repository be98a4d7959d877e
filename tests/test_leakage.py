"""A feature that is a function of the label stops the fit, and a strong real feature does not."""

import numpy as np
import pandas as pd
import pytest

from minigcn import read_tables

RNG = np.random.default_rng(0)
PRICE, NOISE, STARS = RNG.lognormal(5, 0.5, 200), RNG.normal(size=200), RNG.integers(1, 6, 200)
IDS = [f"n{index}" for index in range(200)]
IS_KEPT = np.arange(200) % 5 == 0

LEAKS = {
    "rounded": (PRICE, PRICE.round(-1)),
    "negated log": (PRICE, -np.log(PRICE).round(1)),
    "clipped": (PRICE, PRICE.clip(100, 200)),
    "threshold": (PRICE, PRICE > 150),
    "named bins": (PRICE, pd.qcut(PRICE, 4, ["low", "fair", "steep", "extreme"]).astype(str)),
    "intervals": (PRICE, pd.cut(PRICE, 5)),
    "mostly blank": (PRICE, np.where(IS_KEPT, PRICE, np.nan)),
    "blanks as 0": (PRICE, np.where(IS_KEPT, 0, PRICE.round())),
    "more digits": (PRICE.round(-1), PRICE),
    "in a vector": (PRICE, np.c_[NOISE, PRICE * 2].tolist()),
    "levels renamed": (STARS * 1.0, np.array([*"xcaebd"])[STARS]),
    "merged classes": (STARS, np.where(STARS > 3, "good", "bad")),
    "one-hot": (STARS, np.eye(6)[STARS].tolist()),
    "mostly blank classes": (STARS, np.where(IS_KEPT, 10 * STARS, np.nan)),
    "blanks as -1": (STARS, np.where(IS_KEPT, -1, 10 * STARS)),
    "blanks as a word": (STARS, np.where(IS_KEPT, "unknown", np.array([*"xcaebd"])[STARS])),
    "blank for a class": (STARS, np.where(STARS == 1, NOISE, np.nan)),
}
REAL_FEATURES = {
    "small noise": (PRICE, PRICE + NOISE),
    "noisy bins": (PRICE, (PRICE + 20 * NOISE).round(-2)),
    "flag of the maximum": (PRICE, PRICE.max() == PRICE),
    "few values": (PRICE, np.where(np.arange(200) < 6, PRICE, np.nan)),
    "separates classes": (STARS, STARS + NOISE / 20),
    "separates levels": (STARS * 1.0, STARS + NOISE / 20),
    "nearly the class": (STARS, np.where(np.arange(200) < 10, 3, STARS)),
}


def read_column(y, cells, **options):
    nodes = pd.DataFrame({"id": IDS, "y": y, "other": cells})
    return read_tables(None, nodes, label="y", numeric_label=y.dtype.kind == "f", **options)


@pytest.mark.parametrize("name", LEAKS)
def test_function_of_label_raises(name):
    with pytest.raises(ValueError, match=r"column 'other' is .*label.*ignore='other'"):
        read_column(*LEAKS[name])
    assert read_column(*LEAKS[name], ignore="other").graph.x is None


@pytest.mark.parametrize("name", REAL_FEATURES)
def test_strong_feature_is_used(name):
    assert "other" in read_column(*REAL_FEATURES[name]).graph.feature_names


@pytest.mark.parametrize(("name", "option"), [("in a vector", "number"), ("intervals", "category")])
def test_declared_feature_is_used(name, option):
    assert read_column(*LEAKS[name], **{option: "other"}).graph.x is not None


def test_label_in_feature_matrix_raises_unless_declared():
    tables = None, {"id": IDS, "y": STARS}, np.c_[NOISE, STARS == 2]
    with pytest.raises(ValueError, match=r"Column 1 of the feature matrix.*number='features'"):
        read_tables(*tables, label="y")
    assert read_tables(*tables, label="y", number="features").graph.x.shape == (200, 2)
