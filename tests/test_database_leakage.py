"""Schemas and options through which a row could see its future, or the labels of other rows."""

import numpy as np
import pandas as pd
import pytest

import minigcn

START = pd.Timestamp("2024-01-01")


@pytest.fixture
def shop():
    """Each order has two lines, which have no time of their own."""
    rng = np.random.default_rng(0)
    times = START + pd.to_timedelta(np.sort(rng.integers(10**7, size=120)), "s")
    tables = {
        "customers": {"id": range(10), "age": rng.random(10)},
        "products": {"id": range(4)},
        "orders": {"id": range(60), "customer_id": np.arange(60) % 10, "time": times[::2]},
        "lines": {"id": range(120), "order_id": np.arange(120) // 2, "amount": rng.random(120)}
        | {"product_id": rng.integers(4, size=120)},
    }
    rows = {"customer_id": rng.integers(10, size=60), "product_id": rng.integers(4, size=60)}
    rows |= {"time": times[1::2], "y": rng.integers(2, size=60)}
    return {name: pd.DataFrame(table) for name, table in tables.items()}, pd.DataFrame(rows)


def read_shop(tables, rows, **options):
    return minigcn.read_database(tables, rows, label="y", **options)


def test_table_in_a_cycle_inherits_its_time(shop):
    shop[0]["orders"]["first_line_id"] = np.arange(60) * 2
    notes = "\n".join(read_shop(*shop).notes)
    assert "lines: 120 rows; primary key id; the time of orders;" in notes
    assert "orders.first_line_id points back to lines" in notes


def test_last_order_on_the_day_of_joining_does_not_reveal_that_no_other_follows(shop):
    tables, rows = shop
    tables["customers"]["date"] = tables["orders"]["time"][:10].dt.floor("D")
    tables["customers"]["last_order_id"] = np.arange(10) + 50 * (np.arange(10) % 2)
    names = read_shop(tables, rows.assign(y=rows["customer_id"] % 2)).graph.feature_names
    assert not [name for name in names if "last_order_id" in name]


@pytest.mark.parametrize(
    ("ignored", "table"), [("orders", "lines"), ("order_id", "lines"), ("orders.time", "orders")]
)
def test_ignoring_the_source_of_a_time_is_refused(shop, ignored, table):
    with pytest.raises(ValueError, match=rf"its later rows.*\[{table}\], add `time = false`"):
        read_shop(*shop, ignore=ignored)
    read_shop(*shop, ignore=ignored, schema={table: {"time": False}})


@pytest.mark.parametrize("columns", [["customer_id", "time", "y"], slice(None)])
def test_column_that_the_labels_were_selected_from_is_not_an_input(shop, columns):
    tables, rows = shop
    orders = tables["orders"] = tables["orders"].assign(y=rows["y"], total=np.arange(60) % 7)
    data = read_shop(tables, orders[columns])
    assert "orders.y" not in data.columns
    assert "orders.y holds the labels" in (notes := "\n".join(data.notes))
    assert "the time of orders" in notes
    assert "orders.y" in read_shop(tables, orders[columns], category="orders.y").columns


def test_other_column_with_the_name_of_the_label_is_an_input(shop):
    tables, rows = shop
    tables["orders"]["y"] = np.arange(60) % 2
    assert "orders.y" in read_shop(tables, rows).columns


def test_rows_file_that_is_a_table_of_the_directory_gives_its_time_to_others(shop, tmp_path):
    tables, rows = shop
    tables["orders"]["y"] = rows["y"]
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    data = read_shop(tmp_path, tmp_path / "orders.csv")
    assert "the time of orders" in "\n".join(data.notes)
    assert "orders.y" not in data.columns


def test_model_refuses_a_database_whose_keys_no_longer_give_a_time(shop):
    tables, rows = shop
    data = read_shop(tables, rows)
    model = minigcn.NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    tables["orders"]["id"] = "order-" + tables["orders"]["id"].astype(str)
    with pytest.raises(ValueError, match="lines: 'order_id' matches no row with a time in all 120"):
        minigcn.read_database(tables, rows, like=model)
