"""Finding a column, such as customer_id, whose values name the entities that own the labels."""

import re
from collections.abc import Iterable

import numpy as np

from minigcn.columns.column import Array, Column, is_id_name, to_snake_case

MIN_ENTITY_COUNT = 10
MIN_ID_COUNT = 25  # for a column such as store_id, which may be a category
MIN_CORRELATION = 0.5  # of the labels of two rows of one entity

_ENTITY_NAME = re.compile(
    r"(?:^|_)(?:customer|cust|client|user|member|account|household|family|person|patient|subject|"
    r"participant|respondent|donor|student|employee|speaker|author)_?"
    r"(?:id|uid|uuid|key|code|no|nr|num|number|name|ref)?$"
)
_KEY_NAME = re.compile(r"(?:^|_)(?:key|e_?mail)$")


def find_entity_column(columns: Iterable[Column], labels: list[Array]) -> Column | None:
    """Return the column of ids with the fewest values that largely determine one of `labels`.

    A model could memorize each entity's label, so a split by row would overstate its score.
    """
    candidates = [column for column in columns if _names_entities(column, labels)]
    return min(candidates, key=lambda c: (len(c.unique_strings), c.name), default=None)


def _names_entities(column: Column, labels: list[Array]) -> bool:
    name = to_snake_case(column.name)
    has_entity_name = _ENTITY_NAME.search(name)
    if not (has_entity_name or is_id_name(name) or _KEY_NAME.search(name)):
        return False
    codes = column.look_up({string: code for code, string in enumerate(column.unique_strings)})
    for label in labels:
        is_regression = label.dtype.kind == "f"
        rows = ~column.missing & (~np.isnan(label) if is_regression else label >= 0)
        entities = np.unique(codes[rows], return_inverse=True)[1]
        count = entities.max(initial=-1) + 1
        # A category has few values with many rows each, and so has a copy of the classes.
        min_count = max(MIN_ID_COUNT, len(entities) ** 0.5)
        min_count = MIN_ENTITY_COUNT if has_entity_name else min_count
        min_count = max(min_count, 0 if is_regression else 2 * (label.max() + 1))
        has_repeats = min_count <= count <= len(entities) - MIN_ENTITY_COUNT
        if has_repeats and _compute_correlation(entities, label[rows]) >= MIN_CORRELATION:
            return True
    return False


def _compute_correlation(entities: Array, label: Array) -> float:
    """The intraclass correlation: 1 − (variance within an entity) / (total variance)."""

    def compute_variance(groups: Array) -> float:
        sizes = np.bincount(groups)
        if label.dtype.kind == "f":
            squares = np.square(label - (np.bincount(groups, label) / sizes)[groups]).sum()
        else:  # of the one-hot classes
            cells, counts = np.unique(label * np.int64(len(sizes)) + groups, return_counts=True)
            squares = len(label) - (counts**2 / sizes[cells % len(sizes)]).sum()
        return float(squares / (len(label) - len(sizes)))

    total = compute_variance(np.zeros_like(entities))
    return 1 - compute_variance(entities) / total if total else 0
