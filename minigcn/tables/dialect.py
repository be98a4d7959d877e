"""Detecting the delimiter of a text file, and splitting its lines into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from minigcn.columns.column import normalize_column_name
from minigcn.columns.parsing import is_number
from minigcn.tables.node_ids import ID_NAMES
from minigcn.tables.sources import TextFile
from minigcn.tables.table import Table

MAX_COLUMNS = 100_000
SAMPLE_ROWS = 60
DELIMITERS = "\t;|,"  # on a tie the earlier wins, since commas also occur inside numbers
NO_DELIMITER = "\0"  # no text holds it, so each line is one cell

Row = list[str]

_QUOTED_OR_WORD = re.compile(r'"((?:[^"\\]|\\.|"")*)"(?!\S)|(\S+)')
_QUOTED_WORDS = re.compile(
    r'"[^"\n]*"(( "[^"\n]*")+\n|\n"[^"\n]*" ["\w-])'
)  # the header of R's write.table
_KONECT_HEADER = re.compile(r"%\s*(a?sym|bip)\b[^,;]{0,200}\n\d+\s")  # it mixes tabs and spaces


class DelimitedText(Table):
    """A text with its detected `delimiter` and `width`, and its first rows in `head`.

    The delimiter None stands for runs of whitespace.
    """

    def __init__(
        self, source: TextFile, comments_anywhere: bool = False, known_ids: Collection[str] = ()
    ) -> None:
        super().__init__(source.name)
        self.text, self.comments_anywhere = source.text, comments_anywhere
        self.known_ids, self.is_declared_directed = known_ids, source.is_declared_directed
        # KONECT's files declare this in their first line.
        self.is_declared_two_sided = bool(re.match(r"%\s*bip\b", self.text))
        self.delimiter, self.width = self._detect_delimiter()
        if self.delimiter == "::":  # MovieLens uses it, but the csv module takes one character
            self.text, self.delimiter = self.text.replace("::", "\t"), "\t"
        if self.delimiter and '" ' in self.text:  # csv allows no padding after a closing quote
            quoted = f'(?:^|(?<=[{self.delimiter}\n])) *("[^"]*+(?:""[^"]*+)*+") *'
            self.text = re.sub(quoted, r"\1", self.text)
        if self.width > MAX_COLUMNS:
            raise ValueError(
                f"{self.name} has over {MAX_COLUMNS:,} columns. Use a long table of features."
            )
        self.head = self._sample_rows(self.delimiter)
        if not self.head:
            raise ValueError(f"{self.name} is empty. It needs a header or at least one row.")
        self.has_row_names = self._has_row_names(self.head, self.delimiter)
        if self.has_row_names:
            self.head[0][1].insert(0, "")

    def use_single_column(self) -> None:
        """Treat each line as one cell, whatever it contains."""
        self.delimiter, self.width = NO_DELIMITER, 1
        self.head = self._sample_rows(self.delimiter)

    def _iterate_rows(
        self, text: str, delimiter: str | None, first_line: int, strict: bool = True
    ) -> Iterator[tuple[int, Row]]:
        if delimiter is None:
            yield from enumerate(
                map(_split_words if '"' in text else str.split, io.StringIO(text)), first_line
            )
            return
        reader = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        line = first_line
        try:
            for row in reader:
                yield line, row
                line = first_line + reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {line}: {error}. Close the quote, "
                'and write a " inside one as "".'
            ) from None

    def _sample_rows(self, delimiter: str | None) -> list[tuple[int, Row]]:
        """Return the first rows that are neither blank nor comments."""
        end = self.text.find("\n", 1 << 20)
        rows = self._iterate_rows(self.text[: end if end > 0 else None], delimiter, 1, strict=False)
        data_rows = (
            (line, [cell.strip() for cell in row])
            for line, row in rows
            if not is_blank(row) and not self._is_leading_comment(row)
        )
        return list(islice(data_rows, SAMPLE_ROWS))

    def _detect_delimiter(self) -> tuple[str | None, int]:
        """Return the delimiter that gives the most rows the same width, and that width."""
        scores: dict[str | None, tuple[float, int]] = {}
        is_whitespace = _QUOTED_WORDS.match(self.text) or _KONECT_HEADER.match(self.text)
        for delimiter in [None] if is_whitespace else [*DELIMITERS, None]:
            try:
                rows = self._sample_rows(delimiter)
            except ValueError:  # with a wrong delimiter, a whole line is one overlong cell
                continue
            widths = [len(row) for _, row in rows]
            counts = Counter(width for width in widths if width > 1)
            for width, count in counts.most_common(1):
                fits_header = delimiter is not None or widths[0] == width or self.comments_anywhere
                fits_header = fits_header or self._has_row_names(rows, delimiter)
                if count >= len(widths) / 2 or (delimiter and counts.total() > len(widths) / 2):
                    scores[delimiter] = count / len(widths) * fits_header, width
        if all(score < 1 for score, _ in scores.values()) and (width := self._count_colon_cells()):
            return "::", width
        if scores.keys() - {None}:
            scores.pop(None, None)
        best = max(scores, key=lambda delimiter: scores[delimiter][0], default=",")
        return (best, scores[best][1]) if scores.get(best, (0,))[0] else (",", 1)

    def _count_colon_cells(self) -> int:
        """Return the width if "::" is the delimiter, and else 0. Gene::7 alone is one id."""
        lines = self.text[: 1 << 16].split("\n")
        rows = [line for line in lines[: len(lines) - 1 or 1] if line and not is_comment([line])]
        widths = {line.count("::") + 1 if "\t" not in line else 0 for line in rows}
        is_regular = len(widths) == 1 and min(widths) > (1 if self.comments_anywhere else 2)
        return widths.pop() if is_regular else 0

    def _has_row_names(self, rows: list[tuple[int, Row]], delimiter: str | None) -> bool:
        """Whether the header has no cell for a first column of row names, as R writes a table."""
        if len(rows) < 2:
            return False
        (line, header), below = rows[0], [row for _, row in rows[1:]]
        names = [row[0] for row in below]
        if (
            {len(row) for row in below} != {len(header) + 1}
            or any(map(is_number, header))
            or len(set(names)) < len(names)
            or not any(row[-1] for row in below)  # a trailing delimiter
        ):
            return False
        is_quoted = self.text.split("\n", line)[line - 1].startswith('"')
        if names == [str(number + 1) for number in range(len(names))]:
            return is_quoted or len(header) > 1
        has_number = any(cell and is_number(cell) for cell in below[0])  # so it is no header
        if is_quoted:
            return (len(header) > 1) + has_number + (delimiter is None) > 1
        has_ids = self.comments_anywhere or {*map(normalize_column_name, header)} & {*ID_NAMES}
        return len(header) > 1 and has_number and delimiter is not None and not has_ids

    def _is_leading_comment(self, row: Row) -> bool:
        """`# a note` is a comment, but `#python,#java` is a row of hashtags."""
        first = row[0].strip()
        if self.comments_anywhere:
            return has_marker(row)
        if first.startswith("% "):
            return len(row) == 1  # a header may start with "% female"
        return has_marker(row) and first not in ("#", "%")


def is_comment(row: Row) -> bool:
    return row[0].lstrip().startswith(("#", "%"))


def has_marker(row: Row) -> bool:
    """Whether a row starts as a comment does, and not as a hashtag."""
    return f"{row[0].strip()} ".startswith(("# ", "% ", "%%"))


def _split_words(line: str) -> Row:
    """Split at whitespace outside double quotes."""
    matches = _QUOTED_OR_WORD.findall(line)
    return [word or re.sub(r'\\"|""', '"', quoted) for quoted, word in matches]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()
