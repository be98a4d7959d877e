"""Edge types and node types, as integers or strings."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from minigcn.kernels import Array
from minigcn.kernels.sparse import set_read_only

MAX_TYPES = 5000  # each type has its own parameters
BIPARTITE_TYPES = "source", "target"  # the node types of a bipartite graph


def check_types(values: Any, count: int, name: str) -> Array:
    """Return a read-only copy of `name`, "edge_type" or "node_type", as int64 or as strings."""
    types = np.array(values) if hasattr(values, "__array__") else np.array(values, object)
    if types.shape != (count,):
        noun = name.replace("_type", "s")
        raise ValueError(f"{name} has shape {types.shape}. Give one for each of {count} {noun}.")
    if types.dtype.kind in "biu" or count == 0:
        return np.asarray(set_read_only(types.astype(np.int64)))
    items = types.tolist()
    distinct = set(items)
    if all(isinstance(t, int | np.integer | float) and t % 1 == 0 for t in distinct):
        return np.asarray(set_read_only(types.astype(np.int64)))
    text = {t: "" if str(t) in ("None", "nan", "<NA>") else str(t) for t in distinct}
    return np.asarray(set_read_only(np.fromiter(map(text.get, items, repeat("")), object, count)))


def get_type_names(types: Array, name: str) -> tuple[str, ...]:
    """Return the sorted distinct types. Small non-negative integers are their own indices."""
    names: Sequence[Any]
    if types.dtype == object:
        names = sorted(set(types.tolist()))
    elif types.min(initial=0) >= 0 and types.max(initial=0) < min(MAX_TYPES, 2 * len(types) + 9):
        names = range(types.max(initial=0) + 1)
    else:
        names = np.unique(types).tolist()
    if len(names) > MAX_TYPES:
        raise ValueError(
            f"{name} has {len(names):,} different types, and the limit is {MAX_TYPES:,}. "
            "Merge the rare ones, or make it a feature."
        )
    return tuple(map(str, names))


def encode_types(types: Array, names: Sequence[str]) -> Array:
    """Return each type's index in `names`, or -1. They are compared as strings, as in a file."""
    index = {name: i for i, name in enumerate(names)}
    if types.dtype == object:
        return np.fromiter(map(index.get, types.tolist(), repeat(-1)), np.int64, len(types))
    distinct, inverse = np.unique(types, return_inverse=True)
    return np.array([index.get(str(t), -1) for t in distinct.tolist()], np.int64)[inverse]
