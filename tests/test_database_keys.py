"""How `read_database` finds keys and times, and the errors that show a line of the schema."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import minigcn


@pytest.fixture
def shop():
    rng, ids = np.random.default_rng(0), [f"c{index}" for index in range(8)]
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**6, size=100), "s")
    tables = {
        "customers": {"customer_id": ids, "age": rng.random(8)},
        "orders": {"id": range(60), "customer_id": rng.choice(ids, 60), "placed": times[:60]}
        | {"total": rng.random(60)},
    }
    rows = {"customer_id": rng.choice(ids, 40), "time": times[60:], "y": rng.integers(2, size=40)}
    return {name: pd.DataFrame(table) for name, table in tables.items()}, pd.DataFrame(rows)


def read_notes(tables, rows, **options):
    return "\n".join(minigcn.read_database(tables, rows, label="y", **options).notes)


def write_sqlite(path, tables, script=""):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        for name, table in tables.items():
            table.to_sql(name, connection, index=False, if_exists="append")
    return path


def test_report_lists_keys_times_and_unmatched_keys(shop):
    tables, rows = shop
    tables["orders"].loc[:3, "customer_id"] = ["nobody", "nobody", None, "c1"]
    notes = read_notes(tables, rows)
    assert "orders: 60 rows; primary key id; time placed; customer_id -> customers." in notes
    assert "orders.customer_id: 2 of 60 match no row of customers." in notes


@pytest.mark.parametrize("form", ["sqlite", "csv", "unix", "milliseconds", "no customers"])
def test_each_form_gives_the_same_aggregates(shop, form, tmp_path):
    tables, rows = shop
    tables["customers"].pop("age")
    expected = minigcn.read_database(tables, rows, label="y").graph.x
    if form in ("unix", "milliseconds"):
        unit = "M8[s]" if form == "unix" else "M8[ms]"
        tables["orders"]["placed"] = tables["orders"]["placed"].astype(unit).astype("int64")
    if form == "no customers":
        del tables["customers"]
    if form == "csv":
        for name, table in (tables | {"churn": rows}).items():
            table.to_csv(tmp_path / f"{name}.csv.gz", index=False)
        source, rows = tmp_path, tmp_path / "churn.csv.gz"
    else:
        source = write_sqlite(tmp_path / "a shop?#.db", tables)
        source.chmod(0o444)
    np.testing.assert_allclose(minigcn.read_database(source, rows, label="y").graph.x, expected)


def test_unlisted_entity_keeps_its_history(shop):
    tables, rows = shop
    data = minigcn.read_database(tables, rows, label="y")
    model = minigcn.NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    graph = minigcn.read_database(
        tables | {"customers": tables["customers"][2:]}, rows, like=model
    ).graph
    is_aggregate = np.char.find(graph.feature_names, "orders by") >= 0
    np.testing.assert_array_equal(graph.x[:, is_aggregate], data.graph.x[:, is_aggregate])


def test_id_of_rows_is_a_key_only_if_they_have_no_other(shop):
    tables, rows = shop
    rows.insert(0, "id", range(len(rows)))
    assert "rows: 40 rows; time time; customer_id -> customers." in read_notes(tables, rows)
    assert "id -> orders." in read_notes(tables, rows.drop(columns="customer_id"))


def test_ignore_removes_a_key_or_a_table(shop):
    assert "time placed." in read_notes(*shop, ignore="orders.customer_id")
    assert "orders" not in read_notes(*shop, ignore="orders")


def test_invalid_number_counts_as_blank(shop):
    tables, rows = shop
    tables["orders"]["total"] = ["pending", *tables["orders"]["total"][1:]]
    with pytest.warns(minigcn.DataWarning, match="row 0, column 'total'.*counts as blank"):
        data = minigcn.read_database(tables, rows, label="y")
    assert data.columns["orders.total"].startswith("number")


def test_declared_composite_and_self_referring_keys(shop, tmp_path):
    tables, rows = shop
    orders = tables["orders"].rename(columns={"customer_id": "buyer"})
    tables["orders"] = orders = orders.assign(store=orders["id"] % 2, id=orders["id"] // 2)
    tables["customers"]["boss"] = [None, *tables["customers"]["customer_id"][:-1]]
    tables["order lines"] = pd.DataFrame({"s": orders["store"], "n": orders["id"], "q": 1.5})
    script = """
        CREATE TABLE customers (customer_id PRIMARY KEY, age, boss REFERENCES Customers);
        CREATE TABLE orders (store, id, buyer REFERENCES customers, placed, total,
            PRIMARY KEY (store, id));
        CREATE TABLE "order lines" (s, n, q, FOREIGN KEY (s, n) REFERENCES orders);
        CREATE TABLE unused (id, at);
        CREATE VIEW totals AS SELECT sum(total) FROM orders;
    """
    path = write_sqlite(tmp_path / "shop.sqlite", tables, script)
    notes = read_notes(path, rows.rename(columns={"customer_id": "buyer"}))
    assert "order lines: 60 rows; the time of orders; s, n -> orders." in notes
    assert "boss -> customers" in notes
    assert "totals (view)" in notes
    assert "match no row" not in notes


def duplicate_key(tables):
    tables["customers"].loc[3, "customer_id"] = "c0"


def duplicate_unnamed_key(tables):
    tables["items"] = pd.DataFrame({"sku": [f"s{index % 29}" for index in range(30)], "size": 1})
    tables["orders"]["sku"] = "s1"


def add_date(tables):
    tables["orders"]["shipped"] = tables["orders"]["placed"]


def add_rival_keys(tables):
    tables["a"] = tables["b"] = pd.DataFrame({"code": ["x", "y"]})
    tables["orders"]["code"] = "x"


def add_julian_days(tables):
    tables["orders"]["created_at"] = pd.Index(tables["orders"].pop("placed")).to_julian_date()


def add_last_login(tables):
    tables["customers"]["last_login"] = pd.Timestamp("2024-06-01")


@pytest.mark.parametrize(
    ("damage", "line", "schema"),
    [
        (duplicate_key, r"row 3.*'c0' is a duplicate.*\[customers\], add `primary_key = ", None),
        (duplicate_unnamed_key, r"'s0' is a duplicate", "[items]\nprimary_key = false"),
        (add_date, r'\[orders\], add `time = "placed"`', '[orders]\ntime = "placed"'),
        (
            add_rival_keys,
            r'\[orders\], add `foreign_keys.code = "a"`',
            '[orders]\nforeign_keys = { code = "a" }',
        ),
        (add_julian_days, r"'created_at'.*add `time = false`", "[orders]\ntime = false"),
        (add_last_login, r"\[customers\], add `time = false`", "[customers]\ntime = false"),
    ],
)
def test_error_shows_the_line_that_resolves_it(shop, damage, line, schema, tmp_path):
    damage(shop[0])
    with pytest.raises(ValueError, match=line):
        read_notes(*shop)
    if schema:
        (tmp_path / "schema.toml").write_text(schema)
        read_notes(*shop, schema=tmp_path / "schema.toml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"order": {}}}, "names the table 'order'"),
        ({"schema": {"orders": {"times": "placed"}}}, "times = 'placed' is not valid"),
        ({"schema": {"orders": {"time": "when"}}}, "no column 'when'"),
        ({"ignore": "orders.sum"}, "not in the database"),
        ({"ignore": "time"}, "has no time, so its labels could be predicted from later rows"),
    ],
)
def test_invalid_option_is_refused(shop, options, message):
    with pytest.raises(ValueError, match=message):
        read_notes(*shop, **options)


def test_copies_of_the_label_are_not_inputs(shop):
    tables, rows = shop
    assert "churn has the columns of the rows" in read_notes(tables | {"churn": rows}, rows)
    tables["customers"]["left"] = np.arange(8) % 2
    rows["y"] = rows["customer_id"].str[1].astype(int) % 2
    with pytest.raises(ValueError, match=r"customers\.left is the label"):
        read_notes(tables, rows)
    read_notes(tables, rows, ignore="customers.left")
