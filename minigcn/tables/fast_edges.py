"""The fast path for a text file of edges, which creates no Python string for an id."""

import io
import re
import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.progress import track_progress
from minigcn.tables.delimited import FileTable
from minigcn.tables.long_tables import hash_rows
from minigcn.tables.node_ids import NodeIds

CHUNK_SIZE = 1 << 19  # characters, so that a chunk fits the CPU cache
MAX_ID_BYTES = 127

type Prefetch = dict[int, bool]  # column indices, and whether each is loaded as floats, not text


def read_edges_fast(
    table: FileTable, ends: tuple[int, int], weight: int | None, prefetch: Prefetch, ids: NodeIds
) -> tuple[Array, Array | None] | None:
    """Return the edge index and the weights, and cache the `prefetch` columns in `table`.

    For any irregular input it returns None. The general reader then handles or reports it.
    """
    encoded, body = list(map(str.encode, ids.names)), table.body
    size = max(map(len, encoded)) // 8 * 8 + 8  # at least one spare byte: no truncated id matches
    if size > MAX_ID_BYTES + 1:
        return None
    hash_index = _HashIndex(np.array(encoded, f"S{size}"))
    if prefetch and ' "' in body:  # only the csv module skips padding before a quote
        prefetch = {}
    strings: dict[int, list[str]] = {i: [] for i, is_float in prefetch.items() if not is_float}
    floats = {i: [np.empty(0)] for i in [weight, *prefetch] if i is not None and i not in strings}
    dtypes = dict.fromkeys(ends, f"S{size}") | dict.fromkeys(strings, "O")
    dtypes |= dict.fromkeys(floats, "f8")
    row_dtype = np.dtype([(str(i), dtypes.get(i, "S1")) for i in range(len(table.names))])
    edges, start = [np.empty((2, 0), np.int32)], 0
    for _ in track_progress(range(len(body) // CHUNK_SIZE + 1), f"reading {table.name}"):
        if start == len(body):
            break
        stop = body.find("\n", start + CHUNK_SIZE) + 1 or len(body)
        chunk = body[start:stop].encode().decode("latin-1")  # one character for each UTF-8 byte
        if prefetch and chunk.count('"') % 2:  # the csv module reports an unclosed quote
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # about a chunk of empty lines
                file = io.StringIO(chunk)
                rows = np.loadtxt(file, row_dtype, None, table.delimiter, quotechar='"', ndmin=1)
            for index, cells in strings.items():
                raw = rows[str(index)].tolist()
                raw = raw if chunk.isascii() else [cell.encode("latin-1").decode() for cell in raw]
                cells += map(str.strip, raw)
        except ValueError:  # possibly a blank or a word among floats, so retry them as text
            as_text = dict.fromkeys(prefetch, False)
            if as_text == prefetch:
                return None
            return read_edges_fast(table, ends, weight, as_text, ids)
        edges.append(np.stack([hash_index.find(rows[str(end)]) for end in ends]))
        if edges[-1].min(initial=0) < 0:
            return None
        for index, chunks in floats.items():
            chunks.append(rows[str(index)].copy())
        start = stop
    for index, cells in strings.items():
        table.column_cache[index] = Column.from_strings(table.names[index], cells, table)
    for index in floats.keys() - {weight}:
        column = Column.from_array(table.names[index], np.concatenate(floats[index]), table)
        table.column_cache[index] = replace(column, load_objects=partial(_read_text, table, index))
    return np.hstack(edges), None if weight is None else np.concatenate(floats[weight])


def has_plain_fractions(table: FileTable, index: int) -> bool:
    """Whether a column starts with numbers such as 12.5, whose type does not depend on the text."""
    cells = "\n".join(row[index] if index < len(row) else "" for _, row in table.head[-20:])
    return bool(re.fullmatch(r"[-.\d\n]+", cells) and re.search(r"\.0*[1-9]", cells))


def _read_text(table: FileTable, index: int) -> Array:
    return table.read_column(index).values


class _HashIndex:
    """An open-addressing hash table of unique byte strings, with vectorized linear probing."""

    def __init__(self, keys: Array) -> None:
        self.words = self._to_words(keys)
        self.bit_count = (3 * len(keys)).bit_length()
        self.table = np.full(1 << self.bit_count, -1, np.int32)
        pending, slots = np.arange(len(keys), dtype=np.int32), self._hash(self.words)
        while len(pending):
            is_empty = self.table[slots] < 0
            self.table[slots[is_empty]] = pending[is_empty]
            collided = self.table[slots] != pending
            pending, slots = pending[collided], (slots[collided] + 1) % len(self.table)

    def find(self, keys: Array) -> Array:
        """Return each key's index, or -1."""
        words = self._to_words(keys)
        slots = self._hash(words)
        indices = self.table.take(slots)
        pending = np.flatnonzero(self._is_collision(indices, words))
        while len(pending):
            slots[pending] = (slots[pending] + 1) % len(self.table)
            indices[pending] = self.table.take(slots[pending])
            pending = pending[self._is_collision(indices[pending], words[pending])]
        return indices

    def _is_collision(self, indices: Array, words: Array) -> Array:
        differences = np.ascontiguousarray((self.words.take(indices, axis=0) ^ words).T)
        return np.asarray((indices >= 0) & (np.bitwise_or.reduce(differences) != 0))

    def _hash(self, words: Array) -> Array:
        hashes = hash_rows(words) * np.uint64(0xBF58476D1CE4E5B9)
        return (hashes >> np.uint64(64 - self.bit_count)).view(np.int64)

    @staticmethod
    def _to_words(keys: Array) -> Array:
        return np.ascontiguousarray(keys).view(np.uint64).reshape(len(keys), keys.itemsize // 8)
