"""Cells that hold a list of tags, or a record."""

from itertools import combinations

import pytest
from test_cell_types import AMOUNTS, read_cells

TAGS = "Comedy", "Drama", "Horror", "Western"
TAG_LISTS = [list(tags) for length in (1, 2, 3) for tags in combinations(TAGS, length)]


@pytest.mark.parametrize("format_tags", [list, str, "|".join, ", ".join, ";".join])
def test_each_tag_is_one_feature(format_tags):
    graph = read_cells(list(map(format_tags, TAG_LISTS))).graph
    assert graph.feature_names == tuple(f"v:{tag.lower()}" for tag in TAGS)
    expected = [[tag in TAG_LISTS[a % len(TAG_LISTS)] for tag in TAGS] for a in AMOUNTS]
    assert (graph.x == expected).all()


def test_ordered_pairs_stay_categories():
    routes = [f"{a}|{b}" for a in TAGS for b in TAGS]
    assert "category" in read_cells(routes * 7 + routes[:8]).columns["v"]


@pytest.mark.parametrize("format_record", [dict, str])
def test_numbers_in_records_are_not_split_into_words(format_record):
    cells = [format_record({"lat": amount / 7, "city": "Rome"}) for amount in AMOUNTS]
    with pytest.raises(ValueError, match="record with numbers"):
        read_cells(cells)
    assert "v:rome" in read_cells(cells, text="v").graph.feature_names
