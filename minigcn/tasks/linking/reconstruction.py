"""Learning embeddings whose dot products separate a graph's edges from other pairs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.graph.collection import induce_subgraph
from minigcn.graph.fit_record import NO_HASHES, hash_edges
from minigcn.graph.holdout import MIN_EDGE_COUNT, Holdout, find_active_nodes, hold_out_random_edges
from minigcn.graph.identity import hash_pairs
from minigcn.graph.pairs import (
    NegativeSampler,
    get_unique_edges,
    orient_pairs,
    remove_edges,
)
from minigcn.graph.signature import InputSignature, decode_schema
from minigcn.kernels import Array, gather
from minigcn.nn import Module
from minigcn.nn.heads import PairScorer
from minigcn.planning import Trace, plan
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.randomness import get_generator, use_seed
from minigcn.tasks.base import Task, Tracer
from minigcn.tasks.linking import losses
from minigcn.tasks.linking.validation import RankingValidator, compute_pair_auc
from minigcn.training import DataProfile, ModelSpec, Objective, Settings, Split, is_auto
from minigcn.training.batches import get_fanout, plan_full_batches, split_batches
from minigcn.training.subsampling import SAMPLE_LABEL_COUNT, expand_neighbourhood

DEFAULTS: Settings = {
    "validation_share": 0.05,
    "weight_decay": 0.0,
    "lr": 0.03,
    "hidden_dim": 128,
    "input_dropout": 0.7,
    "max_epochs": 300,
    "patience": 30,
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EdgeSplit(Split):
    """`graph` lacks the validation edges."""

    train_edges: Array
    val_pairs: Array  # the validation edges, and then as many non-edges
    negative_sampler: NegativeSampler
    is_target: Array | None  # in a bipartite graph
    past_graph: Graph  # `graph` before it is transformed
    later_edges: Array | None  # as in `Holdout`
    validator: RankingValidator | None = None

    @property
    def candidates(self) -> Array:
        return self.negative_sampler.node_sets[1]


class ReconstructionTask(Task[EdgeSplit]):
    """The base of `LinkTask` and `EmbeddingTask`."""

    option_names = ("hidden_dim",)

    @property
    def defaults(self) -> Settings:
        return DEFAULTS

    def filter_edge_inputs(self, graph: Graph, edge_inputs: tuple[str, ...]) -> tuple[str, ...]:
        """Only columns that the user named. Others, such as a rating, often come with the link."""
        named = decode_schema(graph.encoding).named_edge_inputs if graph.encoding else None
        return edge_inputs if named is None else tuple(n for n in edge_inputs if n in named)

    def list_candidates(self, profile: DataProfile, options: Settings) -> list[Settings]:
        return [
            {"model": "sgc"},
            {"model": "sgc", "hops": 1},
            {"model": "appnp", "num_layers": 1, "hops": 4},
            {"model": "gcn"},
            {"model": "sage"},
            *list_edge_input_candidates(profile),
        ]

    def subsample(self, split: EdgeSplit, preprocessor: Preprocessor) -> EdgeSplit:
        indices = get_generator().integers(split.example_count, size=SAMPLE_LABEL_COUNT // 4)
        nodes = expand_neighbourhood(split.graph, np.unique(split.train_edges[:, indices]))
        val_edges = split.val_pairs[:, : split.val_pairs.shape[1] // 2]
        graph = induce_subgraph(remove_edges(split.source_graph, val_edges), nodes)
        is_target = None if split.is_target is None else split.is_target[nodes]
        sample = self._split_edges(split.options, graph, None, is_target)
        return replace(self.transform_split(sample, preprocessor), nodes=nodes)

    def build_model(self, spec: ModelSpec, settings: Settings, signature: InputSignature) -> Module:
        encoder = spec.build_network(settings, signature, settings["hidden_dim"])
        return PairScorer(encoder, signature.directed, settings.get("loss") == "ranking")

    def build_objective(
        self, split: EdgeSplit, network: Any, settings: Settings, x: Any, trace: Tracer
    ) -> Objective:
        graph, edges, validator = split.graph, split.train_edges, split.validator
        encode_train, encode_val = _build_encoders([trace(True), trace(False)], x, graph, settings)
        size, is_ranking = settings["batch_size"], settings.get("loss") == "ranking"
        if is_ranking:
            temperature = settings["temperature"]
            loss = losses.build_ranking_loss(encode_train, graph, split.candidates, temperature)
            if split.is_target is None and not graph.directed:
                edges = np.hstack([edges, edges[::-1]])
        else:
            loss = losses.build_pairs_loss(encode_train, network, split.negative_sampler)

        def iterate_losses() -> Iterator[Tensor]:
            order = get_generator().permutation(edges, axis=1) if size else edges
            yield from map(loss, split_batches(order, size))

        nodes = np.r_[split.val_pairs.ravel(), validator.nodes if validator else []]
        nodes = np.unique(nodes).astype(np.int64)
        val_pairs = np.searchsorted(nodes, split.val_pairs)

        def validate() -> dict[str, float]:
            with use_seed(0):
                batches = map(encode_val, split_batches(nodes, size and 2 * size))
                z = np.vstack([gather(rows.data, indices) for rows, indices in batches])
            logits = network.compute_logits(Tensor(z), val_pairs)
            scores = {
                "val_loss": losses.compute_pair_loss(logits).item(),
                "val_auc": compute_pair_auc(logits.data),
            }
            if validator and (is_ranking or is_auto(split.options["model"])):
                rows = np.searchsorted(nodes, validator.nodes)
                scores["val_ranking"] = validator.compute_score(z[rows])
            if is_ranking:  # its logits are uncalibrated until the scorer is fitted
                scores["val_loss"] = -math.log(scores.get("val_ranking", scores["val_auc"]))
            return scores

        return Objective(iterate_losses, validate if val_pairs.size else None)

    def _get_edge_fraction(self, options: Settings, graph: Graph) -> float:
        return self.get_validation_fraction(options)

    def _hold_out(self, options: Settings, graph: Graph) -> Holdout:
        """A random fraction of the edges."""
        train_graph, val_edges = hold_out_random_edges(
            graph, self._get_edge_fraction(options, graph), self.fit_record
        )
        if val_edges.shape[1] < MIN_EDGE_COUNT:
            return Holdout(graph)
        return Holdout(train_graph, val_edges)

    def _match_record(self, graph: Graph, is_temporal: bool = False) -> Self:
        record = self.fit_record
        return replace(self, fit_record=record and record.match(hash_edges(graph, is_temporal)))

    def _record_edges(self, split: EdgeSplit, is_temporal: bool = False) -> EdgeSplit:
        """With the hashes of its edges. If `is_temporal`, each time of a pair is another edge."""
        graph, val_edges = split.past_graph, split.val_pairs[:, : split.val_pairs.shape[1] // 2]
        if is_temporal:
            hashes = hash_edges(graph), NO_HASHES
        else:
            all_hashes = hash_pairs(graph, np.hstack([split.train_edges, val_edges]))
            hashes = all_hashes[: split.example_count], all_hashes[split.example_count :]
        return replace(split, example_hashes={"train": hashes[0], "val": hashes[1]})

    def _split_edges(
        self, options: Settings, graph: Graph, holdout: Holdout | None, is_target: Array | None
    ) -> EdgeSplit:
        train_graph, val_edges, later_edges = holdout or self._hold_out(options, graph)
        train_edges = orient_pairs(get_unique_edges(train_graph), is_target)
        if train_edges.size == 0:
            raise ValueError("The graph has no edge to train on. Add edges to edge_index.")
        val_edges = orient_pairs(get_generator().permutation(val_edges, axis=1), is_target)
        if is_target is None and not graph.directed:  # either end can be the query
            val_edges[:, ::2] = val_edges[::-1, ::2].copy()
        is_active = None if later_edges is None else find_active_nodes(train_graph)
        repeats = options.get("allow_repeats", False)
        sampler = NegativeSampler(graph, val_edges, is_target, is_active, repeats)
        return EdgeSplit(
            options=options,
            source_graph=graph,
            graph=train_graph,
            example_count=train_edges.shape[1],
            metric_name="val_auc" if val_edges.size else None,
            train_edges=train_edges,
            val_pairs=np.hstack([val_edges, sampler.sample(val_edges.shape[1])]),
            negative_sampler=sampler,
            is_target=is_target,
            past_graph=train_graph,
            later_edges=later_edges,
        )


def list_edge_input_candidates(profile: DataProfile) -> list[Settings]:
    rgcn: Settings = {"model": "rgcn", "num_layers": 1}
    return [{"model": "gat"}] * profile.has_edge_features + [rgcn] * profile.has_edge_types


def _build_encoders(
    traces: list[Trace], x: Any, graph: Graph, settings: Settings
) -> list[losses.Encoder]:
    """One for training and one for validation."""
    if settings["batch_size"] is None:
        all_nodes = [np.arange(graph.num_nodes)] * 2
        shares_weights = traces[0].depth > 0 and not settings["weight_averaging"]
        training, validation = plan_full_batches(traces, x, graph, all_nodes, shares_weights)
        return [lambda nodes: (training(), nodes), lambda nodes: (validation(), nodes)]

    def encode_sample(trace: Trace, nodes: Array) -> tuple[Tensor, Array]:
        unique_nodes, rows = np.unique(nodes, return_inverse=True)
        z = plan(trace, x, graph, unique_nodes, get_fanout(settings, trace))()
        return z, rows.reshape(nodes.shape)

    return [partial(encode_sample, trace) for trace in traces]
