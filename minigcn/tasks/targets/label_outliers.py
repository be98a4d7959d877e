"""Separating rare large labels that are real from typos."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from minigcn.graph import Graph
from minigcn.graph.types import encode_types, get_type_names
from minigcn.kernels import Array
from minigcn.preprocessing import outliers

MAX_OUTLIER_SAMPLE, MAX_REFERENCE_SAMPLE = 100, 2000
MAX_REGION_FRACTION = 0.1  # of all examples, in the region that holds most of the outliers
SIGNIFICANCE = 0.005
MAX_MAGNITUDE_RATIO = 30  # of a real outlier, to the median outlier
MIN_TAIL_COUNT = 3
MIN_TAIL_RATIO = 0.25  # to the total of the other labels; clipping less hardly changes the total
MAX_TAIL_RATIO = 0.9
MAX_TAIL_MAGNITUDE = 70  # times the mean of the other labels; an amount in cents is 100

FeatureGetter = Callable[[Array], csr_array]  # a row for each of those indices into the labels


def is_real_tail(tail: Array, others: Array) -> bool:
    """Whether the large labels `tail` recur, add much to `others`, and have a plausible size."""
    if len(tail) < MIN_TAIL_COUNT or not 0 < MIN_TAIL_RATIO * others.sum() < tail.sum():
        return False
    is_moderate = tail.mean() < MAX_TAIL_MAGNITUDE * others.mean()
    return bool(is_moderate or tail.sum() < MAX_TAIL_RATIO * others.sum())


def correct_outliers(values: Array, get_features: FeatureGetter) -> None:
    """Clip the outliers in `values` in place, unless they are predictable or `is_real_tail`."""
    is_known = ~np.isnan(values)
    if is_known.sum() < outliers.MIN_VALUE_COUNT:
        return
    sorted_values = np.sort(values[is_known])
    median = np.median(sorted_values)
    low, high = outliers.compute_inlier_range(sorted_values)
    for rows in np.flatnonzero(values < low), np.flatnonzero(values > high):
        if is_real_tail(values[rows], values[(values >= low) & (values <= high)]):
            continue
        if len(rows) > 1 and _is_predictable(rows, np.flatnonzero(is_known), get_features):
            magnitudes = np.abs(values[rows] - median)
            rows = rows[magnitudes > MAX_MAGNITUDE_RATIO * np.median(magnitudes)]
        values[rows] = values[rows].clip(*outliers.compute_trimmed_range(sorted_values))


def summarize_examples(inputs: Any, rows: Array) -> csr_array:
    """The features of those nodes and their neighbours, or the pooled features of those graphs."""
    if not isinstance(inputs, Graph):
        return vstack([_summarize_graph(inputs[row]) for row in rows], "csr")
    parts = [inputs.degrees[rows]]
    if inputs.x is not None:
        parts += [inputs.x[rows], inputs.get_adjacency("mean").csr[rows] @ inputs.x]
    if (types := inputs.node_type) is not None:
        names = get_type_names(types, "node_type")
        parts.append(encode_types(types[rows], names)[:, None] == np.arange(len(names)))
    return hstack(list(map(csr_array, parts)), "csr", np.float32)


def _summarize_graph(graph: Graph) -> csr_array:
    sums = np.empty(0) if graph.x is None else graph.x.sum(axis=0)
    sizes = graph.num_nodes, graph.edge_index.shape[1]
    return csr_array(np.r_[sizes, sums, sums / graph.num_nodes][None])


def _is_predictable(rows: Array, all_rows: Array, get_features: FeatureGetter) -> bool:
    """Whether most of `rows` are at one end of some feature, beyond what chance explains."""
    rng = np.random.default_rng(0)
    features = get_features(rng.permutation(rows)[:MAX_OUTLIER_SAMPLE])
    reference = get_features(rng.permutation(all_rows)[:MAX_REFERENCE_SAMPLE])
    (count, width), majority = features.shape, max(math.ceil(0.6 * features.shape[0]), 2)
    # A region at 0 is small only in a column that is nearly always nonzero.
    is_dense = reference.count_nonzero(axis=0) > (1 - MAX_REGION_FRACTION) * reference.shape[0]
    columns = np.flatnonzero(is_dense | (features.count_nonzero(axis=0) >= majority))
    values, others = np.sort(features[:, columns].toarray(), 0), reference[:, columns].toarray()
    counts = np.r_[(others >= values[-majority]).sum(0), (others <= values[majority - 1]).sum(0)]
    fraction = max(counts.min(initial=len(others)), 1) / len(others)
    p_value = 2 * width * math.comb(count, majority) * fraction**majority  # a union bound
    return bool(fraction <= MAX_REGION_FRACTION and p_value < SIGNIFICANCE)
