"""The fast path for long text files, against the general reader."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import minigcn
from minigcn.columns import date_parsing
from minigcn.columns.column import Column, ColumnSource
from minigcn.graph.identity import hash_strings
from minigcn.tables import long_tables
from minigcn.tables.delimited import FileTable
from minigcn.tables.edge_labels import _hash_pairs
from minigcn.tables.sources import TextFile

CELLS = ["a", "a ", "\u00a0a", "", "12345678", "123456789", "é日本", "x" * 63, "y" * 64, "# 1"]
ROWS = st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), min_size=1, max_size=8)


def read_columns(text, min_row_count, min_repeat_count=3):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_tables, "MIN_ROW_COUNT", min_row_count)
        patch.setattr(long_tables, "MIN_REPEAT_COUNT", min_repeat_count)
        table = FileTable(TextFile("t.csv", text))
        table.set_start(0, has_header=True)
        try:
            columns = list(map(table.get_column, range(3)))
        except ValueError as error:
            return str(error)
    return [
        (c.strings, c.unique_strings, c.missing.tolist(), c.format_location(len(c) - 1))
        for c in columns
    ]


@given(
    ROWS, st.sampled_from(["", "\n", "\n\n", "\nb,c", "\nb,c,d,e\nb,c"]), st.sampled_from([1, 3])
)
def test_long_table_matches_general_reader(rows, ending, min_repeat_count):
    text = "u,v,w\n" + "k,l,m\n" * 9 + "\n".join(map(",".join, rows)) + ending
    assert read_columns(text, 1, min_repeat_count) == read_columns(text, 1000)


def test_hash_collision_merges_no_cells(monkeypatch):
    text = "u,v,w\n" + "k,l,m\nn,o,p\n" * 100
    monkeypatch.setattr(long_tables, "hash_rows", lambda words: np.zeros(len(words), np.uint64))
    assert read_columns(text, 1) == read_columns(text, 1000)


def test_long_file_of_labelled_edges_gives_same_dataset(monkeypatch):
    expected = minigcn.read_tables("examples/data/payments.csv", label="fraud")
    monkeypatch.setattr(long_tables, "MIN_ROW_COUNT", 1)
    actual = minigcn.read_tables("examples/data/payments.csv", label="fraud")
    assert actual.graph.encoding == expected.graph.encoding and actual.ids == expected.ids
    assert actual.time_column.strings == expected.time_column.strings
    for name in "edge_index", "edge_attr", "edge_time":
        np.testing.assert_array_equal(getattr(actual.graph, name), getattr(expected.graph, name))
    np.testing.assert_array_equal(actual.y, expected.y)


def test_pair_hash_is_that_of_sorted_names():
    names, ends = ["b", "é", "a", "ab"], np.array([[0, 1, 2, 3, 3], [1, 0, 3, 2, 3]])
    expected = hash_strings(["\t".join(sorted([names[a], names[b]])) for a, b in ends.T])
    np.testing.assert_array_equal(_hash_pairs(names, ends), expected)


def test_dates_are_parsed_alike_in_blocks(monkeypatch):
    cells = ["01/02/2024 10:00", "", "3 Mar 2024", "01/03/2024 11:30", "14/03/2024 12:00"] * 3
    column = Column.from_strings("time", cells, ColumnSource("rows"))
    expected, date_format = date_parsing.parse_dates(column)
    monkeypatch.setattr(date_parsing, "BLOCK_SIZE", 2)
    actual = date_parsing.parse_dates(column)
    np.testing.assert_array_equal(actual[0], expected)
    assert actual[1] == date_format
