"""Splitting labelled examples, with each group on one side, independently of their order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from minigcn.graph.graph import Graph
from minigcn.graph.identity import (
    find_duplicate_nodes,
    hash_examples,
    hash_graphs,
    rank_graphs,
    shuffle_hashes,
)
from minigcn.kernels import Array
from minigcn.randomness import assign_stratified_splits

MAX_SPLIT_ATTEMPTS = 10


@dataclass(frozen=True)
class Examples:
    """A hash of each example's identity, and the index of its group, which is never divided."""

    hashes: Array
    groups: Array

    @classmethod
    def from_graph(
        cls, graph: Graph, batch: Array | None, rows: Array, hashes: Array | None = None
    ) -> Self:
        """Those `rows` of the graphs in `batch`, or else of the nodes. Duplicates form a group."""
        if batch is None:
            labels = find_duplicate_nodes(graph.x, rows)
            hashes = hash_examples(graph, None, rows) if hashes is None else hashes
        else:
            labels = hash_graphs(graph, batch)[rows]
            if hashes is None:
                hashes = rank_graphs(graph, batch, rows, labels).astype(np.uint64)
        hashes = rows.astype(np.uint64) if hashes is None else hashes  # of nodes with no ids
        return cls(hashes, np.unique(labels, return_inverse=True)[1])

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def has_groups(self) -> bool:
        return self.group_count < len(self.groups)

    def take(self, rows: Array) -> Self:
        return type(self)(self.hashes[rows], np.unique(self.groups[rows], return_inverse=True)[1])

    def merge_groups(self, labels: Array) -> Self:
        """Return a copy in which examples with equal `labels` are in one group too."""
        codes = np.unique(labels, return_inverse=True)[1]
        if not self.has_groups:
            return type(self)(self.hashes, codes)
        from scipy.sparse.csgraph import connected_components  # a slow import

        size = self.group_count + codes.max() + 1
        ends = self.groups, self.group_count + codes
        links = csr_array((np.ones(len(codes)), ends), (size, size))
        return type(self)(self.hashes, connected_components(links, directed=False)[1][self.groups])

    def reduce_groups(self, values: Array) -> Array:
        """Return the minimum of the examples' `values` in each group."""
        minima = np.full(self.group_count, values.max())
        np.minimum.at(minima, self.groups, values)
        return minima

    def draw_group_keys(self, seed: int) -> Array:
        return shuffle_hashes(self.reduce_groups(self.hashes), seed)


def split_groups(
    examples: Examples,
    strata: Array,
    fraction: float,
    count: int,
    seed: int,
    prefers_small_groups: bool = False,
) -> Array:
    """Return each example's part. Parts 1 to `count` each get about `fraction`, and 0 the rest.

    Groups differ in size and in classes, so one draw can leave a part without a class. The result
    is the first draw that has every class in as many parts as possible, or else the best one.
    """
    groups, class_sizes = examples.groups, np.bincount(strata)
    sizes, class_count = np.bincount(groups), len(class_sizes)
    rarity_ranks = np.argsort(np.argsort(class_sizes, kind="stable"))
    group_strata = examples.reduce_groups(rarity_ranks[strata])  # the rarest class of each group
    fractions = np.maximum(fraction, 1 / np.bincount(group_strata).clip(1))
    groups_per_class = np.bincount(np.unique(groups * class_count + strata) % class_count)
    best_possible = 0, True, np.minimum(groups_per_class, count + 1).sum(), True

    def draw_parts(attempt: int) -> Array:
        keys = examples.draw_group_keys(seed + attempt // 2 * 2**32)
        if attempt % 2 == prefers_small_groups:
            return assign_stratified_splits(group_strata, keys, fractions, count)[groups]
        return _hold_out_small_groups(sizes, keys, max(fraction * len(groups), 1), count)[groups]

    def score_parts(parts: Array) -> tuple[int, bool, int, bool]:
        table = np.zeros((count + 1, class_count), np.int64)
        np.add.at(table, (parts, strata), 1)
        part_fractions = table.sum(axis=1) / len(parts)
        return (
            int(np.count_nonzero(table[0]) - np.count_nonzero(class_sizes)),
            bool(part_fractions[0] >= part_fractions.max()),
            int(np.count_nonzero(table)),
            bool((abs(part_fractions[1:] - fraction) <= fraction / 2).all()),
        )

    best = draw_parts(0)
    for attempt in range(1, 2 * MAX_SPLIT_ATTEMPTS):
        if score_parts(best) == best_possible:
            break
        best = max(best, draw_parts(attempt), key=score_parts)
    return best


def _hold_out_small_groups(sizes: Array, keys: Array, capacity: float, count: int) -> Array:
    """Groups fill part `count`, and then the parts before it. Large groups always train."""
    order = np.argsort(keys)
    order = np.delete(order, sizes[order].argmax())
    order = order[sizes[order] <= max(capacity / 2, np.median(sizes))]
    parts = np.zeros(len(sizes), np.int8)
    parts[order] = np.maximum(count - (np.cumsum(sizes[order]) - sizes[order]) // capacity, 0)
    return parts


def assign_folds(examples: Examples, strata: Array, folds: int, seed: int) -> Array:
    """Return each example's fold. Large groups go first, each where its classes are scarcest."""
    groups, keys = examples.groups, examples.draw_group_keys(seed)
    if not examples.has_groups:  # round robin within each class
        return np.argsort(np.lexsort([keys[groups], strata])) % folds
    sizes = np.zeros((len(keys), strata.max() + 1))  # as fractions of each class
    np.add.at(sizes, (groups, strata), 1 / np.bincount(strata)[strata])
    fold_sizes, fold_of = np.zeros((folds, sizes.shape[1])), np.zeros(len(keys), np.intp)
    for group in np.lexsort([keys, -sizes.sum(axis=1)]):
        fold_of[group] = np.lexsort([fold_sizes.sum(axis=1), fold_sizes @ sizes[group]])[0]
        fold_sizes[fold_of[group]] += sizes[group]
    return fold_of[groups]
