"""The endpoints of an edge are not confused with other columns, or with each other."""

import numpy as np
import pandas as pd
import pytest
from test_tables import get_edge_ids

from minigcn import NodeClassifier, read_tables

RNG = np.random.default_rng(0)
EDGE_COUNT = 150
NUMBERS = RNG.integers(40, size=(2, EDGE_COUNT))
SOURCES, TARGETS = ([f"n{number}" for number in row] for row in NUMBERS)
ROW_NUMBERS = np.arange(EDGE_COUNT)
ROW_NAMES = [f"t{number}" for number in ROW_NUMBERS]
RELATIONS = RNG.choice(["likes", "owns", "sees"], EDGE_COUNT)
DATES = pd.date_range("2021-01-01", periods=EDGE_COUNT // 2).repeat(2)
AMOUNTS = RNG.integers(999, size=EDGE_COUNT) + 0.25
ITEMS = [f"i{number}" for number in NUMBERS[1]]


@pytest.fixture
def write_table(tmp_path):
    def write_columns(names, *columns):
        frame = pd.DataFrame(dict(enumerate(columns)))
        frame.to_csv(path := tmp_path / "e.csv", header=names.split() or False, index=False)
        return path

    return write_columns


@pytest.mark.parametrize(
    ("names", "columns", "ends"),
    [
        ("RowNumber a b", [ROW_NUMBERS, *NUMBERS], (1, 2)),
        ("txn_id payer payee", [ROW_NUMBERS, *NUMBERS], (1, 2)),
        ("txn to_account from_account", [ROW_NAMES, *NUMBERS], (2, 1)),
        ("when user item", [DATES, SOURCES, ITEMS], (1, 2)),
        ("user paid item", [SOURCES, AMOUNTS, ITEMS], (0, 2)),
        ("user rating item", [SOURCES, NUMBERS[0] % 5, ITEMS], (0, 2)),
        ("user item from to", [SOURCES, ITEMS, DATES, DATES], (0, 1)),
        ("subject predicate object", [SOURCES, RELATIONS, TARGETS], (0, 2)),
        ("h r t", [NUMBERS[0], ROW_NUMBERS % 3, NUMBERS[1]], (0, 2)),
        ("V1 V2 V3", [SOURCES, RELATIONS, TARGETS], (0, 2)),
        ("bank gene_a gene_b", [RELATIONS, SOURCES, TARGETS], (1, 2)),
        ("", [SOURCES, RELATIONS, TARGETS], (0, 2)),
        ("", [DATES, SOURCES, TARGETS], (1, 2)),
        ("user item referrer", [SOURCES, ITEMS, TARGETS], (0, 1)),
        ("user friend from_city to_city", [*NUMBERS, ITEMS, ITEMS[::-1]], (0, 1)),
        ("employee manager team", [ROW_NUMBERS, NUMBERS[0], RELATIONS], (0, 1)),
        ("id friend date", [*NUMBERS, DATES], (0, 1)),
        ("citing cited venue", [*(NUMBERS + 0.125), RELATIONS], (0, 1)),
    ],
)
def test_endpoints_are_found_among_other_columns(write_table, names, columns, ends):
    expected = list(zip(*(map(str, columns[end]) for end in ends), strict=True))
    path = write_table(names, *columns)
    assert get_edge_ids(read_tables(path, directed=True).graph) == expected
    if names:
        frame = pd.DataFrame(dict(zip(names.split(), columns, strict=True)))
        assert get_edge_ids(read_tables(frame, directed=True).graph) == expected


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ("order customer product", [ROW_NAMES, SOURCES, ITEMS]),
        ("customer plan inviter", [SOURCES, RELATIONS, TARGETS]),
        ("user verb item", [SOURCES, RELATIONS, ITEMS]),
        ("", [SOURCES, RELATIONS, ITEMS]),
        ("user date amount", [SOURCES, DATES, AMOUNTS]),
        ("", [NUMBERS[0], ROW_NUMBERS % 3, NUMBERS[1]]),
        ("", [ROW_NUMBERS, *NUMBERS]),
    ],
)
def test_ambiguous_endpoints_raise(write_table, names, columns):
    with pytest.raises(ValueError, match=r"source=.*target="):
        read_tables(write_table(names, *columns), weight=False)


def test_headerless_triples_keep_their_roles_in_prediction(write_table):
    nodes = {"id": [f"n{number}" for number in range(40)], "y": ["p", "q"] * 20}
    data = read_tables(write_table("", SOURCES, RELATIONS, TARGETS), nodes, label="y")
    assert list(data.graph.edge_type) == list(RELATIONS)
    model = NodeClassifier(model="rgcn", max_epochs=1).fit(data.graph, data.y)
    graph = read_tables(write_table("", ["n1"], ["owns"], ["n2"]), nodes, like=model).graph
    assert (get_edge_ids(graph), list(graph.edge_type)) == ([("n1", "n2")], ["owns"])


@pytest.mark.parametrize("cells", [[0, 1], [0, 0, 2.5, 4], [1, 2, 3, 4, 5]])
def test_biadjacency_matrix_raises(cells):
    columns = {f"item{i}": np.random.default_rng(i).choice(cells, 30) for i in range(4)}
    with pytest.raises(ValueError, match="matrix"):
        read_tables({"user": ROW_NAMES[:30]} | columns)


@pytest.mark.parametrize("marker", ["NA", "NULL", "nan", "\\N", "-", "-1"])
def test_missing_marker_is_no_node(marker):
    edges = {"source": ["1", "2", "3"], "target": ["2", marker, "1"]}
    with pytest.raises(ValueError, match=r"row 1.*missing.*drop_unknown_nodes"):
        read_tables(edges)
    graph = read_tables(edges, drop_unknown_nodes=True).graph
    assert (get_edge_ids(graph), graph.num_nodes) == ([("1", "2"), ("3", "1")], 3)


@pytest.mark.parametrize("ids", [["NA", "DE", "FR"], ["none", "some", "all"]])
def test_missing_marker_among_similar_ids_is_a_node(ids):
    assert read_tables({"source": ids[:2], "target": ids[1:]}).graph.num_nodes == 3


def test_repeated_header_is_no_edge():
    with pytest.raises(ValueError, match=r"row 1.*header is repeated"):
        read_tables({"from": ["a", "from"], "to": ["b", "to"]})


@pytest.mark.parametrize("names", ["", "source target"])
def test_separately_numbered_sides_raise(write_table, names):
    users, items = np.random.default_rng(1).integers(1, [[61], [31]], size=(2, 400))
    with pytest.raises(ValueError, match="two_sided=True"):
        read_tables(write_table(names, users, items))
    assert read_tables(write_table(names, users, items), one_sided=True).graph.num_nodes == 60
    for sources, targets in (NUMBERS, (users + items, items), (users[::-1], users)):
        assert read_tables(write_table(names, sources, targets)).graph.edge_index.size


def test_graph_without_self_loops_has_one_numbering(write_table):
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(300, size=500), rng.integers(40, size=500)
    sources, targets = sources[sources != targets], targets[sources != targets]
    graph = read_tables(write_table("source target", sources, targets)).graph
    assert graph.num_nodes == len({*sources, *targets})


def test_category_after_unique_sources_is_no_endpoint():
    rows = range(60)
    senders, later = [f"c{i}" for i in rows], {"merchant": [f"m{i % 25}" for i in rows]}
    later["channel"] = ["web", "app", "store"] * 20
    assert read_tables({"customer": senders} | later).graph.num_nodes == 85
    with pytest.raises(ValueError, match="could run from"):
        read_tables({"order_id": senders} | later)


def test_category_before_two_id_columns_is_ambiguous():
    edges = {"channel": RELATIONS, "amount": AMOUNTS, "shop": ITEMS, "customer": SOURCES}
    with pytest.raises(ValueError, match="could run from column 'shop' to 'customer'"):
        read_tables(edges)


def test_repeats_are_reported_unless_they_count():
    edges = {"source": list("aaab"), "target": list("bbba")}
    assert read_tables(edges).notes[0].startswith("2 rows of edges repeat")
    assert read_tables(edges | {"weight": [1, 1, 1, 3]}).notes == []
    assert read_tables({"source": list("ab"), "target": list("ba")}).notes == []
