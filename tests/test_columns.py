"""Typed columns, their encoders, and the table schema."""

import json
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, reject, seed, settings, strategies as st
from numpy.testing import assert_array_equal

import minigcn
from minigcn import read_tables
from minigcn.columns.column import Column, ColumnSource
from minigcn.columns.encoders import NumberEncoder, decode_encoder, to_dense
from minigcn.columns.schema import TableSchema
from minigcn.graph.signature import InputSignature

CELL_CASES = json.loads(Path(__file__).with_name("cell_cases.json").read_text("utf-8"))
CODES = np.arange(12) * 7 % 11 % 3
IDS = [f"n{index}" for index in range(12)]
NODES = {
    "id": IDS,
    "age": [None, *(CODES[1:] * 1.5)],
    "member": [bool(code) for code in CODES],
    "city": [["Oslo", "LIMA", "3"][code] for code in CODES],
    "bio": [["red fox", "Red hen!", ""][code] for code in CODES],
    "position": [None, *([code, 0.5] for code in CODES[1:].tolist())],
}
LONG_TABLE = {"id": ["n0", "n0", "n3"], "feature": ["u", "v", "u"], "value": [1, 2, 3]}
EDGES = {
    "from": ["n0", "n0", "n1"],
    "to": ["n1", "n1", "n2"],
    "weight": [1, 2, 3],
    "amount": [0.5, 1.5, 4],
    "type": ["Pays", "Pays", "owes"],
}


def read_column(values, table_format="dict", path=None, **options):
    table = {"id": IDS, "v": values}
    if table_format != "dict":
        table = pd.DataFrame(table)
    if table_format == "parquet":
        table.to_parquet(path)
        table = path
    return read_tables(
        nodes=pl.from_pandas(table) if table_format == "polars" else table, **options
    )


def fit_model(data):
    return minigcn.NodeClassifier(model="mlp", max_epochs=1).fit(
        data.graph, np.arange(len(CODES)) < 9
    )


@pytest.mark.parametrize("table_format", ["dict", "pandas", "polars", "parquet"])
@pytest.mark.parametrize(
    ("values", "description", "first_features"),
    [
        ([timedelta(hours=1 + code) for code in CODES.tolist()], "number", [3600]),
        (pd.Categorical(np.array(["no", "yes", "no"])[CODES]), "boolean", [0]),
        (pd.Categorical(np.array(["a", "b", "a"])[CODES]), "category, 2 categories", [1, 0]),
        (pd.array([None, *CODES[1:]], "Int64"), "number, blanks filled and flagged", [1, 1]),
        ([Decimal("1.250") + code for code in CODES.tolist()], "number", [1.25]),
        ([[code > 0, True] for code in CODES.tolist()], "vector, 2 features", [0, 1]),
        ([date(2020, 1, 1 + 7 * code) for code in CODES], "date: days", [-7]),
        (np.ones(12, bool), "ignored: the same in every row", None),
    ],
)
def test_declared_type_selects_encoder(table_format, values, description, first_features, tmp_path):
    data = read_column(values, table_format, tmp_path / "t.parquet", decimal=",")
    assert data.columns["v"] == description
    assert (None if data.graph.x is None else data.graph.x[0].tolist()) == first_features


@pytest.mark.parametrize("table_format", ["dict", "pandas", "parquet"])
def test_integer_categorical_is_category(table_format, tmp_path):
    data = read_column(pd.Categorical(CODES * 10), table_format, tmp_path / "t.parquet")
    assert data.graph.feature_names == ("v=0", "v=10", "v=20")


@pytest.mark.parametrize("values", [CODES, CODES * 1.0, pd.Categorical(CODES), CODES.tolist()])
def test_typed_values_match_categories_fitted_on_text(values):
    data = read_column(CODES.astype(str), category="v")
    assert_array_equal(read_column(values, like=fit_model(data)).graph.x, data.graph.x)


def test_model_keeps_its_encoder_for_column_of_another_type():
    durations = pd.to_timedelta(CODES * 5000, "s")
    for values, options in (durations, {"text": "v"}), (pd.Categorical(CODES), {"number": "v"}):
        data = read_column(list(map(str, values)), **options)
        assert_array_equal(read_column(values, like=fit_model(data)).graph.x, data.graph.x)


def test_missing_word_among_codes_is_its_own_category():
    values = np.array(["02134", "02139", "NA"])[CODES].tolist()
    data = read_column(values)
    assert data.graph.feature_names == ("v=02134", "v=02139", "v=na")
    assert_array_equal(read_column(values, like=fit_model(data)).graph.x, np.eye(3)[CODES])


MISSING_CELLS = [None, np.nan, "", " ", "NA", "n/a", "NaN", "null", "None", "?", "-"]
CELL_GROUPS = [
    ["02134", "02139", "10001"],
    ["7", "8.0", 7, 9.0, 12],
    [0.5, "1.5", -2, Decimal("2.25")],
    ["1,5", "2,25", "1.250", 1.125, "3"],
    ["$1,200", "5%", "(3)", "7"],
    ["yes", "No", True, False],
    [0, 1, "0", "1.0"],
    ["Oslo", "OSLO", " lima", 3],
    ["a red fox ran away", "the red hen ran home", "fox"],
    ["[1, 2.5]", [0.5, 3], "[nan, 1]"],
    [timedelta(hours=1), timedelta(days=2)],
]


@st.composite
def generate_columns(draw):
    columns = {}
    for name in draw(st.sets(st.sampled_from(["a", "b", "zip", "store_id"]), min_size=1)):
        cells = draw(st.sets(st.sampled_from(MISSING_CELLS), max_size=2))
        cells = [*sorted(cells, key=str), *draw(st.sampled_from(CELL_GROUPS))]
        values = draw(st.lists(st.sampled_from(cells), min_size=12, max_size=12))
        is_categorical = draw(st.booleans()) and not any(isinstance(v, list) for v in values)
        columns[name] = pd.Categorical(values) if is_categorical else values
    return columns


@seed(0)
@settings(max_examples=150, deadline=None)
@given(generate_columns(), generate_columns(), st.booleans())
def test_like_reproduces_training_features(tmp_path_factory, node_columns, edge_columns, is_csv):
    nodes = {"id": IDS} | node_columns
    edges = {"source": IDS, "target": IDS[1:] + IDS[:1]} | edge_columns
    if is_csv:
        directory = tmp_path_factory.mktemp("tables")
        pd.DataFrame(nodes).to_csv(nodes := directory / "nodes.csv", index=False)
        pd.DataFrame(edges).to_csv(edges := directory / "edges.csv", index=False)
    try:
        expected = read_tables(edges, nodes).graph
    except ValueError:
        reject()
    model = SimpleNamespace(signature_=InputSignature.from_graph(expected))
    actual = read_tables(edges, nodes, like=model).graph
    assert_array_equal(to_dense(actual.x), to_dense(expected.x))
    assert_array_equal(actual.edge_attr, expected.edge_attr)


@pytest.mark.parametrize("table_format", ["pandas", "polars", "parquet"])
@pytest.mark.parametrize(
    ("values", "description"),
    [
        ([f"2020-01-0{1 + code}" for code in CODES], "date: days, weekday"),
        ([f"user{letter}" for letter in "abcdefghijkl"], "ignored: it names the rows"),
        ([f"the quick fox number {index}" for index in range(12)], "text, 4 words"),
        ([str(10 * code) for code in CODES], "category, 3 categories"),
        (np.array(["1", "2", "3+"])[CODES], "category, 3 categories"),
        (pd.cut(CODES, 3).astype(str), "category, 3 categories"),
    ],
)
def test_categorical_of_strings_is_inferred_unless_numeric(
    table_format, values, description, tmp_path
):
    data = read_column(pd.Categorical(values), table_format, tmp_path / "t.parquet")
    assert data.columns["v"] == description


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "description"),
    [
        (pd.date_range("2020-01-01", periods=12, tz="Europe/Oslo"), "date: days, weekday"),
        (pd.period_range("2020-01-01", periods=12, freq="D"), "date: days, weekday"),
        (pd.cut(CODES, 3), "category, 3 categories"),
    ],
)
def test_pandas_extension_types_give_no_warning(values, description):
    assert read_column(values, "pandas").columns["v"] == description


def test_number_among_strings_ignores_decimal_mark():
    assert read_column([1.125, "2,5", "1.125"] * 4).graph.x[:3, 0].tolist() == [1.125, 2.5, 1125]


def test_large_integer_ids_are_exact(tmp_path):
    ids = [2**62 + 1, 2**62 + 2, 2**70]
    assert read_tables(nodes={"id": ids}).ids == list(map(str, ids))
    path = tmp_path / "t.parquet"
    pl.DataFrame({"id": IDS[:3], "v": [*ids[:2], None]}).write_parquet(path)
    assert read_tables(nodes=path, label="v").y.tolist() == [*ids[:2], None]


def test_padded_frame_ids_are_one_node():
    graph = read_tables(pd.DataFrame({"source": ["a", " a"], "target": ["b ", "c"]})).graph
    assert (graph.node_ids, graph.edge_index.tolist()) == (("a", "b", "c"), [[0, 0], [1, 2]])


def test_error_reports_source_row_after_take():
    column = Column.from_values("v", ["1", "old", "3"], ColumnSource("nodes"))
    with pytest.raises(ValueError, match=r"nodes\[1\], column 'v': 'old' is not"):
        NumberEncoder("v").parse(column.take(np.array([2, -1, 1])).take(np.array([2, 1])))


def test_schema_json_round_trip():
    encoding = read_tables(EDGES, NODES, LONG_TABLE, text="bio").graph.encoding
    assert TableSchema.from_json(json.loads(json.dumps(encoding))).to_json() == encoding


@pytest.mark.parametrize("features", [LONG_TABLE, np.arange(24.0).reshape(12, 2)])
def test_transform_inverts_inverse_transform(features):
    graph = read_tables(EDGES, NODES, features, text="bio").graph
    for spec, columns in TableSchema.from_json(graph.encoding).get_feature_slices("node"):
        block = spec.encoder.transform(spec.encoder.inverse_transform(graph.x[:, columns]))
        assert_array_equal(to_dense(block), graph.x[:, columns])


def test_schema_parses_row_values_to_file_inputs():
    encoding = read_tables(EDGES, NODES, LONG_TABLE, text="bio").graph.encoding
    metadata = {"num_features": 1, "num_edge_features": 2, "edge_types": ["owes", "pays"]}
    values = {
        "age": [pd.NA, "$1,200", 2.5],
        "member": ["yes", False, None],
        "city": [3.0, " Lima ", pd.NA],
        "bio": ["Red, fox", None, np.nan],
        "position": ["1;2", "array([3., 4.])", [5, None]],
        "features": [{"v": "2", "unseen": 1}, None, {"u": 3}],
        "amount": [1],
        "type": ["PAYS"],
    }
    feed = TableSchema.from_metadata(metadata | {"encoding": encoding}).parse(
        lambda spec: Column.from_values(spec.name, values[spec.name], ColumnSource(spec.table))
    )
    np.testing.assert_equal(
        {name: array.tolist() for name, array in feed.items()},
        {
            "age": [np.nan, 1200, 2.5],
            "member": [1, 0, np.nan],
            "city": ["3", "lima", ""],
            "bio": ["red fox", "", ""],
            "position": [[1, 2], [3, 4], [5, np.nan]],
            "features_indptr": [0, 1, 1, 2],
            "features_indices": [1, 0],
            "features_values": [2, 3],
            "edge.amount": [1],
            "edge.type": ["pays"],
        },
    )


@pytest.mark.parametrize("case", CELL_CASES, ids=lambda case: ascii(case["cells"][0]))
def test_encoder_parses_shared_cell_cases(case):
    fill = [0] * case["column"]["width"] if "width" in case["column"] else 0
    encoder = decode_encoder(case["column"] | {"name": "v", "fill": fill})
    source = ColumnSource("nodes")
    source.is_format_known = False  # as for the rows of minigcn.runtime
    column = Column.from_values("v", case["cells"], source)
    if "error" in case:
        with pytest.raises(ValueError, match=case["error"]):
            encoder.parse(column)
    else:
        parsed = encoder.parse(column)
        assert_array_equal(parsed, np.array(case["expected"], parsed.dtype))


def test_parsing_imports_only_numpy():
    encoding = read_tables(None, NODES, LONG_TABLE, text="bio").graph.encoding
    program = f"""
import sys
from minigcn.columns.column import Column, ColumnSource
from minigcn.columns.schema import TableSchema
schema = TableSchema.from_metadata({{"encoding": {encoding!r}, "num_features": 1}})
assert schema.parse(lambda spec: Column.from_values(spec.name, [None], ColumnSource("nodes")))
assert not {{"scipy", "pandas", "minigcn.kernels"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
