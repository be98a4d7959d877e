"""The train, validation and test split. `parts` has each row's index in PARTS, or -1."""

from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.columns.parsing import MISSING_STRINGS
from minigcn.graph.identity import shuffle_hashes
from minigcn.graph.splitting import Examples, split_groups
from minigcn.randomness import assign_stratified_splits
from minigcn.tables.table import Table
from minigcn.tables.targets import Targets, parse_binary_labels

PARTS = "train", "val", "test"
PART_OF_NAME = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HOLDOUT_FRACTION = 0.15  # of each class, for validation and again for the test
MIN_CLASS_FRACTION = 0.05  # of the rows; a test score means little without so large a class


def parse_split_column(column: Column) -> Array:
    def parse_part(cell: str) -> int:
        if cell.casefold() in MISSING_STRINGS:
            return -1
        if cell.casefold() not in PART_OF_NAME:
            raise column.make_error(
                cell, f"{cell!r} is not a split. Use train, val, test or a blank."
            )
        return PARTS.index(PART_OF_NAME[cell.casefold()])

    return column.map_strings(parse_part, np.int8)


def find_mask_columns(table: Table) -> dict[str, int]:
    """Return the index of train_mask and of at least one other mask column by part, or {}."""
    indices = {
        part: index
        for name, part in PART_OF_NAME.items()
        if (index := table.find_column(f"{name}_mask", f"is_{name}")) is not None
    }
    return indices if "train" in indices and len(indices) > 1 else {}


def merge_mask_columns(table: Table, mask_indices: dict[str, int]) -> Column:
    """Return one column of train, val, test and blanks."""
    train_column = table.get_column(mask_indices["train"])
    names = np.full(len(train_column), "", object)
    for part, index in mask_indices.items():
        column = table.get_column(index)
        mask = parse_binary_labels(column, "a mask holds 0 and 1, or true and false.") == 1
        if (overlap := mask & (names != "")).any():
            problem = f"this row is in {names[overlap.argmax()]} too. Make the masks disjoint."
            raise column.make_error(overlap, problem)
        names[mask] = part
    return train_column.with_strings(names.tolist())


def generate_random_split(strata: Array, hashes: Array, seed: int) -> Array:
    """Return stratified parts that depend on the ids' `hashes`, and not on the row order."""
    fraction = max(HOLDOUT_FRACTION, 1 / len(hashes))  # of a few rows, val and test still get one
    keys = shuffle_hashes(hashes, seed)
    return np.where(strata < 0, -1, assign_stratified_splits(strata + 1, keys, fraction, 2))


def generate_group_split(
    examples: Examples, classes: Array, seed: int, is_by_scaffold: bool = False
) -> Array:
    """Return parts that keep each group whole. A split by scaffold holds out the rare ones."""
    return split_groups(examples, classes, HOLDOUT_FRACTION, 2, seed, is_by_scaffold)


def get_classes(targets: Targets) -> Array:
    """Return the strata. Of several binary labels, a row's class is its rarest positive one."""
    y = targets.y
    if y.ndim == 1 or not np.isin(y[~np.isnan(y)], (0, 1)).all():
        return targets.strata
    is_positive = (y == 1)[:, np.argsort((y == 1).sum(axis=0), kind="stable")]
    classes = np.where(is_positive.any(axis=1), is_positive.argmax(axis=1), y.shape[1])
    return np.where(targets.strata < 0, -1, classes)


def is_scorable(parts: Array, classes: Array) -> bool:
    """Whether each part has every common class, and two classes if there are that many."""
    sizes = np.bincount(classes)
    is_common = sizes >= max(MIN_CLASS_FRACTION * len(classes), 1 / HOLDOUT_FRACTION)
    tables = (np.bincount(classes[parts == part], minlength=len(sizes)) for part in range(3))
    min_count = min(int(np.count_nonzero(sizes)), 2)
    return all(np.count_nonzero(t) >= min_count and t[is_common].all() for t in tables)


def compute_split_key(codes: Array, hashes: Array, seed: int) -> dict[str, int]:
    """Return the seed, and a digest of the ids and their `codes` that ignores the row order."""
    digest = (shuffle_hashes(hashes, seed) * (codes + 1).astype(np.uint64)).sum() >> np.uint64(12)
    return {"seed": int(seed), "digest": int(digest)}


def build_masks(parts: Array, is_labelled: Array) -> list[Any]:
    """Return a mask for each of PARTS, or None where it would be empty."""
    masks = [(parts == part) & is_labelled for part in range(len(PARTS))]
    return [mask if mask.any() else None for mask in masks]
