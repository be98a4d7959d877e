"""The fast path for a long text file, which creates one Python string for each distinct cell."""

import csv
import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from minigcn.columns.column import Array, Column, ColumnSource, to_object_array

MIN_ROW_COUNT = 50_000  # with fewer, splitting the text is as fast
MAX_CELL_SIZE = 64  # bytes; a column with a longer cell is sliced cell by cell
MIN_REPEAT_COUNT = 3  # the mean number of rows with a cell's text, for a dictionary to pay


@dataclass(frozen=True, eq=False)
class LongTable:
    """UTF-8 `data`, in which each cell lies between two consecutive `separators`."""

    data: bytes
    separators: Array
    width: int

    @classmethod
    def from_text(cls, text: str, delimiter: str | None, width: int) -> LongTable | None:
        """None unless each line is a complete row, with no quote, comment or leading blank."""
        if not delimiter or '"' in text or text.count("\n") < MIN_ROW_COUNT:
            return None
        ending = b"\n" * (not text.endswith("\n"))
        data = b"".join([b"\n", text.encode(), ending, bytes(MAX_CELL_SIZE)])
        characters = np.frombuffer(data, np.uint8)[:-MAX_CELL_SIZE]
        separators = np.flatnonzero((characters == ord("\n")) | (characters == ord(delimiter)))
        line_starts = separators[:-1:width]
        is_regular = (
            (len(separators) - 1) % width == 0
            and data.count(b"\n") == len(line_starts) + 1
            and (characters[line_starts] == ord("\n")).all()
            and not np.isin(characters[line_starts + 1], list(f"#% \t\n{delimiter}".encode())).any()
            and np.diff(separators[::width]).max() <= csv.field_size_limit()
        )
        dtype = np.int32 if len(data) < 2**31 else np.int64
        return cls(data, separators.astype(dtype), width) if is_regular else None

    def read_column(self, index: int, name: str, source: ColumnSource) -> Column:
        starts = self.separators[index : -1 : self.width] + 1
        sizes = self.separators[index + 1 :: self.width] - starts
        if (encoded := self._factorize(starts, sizes)) is None:
            return Column.from_strings(name, self._read_strings(starts, sizes), source)
        first_rows, codes = encoded
        order, code_of = np.argsort(first_rows), dict[str, int]()
        strings = self._read_strings(starts[first_rows[order]], sizes[first_rows[order]])
        new_codes = np.empty(len(order), np.int32)  # by first occurrence, and without padding
        new_codes[order] = [code_of.setdefault(string, len(code_of)) for string in strings]
        codes, unique = new_codes[codes], list(code_of)
        values, missing = to_object_array(unique)[codes], codes == code_of.get("", -1)
        return Column(name, "text", values, missing, source, dictionary=(unique, codes))

    def _read_strings(self, starts: Array, sizes: Array) -> list[str]:
        if (size := int(sizes.max())) >= MAX_CELL_SIZE:
            bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
            return [self.data[start:stop].decode().strip() for start, stop in bounds]
        cells = self._gather_cells(starts, sizes, size + 1)
        cells[:, -1] = ord("\n")
        text = cells.tobytes().replace(b"\0", b"")[:-1].decode()
        return list(map(str.strip, text.split("\n")))

    def _gather_cells(self, starts: Array, sizes: Array, size: int) -> Array:
        """Return a row of `size` bytes for each cell, padded with zeros, which no text holds."""
        cells = sliding_window_view(np.frombuffer(self.data, np.uint8), size)[starts]
        cells *= np.tri(size + 1, size, -1, np.uint8).take(sizes, axis=0)
        return np.asarray(cells)

    def _factorize(self, starts: Array, sizes: Array) -> tuple[Array, Array] | None:
        """Return each distinct cell's first row and each row's code, or None if few repeat."""
        if (size := int(sizes.max()) // 8 * 8 + 8) > MAX_CELL_SIZE:
            return None
        # In a sample of 8 √n rows, about 32 (m - 1) repeat another if each cell has m rows.
        count = len(starts)
        rows = np.random.default_rng(0).choice(count, min(8 * math.isqrt(count), count), False)
        sample = hash_rows(self._gather_cells(starts[rows], sizes[rows], size).view(np.uint64))
        if len(rows) - len(np.unique(sample)) < 32 * (MIN_REPEAT_COUNT - 1):
            return None
        words = self._gather_cells(starts, sizes, size).view(np.uint64)
        unique, codes = np.unique(hash_rows(words), return_inverse=True)
        first_rows = np.full(len(unique), count)
        np.minimum.at(first_rows, codes, np.arange(count))
        has_collision = (words[first_rows].take(codes, axis=0) != words).any()
        return None if has_collision else (first_rows, codes)


def hash_rows(words: Array) -> Array:
    """Return a hash of each row of a uint64 matrix."""
    hashes = np.zeros(len(words), np.uint64)
    for word in words.T:
        hashes = (hashes ^ word) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes
