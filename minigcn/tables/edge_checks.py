"""Rejecting tables that parse as an edge list, but have another meaning."""

import re

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.columns.parsing import MISSING_STRINGS, is_number
from minigcn.errors import InputError, Option
from minigcn.tables.delimited import FileTable
from minigcn.tables.node_ids import GRAPH_NAMES, NodeIds
from minigcn.tables.table import Table

# Words in an endpoint column's name that do not identify an entity type.
_GENERIC_WORD = re.compile(
    r"\d+|[a-z]|ids?|idx|index|name|key|no|(from|to)?node|vertex|source|target|src|dst|from|to|"
    r"dest(ination)?|start|end|origin|head|tail|left|right|first|second|other|new|numeric|row|"
    r"col(umn)?|unnamed|subject|object|home|away"
)
# Words that imply that both endpoints have the same entity type.
_PEER_WORD = re.compile(
    r"friend|follow|neighbou?r|contact|colleague|parent|child|manager|sender|receiver|recipient|"
    r"whom|cit(ed|ing)|pay(er|ee)|call(er|ee)|rat(er|ee)|trust(or|ee)|referr|winner|loser"
)
_ENTITIES_WITH_PEERS = {"user", "person", "member", "employee", "account", "ego", "who", "paper"}


def check_one_sided(table: Table, ends: tuple[int, int]) -> None:
    """Reject two entity types with overlapping ids: user 5 and film 5 are not one node."""
    names = [table.names[end] for end in ends]
    is_same_entity = are_same_entity(*map(get_entity_words, names))
    if is_same_entity and not table.is_declared_two_sided:
        return
    sources, targets = (set(table.get_column(end).unique_strings) for end in ends)
    if overlap := sources & targets - {""}:
        cause = f"the columns {names[0]!r} and {names[1]!r} may hold"
        cause = "it declares" if is_same_entity else cause
        raise InputError(
            t"{table.name}: {cause} two entity types, and ids such as {min(overlap)!r} are at both "
            t"ends. If those are different nodes, pass {Option('two_sided', True)}, and if they "
            t"are the same, {Option('one_sided', True)}."
        )


def are_same_entity(first: set[str], second: set[str]) -> bool:
    """True for friend and user, or cited paper and paper. False for rater and film."""
    if not (first and second):
        return True
    first, second = (
        {word for word in words if not _PEER_WORD.match(word)} for words in (first, second)
    )
    return first == second or (not (first and second) and first | second <= _ENTITIES_WITH_PEERS)


def get_entity_words(name: str) -> set[str]:
    """Return {"user"} for userId, source_user or user_2."""
    stems = (re.sub(r"(?<=...)id$", "", word) for word in split_words(name))
    return {stem.removesuffix("s") for stem in stems if not _GENERIC_WORD.fullmatch(stem)}


def split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def check_single_numbering(table: Table, ends: tuple[int, int], ids: NodeIds, index: Array) -> None:
    """Reject integer ids that are numbered separately at each end, if the header gives no hint.

    An edge such as 5→5 is then as frequent as chance predicts. In one graph it is absent or common.
    """
    has_entities = all(get_entity_words(table.names[end]) for end in ends)
    if has_entities or len(ids.names) < 20 or not "".join(ids.names).isdecimal():
        return
    out_degrees, in_degrees = (np.bincount(row, minlength=len(ids.names)) for row in index)
    loop_count = int(np.count_nonzero(index[0] == index[1]))
    chance_count = out_degrees @ in_degrees / index.shape[1]
    if not 0 < loop_count <= 3 * chance_count + 3:
        return
    numbers = np.array(ids.names, np.float64)
    sides = sorted((numbers[out_degrees > 0], numbers[in_degrees > 0]), key=np.max)
    excess_count = np.count_nonzero(sides[1] > sides[0].max())
    # By chance, the largest ids of one graph are missing at one end, but only a few of them.
    coverage = len(sides[0]) / (len(numbers) - excess_count)
    has_two_ranges = excess_count >= 5 and (1 - coverage) ** excess_count < 1e-6
    is_rating_log = not table.has_header and len(table.names) == 4
    is_rating_log = is_rating_log and len(set(table.get_first_strings(2))) <= 11
    if not (has_two_ranges or is_rating_log):
        return
    steps = np.diff(numbers[index], axis=0)
    if steps.min() < 0 < steps.max():  # sorting each pair also gives the ends different ranges
        raise InputError(
            t"{table.name}: the sources and the targets seem to be numbered separately, as users "
            t"and items are. If equal ids are different nodes, pass {Option('two_sided', True)}, "
            t"and if they are the same, {Option('one_sided', True)}."
        )


def find_missing_markers(names: set[str]) -> set[str]:
    """Return the ids that stand for no node. NA is an id among codes, and "none" among words."""
    markers = {name for name in names if len(name) < 5 and name.casefold() in MISSING_STRINGS}
    if "-1" in names and all(name.isdecimal() for name in names - markers - {"-1"}):
        markers.add("-1")
    for name in [name for name in markers if name.isalpha() and name not in ("NULL", "NaN")]:
        pattern = "[A-Z]{1,3}" if name.isupper() else "[a-z]+" if name.islower() else "[A-Z][a-z]*"
        if 2 * (sum(bool(re.fullmatch(pattern, other)) for other in names) - 1) >= len(names) - 1:
            markers.remove(name)
    return markers


def check_header_not_repeated(columns: list[Column], names: set[str]) -> None:
    """Files that were concatenated keep their headers."""
    header = tuple(column.name for column in columns)
    if not names.issuperset(header) or any(map(is_number, header)):
        return
    rows = list(zip(*(column.strings for column in columns), strict=True))
    if header in rows:
        raise columns[0].make_error(rows.index(header), "the header is repeated. Remove this row.")


def check_not_id_lists(column: Column, names: set[str]) -> None:
    """Reject cells such as [4, 7] or a;b, which list several of the ids in `names`.

    Tuples of one length, such as a grid's coordinates, are ids.
    """
    cells = column.unique_strings[:200]
    lists = {
        cell: [item.strip(" '\"") for item in re.split("[,;|]", cell.strip("[]{}"))]
        for cell in cells
    }
    longer = [cell for cell in cells if len(lists[cell]) > 1]
    if len(longer) < max(3, len(cells) / 5) or len(set(map(len, lists.values()))) == 1:
        return
    items = [item for cell in longer for item in lists[cell]]
    has_brackets = all(cell[0] + cell[-1] in ("[]", "{}") for cell in cells)
    if has_brackets or sum(item in names for item in items) > 0.7 * len(items):
        raise column.make_error(
            longer[0],
            f"{longer[0]!r} seems to list several nodes. Give each edge a row, as "
            "DataFrame.explode does.",
        )


def check_not_matrix(table: Table) -> None:
    """Reject an adjacency matrix, and one with a row for each user and a column for each item."""
    width = len(table.names)
    first_cells = map(table.get_first_strings, range(min(width, 50)))
    if width > 10 and all(len(c) == 2 and all(map(is_number, c)) for c in first_cells):
        raise ValueError(
            f"{table.name} has two rows of {width:,} numbers, as an edge_index does. Transpose it, "
            "so that each row is an edge."
        )
    is_labelled = width > 3 and not table.names[0] and table.names[1:] == table.get_strings(0)
    is_numeric = width > 4 and all(map(is_number, table.names))
    is_square = is_labelled or (is_numeric and len(table.get_column(0)) in (width, width - 1))
    if is_square or (width > 2 and _has_matrix_cells(table)):
        raise ValueError(
            f"{table.name} is an adjacency matrix. List one edge in each row, or load it in Python "
            "and pass it to minigcn.from_scipy."
        )


def _has_matrix_cells(table: Table) -> bool:
    """Whether the second column has repeated numbers, from the same few as the later columns."""
    row_names, *columns = map(table.get_first_strings, range(min(len(table.names), 20)))
    if len(row_names) < 5:
        return False
    second, later = set(columns[0]), set().union(*columns[1:])
    is_binary = second | later <= {"", "0", "1", "0.0", "1.0", "True", "False", "TRUE", "FALSE"}
    if len(set(row_names)) < len(row_names):
        return is_binary and len(columns) > 2 and set(row_names) <= second | later
    if is_binary or len(columns) < 3:
        return is_binary and len(later) > 1
    is_sparse = sum(cell in ("", "0", "0.0") for cell in columns[0]) > len(row_names) / 3
    has_few_values = len(second) <= min(11, len(row_names) / 2) and second <= later
    return (is_sparse or has_few_values) and all(map(is_number, second | later))


def check_not_cytoscape_table(table: Table) -> None:
    """Cytoscape's table of edges has the endpoints only in names such as "a (pp) b"."""
    if {"SUID", "shared interaction"} <= set(table.names):
        raise ValueError(
            f"{table.name} is Cytoscape's table of edge attributes, which has no columns of "
            "endpoints. Export the network as GraphML, .cyjs or .sif."
        )


def check_no_size_line(table: Table) -> None:
    """Many formats start with the number of nodes and the number of edges."""
    if not isinstance(table, FileTable) or table.has_header:
        return
    first_row = next(row for line, row in table.head if line >= table.first_line)
    line_count = table.body.count("\n")
    if not all(map(str.isdecimal, first_row)):
        return
    node_count, edge_count = int(first_row[0]), int(first_row[-1])
    if not 5 < line_count / 2 <= edge_count + 1 <= line_count + 1:
        return
    sources, targets = table.get_strings(0)[1:], table.get_strings(1)[1:]
    numbers = [int(cell) for cell in {*sources, *targets} if cell.isdecimal()]
    max_id = max(numbers, default=0)
    if edge_count == len(sources) and node_count in (len(numbers), max_id, max_id + 1):
        raise InputError(
            t"{table.name}, line {table.first_line}: this could be an edge, or the numbers of "
            t"nodes and edges. Pass {Option('header', True)} to skip it, or "
            t"{Option('header', False)} if it is an edge."
        )


def check_single_graph(table: Table, ends: list[Column]) -> None:
    """With no table of nodes, ids that repeat across graphs would merge the graphs."""
    if (index := table.find_column(*GRAPH_NAMES)) is None:
        return
    graphs, graph_of_node = table.get_column(index), dict[str, str]()
    for column in ends:
        for row, (node, graph) in enumerate(zip(column.strings, graphs.strings, strict=True)):
            if graph_of_node.setdefault(node, graph) != graph:
                raise column.make_error(
                    row,
                    t"node {node!r} is in the graphs {graph_of_node[node]!r} and {graph!r}. "
                    t"For separate graphs, pass {Option('nodes')} with each node's graph, and "
                    t"{Option('graph_column')}. For one graph, remove the column {graphs.name!r}.",
                )


def check_same_index_base(table: Table, ids: NodeIds | None) -> None:
    """Reject a file that declares the nodes 1 to n beside a table with the ids 0 to n − 1."""
    declared = table.declared_nodes
    if ids and declared and ids.index_of.keys() ^ declared == {"0", str(len(declared))}:
        raise ValueError(
            f"One of {table.name} and {ids.table_name} numbers the nodes from 0, "
            "and the other from 1. Change the ids in the nodes table to match."
        )
