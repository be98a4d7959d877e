"""Opening a table, and detecting its header among titles, comments and data."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

from minigcn.columns.column import Column, normalize_column_name
from minigcn.columns.parsing import is_number
from minigcn.errors import InputError, Option
from minigcn.tables.delimited import FileTable, matches_digit_pattern
from minigcn.tables.dialect import DELIMITERS, Row
from minigcn.tables.frames import FrameTable
from minigcn.tables.node_ids import NodeIds
from minigcn.tables.sources import Source
from minigcn.tables.table import Table

MAX_TITLE_ROWS = 15  # a header is among this many first rows


def open_with_header(
    source: Source, expected: Iterable[str | None], is_data: Callable[[Row], bool] | None = None
) -> Table:
    """Open a table whose header, if it has one, probably holds one of the `expected` names.

    The optional `is_data` returns True for a row that cannot be a header.
    """
    if isinstance(source, FrameTable):
        return source
    table = FileTable(source)
    names = [name for name in expected if name]
    numbers = [name for name in names if name.isdecimal() and int(name) <= table.width]
    # A number beyond the table's width, such as a year, is a name.
    names = [name for name in names if name not in numbers]
    rows = _list_header_candidates(table)
    named = [i for i, row in rows if has_any_name(row, names) and len(row) >= table.width]
    if table.has_row_names:
        named = [0]
    elif not named and len(top := table.head[0][1]) == 1 and has_any_name(top, names):
        table.use_single_column()  # its cells hold a delimiter, as a CXSMILES holds | and commas
        rows, named = [], [0]
    minimum = max((sum(map(bool, row)) for _, row in rows), default=0) - 1  # of non-blank cells
    complete = [i for i, row in rows if sum(map(bool, row)) >= minimum and len(row) == table.width]
    first = next(iter(named + complete), 0)
    has_header = bool(named) or not _is_data(table, first, by_number=bool(numbers))
    if is_data and not named and is_data(table.head[first][1]):
        has_header = False
    _check_no_data_skipped(table, first, has_header)
    table.set_start(first, has_header)
    return table


def open_id_list(
    source: Source, id_names: Sequence[str | None], known: Collection[str]
) -> tuple[Table, Column]:
    """Return the table and its ids: the first of `id_names`, or else the first column."""
    table: Table
    if isinstance(source, FrameTable):
        table = source
    else:
        table = file = FileTable(source)
        head = [row for _, row in file.head[:MAX_TITLE_ROWS]]
        named = [i for i, row in enumerate(head) if has_any_name(row, id_names)]
        first = next((i for i, row in enumerate(head) if any(cell in known for cell in row)), 0)
        if named and named[0] <= first and head[named[0]][0] not in known:
            file.set_start(named[0], has_header=True)
        else:  # a line above the first id is a header or a title, unless it has an id's pattern
            is_id = first == 0 or matches_digit_pattern(head[0][0], islice(known, 1000))
            file.set_start(0 if is_id else first - 1, has_header=not is_id)
    index = table.find_column(*id_names) if table.has_header else None
    column = table.get_column(table.get_named_indices()[0] if index is None else index)
    if not len(column):
        raise ValueError(f"{table.name} lists no id. It needs at least one.")
    return table, column


def _is_data(table: FileTable, index: int, by_number: bool) -> bool:
    """Whether a row's first cell resembles those below it. With `by_number`, any cell counts."""
    head, later_rows = table.head[index][1], [row for _, row in table.head[index + 1 :]]
    are_similar = [
        cell in below or matches_digit_pattern(cell, below)
        for cell, below in zip(head, zip(*later_rows, strict=False), strict=False)
    ]
    return any(are_similar[: None if by_number else 1])


def _check_no_data_skipped(table: FileTable, first: int, has_header: bool) -> None:
    """Above the header, or above the first row of a table with none, only titles are allowed."""
    below = [row for _, row in table.head[first + has_header :]]
    first_cells, endpoints = [row[0] for row in below], {c for row in below for c in row[:2]}
    for line, row in table.head[:first]:
        if has_header:
            are_ids = (
                cell in endpoints or matches_digit_pattern(cell, endpoints) for cell in row[:2]
            )
            if len(row) == table.width > 1 and all(are_ids):
                raise ValueError(
                    f"{table.name}, line {line}: this row looks like data, but is above the header "
                    f"in line {table.head[first][0]}. Move the header up, or make this a comment."
                )
            continue
        # A row with another delimiter is one cell, whose words are written as the ids are.
        words = re.split(rf"[\s{DELIMITERS}]+", row[0])
        is_row = len(words) == table.width and all(
            _get_letter_case(word) in map(_get_letter_case, column)
            for word, column in zip(words[:2], zip(*below, strict=False), strict=False)
        )
        if is_row or row[0] in endpoints or matches_digit_pattern(row[0], first_cells):
            raise ValueError(
                f"{table.name}, line {line}: this row has {sum(map(bool, row))} cells, and the "
                f"table has {table.width} columns. Complete it, or make it a comment with #."
            )


def _get_letter_case(cell: str) -> tuple[bool, bool, bool]:
    return cell.islower(), cell.istitle(), cell.isupper()


def open_node_keyed_table(
    source: Source,
    is_header: Callable[[Row], bool],
    ids: NodeIds | None,
    header: bool | None = None,
) -> Table:
    """Open a table whose rows begin with node ids, and whose header is optional."""
    if isinstance(source, FrameTable):
        return source
    known = ids.index_of if ids else {}
    table = FileTable(source, comments_anywhere=True, known_ids=known)
    if table.width < 2:
        raise ValueError(f"{table.name} needs rows of one length, with two or more cells in each.")

    def find_row_with_nodes(count: int) -> int:
        counts = (sum(cell in known for cell in row[:2]) for _, row in table.head)
        return next((i for i, found in enumerate(counts) if found >= count), len(table.head))

    rows = _list_header_candidates(table) or [(0, table.head[0][1])]
    first_known, both_known = find_row_with_nodes(1), find_row_with_nodes(2)
    named = next((i for i, row in rows if i <= both_known and is_header(row)), None)
    top_index, top = rows[0]
    first_cells = [row[0] for _, row in table.head[top_index:]]
    has_index = table.width > 2 and len(set(first_cells)) == len(first_cells)
    if named is None and has_index and not top[0] and all(top[1:]):
        named = top_index  # pandas and R leave the index column unnamed
    if named is not None and header is not False:
        first, header = named, True
    else:
        complete = (i for i, row in rows if len(row) == table.width and all(row[:2]))
        first = min(first_known, next(complete, top_index))
    if header is None:
        header = first < first_known and _is_unnamed_header(table, first, ids)
    _check_no_data_skipped(table, first, header)
    table.set_start(first, header)
    return table


def _list_header_candidates(table: FileTable) -> list[tuple[int, Row]]:
    rows = enumerate(row for _, row in table.head[:MAX_TITLE_ROWS])
    return [(index, row) for index, row in rows if not table.is_title(row)]


def _is_unnamed_header(table: FileTable, index: int, ids: NodeIds | None) -> bool:
    """Decide for a first row that has no known node and no default column name."""
    (line, first), later_rows = table.head[index], [row for _, row in table.head[index + 1 :]]
    columns = list(zip(first, zip(*later_rows, strict=False), strict=False))
    has_word = any(
        not is_number(cell) and sum(map(is_number, below)) >= 0.9 * len(below)
        for cell, below in columns
    )
    if has_word and not any(cell in row[:2] for cell in first[:2] for row in later_rows):
        return True
    examples = ids.names[:1000] if ids else [cell for row in later_rows for cell in row[:2]]
    are_similar = [matches_digit_pattern(cell, examples) for cell in first[:2]]
    if all(are_similar) or (not examples and all(map(is_number, first[:2]))):
        return False
    has_lone_word = all(map(_has_digit, examples)) or any(
        len(below) > 5 and not (_has_digit(cell) or is_number(cell)) and all(map(_has_digit, below))
        for cell, below in columns
    )
    if ids or (not any(are_similar) and has_lone_word):
        return True
    table.set_start(index, has_header=True)
    if {*first[:2]}.intersection(table.get_strings(0) + table.get_strings(1)):
        return False
    raise InputError(
        t"{table.name}, line {line}: {first[0]!r} and {first[1]!r} could be a header or an edge. "
        t"Pass {Option('header', True)} or {Option('header', False)}."
    )


def _has_digit(cell: str) -> bool:
    return any(map(str.isdecimal, cell))


def has_any_name(row: Row, names: Iterable[str | None]) -> bool:
    keys = set(map(normalize_column_name, row))
    return any(name and normalize_column_name(name) in keys for name in names)
