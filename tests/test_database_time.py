"""A row uses only what was recorded strictly before its time, along every path of keys."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import minigcn
from minigcn.database import features, selection

START, SCHEMA = pd.Timestamp("2024-01-01"), {"orders": {"time": "ordered_at"}}
SCHEMA["customers"] = {"foreign_keys": {"referrer": "customers", "last_order": "orders"}}
SCHEMA["products"] = {"time": "added"}
TIMES = {"customers": "joined", "products": "added", "orders": "ordered_at", "visits": "date"}


def generate_shop(seed):
    """Lines have no time, visits only a day, and many times equal those of the rows."""
    rng = np.random.default_rng(seed)

    def draw_times(count, first=0, last=40):
        return START + pd.to_timedelta(rng.integers(4 * first, 4 * last, count) * 6 + 1, "h")

    def draw_keys(count, size):
        return np.where(rng.random(count) < 0.05, np.nan, rng.integers(size + 1, size=count))

    tables = {
        "customers": {"id": range(12), "joined": draw_times(12, -40, 20), "age": rng.random(12)}
        | {"referrer": draw_keys(12, 12), "last_order": draw_keys(12, 150)},
        "products": {"id": range(6), "added": draw_times(6, -40, 20), "price": rng.random(6)},
        "orders": {"id": range(150), "customer_id": draw_keys(150, 12), "total": rng.random(150)}
        | {"ordered_at": draw_times(150), "shipped_at": draw_times(150)},
        "lines": {"order_id": draw_keys(300, 150), "product_id": draw_keys(300, 6)}
        | {"amount": rng.lognormal(size=300), "colour": rng.choice(["red", "blue"], 300)},
        "visits": {"customer_id": draw_keys(80, 12), "date": draw_times(80).floor("D")}
        | {"pages": rng.integers(9, size=80)},
    }
    rows = {"customer_id": rng.integers(12, size=90), "product_id": rng.integers(6, size=90)}
    rows |= {"order_id": rng.integers(150, size=90), "time": draw_times(90, 5)}
    rows["label"] = rng.integers(2, size=90)
    return {name: pd.DataFrame(table) for name, table in tables.items()}, pd.DataFrame(rows)


def change_future(tables, cutoff, deletes):
    """Delete or overwrite all that is not certain to be earlier than `cutoff`."""
    is_future = {name: tables[name][column] >= cutoff for name, column in TIMES.items()}
    is_future["visits"] = tables["visits"]["date"] + pd.Timedelta(days=1) > cutoff
    orders, changed = tables["orders"], {}
    is_future["lines"] = tables["lines"]["order_id"].isin(orders["id"][is_future["orders"]])
    for name, table in tables.items():
        changed[name] = table = table[~is_future[name]] if deletes else table.copy()
        for column in (
            {"age", "price", "total", "amount", "pages"} & {*table} if not deletes else ()
        ):
            table.loc[is_future[name], column] += 100
    shipped = changed["orders"]["shipped_at"]
    changed["orders"] = changed["orders"].assign(shipped_at=shipped.where(shipped < cutoff))
    return changed


def read_shop(tables, rows, **options):
    return minigcn.read_database(tables, rows, schema=SCHEMA, **options)


@pytest.fixture(scope="module")
def model():
    """It has the best features of every path, and not only those that predict the label."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "MAX_PER_GROUP", 6)
        patch.setattr(
            selection, "select_features", lambda groups, *_: [f for g in groups for f in g.features]
        )
        data = read_shop(*generate_shop(0), label="label")
    return minigcn.NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)


def test_model_has_each_kind_of_path(model):
    names = "\n".join(model.signature_.feature_names)
    for part in (
        *("of lines by order_id.customer_id", "of all orders", "of the last 8 lines"),
        *("customer_id and product_id", "orders.shipped_at", "customer_id.referrer", "of visits"),
    ):
        assert part in names


@settings(max_examples=5)
@given(st.integers(0, 99), st.integers(10, 89), st.booleans())
def test_features_ignore_all_from_the_rows_time_on(model, seed, rank, deletes):
    tables, rows = generate_shop(seed)
    cutoff = rows["time"].sort_values().iloc[rank]
    expected = read_shop(tables, rows, like=model).graph.x
    actual = read_shop(change_future(tables, cutoff, deletes), rows, like=model).graph.x
    is_past = (rows["time"] <= cutoff).to_numpy()
    np.testing.assert_array_equal(actual[is_past], expected[is_past])


@pytest.mark.parametrize("deletes", [False, True])
def test_fit_ignores_all_after_the_training_period(deletes, monkeypatch):
    monkeypatch.setattr("minigcn.database.encoder.MAX_GROUP_COUNT", 30)
    tables, rows = generate_shop(1)
    expected = read_shop(tables, rows, label="label")
    train = expected.train_mask
    changed = change_future(tables, rows["time"][train].max(), deletes)
    actual = read_shop(changed, rows.assign(label=rows["label"].where(train, 1)), label="label")
    assert actual.graph.encoding["columns"] == expected.graph.encoding["columns"]
    np.testing.assert_array_equal(actual.graph.x[train], expected.graph.x[train])
    first, second = (
        minigcn.NodeClassifier(model="mlp", max_epochs=1).fit(d.graph, d.y, train, d.val_mask)
        for d in (actual, expected)
    )
    np.testing.assert_equal(first.scaling_.arrays, second.scaling_.arrays)


def test_features_do_not_depend_on_other_rows_or_on_blocks(model, monkeypatch):
    tables, rows = generate_shop(2)
    expected = read_shop(tables, rows, like=model).graph.x
    monkeypatch.setattr(features, "BLOCK_SIZE", 16)
    monkeypatch.setattr(features, "MAX_CELL_COUNT", 1)
    np.testing.assert_array_equal(read_shop(tables, rows[:3], like=model).graph.x, expected[:3])


def test_aggregates_match_a_join(monkeypatch):
    monkeypatch.setattr(selection, "MAX_PER_VALUE", 99)
    monkeypatch.setattr(selection, "MAX_PER_GROUP", 999)
    monkeypatch.setattr(selection, "MAX_TREND", 1)
    monkeypatch.setattr(
        selection, "select_features", lambda groups, *_: [f for g in groups for f in g.features]
    )
    tables, rows = generate_shop(3)
    tables = {name: tables[name] for name in ("orders", "lines")}
    rows = rows[["customer_id", "time", "label"]]
    schema = {"orders": SCHEMA["orders"]}
    graph = minigcn.read_database(tables, rows, schema=schema, label="label").graph
    lines = tables["lines"].merge(tables["orders"], left_on="order_id", right_on="id")
    names = [
        f"{s} of lines by order_id.customer_id in the last 1d" for s in ("number", "sum amount")
    ]
    actual = np.expm1(graph.x[:, list(map(graph.feature_names.index, names))])
    for row, values in zip(rows.itertuples(), actual, strict=True):
        is_recent = lines["ordered_at"].between(row.time - pd.Timedelta(days=1), row.time, "left")
        amounts = lines["amount"][is_recent & (lines["customer_id"] == row.customer_id)]
        np.testing.assert_allclose(values, [len(amounts), amounts.sum()], rtol=1e-4)
