"""Named features from the aggregates of any events, in a scale that a network can learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigcn.history.aggregates import Aggregates, EventIndex, Windows, standardize_values
from minigcn.history.events import PRIOR_COUNT, Events
from minigcn.kernels import Array


class Scale(NamedTuple):
    """The names of some columns, and their means and standard deviations in training."""

    names: list[str]
    center: Array
    deviation: Array

    @classmethod
    def fit(cls, names: list[str], values: Array) -> Scale:
        masked = np.ma.masked_invalid(values.astype(np.float64))
        center, deviation = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
        return cls(names, center, np.where(deviation > 0, deviation, 1))

    def standardize(self, values: Array) -> Array:
        return standardize_values(values, self.center, self.deviation)


class Feature(NamedTuple):
    """One aggregate. It is stored as (value - center) / unit, or if `is_logged` as its log1p."""

    name: str
    unit: float = 1.0
    center: float = 0.0
    is_logged: bool = False

    def decode(self, stored: float) -> float:
        return float((np.expm1(stored) if self.is_logged else stored) * self.unit + self.center)


Block = tuple[list[Feature], Array]  # some features, and their column for each pair


def find_relevant_rows(keys: Array, query_keys: Array) -> Array | slice:
    """For few queries, one pass over the events is faster than sorting all of them."""
    return np.isin(keys, query_keys) if 8 * len(query_keys) < len(keys) else slice(None)


def aggregate_events(
    keys: Array, events: Events, query_keys: Array, times: Array, windows: Windows
) -> Aggregates:
    rows = find_relevant_rows(keys, query_keys)
    index = EventIndex(keys[rows], events.times[rows])
    return index.aggregate(events.values[rows], query_keys, times, windows, PRIOR_COUNT)


def build_count_block(names: Sequence[str], counts: Array) -> Block:
    return [Feature(f"number of {name}", is_logged=True) for name in names], np.log1p(counts)


def build_mean_block(window_names: Sequence[str], scale: Scale, means: Array) -> Block:
    features = [
        Feature(f"mean {name} of {window}", deviation, center)
        for window in window_names
        for name, center, deviation in zip(*scale, strict=True)
    ]
    return features, means.reshape(len(means), len(features))
