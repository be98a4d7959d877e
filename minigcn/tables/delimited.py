"""The body of a delimited text file as columns, without its comments."""

import csv
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice, repeat

from minigcn.columns.column import Column
from minigcn.progress import track_progress
from minigcn.tables.dialect import DelimitedText, Row, has_marker, is_blank, is_comment
from minigcn.tables.long_tables import LongTable
from minigcn.tables.table import PREFIX_ROWS


class FileTable(DelimitedText):
    """Opened in two steps: the caller finds the header in `head`, and then calls `set_start`."""

    def is_title(self, row: Row) -> bool:
        """Whether a row at the top is too short to be the header or data."""
        filled_count = sum(map(bool, row))
        return (self.width > 1 and filled_count <= 1) or len(row) < self.width / 2

    def set_start(self, index: int, has_header: bool) -> None:
        """Make `head[index]` the header, or else the first row."""
        line, row = self.head[index]
        for cached_name in ("body", "_long_table", "_parsed", "_first_rows"):
            vars(self).pop(cached_name, None)
        self.column_cache.clear()
        self.has_header = has_header
        self.names = row if has_header else [str(number + 1) for number in range(self.width)]
        self.first_line = line
        if has_header:
            self.first_line += self._count_row_lines(line)
        else:  # `head` omits a first row whose id starts as a comment does
            ids = {cell for _, other in self.head for cell in other[:2]}
            text = "\n".join(self.text.split("\n", line - 1)[:-1])
            for number, cells in self._iterate_rows(text, self.delimiter, 1, strict=False):
                is_marked = len(cells) == self.width and has_marker(cells)
                if is_marked and self._is_marked_data(number, cells, ids):
                    self.first_line = min(self.first_line, number)
        while len(self.names) > 1 and not self.names[-1] and self.width < len(self.names):
            self.names = self.names[:-1]

    def _count_row_lines(self, line: int) -> int:
        """Return the number of lines of the row that starts at `line`."""
        end = self.text.find("\n", 1 << 21)
        rows = self._iterate_rows(self.text[: end if end > 0 else None], self.delimiter, 1, False)
        return next(
            (number - line for number, _ in rows if number > line), self.text.count("\n") + 1
        )

    @cached_property
    def body(self) -> str:
        """The text from the first row on."""
        start = 0
        for _ in range(self.first_line - 1):
            start = self.text.find("\n", start) + 1
            if start == 0:
                return ""
        return self.text[start:]

    @cached_property
    def _long_table(self) -> LongTable | None:
        return LongTable.from_text(self.body, self.delimiter, len(self.names))

    def read_column(self, index: int) -> Column:
        if self._long_table:
            return self._long_table.read_column(index, self.names[index], self)
        cells = list(map(str.strip, self._parsed[0][index :: len(self.names)]))
        return Column.from_strings(self.names[index], cells, self)

    def get_first_strings(self, index: int) -> list[str]:
        return [row[index].strip() for row in self._first_rows]

    @cached_property
    def _first_rows(self) -> list[Row]:
        """The complete rows of a prefix, so that a large file need not be parsed."""
        end, width = self.body.find("\n", 100 * PREFIX_ROWS), len(self.names)
        rows = self._iterate_rows(self.body[: end if end > 0 else None], self.delimiter, 1, False)
        return [
            row
            for _, row in islice(rows, PREFIX_ROWS)
            if len(row) >= width and not (is_blank(row) or has_marker(row))
        ]

    def format_location(self, row: int) -> str:
        line = self.first_line + row if self._long_table else self._parsed[1][row]
        return f"{self.name}, line {line}"

    @cached_property
    def _parsed(self) -> tuple[list[str], Sequence[int]]:
        """All cells in one list, and each row's line."""
        cells: list[str] = []
        lines, marked_rows, width = list[int](), list[int](), len(self.names)
        if regular_lines := self._split_regular_lines():
            cells = (self.delimiter or "").join(regular_lines).split(self.delimiter)
            return cells, range(self.first_line, self.first_line + len(regular_lines))
        rows = self._iterate_rows(self.body, self.delimiter, self.first_line)
        for line, row in track_progress(rows, f"reading {self.name}", self.body.count("\n")):
            if len(row) != width or row[0][:1] in "#% \t":  # "" is in any string
                if is_blank(row) or (len(row) != width and is_comment(row)):
                    continue
                if has_marker(row):
                    marked_rows.append(len(lines))
                if len(row) < width or not is_blank(row[width:]):
                    raise ValueError(
                        f"{self.name}, line {line}: this row has {len(row)} cells, and the table "
                        f"has {width} columns. Complete it, or quote cells that hold the delimiter."
                    )
                del row[width:]
            cells += row
            lines.append(line)
        return self._drop_comments(cells, lines, marked_rows) if marked_rows else (cells, lines)

    def _drop_comments(
        self, cells: list[str], lines: list[int], marked_rows: list[int]
    ) -> tuple[list[str], list[int]]:
        """Remove those of the complete `marked_rows` that are comments."""
        width, marked = len(self.names), set(marked_rows)
        rows = [cells[start : start + width] for start in range(0, len(cells), width)]
        ids = {c.strip() for i, row in enumerate(rows) if i not in marked for c in row[:2]}
        ids |= {cell.strip() for i in marked for cell in rows[i][1:2] if has_marker([cell])}
        retained = [
            index
            for index, row in enumerate(rows)
            if index not in marked or self._is_marked_data(lines[index], row, ids)
        ]
        return [cell for i in retained for cell in rows[i]], [lines[i] for i in retained]

    def _is_marked_data(self, line: int, row: Row, ids: set[str]) -> bool:
        """Whether a complete row such as `# 101,T7` is data. `ids` are those of the other rows."""

        def is_id(cell: str) -> bool:
            return cell in ids or cell in self.known_ids

        first, second = row[0].strip(), "".join(row[1:2]).strip()
        if first in ("#", "%"):
            return not self.comments_anywhere and line >= self.head[0][0]
        is_quoted = self._lines[line - 1].lstrip().startswith('"')
        if is_id(first) or (is_quoted and line >= self.head[0][0]):
            return True
        if not self.comments_anywhere and re.fullmatch(r". \S*\d\S*", first):
            return True
        is_row = is_id(second) or matches_digit_pattern(second, islice(ids, 100))
        is_row |= len(row) > 1 and not self.comments_anywhere and self.has_header
        if is_id(first[1:].strip()) or not is_row:
            return False  # a row that is commented out, or prose
        raise ValueError(
            f"{self.name}, line {line}: this could be a comment, or a row with the id {first!r}. "
            "Remove the line, or put the id in double quotes."
        )

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def _split_regular_lines(self) -> list[str] | None:
        """Return the lines if each is a complete row, with no quote, comment or leading blank."""
        body, delimiter = self.body.removesuffix("\n"), self.delimiter
        if not delimiter or '"' in body or re.search(f"\n[#% \t\n{delimiter}]", f"\n{body}\n."):
            return None
        lines = body.split("\n")
        are_complete = set(map(str.count, lines, repeat(delimiter))) == {len(self.names) - 1}
        return lines if are_complete and max(map(len, lines)) <= csv.field_size_limit() else None


def matches_digit_pattern(cell: str, examples: Iterable[str]) -> bool:
    """Whether `cell` has digits and differs from an example only in those, as u17 does from u5."""
    pattern = re.sub(r"\d+", "0", cell)
    return "0" in pattern and any(re.sub(r"\d+", "0", other) == pattern for other in examples)
