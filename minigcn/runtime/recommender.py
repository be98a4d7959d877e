"""Top-k links from a file with a built-in graph. export/recommender.mjs is the JavaScript port."""

import base64
import json
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from minigcn.columns.column import Array, format_value
from minigcn.columns.parsing import find_ids
from minigcn.errors import InputError, Option
from minigcn.runtime.session import RECOMMENDER_KEY, cache_by_session, get_metadata

SIDES = "source", "target"
_TRANSFORMS: dict[str, Any] = {
    "identity": np.positive,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "exclude": lambda values: np.full_like(values, -np.inf),
}


class Candidates(NamedTuple):
    nodes: Array  # in ascending order
    items: Array  # their vectors


class Recommender:
    """A pair's logit is `queries[i] · items[j]`, plus each term's function of a matrix product."""

    def __init__(self, model: Any) -> None:
        entries = model.get_modelmeta().custom_metadata_map
        if get_metadata(model).get("estimator") != "LinkPredictor":
            raise ValueError("recommend needs a model that predicts links.")
        if RECOMMENDER_KEY not in entries:
            raise InputError(
                t"This file has no tables to recommend from: it has no built-in graph, or an "
                t"earlier version wrote it. Export its .npz file again, with {Option('graph')}."
            )
        tables, arrays = json.loads(entries[RECOMMENDER_KEY]), dict[str, Array]()

        def load(key: str) -> Array:
            if key not in arrays:
                dtype, text = json.loads(entries[key]).split(":")
                arrays[key] = np.frombuffer(base64.b64decode(text), f"<{dtype}")
            return arrays[key]

        self.ids, count = tables["ids"], len(tables["ids"])
        self.index_of = {node_id: index for index, node_id in enumerate(self.ids)}
        if tables["has_side_prefixes"]:
            prefixes = tuple(f"{side}:" for side in SIDES)
            self.ids = [n.partition(":")[2] if n.startswith(prefixes) else n for n in self.ids]
        self.queries, self.items = (
            load(tables[k]).reshape(count, -1) for k in ("queries", "items")
        )
        self.sides = load(tables["sides"]) if tables["sides"] else None
        types = tables["types"]
        self.types = types and (load(types["codes"]), np.array(types["allowed"]))
        self.terms = [
            (_TRANSFORMS[t["transform"]], t["weights"], [list(map(load, m)) for m in t["matrices"]])
            for t in tables["terms"]
        ]
        self._default_candidates: dict[bool, Candidates] = {}

    def find_nodes(self, ids: Iterable[Any], side: str) -> list[int]:
        indices = []
        for node_id in map(format_value, ids):
            spellings = [node_id, f"{side}:{node_id}"]
            index = next((i for i in find_ids(self.index_of, spellings) if i >= 0), None)
            if index is None:
                raise ValueError(
                    f"Node {node_id!r} is not in the built-in graph. Check its spelling, or "
                    "export the model with a graph that has it."
                )
            indices.append(index)
        return indices

    def get_candidates(self, ids: list[Any] | None, is_reverse: bool) -> Candidates:
        """With `is_reverse` they are sources. A node of unknown side is one only if in `ids`."""
        sides, side = self.sides, -1 if is_reverse else 1
        items = self.queries if is_reverse else self.items  # the same, but for an unknown side
        if ids is not None:
            nodes = np.unique(np.array(self.find_nodes(ids, SIDES[not is_reverse]), np.int64))
            nodes = nodes if sides is None else nodes[sides[nodes] != -side]
            return Candidates(nodes, items[nodes])
        if sides is None:
            return Candidates(np.arange(len(items)), items)
        if is_reverse not in self._default_candidates:
            nodes = np.flatnonzero(sides == side)
            self._default_candidates[is_reverse] = Candidates(nodes, items[nodes])
        return self._default_candidates[is_reverse]

    def compute_logits(self, node: int, candidates: Candidates, is_reverse: bool) -> Array:
        """A candidate that cannot be suggested gets -inf."""
        logits: Array = candidates.items @ self.queries[node]
        pair_terms = np.zeros(len(self.ids), np.float32)
        pair_terms[node] = -np.inf
        for transform, weights, matrices in self.terms:
            columns, values = _multiply_row(node, matrices, len(weights))
            pair_terms[columns] += (transform(values) * np.c_[weights]).sum(axis=0)
        logits += pair_terms.take(candidates.nodes)
        if self.types:
            codes, is_allowed = self.types
            is_allowed = (is_allowed.T if is_reverse else is_allowed)[codes[node]]
            logits[~is_allowed[codes[candidates.nodes]]] = -np.inf
        return logits


_get_recommender = cache_by_session(Recommender)


def recommend(
    model: Any, nodes: Any, k: int = 10, candidates: Any = None, side: str = SIDES[0]
) -> list[dict[str, Any]]:
    """Return rows of `source`, `target` and `probability`: the best `k` for each id in `nodes`.

    `model` is from `open_model`. `candidates` has the ids that may be suggested. In a two-sided
    graph, `side` is that of `nodes`. The suggestion is a row's `target`, whatever its side.
    """
    if not isinstance(k, Integral) or int(k) < 1:
        raise ValueError(f"k is {k!r}, but must be an integer, 1 or more.")
    recommender, rows = _get_recommender(model), []
    if side not in (allowed := SIDES[:1] if recommender.sides is None else SIDES):
        raise ValueError(f"side is {side!r}, but for this model it must be in {allowed}.")
    candidate_ids, cache = None if candidates is None else _to_list(candidates), {}
    for node in recommender.find_nodes(_to_list(nodes), side):
        is_reverse = recommender.sides is not None and bool(recommender.sides[node] > 0)
        if is_reverse not in cache:
            cache[is_reverse] = recommender.get_candidates(candidate_ids, is_reverse)
        logits = recommender.compute_logits(node, cache[is_reverse], is_reverse)
        best = _find_top_indices(logits, k)
        probabilities = np.exp(-np.logaddexp(0, -logits[best])).tolist()
        for target, probability in zip(cache[is_reverse].nodes[best], probabilities, strict=True):
            ends = {"source": recommender.ids[node], "target": recommender.ids[target]}
            rows.append(ends | {"probability": probability})
    return rows


def _to_list(ids: Any) -> list[Any]:
    return [ids] if isinstance(ids, str | Integral) else list(ids)


def _multiply_row(row: int, matrices: list[list[Array]], count: int) -> tuple[Array, Array]:
    """One row of `count` products of CSR `matrices`, whose entries have a value for each product.

    Return the columns that it reaches, and their values, with shape (count, columns).
    """
    (indptr, indices, data), *others = matrices
    span = slice(indptr[row], indptr[row + 1])
    columns, values = indices[span], data.reshape(-1, count)[span].T
    for indptr, indices, data in others:
        ends = indptr.take(columns + 1)
        lengths = ends - indptr.take(columns)
        entries = np.repeat(ends - np.cumsum(lengths), lengths)
        entries += np.arange(len(entries))
        targets, is_reached = indices.take(entries).astype(np.intp), np.zeros(len(indptr), bool)
        is_reached[targets] = True
        columns, slots = np.flatnonzero(is_reached), np.empty(len(indptr), np.intp)
        slots[columns] = np.arange(len(columns))
        targets, products = slots.take(targets), np.repeat(values, lengths, axis=1)
        products *= data.reshape(-1, count).take(entries, axis=0).T
        values = np.array([np.bincount(targets, p, len(columns)) for p in products], np.float32)
    return columns, values


def _find_top_indices(scores: Array, k: int) -> Array:
    """The `k` largest finite scores, best first. Of equal ones, the lowest index comes first."""
    threshold = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    indices = np.flatnonzero((scores >= threshold) & (scores > -np.inf))
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
