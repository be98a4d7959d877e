"""Aligning labels, masks and weights with the examples, and selecting and splitting those."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minigcn.graph import Graph, validation
from minigcn.graph.alignment import RowKeys, align_mask, align_rows, check_unindexed_rows, is_pandas
from minigcn.graph.node_selection import Positions
from minigcn.graph.splitting import Examples, split_groups
from minigcn.graph.warning import warn
from minigcn.kernels import Array
from minigcn.randomness import assign_stratified_splits, get_generator
from minigcn.tasks.labels import has_label, to_label_array


def list_graphs(graphs: Any) -> Any:
    """A Series or a dict of graphs as a list, which is indexed by position."""
    if isinstance(graphs, Mapping):
        return list(graphs.values())
    return list(graphs) if is_pandas(graphs) and graphs.ndim == 1 else graphs


def align_values(values: Any, data: Any, name: str) -> Any:
    """Labels, weights or groups in the order of the nodes or graphs of `data`."""
    if isinstance(data, Graph):
        hint = f"Pass a dict by id: dict(enumerate({name})), or dict(zip(graph.node_ids, {name}))."
        check_unindexed_rows(values, data.node_ids, name, hint)
    if keys := _get_row_keys(data, values):
        return align_rows(values, keys, name)
    index = values.index
    is_shuffled = index.dtype.kind in "iu" and not index.is_monotonic_increasing
    if is_shuffled and np.array_equal(np.sort(index), np.arange(len(data))):
        note = f"A list of graphs has no index, so {name} is matched by position. If its index"
        warn([f"{note} numbers the graphs, pass {name}.sort_index(), or else {name}.to_numpy()."])
    return values


def align_selection(mask: Any, data: Any, name: str) -> Any:
    """A mask as booleans in the order of the nodes or graphs of `data`, or as their positions."""
    if mask is None or (keys := _get_row_keys(data, mask)) is None:
        return mask
    mask = align_mask(mask, keys, name)
    is_index = hasattr(mask, "get_indexer") and mask.dtype != bool  # a pandas Index holds keys
    if is_index and not keys.ids and keys.frame_index is not None:
        return align_mask(
            dict.fromkeys(mask, True), keys._replace(ids=list(keys.frame_index)), name
        )
    if isinstance(data, Graph) and (is_index or np.asarray(mask).dtype.kind in "OUT"):
        return data.select(mask, name)
    if isinstance(data, Graph) and data.node_ids and not isinstance(mask, Positions):
        _check_not_ids(np.asarray(mask), data, name)
    return mask


def _check_not_ids(mask: Array, graph: Graph, name: str) -> None:
    """Reject integers that select some nodes as positions, and other nodes as ids."""
    if mask.dtype.kind not in "iuf" or mask.ndim != 1:
        return
    numbers = {str(number).removesuffix(".0") for number in mask.tolist()}
    rows = [row for row, node in enumerate(graph.node_ids or ()) if str(node) in numbers]
    is_binary_mask = len(mask) == graph.num_nodes and len(numbers) <= 2  # which has its own error
    if len(rows) == len(numbers) and set(map(str, rows)) != numbers and not is_binary_mask:
        raise ValueError(
            f"The numbers in {name} could be positions, or the ids of other nodes. Say which, "
            "with minigcn.ids(...) or minigcn.positions(...)."
        )


def _get_row_keys(data: Any, values: Any) -> RowKeys | None:
    """None if `values` has a pandas index, and `data` is a list, which has none to match."""
    if isinstance(data, Graph):
        return data.row_keys
    if is_pandas(data):
        return RowKeys(len(data), None, data.index, "graph")
    if isinstance(data, Mapping):
        return RowKeys(len(data), list(data), None, "graph")
    return None if is_pandas(values) else RowKeys(len(data), noun="graph")


def select_labelled(mask: Any, is_labelled: Array, name: str) -> Array:
    """The labelled nodes that `mask` selects, sorted. None selects all."""
    is_selected = np.full(len(is_labelled), mask is None)
    if mask is not None:
        is_selected[validation.check_node_mask(mask, len(is_labelled), name)] = True
    if not (is_selected := is_selected & is_labelled).any():
        cause = "y has no label" if mask is None else f"{name} selects no labelled node"
        raise ValueError(f"{cause}. Give it at least one.")
    return np.flatnonzero(is_selected)


def select_labels(y: Any, data: Any, mask: Any) -> tuple[Array, Array]:
    """The labelled nodes of a graph, or graphs of a list, that `mask` selects, and their labels."""
    labels = to_label_array(align_values(y, data, "y"), count_examples(data))
    rows = select_labelled(align_selection(mask, data, "mask"), has_label(labels), "mask")
    return rows, labels[rows]


def select_weights(sample_weight: Any, data: Any, rows: Array) -> Array | None:
    """The weights of those `rows` of the nodes or graphs, if there are any."""
    if sample_weight is None:
        return None
    is_selected = np.bincount(rows, minlength=count_examples(data)) > 0
    weights = check_sample_weight(align_values(sample_weight, data, "sample_weight"), is_selected)
    if not weights.any():
        raise ValueError("sample_weight is 0 for every selected label. Give one a weight above 0.")
    return np.asarray(weights[rows])


def check_sample_weight(sample_weight: Any, is_labelled: Array) -> Array:
    """Each example's weight. An unlabelled example needs no valid one, and gets 0."""
    if sample_weight is None:
        return np.ones(len(is_labelled))
    weights = validation.check_real_array(sample_weight, "sample_weight").astype(np.float64)
    if weights.shape != is_labelled.shape:
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one for each of "
            f"{len(is_labelled)} labels."
        )
    if (is_invalid := is_labelled & ~(np.isfinite(weights) & (weights >= 0))).any():
        location = validation.format_first_invalid("sample_weight", weights, is_invalid)
        raise ValueError(f"{location}. Weights must be finite and not negative.")
    return np.where(is_labelled, weights, 0)


def split_by_masks(
    is_labelled: Array, train_mask: Any, val_mask: Any
) -> tuple[Array, Array | None]:
    """The training nodes, and the validation nodes if the caller chose them."""
    train = select_labelled(train_mask, is_labelled, "train_mask")
    if val_mask is None:
        return train, None
    val = select_labelled(val_mask, is_labelled, "val_mask")
    is_shared = np.isin(train, val)
    if train_mask is not None and is_shared.any():
        raise ValueError(
            f"Node {train[is_shared][0]} is in both train_mask and val_mask ({is_shared.sum()} "
            "such nodes). Make the masks disjoint, or the validation score is biased."
        )
    if is_shared.all():
        raise ValueError("val_mask takes every labelled node. Leave some to train on.")
    return train[~is_shared], val


def count_examples(data: Any) -> int:
    """The nodes of a graph, or the graphs of a list."""
    return data.num_nodes if isinstance(data, Graph) else len(data)


def split_stratified(
    rows: Array, strata: Array, fraction: float, examples: Examples | None = None
) -> tuple[Array, Array]:
    """Hold out `fraction` of each stratum at random. Returns the rest, and then those.

    With the `examples` at `rows`, the result ignores their order and keeps duplicates together.
    """
    if examples and examples.has_groups and fraction:
        parts = split_groups(examples, strata, fraction, 1, int(get_generator().integers(2**32)))
    else:
        keys = get_generator().random(len(rows))
        if examples:
            keys[np.argsort(examples.hashes)] = keys.copy()
        parts = assign_stratified_splits(strata, keys, fraction, count=1)
    return rows[parts == 0], rows[parts > 0]
