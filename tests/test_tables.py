import csv
import gzip
import io
import re
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import mmwrite
from scipy.sparse import csr_array, save_npz

from minigcn import NodeClassifier, read_tables
from minigcn.cli.flags import format_for_command_line
from minigcn.columns.parsing import parse_number
from minigcn.tables import edges, sources

NODES = "id,y\na,p\nb,q\nc,p\nd,q\n"
EDGES = "source,target\na,b\nb,c\n"
ROW_COUNT = 40
BASE_COLUMNS = {"id": [f"n{i}" for i in range(ROW_COUNT)], "y": ["p", "q"] * (ROW_COUNT // 2)}
NO_EDGES = {"source": [], "target": []}


@pytest.fixture
def read_csv(tmp_path):
    """`read_tables` for tables that are given as text."""

    def read_text_tables(edges=EDGES, nodes=NODES, features=None, graphs=None, **options):
        paths = []
        for name, text in {
            "edges": edges,
            "nodes": nodes,
            "features": features,
            "graphs": graphs,
        }.items():
            paths.append(tmp_path / f"{name}.csv" if isinstance(text, str | bytes) else text)
            if isinstance(text, str | bytes):
                paths[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_tables(*paths, **options)

    return read_text_tables


def to_dense(x):
    return x.toarray() if hasattr(x, "toarray") else x


def get_edge_ids(graph):
    return [(graph.node_ids[a], graph.node_ids[b]) for a, b in graph.edge_index.T]


def check_error(caught, pattern):
    """The message matches as a command prints it, and in Python it names no flag."""
    assert re.search(pattern, format_for_command_line(caught.value))
    assert "--" not in str(caught.value)
    assert "\n" not in str(caught.value)


DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "title": st.sampled_from(["", "Members", "Exported 2 January, by the office", "# a note"]),
        "case": st.sampled_from([str, str.upper, str.title]),
        **dict.fromkeys(
            ["bom", "gzip", "padded", "blank_rows", "quoted", "decimal_comma", "reversed"],
            st.booleans(),
        ),
    }
)
ID_LISTS = st.lists(
    st.one_of(
        st.text("abXY09_ ,;'\"é名ب#", min_size=1, max_size=12)
        .map(str.strip)
        .filter(lambda s: s and s[0] != "#"),
        st.sampled_from(["007", "7", "7.0", "12345678901234567890", "12345678901234567891", "NA"]),
    ),
    min_size=3,
    max_size=12,
    unique=True,
)


def write_csv(path, columns, dialect):
    def format_cell(value):
        is_comma = (
            isinstance(value, float) and dialect["decimal_comma"] and dialect["delimiter"] != ","
        )
        text = str(value).replace(".", ",") if is_comma else str(value)
        return f" {text}  " if dialect["padded"] else text

    stream, names = io.StringIO(), list(columns)[:: -1 if dialect["reversed"] else 1]
    quoting = csv.QUOTE_ALL if dialect["quoted"] else csv.QUOTE_MINIMAL
    writer = csv.writer(
        stream, delimiter=dialect["delimiter"], lineterminator=dialect["newline"], quoting=quoting
    )
    stream.write(
        "\ufeff" * dialect["bom"] + (dialect["title"] and dialect["title"] + dialect["newline"])
    )
    writer.writerow(format_cell(dialect["case"](name)) for name in names)
    for number, row in enumerate(zip(*(columns[name] for name in names), strict=True)):
        writer.writerow(map(format_cell, row))
        if dialect["blank_rows"]:
            writer.writerow([""] * len(names) * (number % 2))
    data, path = (
        stream.getvalue().encode(),
        path.with_suffix(".csv.gz" if dialect["gzip"] else ".csv"),
    )
    path.write_bytes(gzip.compress(data) if dialect["gzip"] else data)
    return path


@settings(max_examples=150)
@given(ids=ID_LISTS, seed=st.integers(0, 9999), dialects=st.tuples(*[DIALECTS] * 3))
def test_csv_dialects_give_equal_graph(temp_directory, ids, seed, dialects):
    rng = np.random.default_rng(seed)
    sizes, pairs = (
        (rng.integers(1, 900, len(ids)) + 0.25).tolist(),
        rng.integers(len(ids), size=(2, 9)),
    )
    weights, words = (rng.integers(9, size=9) + 0.5).tolist(), rng.integers(len(ids), size=8)
    tables = [
        {
            "source": [ids[i] for i in pairs[0]],
            "target": [ids[i] for i in pairs[1]],
            "weight": weights,
        },
        {"id": ids, "size": sizes, "y": ["p", "q", *[""] * (len(ids) - 2)]},
        {"id": [ids[i] for i in words], "feature": list("uvuvuvuv"), "value": [1.5] * 8},
    ]
    paths = [
        write_csv(temp_directory / name, table, dialect)
        for name, table, dialect in zip("enf", tables, dialects, strict=True)
    ]
    data = read_tables(*paths, label="y", directed=True)
    expected = np.zeros((len(ids), 3))
    expected[:, 0] = sizes
    np.add.at(expected, (words, 1 + np.arange(8) % 2), 1.5)
    assert list(data.graph.node_ids) == ids
    assert data.graph.edge_index.tolist() == pairs.tolist()
    assert data.graph.edge_weight.tolist() == weights
    assert data.y.tolist() == ["p", "q", *[None] * (len(ids) - 2)]
    assert_allclose(to_dense(data.graph.x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b\nb,c", {}),
        ("Friends\na,b\nb,c\n", {}),
        ("who,whom\na,b\nb,c\n", {}),
        ("Our friends\n\nwho,whom,since\na,b,2001\nb,c,2002\n", {}),
        ("Report,2027\nfrom,to\na,b\nb,c\n", {}),
        ("to,from\nb,a\nc,b\n", {}),
        ("edge_id,user,friend\n1,a,b\n2,b,c\n", {}),
        (",source,target\n0,a,b\n1,b,c\n", {}),
        ("sep=;\nsource;target;\na;b;\nb;c;\n", {}),
        ("# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\na\tb\n# more\nb\tc\n", {}),
        ("% sym unweighted\na  b\n b c \n", {}),
        ("a b 1700000000\nb c 1700000001\n", {"weight": False}),
        ("k,cited,citing\n1,b,a\n2,c,b\n", {"source": "citing", "target": "cited"}),
        ("c,d\na,b\nb,c\n", {"header": True}),
        ("source,target\na,b\nx,a\nb,c\n", {"drop_unknown_nodes": True}),
    ],
)
def test_edge_list_header_and_endpoint_detection(read_csv, text, options):
    graph = read_csv(text, **options).graph
    assert get_edge_ids(graph) == [("a", "b"), ("b", "c")]
    assert not graph.weighted


def test_edges_without_nodes_table_keep_hash_prefixed_ids(read_csv):
    assert get_edge_ids(read_csv("#a,#b\n#b,#c\n", None).graph) == [("#a", "#b"), ("#b", "#c")]
    assert get_edge_ids(read_csv("user,item\n1,2\n3,4\n", None).graph) == [("1", "2"), ("3", "4")]
    assert get_edge_ids(read_csv("1 2\n3 4\n", None).graph) == [("1", "2"), ("3", "4")]


def test_fast_edge_reader_matches_general_reader(read_csv, monkeypatch):
    rng = np.random.default_rng(0)
    ids = np.array([f"{'né' * (i % 9)}{i}" for i in range(20_000)])
    pairs = rng.integers(len(ids), size=(2, 90_000))
    notes = rng.choice(["1.5", " à ", "", '"a,b"', "名"], pairs.shape[1])
    text = "source,target,note\n" + "".join(
        f"{a},{b},{c}\n" for a, b, c in zip(*ids[pairs], notes, strict=True)
    )
    expected = read_csv(text, {"id": ids}, category="note").graph
    results, read_fast = [], edges.read_edges_fast
    monkeypatch.setattr(edges, "read_edges_fast", lambda *a: results.append(read_fast(*a)) or None)
    monkeypatch.setattr(edges.FileTable, "get_column", edges.FileTable.read_column)  # no cache
    graph = read_csv(text, {"id": ids}, category="note").graph
    assert_array_equal(graph.edge_index, pairs)
    assert_array_equal(results[0][0], pairs)
    assert_array_equal(graph.edge_attr, expected.edge_attr)
    assert graph.encoding["edge_columns"] == expected.encoding["edge_columns"]


@pytest.mark.parametrize("first_cell", ["7.25", "", "NA", "nan", "$7", "1e3", "007", "inf", "1_0"])
def test_edge_amounts_are_equal_with_and_without_fast_reader(read_csv, first_cell):
    text = f"source,target,amount\na,b,{first_cell}\n" + "b,c,1.250\nc,d,3\n" * 40
    fast, general = (read_csv(text, nodes) for nodes in ("id\na\nb\nc\nd\n", None))
    assert fast.columns["edge.amount"] == general.columns["edge.amount"]
    assert fast.graph.encoding["edge_columns"] == general.graph.encoding["edge_columns"]
    assert_array_equal(fast.graph.edge_attr, general.graph.edge_attr)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"edges": EDGES + "\na,x\ny,x\n"},
            r"edges.csv, line 5: node 'x' is not in .*nodes.csv \(2 such "
            r"edges\).*--drop-unknown-nodes",
        ),
        ({"edges": "aaaaaaaaaaaaaaaaaaaaaaa,b\n"}, "line 1: node 'a+' is not"),
        ({"edges": "u8,u9\nu1,u2\n", "nodes": "id\nu1\nu2\n"}, "line 1: node 'u8'"),
        ({"edges": "a\nb,c\nc,d\n"}, "edges.csv, line 1: this row has 1 cells"),
        ({"edges": EDGES + "a\n"}, "edges.csv, line 4: this row has 1 cells"),
        ({"edges": EDGES + "a,\n"}, "line 4, column 'target'.*blank"),
        ({"edges": "a b 5\nb c 7\n"}, "--weight 3"),
        (
            {"edges": "source,target,weight\na,b,1\nb,c,-2\n"},
            "line 3, column 'weight'.*not negative",
        ),
        ({"edges": "source,target,weight\na,b,\n"}, "line 2, column 'weight'"),
        ({"edges": "ann,bob\ncat,dan\n", "nodes": None}, "--header or --no-header"),
        ({"edges": "source,target\n1,2.0\n2,1.0\n", "nodes": None}, "would be two nodes"),
        ({"edges": ",a,b,c\na,0,1,1\nb,1,0,0\nc,1,0,0\n", "nodes": None}, "adjacency matrix"),
        ({"nodes": "u,v\n0.5,1\n0.25,2\n"}, "needs a column of ids"),
        (
            {"edges": None, "nodes": {"id": range(30), "w": [f"{i} kg" for i in range(30)]}},
            "with a unit",
        ),
        ({"edges": ""}, "edges.csv is empty"),
        ({"nodes": NODES + "b,p\n"}, "line 6, column 'id': the id 'b' is also at .*line 3"),
        ({"nodes": NODES + "e,p,extra\n"}, "nodes.csv, line 6: this row has 3 cells"),
        ({"nodes": NODES + 'e,"p\nf,q\n'}, "nodes.csv, line 6.*quote"),
        ({"nodes": NODES + "id,y\n"}, "line 6.*header is repeated"),
        ({"label": "y", "nodes": NODES + "Total,\n"}, "line 6.*row of totals"),
        ({"label": "y", "nodes": NODES + "e,ｑｑ\nf,qq.\n"}, "nearly the same"),
        ({"nodes": NODES.encode("utf-16-le")}, "not UTF-8"),
        ({"nodes": "id,v,V\na,1,2\nb,1,2\nc,1,2\n"}, "two columns"),
        (
            {"nodes": "id,v\na,1\nb,2.5\nc,about 3\n"},
            "line 4, column 'v': 'about 3' is not a finite number.*--category",
        ),
        ({"nodes": "id,v\na,1\nb,2.5\nc,inf\n"}, "line 4, column 'v'"),
        ({"nodes": "id;v\na;1.234\nb;7\nc;2\n"}, "line 2, column 'v'.*--decimal"),
        ({"nodes": "id;v\na;1.5\nb;7,5\nc;2,5\n"}, "line 2, column 'v'.*decimal mark"),
        ({"label": "team"}, "no column 'team', only 'id', 'y'.*--label"),
        ({"label": "y", "nodes": NODES.replace("q", "p")}, "nodes.csv, column 'y'.*only one class"),
        ({"label": "y", "nodes": NODES + "e,NA\n"}, "line 6.*--missing=NA"),
        ({"label": "y", "nodes": "id,y\na,0\nb,1\nc,-1\n"}, "line 4.*--missing=-1"),
        ({"label": "y", "nodes": "id,y\na,spam\nb,ham\nc,Spam\n"}, "nearly the same"),
        (
            {"label": "y", "split": "s", "nodes": "id,y,s\na,p,train\nb,q,tset\nc,p,\n"},
            "line 3, column 's': 'tset' is not a split",
        ),
        (
            {"label": "y", "split": "s", "nodes": "id,y,s\na,p,test\nb,q,test\nc,p,\n"},
            "no row to train on",
        ),
        ({"ignore": "nothing"}, "--ignore names 'nothing'"),
        ({"features": "id,feature\na,u\nx,u\n"}, "features.csv, line 3: node 'x'"),
        (
            {"nodes": "id,graph\na,1\nb,1\nc,2\n", "graphs": "graph\n1\n2\n"},
            "'b' to 'c' joins two graphs",
        ),
    ],
)
def test_invalid_table_error_reports_location_and_fix(read_csv, tables, message):
    with pytest.raises(ValueError) as caught:
        read_csv(**tables)
    check_error(caught, message)


def test_graph_error_names_edge_table(read_csv):
    with pytest.raises(ValueError, match=r"edges.csv.*a→b.*directed=True") as caught:
        read_csv("source,target,weight\na,b,1\nb,a,2\n")
    assert "--directed" in format_for_command_line(caught.value)
    assert "\n" not in str(caught.value)


def repeat_cells(*cells):
    return [cells[i * 7 % 11 % len(cells)] for i in range(ROW_COUNT)]


DAYS = pd.date_range("2021-03-04 05:06", periods=ROW_COUNT // 2, freq="37D").repeat(2)
DATE_FORMATS = [
    *[
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y%m%d",
        "%Y-%m",
        "%B %d, %Y",
        "%d %b %Y",
        "%d-%b-%y",
    ],
    *[
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+01:00",
        "%A, %d %B %Y",
        "%b %Y",
        "%c",
        "%m/%d/%Y %I:%M %p",
        "%Y年%m月%d日",
    ],
]


@pytest.mark.parametrize(
    ("name", "cells", "description"),
    [
        ("age", repeat_cells("31", "45", "", "27"), "number, blanks filled and flagged"),
        ("income", [str(30_000 + i * i * 37) for i in range(ROW_COUNT)], "number"),
        ("price", repeat_cells("$1,200.50", "$13", "(7.25)", "12%"), "number"),
        ("member", repeat_cells("TRUE", "false", "Yes"), "boolean"),
        (
            "city",
            repeat_cells("Oslo", "oslo", "New York", "Rio de Janeiro"),
            "category, 3 categories",
        ),
        ("zip", repeat_cells("02134", "10001", "94110"), "category, 3 categories"),
        (
            "bio",
            [f"likes {a} and {b} very much" for a in "abcdefgh" for b in "vwxyz"],
            "text, 17 words",
        ),
        (
            "who",
            [f"{a}son {b}berg" for a in "ABCDEFGH" for b in "VWXYZ"],
            "ignored: it names the rows",
        ),
        (
            "contact",
            [f"user{i}@example.org" for i in range(ROW_COUNT)],
            "ignored: it names the rows",
        ),
        (
            "n",
            [str(100 + i * 7 % ROW_COUNT) for i in range(ROW_COUNT)],
            "ignored: it numbers the rows",
        ),
        ("CustomerID", [str(i * i) for i in range(ROW_COUNT)], "ignored: it numbers the rows"),
        ("kind", ["x"] * ROW_COUNT, "ignored: the same in every row"),
        ("created_at", [str(1_600_000_000 + i * i) for i in range(ROW_COUNT)], "date: days"),
        *[("d", list(DAYS.strftime(pattern)), "date: days, weekday") for pattern in DATE_FORMATS],
    ],
)
def test_text_column_type_inference(name, cells, description):
    assert (
        read_tables(NO_EDGES, BASE_COLUMNS | {name: cells}, label="y").columns[name] == description
    )


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("part", repeat_cells("Train", "val", "test", ""), "looks like a split"),
        ("is_test", repeat_cells(0, 1), "looks like a split"),
        ("code", [7, 3] * 20, "label under another coding"),
        ("word", ["Ja", "Nein", "", "Nein"] * 10, "label under another coding"),
    ],
)
def test_leaking_column_raises_unless_overridden(name, cells, message):
    nodes = BASE_COLUMNS | {name: cells}
    with pytest.raises(ValueError, match=f"column '{name}'.*{message}"):
        read_tables(NO_EDGES, nodes, label="y")
    assert read_tables(NO_EDGES, nodes, label="y", ignore=name).graph.x is None
    assert read_tables(NO_EDGES, nodes, label="y", category=name).graph.x is not None


def test_one_hot_label_in_long_table_raises():
    long = {
        "id": BASE_COLUMNS["id"] * 2,
        "feature": [f"team={y}" for y in BASE_COLUMNS["y"]] + repeat_cells("u", "v"),
    }
    with pytest.raises(ValueError, match=r"'team=p' are the label"):
        read_tables(NO_EDGES, BASE_COLUMNS, long, label="y")
    long["feature"][0] = "team=q"
    assert read_tables(NO_EDGES, BASE_COLUMNS, long, label="y").graph.x.shape == (ROW_COUNT, 4)


def test_rescaled_regression_label_raises():
    price = np.random.default_rng(0).random(ROW_COUNT)
    with pytest.raises(ValueError, match="another coding"):
        read_tables(
            NO_EDGES,
            BASE_COLUMNS | {"y": price, "cents": price * 100},
            label="y",
            numeric_label=True,
        )
    with pytest.raises(ValueError, match="numeric_label=True") as caught:
        read_tables(NO_EDGES, BASE_COLUMNS | {"y": price}, label="y")
    check_error(caught, "node-regression")


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("−3", ".", -3),
        ("(3)", ".", -3),
        ("-$3", ".", -3),
        ("12,5 %", ",", 0.125),
        ("1,5E-3", ",", 0.0015),
        (".5", ".", 0.5),
        ("1,23,456", ".", 123456),
        ("0,123", ".", None),
        ("1,5", ".", None),
        ("1_000", ".", None),
    ],
)
def test_parse_number_formats(cell, mark, value):
    assert parse_number(cell, mark) == value


def test_feature_values_are_equal_in_training_and_with_like(read_csv):
    nodes = (
        "id,y,age,city,bio\na,p,10,Oslo,red fox\nb,q,,Rome,red hen\nc,p,30,oslo,fox\nd,q,20,Rome,\n"
    )
    data = read_csv(nodes=nodes, label="y", text="bio")
    assert data.graph.feature_names == (
        "age",
        "age is blank",
        "bio:fox",
        "bio:red",
        "city=oslo",
        "city=rome",
    )
    assert_allclose(
        data.graph.x,
        [[10, 0, 1, 1, 1, 0], [20, 1, 0, 1, 0, 1], [30, 0, 1, 0, 1, 0], [20, 0, 0, 0, 0, 1]],
    )

    model = NodeClassifier(max_epochs=1).fit(data.graph, data.y)
    new = read_csv(
        "to,from\nz,a\n",
        "BIO,City,extra,ID,Age\nFox!,Lima,?,z,40\nred fox,Oslo,?,a,10\n",
        like=model,
    )
    assert_allclose(new.graph.x, [[40, 0, 1, 0, 0, 0], data.graph.x[0]], rtol=1e-6)
    assert len(model.predict(new.graph)) == 2
    with pytest.raises(ValueError, match="has no column 'city'"):
        read_csv(nodes="id,age,bio\na,1,\nb,1,\nc,1,\n", like=model)
    with pytest.raises(ValueError, match="like=model"):
        model.predict(read_csv(nodes=nodes.replace("20", "25"), label="y", text="bio").graph)


def test_feature_file_formats_give_equal_matrix(read_csv, tmp_path):
    x = np.array([[1, 0], [0, 2], [0, 0], [1, 1.0]])
    np.save(tmp_path / "x.npy", x)
    save_npz(tmp_path / "x.npz", csr_array(x))
    mmwrite(tmp_path / "x.mtx", csr_array(x))
    long = "d,v\nb,v\na,u\nb,v\nd,u\n"
    for source in [
        *tmp_path.glob("x.*"),
        x,
        long,
        "Value,Feature,ID\n2,v,b\n1,u,a\n1,u,d\n1,v,d\n",
    ]:
        assert_array_equal(to_dense(read_csv(features=source, label="y").graph.x), x)
    wide = read_csv(features="id,u,v\nd,1,1\nb,0,1\na,1,0\nc,0,0\n", label="y")
    assert_array_equal(wide.graph.x, x > 0)
    with pytest.raises(ValueError, match=r"x.npy.*a row for each of the 5 nodes"):
        read_csv(nodes=NODES + "e,p\n", features=tmp_path / "x.npy")


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_frame_matches_csv(read_csv, frame):
    nodes = frame(
        {"id": [1, 2, 3], "y": [10, None, 20], "v": [0.5, None, 1.25], "b": [True, False, True]}
    )
    data = read_tables(frame({"a": [1, 3], "b": [2, 2]}), nodes, label="y")
    expected = read_csv(
        "a,b\n1,2\n3,2\n", "id,y,v,b\n1,10,0.5,true\n2,,,false\n3,20,1.25,true\n", label="y"
    )
    assert data.y.tolist() == [10, None, 20]
    assert get_edge_ids(data.graph) == get_edge_ids(expected.graph)
    assert_array_equal(data.graph.x, expected.graph.x)


def test_random_split_is_stratified_and_independent_of_row_order():
    nodes = pd.DataFrame(
        {"y": ["p"] * 200 + ["q"] * 20 + [None] * 5}, index=[f"n{i}" for i in range(225)]
    )
    first, second = (read_tables(NO_EDGES, table, label="y") for table in (nodes, nodes[::-1]))
    masks = first.train_mask, first.val_mask, first.test_mask
    assert [[np.sum(first.y[mask] == label) for label in "pq"] for mask in masks] == [
        [140, 14],
        [30, 3],
        [30, 3],
    ]
    assert np.sum(masks, axis=0).tolist() == [1] * 220 + [0] * 5
    assert_array_equal(first.test_mask, second.test_mask[::-1])
    assert (
        read_tables(NO_EDGES, nodes, label="y", random_state=1).test_mask != first.test_mask
    ).any()


def test_oversized_input_is_rejected_before_parsing(read_csv, tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(sources.MAX_BYTES + 1)
    compressor = zlib.compressobj(wbits=31)
    (tmp_path / "bomb.csv.gz").write_bytes(
        b"".join(compressor.compress(b"a,b\n" * 2**18) for _ in range(150)) + compressor.flush()
    )
    (tmp_path / "x.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n4 9 99999999999\n"
    )
    (tmp_path / "wide.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n4 99999999999 0\n"
    )
    for tables, message in [
        ({"edges": tmp_path / "huge.csv"}, "limit of 4 GiB"),
        ({"edges": tmp_path / "bomb.csv.gz"}, "expands over 500 times"),
        ({"nodes": "x," * 200_000}, "100,000 columns"),
        ({"features": tmp_path / "x.mtx"}, "declares more"),
        ({"features": tmp_path / "wide.mtx"}, "limit is 5,000,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_csv(**tables)
