"""Finding the two columns of an edge table that hold the endpoints."""

import re
from itertools import combinations, permutations

from minigcn.columns.column import normalize_column_name
from minigcn.columns.dates import is_date
from minigcn.columns.parsing import is_number
from minigcn.errors import InputError, Option
from minigcn.tables.edge_checks import are_same_entity, get_entity_words, split_words
from minigcn.tables.node_ids import NodeIds
from minigcn.tables.options import TableOptions
from minigcn.tables.table import Table

type Pair = tuple[int, int]

ENDPOINT_NAMES = [
    *[("source", "target"), ("src", "dst"), ("from", "to"), ("source", "destination")],
    *[("source_id", "target_id"), ("from_id", "to_id"), ("fromnodeid", "tonodeid")],
    *[("node1", "node2"), ("node_1", "node_2"), ("src_id", "dst_id"), ("start_id", "end_id")],
    *[("id1", "id2"), ("id_1", "id_2"), ("head", "tail"), ("_start", "_end"), ("v1", "v2")],
]
MAX_CANDIDATES = 8  # of the columns whose values are compared
MAX_CATEGORY_COUNT = 10  # a column with more values may hold ids

_SOURCE_WORDS = "source", "src", "from", "origin", "head", "h", "subject", "sender"
_TARGET_WORD = re.compile(r"target|dst|dest(ination)?|to|tail|t|object|receiver|recipient")
_ROLE_PAIRS = {
    *(("payer", "payee"), ("caller", "callee"), ("follower", "followee")),
    *(("citing", "cited"), ("dep", "arr")),
}
_PARENT_NAME = re.compile(r"(parent|manager|supervisor|reports_?to|(in_)?reply_to)(_?id)?")
_ROW_ID_NAMES = "id", "edge", "edge_id", "edgeid", "link_id", "index", "row", "no", "#"
_POSSIBLE_ROW_ID_NAME = re.compile(
    r"(edge|link|row|line|record)_?(id|no|nr|num|number|index|idx)?|s?u?u?id|index|idx|no\.|nr"
)
_ATTRIBUTE_NAME = re.compile(
    r"(.*_)?(date(time)?|time(stamp)?|amount|price|rating|score|count|quantity|duration|distance|"
    r"weight)|.*_at|ts|year|month|day|type|(edge|link|event)_type|"
    r"(rel|relation(ship)?|predicate|interaction|action)(_type|_name)?|relation_id"
)
_AMOUNT = re.compile(r"-?\d+[.,]\d*[1-9]\d*|[$€£¥].*\d|\d.*[$€£¥%]")


def find_endpoint_columns(
    table: Table,
    options: TableOptions,
    fitted_names: tuple[str | None, ...],
    excluded: tuple[int | None, ...],
    ids: NodeIds | None,
) -> Pair:
    """Return the columns that `options` or the header name, or else those that hold ids."""
    given = [
        table.require_column(name, Option(role)) if name else None
        for role, name in (("source", options.source), ("target", options.target))
    ]
    available = [index for index in table.get_named_indices() if index not in (*given, *excluded)]
    if None in given and (named := find_named_pair(table, fitted_names)):
        available = [index for index in named if index not in (*given, *excluded)]
    if len(available) < given.count(None) or (given[0] is not None and given[0] == given[1]):
        raise ValueError(f"{table.name} needs one column of sources and another of targets.")
    if given == [None, None] and len(available) == 2:
        available = list(_find_directed_pair(table, available) or available)
    elif len(available) > given.count(None) > 0:
        candidates = _Candidates(table, available[:MAX_CANDIDATES])
        if given == [None, None]:
            return candidates.select_pair(ids)
        available = candidates.indices or available
    source, target = (available.pop(0) if index is None else index for index in given)
    return source, target


def find_named_pair(table: Table, fitted_names: tuple[str | None, ...] = ()) -> list[int]:
    """Return the columns with the model's names or with a usual pair of names, if any."""
    for names in filter(None, [fitted_names, *ENDPOINT_NAMES]):
        pair = [index for name in names if (index := table.find_column(name)) is not None]
        if len(pair) < 2:
            continue
        if names is fitted_names or len(table.get_named_indices()) == 2:
            return pair
        # R names any columns V1, V2, V3, and "from" and "to" may be a period.
        if names == ("v1", "v2") and table.find_column("v3") is not None:
            continue
        if names != ("from", "to") or not _are_dates(table.get_first_strings(pair[0])):
            return pair
    return []


def _find_directed_pair(table: Table, indices: list[int]) -> Pair | None:
    """Find names that differ only in a word for each end, as from_account and to_account."""
    words = {index: split_words(table.names[index]) for index in indices}
    for source, target in permutations(indices, 2):
        first, second = words[source], words[target]
        differences = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
        if len(first) == len(second) and len(differences) == 1:
            source_word, target_word = differences[0]
            if source_word in _SOURCE_WORDS and _TARGET_WORD.fullmatch(target_word):
                return source, target
            if differences[0] in _ROLE_PAIRS and first[1:] in ([], ["id"]):  # not dep_delay
                return source, target
    return None


def _are_dates(cells: list[str]) -> bool:
    present = list(filter(None, cells[:50]))
    return bool(present) and all(is_date(cell) and not cell.isdecimal() for cell in present)


class _Candidates:
    """The columns that may hold ids, with their first cells."""

    def __init__(self, table: Table, indices: list[int]) -> None:
        self.table, self.all_indices = table, indices
        self.cells = {index: table.get_first_strings(index) for index in indices}
        self.values = {index: set(cells) - {""} for index, cells in self.cells.items()}
        self.indices = list(filter(self._may_hold_ids, indices))
        # Ids such as arXiv's look like amounts, but are in two columns.
        others = [i for i in self.indices if not any(map(_AMOUNT.fullmatch, self.cells[i][:50]))]
        if len(self.indices) > 1 and not all(map(others.__contains__, self.indices[:2])):
            are_ids = self.indices[0] not in others and self._get_overlap(*self.indices[:2]) > 0
            self.indices = self.indices if are_ids else others

    def select_pair(self, ids: NodeIds | None) -> Pair:
        """Return the first two candidates, unless names or values show another pair."""
        if len(self.indices) < 2:
            first, second = self.all_indices[:2]
            if self._get_overlap(first, second) or not self.cells[first]:
                return first, second  # as in the columns id, friend, date
            if self.indices == [second] and not _are_dates(self.cells[first]):
                return first, second
            raise self._make_error((first, second))
        default = self.indices[0], self.indices[1]
        directed = _find_directed_pair(self.table, self.indices)
        if directed and {*directed} == {*default}:
            return directed
        if self._are_named_peers(*default):
            return default
        if not directed and (hierarchy := self._find_hierarchy()):
            raise self._make_error(hierarchy, default)
        if len(self.indices) == 2:
            return default
        if directed:
            if {*directed} & {*default} or self._explains_default(directed, default):
                return directed
            raise self._make_error(directed, default)
        if ids:
            known = [i for i in self.indices if not ids.index_of.keys().isdisjoint(self.values[i])]
            if len(known) == 2 and self._is_text(known[0]):
                return self._name_relation((known[0], known[1]))
        return self._find_overlapping_pair(default) or self._check_default(default)

    def _may_hold_ids(self, index: int) -> bool:
        name = normalize_column_name(self.table.names[index])
        return not (
            (index == self.all_indices[0] and name in _ROW_ID_NAMES)
            or (_POSSIBLE_ROW_ID_NAME.fullmatch(name) and self._is_unique(index))
            or _ATTRIBUTE_NAME.fullmatch("_".join(split_words(self.table.names[index])))
            or _are_dates(self.cells[index])
        )

    def _find_hierarchy(self) -> Pair | None:
        """Find a column such as parent_id that refers to the rows' own ids."""
        first = self.all_indices[0]
        for index in () if first in self.indices else self.indices:
            is_parent = _PARENT_NAME.fullmatch(normalize_column_name(self.table.names[index]))
            if is_parent and self._is_unique(first) and self._get_overlap(first, index):
                return first, index
        return None

    def _find_overlapping_pair(self, default: Pair) -> Pair | None:
        """Find columns that share far more values than `default`, as a triple's head and tail."""
        pairs = [
            pair
            for pair in combinations(self.indices, 2)
            if min(len(self.values[i]) for i in pair) > (2 if self._is_text(pair[0]) else 10)
        ]
        pair = max(pairs, key=lambda pair: self._get_overlap(*pair), default=default)
        is_text = self._is_text(pair[0])  # unrelated integers overlap by chance
        if self._get_overlap(*pair) <= max(
            2 * self._get_overlap(*default), 0.02 if is_text else 0.5
        ):
            return None
        has_header = self.table.has_header
        if self._explains_default(pair, default):
            are_peers = are_same_entity(*(get_entity_words(self.table.names[i]) for i in pair))
            if (is_text and are_peers) or self._are_named_peers(*pair):
                return self._name_relation(pair)
        elif not {*pair} & {*default} or (has_header and is_text):
            return None
        raise self._make_error(pair, default)

    def _check_default(self, default: Pair) -> Pair:
        """Unique values may be row ids, and a few values beside two ids may be categories."""
        first, second, third = self.indices[:3]
        names = [name.lower() for name in self.table.names]
        has_row_id_name, has_id_name = (names[i].endswith(("id", "key")) for i in (first, third))
        counts = [len(self.values[index]) for index in (first, second, third)]
        max_relation_count = min(MAX_CATEGORY_COUNT, counts[0] / 3, counts[2] / 3)
        is_relation = self._is_text(second) and counts[1] <= max_relation_count
        if is_relation and (has_id_name or self._is_text(third) or not self.table.has_header):
            raise self._make_error((first, third), default)
        by_count = sorted(self.indices, key=lambda index: len(self.values[index]))
        pair = min(by_count[-2:]), max(by_count[-2:])
        if counts[0] <= MAX_CATEGORY_COUNT < len(self.values[by_count[-2]]) and all(
            self._is_text(index) or names[index].endswith(("id", "key")) for index in pair
        ):
            raise self._make_error(pair, default)
        if not self._is_unique(first):
            return default
        if self._are_named_peers(second, third):
            return second, third
        overlap = self._get_overlap(first, second)
        if len(self.cells[first]) < 20 or (self._is_text(first) and overlap):
            return default
        if self.table.has_header and get_entity_words(self.table.names[third]):
            is_category = counts[2] <= MAX_CATEGORY_COUNT and not has_row_id_name
            is_id = has_id_name or (self._is_text(third) and not is_category)
        else:
            is_id = self._is_text(third) or self._get_overlap(second, third) > overlap
        if is_id:
            raise self._make_error((second, third), default)
        return default

    def _explains_default(self, pair: Pair, default: Pair) -> bool:
        """Whether each column of `default` outside `pair` is a row id or has few values."""
        id_count = min(len(self.values[index]) for index in pair)
        return all(
            self._is_unique(index) or 2 * len(self.values[index]) <= id_count
            for index in {*default} - {*pair}
        )

    def _name_relation(self, pair: Pair) -> Pair:
        """In triples with no header, the column between the endpoints holds the edge types."""
        if not self.table.has_header and pair == (0, 2) and self._is_text(1):
            self.table.names[1] = "type"
        return pair

    def _are_named_peers(self, first: int, second: int) -> bool:
        words = [get_entity_words(self.table.names[index]) for index in (first, second)]
        return all(words) and are_same_entity(*words)

    def _get_overlap(self, first: int, second: int) -> float:
        """Return the Jaccard index of two columns' values."""
        a, b = self.values[first], self.values[second]
        return len(a & b) / max(len(a | b), 1)

    def _is_unique(self, index: int) -> bool:
        return len(self.values[index]) == len(self.cells[index])

    def _is_text(self, index: int) -> bool:
        return not all(map(is_number, self.cells[index][:50]))

    def _make_error(self, pair: Pair, other: Pair | None = None) -> InputError:
        source, target = (self.table.names[index] for index in pair)
        problem = "fewer than two columns seem to hold ids"
        if other:
            first, second = (self.table.names[index] for index in other)
            problem = (
                f"the edges could run from column {source!r} to {target!r}, "
                f"or from {first!r} to {second!r}"
            )
        return InputError(
            t"{self.table.name}: {problem}. Name the endpoints, as in {Option('source', source)} "
            t"and {Option('target', target)}, and any relation with {Option('edge_type')}."
        )
