"""Scoring many sources against many candidates, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from minigcn.graph import Graph, link_heuristics
from minigcn.kernels import Array
from minigcn.kernels.dense import split_rows
from minigcn.kernels.threads import map_parallel
from minigcn.progress import progress_bar
from minigcn.tasks.linking.history import HistoryTerms
from minigcn.tasks.linking.node_types import TypeFilter
from minigcn.tasks.linking.scorer import LinkScorer

MAX_BLOCK_SCORE_COUNT = 1 << 22  # on each core, which bounds the memory


@dataclass
class Ranker:
    """Node i scores candidate j as `left[i] · right[j]`, plus shared neighbours and `history`.

    A node is no candidate for itself, for a node that has an edge to it in `known_edges`, nor for
    one whose type `type_filter` does not join to its own.
    """

    left: Array
    right: Array
    candidates: Array
    known_edges: Graph | None = None
    scorer: LinkScorer | None = None
    message_graph: Graph | None = None  # where the shared neighbours are found
    type_filter: TypeFilter | None = None
    history: HistoryTerms | None = None

    def select_top_k(self, sources: Array, k: int) -> tuple[Array, Array]:
        """Each source's `k` best candidates and their scores, with -1 and -inf for too few."""
        k = min(k, len(self.candidates))
        top_nodes = np.full((len(sources), k), -1)
        top_scores = np.full((len(sources), k), -np.inf, np.float32)

        def fill_block(rows: slice, scores: Array) -> None:
            columns = _find_top_columns(scores, k)
            top_scores[rows] = np.take_along_axis(scores, columns, axis=1)
            top_nodes[rows] = np.where(top_scores[rows] > -np.inf, self.candidates[columns], -1)

        if top_nodes.size:
            self._score_in_blocks(sources, fill_block)
        return top_nodes, top_scores

    def compute_ranks(self, pairs: Array) -> Array:
        """Each pair's rank among its source's candidates, from 1. Ties get their mean rank."""
        sources, source_rows = np.unique(pairs[0], return_inverse=True)
        order, ranks = np.argsort(source_rows, kind="stable"), np.full(pairs.shape[1], np.inf)
        bounds = np.searchsorted(source_rows[order], np.arange(len(sources) + 1))
        columns = self._column_of[pairs[1]]

        def fill_block(rows: slice, scores: Array) -> None:
            for row, row_scores in zip(range(rows.start, rows.stop), scores, strict=True):
                pair_indices = order[bounds[row] : bounds[row + 1]]
                pair_indices = pair_indices[columns[pair_indices] >= 0]
                pair_scores = row_scores[columns[pair_indices]]
                competitors = np.sort(row_scores[row_scores >= pair_scores.min(initial=np.inf)])
                ends = sum(np.searchsorted(competitors, pair_scores, s) for s in ("left", "right"))
                rank = len(competitors) - (ends - 1) / 2
                ranks[pair_indices] = np.where(pair_scores > -np.inf, rank, np.inf)

        self._score_in_blocks(sources, fill_block)
        return ranks

    def transpose(self, sources: Array) -> Ranker:
        """For a bipartite graph, the ranker of its `sources` for each target."""
        edges = self.known_edges and self.known_edges.replace(directed=False, edge_weight=None)
        types = self.type_filter and self.type_filter._replace(
            is_allowed=self.type_filter.is_allowed.T
        )
        history = self.history and self.history._replace(is_transposed=True)
        return Ranker(self.right, self.left, sources, edges, type_filter=types, history=history)

    def compute_scores(self, sources: Array) -> Array:
        scores = self.left[sources] @ self._candidate_rows.T
        if self.scorer and self.scorer.uses_shared_neighbours and self.message_graph:
            neighbours = link_heuristics.get_out_neighbours(self.message_graph, sources)
            shared = (neighbours @ self._second_hop).tocoo()
            scores[shared.coords] += self.scorer.score_shared(shared.data)
        if self.history:
            self.history.add_scores(scores, sources, self.candidates)
        if self.type_filter:
            scores[~self.type_filter.allows(sources[:, None], self.candidates)] = -np.inf
        if self.known_edges:
            neighbours = link_heuristics.get_out_neighbours(self.known_edges, sources)
            scores[self._select_candidate_entries(neighbours)] = -np.inf
        diagonal = self._column_of[sources]
        scores[diagonal >= 0, diagonal[diagonal >= 0]] = -np.inf
        return np.asarray(scores)

    def _score_in_blocks(self, sources: Array, consume: Callable[[slice, Array], None]) -> None:
        count = -(-len(sources) * len(self.candidates) // MAX_BLOCK_SCORE_COUNT)
        with progress_bar("ranking", len(sources)) as advance:

            def score_block(rows: slice) -> None:
                consume(rows, self.compute_scores(sources[rows]))
                advance(rows.stop - rows.start)

            map_parallel(score_block, split_rows(len(sources), count))

    def _select_candidate_entries(self, matrix: csr_array) -> tuple[Any, ...]:
        """The entries of a matrix with a column per node, as rows and candidates' columns."""
        entries = matrix.tocoo()
        columns = self._column_of[entries.col]
        return entries.row[columns >= 0], columns[columns >= 0]

    @cached_property
    def _second_hop(self) -> csr_array:
        assert self.message_graph
        return link_heuristics.get_second_hop(self.message_graph, self.candidates)

    @cached_property
    def _candidate_rows(self) -> Array:
        is_all = len(self.candidates) == len(self.right)  # they are distinct and in order
        return self.right if is_all else self.right[self.candidates]

    @cached_property
    def _column_of(self) -> Array:
        columns = np.full(len(self.right), -1)
        columns[self.candidates] = np.arange(len(self.candidates))
        return columns


def find_nearest(z: Array, groups: Array | None, queries: Array, k: int) -> tuple[Array, Array]:
    """For unit rows `z`: the `k` nearest to each of `queries`, within its group."""
    groups = np.zeros(len(z), np.intp) if groups is None else groups.astype(np.intp)
    width = min(k, int(np.bincount(groups).max()) - 1)
    top_nodes = np.full((len(queries), width), -1)
    cosines = np.zeros(top_nodes.shape, np.float32)
    for group in np.unique(groups[queries]):
        rows, ranker = groups[queries] == group, Ranker(z, z, np.flatnonzero(groups == group))
        indices, scores = ranker.select_top_k(queries[rows], width)
        top_nodes[rows, : indices.shape[1]] = indices
        cosines[rows, : indices.shape[1]] = np.where(indices >= 0, scores, 0)
    return top_nodes, cosines


def compute_recall_and_mrr(sources: Array, ranks: Array, k: int) -> tuple[float, float]:
    """Means over the sources: the fraction of their pairs in the top `k`, and 1 / the best rank."""
    _, rows, counts = np.unique(sources, return_inverse=True, return_counts=True)
    best_ranks = np.full(len(counts), np.inf)
    np.minimum.at(best_ranks, rows, ranks)
    return float(np.mean(np.bincount(rows, ranks <= k) / counts)), float(np.mean(1 / best_ranks))


def _find_top_columns(scores: Array, k: int) -> Array:
    """The columns of each row's `k` largest scores, best first. Of equal ones, the lowest."""
    columns = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:], axis=1)
    thresholds = np.take_along_axis(scores, columns, axis=1).min(axis=1)
    for row, threshold in enumerate(thresholds):
        if np.count_nonzero(is_top := scores[row] >= threshold) > k:  # a tie at the boundary
            is_top[np.flatnonzero(scores[row] == threshold)[k - np.count_nonzero(is_top) :]] = False
            columns[row] = np.flatnonzero(is_top)
    order = np.argsort(-np.take_along_axis(scores, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1)
