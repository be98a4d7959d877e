"""The rule that keeps the future out of a prediction. onnx/time_filter.py is its ONNX form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # column.py is a slow import, which a graph of arrays never needs


def to_seconds(times: Array, missing: float = -np.inf) -> Array:
    """Return float64 Unix seconds for dates, and numbers unchanged. No time becomes `missing`."""
    seconds = times.view(np.int64) / 1e6 if times.dtype.kind == "M" else times
    return np.where(np.isnan(times), missing, seconds)


def to_node_seconds(node_time: Array, time_filter: str) -> Array:
    """A node with no time is earlier than all others, so that it cannot relay the future.

    It is later if no node has a time, or if it stands for a whole graph. All its edges then count.
    """
    is_latest = time_filter == "graphs" or np.isnan(node_time).all()
    return to_seconds(node_time, np.inf if is_latest else -np.inf)


def find_past_messages(messages: Array, node_seconds: Array, edge_time: Array | None) -> Array:
    """Return the mask of those whose sender and edge are not later than their receiver.

    `messages` has shape (2, messages), and `edge_time` a time for each.
    """
    sent, received = node_seconds[messages]
    sent = sent if edge_time is None else np.maximum(sent, to_seconds(edge_time))
    return np.asarray(sent <= received)


def merge_listed_directions(messages: Array, weights: Array, is_reverse: Array) -> Array:
    """Return `weights`, scaled so that an undirected edge counts once if it is listed both ways.

    The messages between two nodes then sum to the larger of the two directions' sums.
    """
    keys = messages[0].astype(np.int64) * (messages.max(initial=0) + 1) + messages[1]
    pairs = np.unique(keys, return_inverse=True)[1]
    forward, reverse = (np.bincount(pairs, weights * rows) for rows in (~is_reverse, is_reverse))
    totals = forward + reverse
    return np.asarray(weights * (np.maximum(forward, reverse) / np.where(totals, totals, 1))[pairs])
