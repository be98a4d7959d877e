"""The history that a pair is predicted from: a graph's edges, and the known labels."""

import base64
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from minigcn.history.aggregates import aggregate_so_far, standardize_values
from minigcn.kernels import Array

FOLD_COUNT = 10
PRIOR_COUNT = 1.0  # each mean includes this many events at the training mean


class Events(NamedTuple):
    """Edges between node indices, of shape (2, events), with float64 times and rows of values."""

    ends: Array
    times: Array
    values: Array

    def take(self, rows: Any) -> Events:
        """`rows` is a mask, indices or a slice. A mask is slow to index a second axis with."""
        if isinstance(rows, slice):
            return Events(self.ends[:, rows], self.times[rows], self.values[rows])
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Events(self.ends.take(rows, 1), self.times[rows], self.values.take(rows, 0))

    def find_incident(self, is_selected: Array, end_time: float) -> Array:
        """Return the rows before `end_time` that have an end in the node mask `is_selected`."""
        rows = np.flatnonzero(is_selected.take(self.ends[0]) | is_selected.take(self.ends[1]))
        return rows[self.times[rows] < end_time]

    def add_reverses(self) -> Events:
        """Return each event followed by its reverse, so that the rows keep their order."""
        ends = np.stack([self.ends, self.ends[::-1]], axis=2).reshape(2, -1)
        return Events(ends, np.repeat(self.times, 2), np.repeat(self.values, 2, axis=0))


class LabelStore(NamedTuple):
    """Labelled events whose ends index `node_ids`, so that they apply to any graph."""

    node_ids: tuple[str, ...]
    events: Events

    @classmethod
    def from_events(cls, events: Events, node_ids: Any) -> Self:
        nodes, ends = renumber_nodes(events.ends, len(node_ids))
        return cls(tuple(str(node_ids[n]) for n in nodes.tolist()), events._replace(ends=ends))

    def to_json(self) -> dict[str, Any]:
        arrays = {
            name: base64.b64encode(getattr(self.events, name).astype(dtype).tobytes()).decode()
            for name, dtype in _DTYPES.items()
        }
        return {"node_ids": self.node_ids, **arrays}

    @classmethod
    def from_json(cls, data: dict[str, Any], width: int) -> Self:
        ends, times, values = (
            np.frombuffer(base64.b64decode(data[k]), _DTYPES[k]) for k in _DTYPES
        )
        if ends.max(initial=-1).item() >= len(data["node_ids"]) or ends.min(initial=0) < 0:
            raise ValueError("the ends of its labelled edges must be indices of their node_ids")
        events = Events(ends.reshape(2, len(times)), times, values.reshape(len(times), width))
        return cls(tuple(data["node_ids"]), events)


_DTYPES = {"ends": "<i4", "times": "<f8", "values": "<f4"}


class History(NamedTuple):
    """The values of `edges` are their columns, and `node_values` has a row for each of their nodes.

    Each event has a summary of its two ends as of its time. So the features of a pair need only the
    events of its own ends, and not those of their neighbours.

    log_degrees: (edges, 2), from the number of each end's edges.
    label_means: (labels, 2, columns), of the source's outgoing and the target's incoming labels.
    label_folds: each label's fold, if there are no times to hide a pair's own label.
    """

    node_count: int
    node_values: Array
    edges: Events
    log_degrees: Array
    labels: Events
    label_means: Array
    label_folds: Array | None

    @classmethod
    def from_events(
        cls, node_count: int, node_values: Array, edges: Events, labels: Events, uses_folds: bool
    ) -> History:
        keys, times = edges.ends.T.ravel(), np.repeat(edges.times, 2)
        degrees, _ = aggregate_so_far(keys, times, np.empty((len(keys), 0)), PRIOR_COUNT)
        log_degrees = standardize_values(np.log1p(degrees)).reshape(-1, 2)
        history = cls(node_count, node_values, edges, log_degrees, labels, np.empty(0), None)
        return history.with_labels(labels, uses_folds)

    def with_labels(self, labels: Events, uses_folds: bool) -> History:
        results = (
            aggregate_so_far(e, labels.times, labels.values, PRIOR_COUNT) for e in labels.ends
        )
        means = standardize_values(np.stack([means for _, means in results], axis=1))
        folds = _assign_folds(self._encode_unordered(labels.ends)) if uses_folds else None
        return self._replace(labels=labels, label_means=means, label_folds=folds)

    def select_incident(self, nodes: Array, end_time: float = np.inf) -> History:
        """Keep the events before `end_time` that have an end among `nodes`."""
        is_selected = np.zeros(self.node_count, bool)
        is_selected[nodes] = True
        edge_rows = self.edges.find_incident(is_selected, end_time)
        label_rows = self.labels.find_incident(is_selected, end_time)
        return self._replace(
            edges=self.edges.take(edge_rows),
            log_degrees=self.log_degrees.take(edge_rows, 0),
            labels=self.labels.take(label_rows),
            label_means=self.label_means.take(label_rows, 0),
            label_folds=None if self.label_folds is None else self.label_folds[label_rows],
        )

    def encode_pairs(self, ends: Array) -> Array:
        return np.asarray(ends[0] * self.node_count + ends[1])

    def contains_pairs(self, ends: Array, queries: Array) -> Array:
        """Return the mask of the `queries` that are among the pairs `ends`, in either order."""
        return np.isin(self._encode_unordered(queries), self._encode_unordered(ends))

    def split_folds(self, ends: Array) -> Iterator[tuple[Array, History]]:
        """Without times, yield groups of rows of `ends`, and the history that each may use.

        A labelled pair is in one fold with its duplicates and its reverse, and sees no label of
        that fold. Leaving out only its own would leak it: among the rows of one node, the mean of
        the other labels is lowest where the row's label is highest.
        """
        incident = self.select_incident(ends)
        assert self.label_folds is not None and incident.label_folds is not None
        keys, query_keys = map(self._encode_unordered, (incident.labels.ends, ends))
        unique, first_rows = np.unique(keys, return_index=True)
        indices = np.searchsorted(unique, query_keys)
        is_labelled = np.append(unique, -1)[indices] == query_keys
        padded_folds = np.concatenate([incident.label_folds[first_rows], [-1]])
        folds = np.where(is_labelled, padded_folds[indices], -1)
        for fold in np.unique(folds):
            is_visible = self.label_folds != fold
            history = self if fold < 0 else self.with_labels(self.labels.take(is_visible), False)
            yield np.flatnonzero(folds == fold), history

    def _encode_unordered(self, ends: Array) -> Array:
        return self.encode_pairs(np.array([ends.min(axis=0), ends.max(axis=0)]))


def renumber_nodes(ends: Array, node_count: int) -> tuple[Array, Array]:
    """Return `np.unique(ends, return_inverse=True)`, without sorting."""
    is_used = np.zeros(node_count, bool)
    is_used[ends] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[ends]


def _assign_folds(keys: Array) -> Array:
    """Equal `keys` share a fold, which depends on the order of the rows and not on the node ids."""
    unique, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(first_rows))
    folds = np.random.RandomState(0).permutation(len(unique))[ranks] % FOLD_COUNT
    return folds.astype(np.int8)[inverse]
