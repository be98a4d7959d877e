"""As-of aggregates: for each query, statistics of the earlier events that have its key.

With the events sorted by (key, time), any window is a range of rows. Its bounds take two binary
searches, and its sum is a difference of two cumulative sums. The queries are sorted too, and run in
blocks, so that each block reads one short slice of the events, which stays in the cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minigcn.kernels import Array

BLOCK_SIZE = 1 << 13  # queries
VALUE_LIMIT, VALUE_STEP = 64.0, 2.0**-18  # any 2**29 such values have an exact sum in float64


class Windows(NamedTuple):
    """The ranges to aggregate: the whole history, each of `durations`, and each of `last_counts`.

    A duration d covers the times from t - d up to, but not including, the query's time t.
    """

    durations: tuple[float, ...] = ()
    last_counts: tuple[int, ...] = ()


class Aggregates(NamedTuple):
    """Float32 arrays with a row for each query.

    counts: (queries, 1 + durations), the events in the whole history and in each duration.
    ages: (queries, 2), the time since the first and since the last event, or NaN if there is none.
    means: (queries, 1 + durations + last_counts, columns), which are 0 for an empty window.
    """

    counts: Array
    ages: Array
    means: Array


def standardize_values(values: Array, center: Array | float = 0, scale: Array | float = 1) -> Array:
    """Return (values - center) / scale, clipped and rounded so that cumulative sums are exact.

    Otherwise one key's events, even later ones, would change another key's rounding errors.
    """
    standard = np.clip((values - center) / scale, -VALUE_LIMIT, VALUE_LIMIT)
    return np.asarray(np.rint(standard / VALUE_STEP) * VALUE_STEP, np.float32)


class EventIndex:
    """Events sorted by (key, time). A query sees those with its key and a strictly earlier time.

    Keys are integers from 0 to 2**53, and times are float64. Among events of equal time, the later
    row counts as the later event.
    """

    def __init__(self, keys: Array, times: Array) -> None:
        self.order = sort_events(keys, times)
        self._events = _pack(keys[self.order], times[self.order])

    def aggregate(
        self, values: Array, keys: Array, times: Array, windows: Windows, prior_count: float = 0.0
    ) -> Aggregates:
        """Aggregate `values`, of shape (events, columns), for each query (key, time).

        `values` comes from `standardize_values`, and a NaN in it is skipped. Each mean includes
        `prior_count` extra zeros, which shrinks a mean of few events toward the center.
        """
        window_count = 1 + len(windows.durations) + len(windows.last_counts)
        widths = np.cumsum([1 + len(windows.durations), 2, window_count * values.shape[1]])
        table = np.empty((len(keys), widths[-1]), np.float32)
        sums = _accumulate(np.nan_to_num(values := values[self.order]))
        present_counts = _accumulate(~np.isnan(values)) if np.isnan(values).any() else None
        for rows, starts, end in self._iterate_ranges(keys, times, windows):
            counts, ages = end[:, None] - starts, np.full((len(rows), 2), np.nan)
            seen = np.flatnonzero(counts[:, 0])
            first_and_last = np.column_stack([starts[seen, 0], end[seen] - 1])
            ages[seen] = times[rows[seen], None] - self._events.imag[first_and_last]
            sizes = counts[:, :, None]
            if present_counts is not None:
                sizes = present_counts[end, None] - present_counts[starts]
            means = (sums[end, None] - sums[starts]) / np.maximum(sizes + prior_count, 1)
            table[rows] = np.hstack([counts[:, : widths[0]], ages, means.reshape(len(rows), -1)])
        counts, ages, means = np.split(table, widths[:-1], axis=1)
        return Aggregates(counts, ages, means.reshape(len(keys), window_count, values.shape[1]))

    def count_events(self, keys: Array, times: Array) -> Array:
        counts = np.empty(len(keys), np.int64)
        for rows, starts, end in self._iterate_ranges(keys, times, Windows()):
            counts[rows] = end - starts[:, 0]
        return counts

    def find_last_events(self, keys: Array, times: Array, limit: int) -> tuple[Array, Array]:
        """Return the row of a query and of an event, for each query's last `limit` events."""
        queries, events = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
        for rows, starts, end in self._iterate_ranges(keys, times, Windows()):
            counts = np.minimum(end - starts[:, 0], limit)
            queries.append(np.repeat(rows, counts))
            events.append(np.arange(counts.sum()) + np.repeat(end - np.cumsum(counts), counts))
        return np.concatenate(queries), self.order[np.concatenate(events)]

    def _iterate_ranges(
        self, keys: Array, times: Array, windows: Windows
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the rows of a block of queries, the start of each window, and their common end."""
        order = sort_events(keys, times)
        for offset in range(0, len(order), BLOCK_SIZE):
            rows = order[offset : offset + BLOCK_SIZE]
            block_keys, block_times = keys[rows], times[rows]
            key_range = _pack(block_keys[[0, -1]], np.array([-np.inf, np.inf]))
            low, high = np.searchsorted(self._events, key_range)
            bounds = [block_times, *(block_times - d for d in (np.inf, *windows.durations))]
            end, first, *starts = (
                low + np.searchsorted(self._events[low:high], _pack(block_keys, bound))
                for bound in bounds
            )
            starts += [np.maximum(end - count, first) for count in windows.last_counts]
            yield rows, np.column_stack([first, *starts]), end


def aggregate_so_far(
    keys: Array, times: Array, values: Array, prior_count: float
) -> tuple[Array, Array]:
    """For each event, the count and the mean `values` of its key's events, including its own time.

    Each event is its own query, so it needs none of the searches of `EventIndex.aggregate`.
    """
    order = sort_events(keys, times)
    keys, times, values = keys[order], times[order], values[order]
    is_new_key = keys[1:] != keys[:-1]
    key_bounds, time_bounds = (
        np.flatnonzero(np.r_[True, is_new, True]).clip(max=len(keys))
        for is_new in (is_new_key, is_new_key | (times[1:] != times[:-1]))
    )
    starts = np.repeat(key_bounds[:-1], np.diff(key_bounds))
    ends = np.repeat(time_bounds[1:], np.diff(time_bounds))
    sums, sizes = _accumulate(np.nan_to_num(values)), _accumulate(~np.isnan(values))
    counts, means = np.empty(len(keys), np.float32), np.empty(values.shape, np.float32)
    counts[order] = ends - starts
    means[order] = (sums[ends] - sums[starts]) / (sizes[ends] - sizes[starts] + prior_count)
    return counts, means


def sort_events(keys: Array, times: Array) -> Array:
    """Return the stable order by (key, time), as `np.lexsort` does in several times as long."""
    count, by_time = len(keys), np.argsort(times, kind="stable")
    if (int(keys.max(initial=0)) + 1) * count >= 2**63:
        keys = np.unique(keys, return_inverse=True)[1]
    packed = keys[by_time].astype(np.int64, copy=False) * count + np.arange(count)
    packed.sort()
    return np.asarray(by_time[packed % max(count, 1)])


def _pack(keys: Array, times: Array) -> Array:
    """NumPy orders complex numbers by their real part, and then by their imaginary part."""
    packed = keys.astype(np.complex128)
    packed.imag = times
    return packed


def _accumulate(values: Array) -> Array:
    return np.cumulative_sum(values, axis=0, dtype=np.float64, include_initial=True)
