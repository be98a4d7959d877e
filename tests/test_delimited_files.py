"""Text files of other programs, and rows that resemble titles or comments."""

import pytest
from test_tables import get_edge_ids, read_csv  # noqa: F401

from minigcn.tables.header_detection import open_with_header
from minigcn.tables.sources import TextFile

PATH_EDGES = [("a", "b"), ("b", "c")]


@pytest.fixture
def read_edge_ids(read_csv):  # noqa: F811
    return lambda text, nodes=None, **options: get_edge_ids(read_csv(text, nodes, **options).graph)


def read_columns(text, *expected):
    table = open_with_header(TextFile("t", text), expected)
    return {name: table.get_strings(index) for index, name in enumerate(table.names)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n', PATH_EDGES),
        ('"who" "whom"\n"7" "a, x" "b b"\n"9" "b b" "c"\n', [("a, x", "b b"), ("b b", "c")]),
        ("from\tto\n1\ta\tb\n2\tb\tc\n", PATH_EDGES),
        ("who whom\n1 a b\n2 b c\n", PATH_EDGES),
        (",0,1\n0,a,b\n1,b,c\n", PATH_EDGES),
        ("source,target\na,b,\nb,c,\n", PATH_EDGES),
        ("% sym\n1 2\tx\n2 3\tx\n", [("1", "2"), ("2", "3")]),
        ("Our friends\na\tb\nb\tc\n", PATH_EDGES),
        ("a::b\nb::c\n", PATH_EDGES),
        ("x::a\tx::b\nx::b\tx::c\n", [("x::a", "x::b"), ("x::b", "x::c")]),
        ("# 1,T2\nT2,T3\nT3,# 1\n", [("# 1", "T2"), ("T2", "T3"), ("T3", "# 1")]),
        ('source,target\n"# 1",T2\nT2,T3\n', [("# 1", "T2"), ("T2", "T3")]),
        ("source,target\n# 1,T2\nT2,# 1\n", [("# 1", "T2"), ("T2", "# 1")]),
        ("source,target\n# a,c\na,b\n# first, second\nb,c\n", PATH_EDGES),
    ],
)
def test_edge_dialects(read_edge_ids, text, expected):
    assert read_edge_ids(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7 9\n1\t2\n2\t3\n3\t4\n", "line 1"),
        ("ann;cat\nbob,cat\ncat,dan\ndan,bob\n", "line 1"),
        ("eve fay\nbob\tcat\ncat\tbob\n", "line 1"),
        ("SUID,shared interaction,name\n7,pp,a (pp) b\n8,pp,b (pp) c\n", "Cytoscape"),
        ("1,2\nsource,target\n2,3\n3,4\n", "line 1.*above the header"),
        ("source,target\nT2,T3\n# 1,T2\n", "line 3.*could be a comment"),
        ("source,target\na,b,5\nb,c,7\n", "line 2.*3 cells"),
    ],
)
def test_row_that_may_be_an_edge_is_never_skipped(read_edge_ids, text, message):
    with pytest.raises(ValueError, match=message):
        read_edge_ids(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"v" "y"\n"a" 1 "p q"\n"b" NA "r"\n', {"": "a/b", "v": "1/NA", "y": "p q/r"}),
        ('"y"\n"a" 1\n"b" 2\n', {"": "a/b", "y": "1/2"}),
        ("v\ty\na\t1\tp\nb\t2\tq\n", {"": "a/b", "v": "1/2", "y": "p/q"}),
        ("id,y\n# 1,p\n# 2,q\n", {"id": "# 1/# 2", "y": "p/q"}),
        ("# 1,p\nT2,q\nT3,q\n", {"1": "# 1/T2/T3", "2": "p/q/q"}),
        ("id\n# a note\na\nb\n", {"id": "a/b"}),
        ("y\nC |&1:1,2|\nN |&1:1,3|\n", {"y": "C |&1:1,2|/N |&1:1,3|"}),
        ("1::A, The::x|y\n2::B::z\n", {"1": "1/2", "2": "A, The/B", "3": "x|y/z"}),
    ],
)
def test_node_dialects(text, expected):
    columns = read_columns(text, "id", "y")
    assert {name: "/".join(cells) for name, cells in columns.items()} == expected
