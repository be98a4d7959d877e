"""The type, the value and the identity of a cell, from any kind of table."""

from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minigcn import read_tables
from minigcn.graph.signature import InputSignature
from minigcn.tables import features

ROW_COUNT = 120
IDS = [f"n{index}" for index in range(ROW_COUNT)]
AMOUNTS = (np.arange(ROW_COUNT) ** 2 * 37 % 4999 + 1).tolist()
DAYS = pd.date_range("2021-01-05 10:30", periods=ROW_COUNT, freq="11D")


def read_cells(cells, name="v", **options):
    cells = cells if len(cells) == ROW_COUNT else [cells[a % len(cells)] for a in AMOUNTS]
    return read_tables(nodes={"id": IDS, name: cells}, **options)


def imitate_model(data):
    return SimpleNamespace(signature_=InputSignature.from_graph(data.graph))


@pytest.mark.parametrize("template", ["A${:,}", "HK$ {}", "{} SEK", "Rs. {:,}", "{} zł", "₪{}"])
def test_amount_in_one_currency_is_number(template):
    assert read_cells(list(map(template.format, AMOUNTS))).graph.x[:, 0].tolist() == AMOUNTS


def test_mixed_currencies_raise_unless_declared_number():
    assert read_cells(["$5", "7 USD"]).columns["v"] == "number"
    with pytest.raises(ValueError, match=r"currency \(EUR, JPY\)"):
        read_cells(["€5", "JPY 700"])
    assert read_cells(["€5", "JPY 700"], number="v").graph.x.max() == 700


@pytest.mark.parametrize(
    "template", ["{} seconds", "{} km/h", "{}m3", "${} per month", "{} Fl Oz", "2h {}m", "{} °C"]
)
def test_number_with_unit_raises(template):
    with pytest.raises(ValueError, match="with a unit"):
        read_cells(list(map(template.format, AMOUNTS)))


@pytest.mark.parametrize(
    "format_seconds", [lambda s: f"{s // 60}:{s % 60:02}", lambda s: str(pd.Timedelta(seconds=s))]
)
def test_text_duration_is_seconds(format_seconds):
    assert read_cells(list(map(format_seconds, AMOUNTS))).graph.x[:, 0].tolist() == AMOUNTS


@pytest.mark.parametrize(
    "codes",
    [
        ["5-10-10", "10-10-10", "12-12-12"],
        ["1.1.10", "2.3.11", "3.12.12"],
        ["1:15", "1:30", "2:45"],
        ["1", "2", "3", "4-6", "7+"],
        [2**60 + 1, 2**60 + 2, 2**60 + 3],
        ["SEPT2", "MARCH1", "OCT4"],
        ["junior1", "novel2", "decoder3"],
        ["4711-10-11", "4712-10-12", "5200-01-03"],
        ["2020-45-77", "2021-46-78", "2022-47-79"],
        [f"set {number}" for number in range(1, 21)],
        [f"{row}{seat}" for row in range(1, 6) for seat in "ABCDEF"],
    ],
)
def test_codes_are_categories(codes):
    cells = codes * (ROW_COUNT // len(codes))
    assert read_cells(cells).columns["v"] == f"category, {len(codes)} categories"


@pytest.mark.parametrize("pattern", ["%d.%m.%y", "%d%b%Y", "%b %d, %y", "%d/%m/%y %H:%M"])
def test_short_dates_are_detected(pattern):
    assert read_cells(list(DAYS.strftime(pattern))).columns["v"] == "date: days, weekday"


@pytest.mark.parametrize("pattern", ["%y-%m-%d", "%b %d", "%b-%y", "%Y-%j"])
def test_ambiguous_short_dates_are_ignored(pattern):
    description = read_cells(list(DAYS.strftime(pattern))).columns["v"]
    assert description.startswith("ignored: dates that cannot be read")


def test_name_decides_between_few_short_dates_and_codes():
    description = read_cells(["1/2/20", "3/14/21"], "due_date").columns["due_date"]
    assert description == "date: days, weekday"


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("response_time", [35_000 + amount for amount in AMOUNTS], "number"),
        ("login_count", [35_000 + amount for amount in AMOUNTS], "number"),
        ("minutes_on_phone", AMOUNTS, "number"),
        ("product_name", [f"fresh whole milk {a} pack" for a in range(ROW_COUNT)], "text"),
        ("city_name", [f"Town{index * 2 // 3}" for index in range(ROW_COUNT)], "category"),
    ],
)
def test_name_alone_drops_no_column(name, cells, kind):
    assert read_cells(cells, name).columns[name].startswith(kind)


@pytest.mark.parametrize("template", ["{} kg", "{},7,9", "I agree with statement {}"])
def test_categorical_with_repeated_values_is_category(template):
    cells = pd.Categorical([template.format(index % 24) for index in range(ROW_COUNT)])
    assert read_cells(cells).columns["v"] == "category, 24 categories"


@pytest.mark.parametrize(("separator", "width"), [(",", 2), (",", 4), (" ", 3)])
def test_three_digit_lists_differ_from_grouped_numbers(separator, width):
    rng = np.random.default_rng(0)
    lists = rng.integers(100, 1000, (ROW_COUNT, width))
    assert_array_equal(read_cells([separator.join(map(str, row)) for row in lists]).graph.x, lists)
    numbers = rng.integers(1000**width // 10, 1000**width, ROW_COUNT)
    x = read_cells([f"{number:,}".replace(",", separator) for number in numbers]).graph.x
    assert_allclose(x[:, 0], numbers, rtol=1e-6)


def test_few_three_digit_lists_are_ambiguous():
    with pytest.raises(ValueError, match="one number or a list"):
        read_cells(["255,200,100", "128,128,128"])
    assert read_cells(["1,299", "2,499", "1,799"]).graph.x.max() == 2499


@pytest.mark.parametrize("delimiter", ";\t")
def test_table_shows_decimal_mark_of_ambiguous_column(delimiter, tmp_path):
    path = tmp_path / "nodes.csv"
    path.write_text("id;a;b\nx;3.500;1,5\ny;70;0,25\nz;8;2\n".replace(";", delimiter))
    data = read_tables(nodes=path)
    assert data.graph.x[0].tolist() == [3500, 1.5]
    assert_array_equal(read_tables(nodes=path, like=imitate_model(data)).graph.x, data.graph.x)
    model = imitate_model(read_tables(nodes={"id": ["p", "q"], "a": [0.5, 2], "b": [1.5, 3]}))
    with pytest.raises(ValueError, match=r"'3\.500' could be a decimal mark"):
        read_tables(nodes=path, like=model)
    assert read_tables(nodes=path, like=model, decimal=",").graph.x[0, 0] == 3500


def test_edge_vocabulary_is_limited_by_memory(monkeypatch):
    edges = {"source": IDS * 6, "target": IDS[::-1] * 6, "shop": [f"s{i}" for i in IDS] * 6}
    assert len(np.unique(read_tables(edges).graph.edge_attr, axis=0)) == ROW_COUNT
    monkeypatch.setattr(features, "MAX_EDGE_FEATURE_VALUES", 720 * 100)
    assert any("edge.shop: only the 100 most" in note for note in read_tables(edges).notes)


def test_vector_is_centered_before_float32():
    values = np.c_[1e10 + np.array(AMOUNTS) / 8, AMOUNTS]
    x = read_cells(values.tolist()).graph.x
    assert_array_equal(x, values - [np.median(values[:, 0]), 0])


def test_number_beyond_float64_precision_raises():
    with pytest.raises(ValueError, match="precision of float64"):
        read_cells([2**62 + amount for amount in AMOUNTS], number="v")
    assert read_cells([2**62 + 10**6 * amount for amount in AMOUNTS]).columns["v"] == "number"


@pytest.mark.parametrize("is_file", [False, True])
def test_headerless_table_needs_columns_of_training(is_file, tmp_path):
    def build_table(*columns):
        frame = pd.DataFrame(dict(enumerate([IDS, *columns])))
        frame.to_csv(tmp_path / "t.csv", header=False, index=False)
        return tmp_path / "t.csv" if is_file else frame

    first, second, labels = AMOUNTS, AMOUNTS[::-1], list("ab") * 60
    data = read_tables(nodes=build_table(first, second, labels), label=str(3 + is_file))
    model = imitate_model(data)
    unlabelled = read_tables(nodes=build_table(first, second), like=model)
    assert_array_equal(unlabelled.graph.x, data.graph.x)
    with pytest.raises(ValueError, match=r"5 columns and no header.*4 columns"):
        read_tables(nodes=build_table(second, first, second, labels), like=model)


class ArrowStream:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(),
        lambda table: dict(zip(table.column_names, table.columns, strict=True)),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: pl.from_arrow(table).lazy(),
        ArrowStream,
    ],
)
def test_arrow_table_keeps_types(convert):
    large = 2**60 + 1
    columns = {
        "id": [large, large + 1, large + 2],
        "shop": [large, None, large + 1],
        "price": [Decimal("1.50"), Decimal("2.25"), Decimal("4.00")],
        "size": pa.array(["10", "20", "10"]).dictionary_encode(),
        "wait": pa.array([60, 90, 200], pa.duration("s")),
    }
    data = read_tables(nodes=convert(pa.table(columns)), category="shop")
    assert data.ids == list(map(str, columns["id"]))
    row = dict(zip(data.graph.feature_names, data.graph.x[0].tolist(), strict=True))
    expected = {"price": 1.5, f"shop={large}": 1, "size=10": 1, "wait": 60}
    assert {name: value for name, value in row.items() if value} == expected


def test_arrow_interval_is_duration():
    intervals = pa.array([(0, 1, 0), (0, 0, 5 * 10**9), (0, 0, 0)], pa.month_day_nano_interval())
    data = read_tables(nodes=pa.table({"id": list("abc"), "wait": intervals}))
    assert data.graph.x[:, 0].tolist() == [86400, 5, 0]


def test_dict_of_keyed_columns_uses_values_in_one_order():
    frame = pd.DataFrame({"id": list("abc"), "v": [0.5, 4, 2]})
    assert read_tables(nodes=frame.to_dict()).graph.x[:, 0].tolist() == [0.5, 4, 2]
    with pytest.raises(ValueError, match="same index in different orders"):
        read_tables(nodes={"id": frame["id"], "v": frame["v"].sort_values()})


@pytest.mark.parametrize(
    "ids", [["1.0", "20.0"], [1.0, 20.0], [Decimal("1.00"), Decimal("2E+1")], [b"1", b"20"]]
)
def test_integer_id_matches_in_any_type(ids):
    data = read_tables({"source": ids[:1], "target": ids[1:]}, {"id": [20, 1]})
    assert data.graph.edge_index.tolist() == [[1], [0]]
    data = read_tables({"source": [20], "target": [1]}, {"id": ids})
    assert data.graph.edge_index.tolist() == [[1], [0]]


@pytest.mark.parametrize("ids", [[2.0**60, 5.0], np.float32([2**25, 5]), [2.0**60, "a"]])
def test_rounded_float_id_raises(ids):
    for tables in {"nodes": {"id": ids}}, {"edges": {"source": ids, "target": ["b", "c"]}}:
        with pytest.raises(ValueError, match=r"row 0.*precision"):
            read_tables(**tables)


def test_integer_and_zero_padded_id_are_not_two_nodes():
    with pytest.raises(ValueError, match="'07' and the number 7"):
        read_tables({"source": [7, 12], "target": ["12", "07"]})
    assert read_tables({"source": ["7"], "target": ["07"]}).ids == ["07", "7"]


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        (["02134", "10001"], [2134, 10001]),
        (["1.50", "0.1"], [1.5, np.float32(0.1)]),
        (np.float32([0.1, 0.7] * 60), ["0.1", "0.7"] * 60),
        (pl.Series([0.1, None] * 60, dtype=pl.Float32), ["0.1", ""] * 60),
    ],
)
def test_category_matches_number_in_any_type(trained, later):
    data = read_cells(trained, category="v")
    assert_array_equal(read_cells(later, like=imitate_model(data)).graph.x, data.graph.x)
