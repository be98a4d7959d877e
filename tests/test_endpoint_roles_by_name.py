"""The names of two columns give an edge's direction, whatever their order."""

import numpy as np
import pytest
from test_edge_endpoints import AMOUNTS, RELATIONS, SOURCES, TARGETS
from test_tables import get_edge_ids

from minigcn import read_tables

EXPECTED_EDGES = sorted(zip(SOURCES, TARGETS, strict=True))


@pytest.mark.parametrize("other_columns", [{}, {"amount": AMOUNTS}, {"channel": RELATIONS}])
@pytest.mark.parametrize(
    "names", ["from_account to_account", "sender recipient", "payer_id payee_id", "citing cited"]
)
def test_target_column_may_come_first(names, other_columns):
    source, target = names.split()
    data = read_tables({target: TARGETS, source: SOURCES} | other_columns, directed=True)
    assert sorted(get_edge_ids(data.graph)) == EXPECTED_EDGES


@pytest.mark.parametrize("names", [("home_team", "away_team"), ("winner_id", "loser_id")])
def test_opponents_are_one_entity_type(names):
    data = read_tables(dict(zip(names, (SOURCES, TARGETS), strict=True)), directed=True)
    assert sorted(get_edge_ids(data.graph)) == EXPECTED_EDGES


def test_parent_column_is_not_joined_to_an_attribute():
    ids = np.arange(1, len(RELATIONS) + 1)
    with pytest.raises(ValueError, match="source='id' and target='parent_id'"):
        read_tables({"id": ids, "parent_id": ids // 3, "department": RELATIONS})
    data = read_tables({"id": ids, "parent_id": ids // 3, "child_id": ids + 500})
    assert ("0", "501") in get_edge_ids(data.graph)
