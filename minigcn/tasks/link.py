"""Predicting edges."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, no_grad
from minigcn.errors import InputError, Message, Option
from minigcn.graph import Graph, link_heuristics
from minigcn.graph.fit_record import hash_edges
from minigcn.graph.holdout import (
    LATEST_FRACTION,
    MIN_EDGE_COUNT,
    Holdout,
    drop_trained_pairs,
    find_edges,
    find_latest_edges,
    has_time_order,
)
from minigcn.graph.identity import hash_pairs
from minigcn.graph.node_selection import positions, transpose_frame
from minigcn.graph.pairs import (
    check_pairs,
    filter_edges,
    get_unique_edges,
    orient_pairs,
    remove_edges,
)
from minigcn.graph.pieces import Piece
from minigcn.graph.signature import InputSignature, check_is_graph
from minigcn.kernels import Array
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.randomness import get_generator
from minigcn.tasks.base import LogitFunction, Outputs
from minigcn.tasks.linking import bipartite, reconstruction
from minigcn.tasks.linking.history import HistoryLayout
from minigcn.tasks.linking.history_scorer import HistoryScorer, NetworkScores, fit_history_scorer
from minigcn.tasks.linking.node_types import LinkTypes
from minigcn.tasks.linking.ranker import Ranker
from minigcn.tasks.linking.reconstruction import EdgeSplit
from minigcn.tasks.linking.scorer import LinkScorer
from minigcn.tasks.linking.validation import MAX_PAIR_COUNT, RankingValidator, fit_scorer
from minigcn.training import DataProfile, ModelSpec, Settings, is_auto
from minigcn.training.subsampling import LARGE_NODE_COUNT

RANKING_DEFAULTS: Settings = {
    "lr": 0.05,
    "input_dropout": 0.4,
    "weight_decay": 0.2,
    "weight_averaging": 0.9,
    "patience": 20,
}
MIN_RECALIBRATION_COUNT = 200  # with fewer validation edges, a warm start keeps the scorer
MAX_CANDIDATES_FOR_DROPOUT = 20_000  # with more, dropout slows training too much
MAX_CANDIDATES_FOR_FULL_WIDTH = 100_000  # with more, so does the default hidden_dim


@dataclass(frozen=True, eq=False)
class LinkTask(reconstruction.ReconstructionTask):
    scorer: LinkScorer | None = None  # None in a file of version 1 or 2: the network's logits serve
    known_targets: list[str] | None = None  # if bipartite, the ids of the targets without a type
    link_types: LinkTypes | None = None  # if the nodes have types
    history: HistoryScorer | None = None  # if the edges have times
    candidate_count: int = 1  # of possible targets in training
    is_temporal: bool = False  # whether the fit will give a `history`

    index_input = "pairs"
    predicts_links = True
    estimator_name = "LinkPredictor"

    def split_data(
        self,
        options: Settings,
        graph: Graph,
        val_pairs: Any,
        full_graph: Graph | None = None,
        val_mask: Array | None = None,
    ) -> tuple[Self, EdgeSplit]:
        """`full_graph` also has any test edges, which can reveal the sides of more nodes.

        For a graph with times, `val_mask` can select the validation edges.
        """
        check_is_graph(graph)
        if np.ndim(transpose_frame(val_pairs)) == 1:
            raise ValueError("LinkPredictor takes edges, and no labels. Use NodeClassifier.")
        full_graph, held_out = full_graph or graph, None
        two_sided = options["two_sided"]
        if self.fit_record:
            self._check_warm_start(full_graph, two_sided)
            two_sided = self.is_bipartite
        known_targets, notes = _fit_sides(full_graph, two_sided)
        task = replace(self, known_targets=known_targets, link_types=LinkTypes.fit(full_graph))
        task = replace(task, is_temporal=has_time_order(full_graph))
        task = task._match_record(full_graph, task.is_temporal)
        if graph.edge_time is not None and not task.is_temporal:
            notes += ("The edges have under three distinct times, so those are not used.",)
        if val_pairs is not None:
            held_out = task._hold_out_pairs(options, graph, val_pairs)
        elif val_mask is not None:
            if task.fit_record:
                val_mask = val_mask & task.fit_record.find_later_edges(graph)
            held_out = Holdout.by_time(graph, val_mask, options["allow_repeats"])
        split = task._split_edges(options, graph, held_out, task.find_targets(graph))
        split = task._record_edges(split, task.is_temporal)
        if (record := task.fit_record) and not record.is_comparable(split.example_hashes["train"]):
            # The earlier fit may have trained on the held-out edges too.
            hashes = [hash_edges(full_graph, task.is_temporal)]
            if val_pairs is not None:
                hashes.append(hash_pairs(graph, check_pairs(val_pairs, graph, "val_pairs")))
            split.example_hashes["train"] = np.concatenate(hashes)
        needs_refit = val_pairs is None and split.graph is not graph
        task = replace(task, candidate_count=len(split.candidates))
        return task, replace(split, notes=notes, needs_refit=needs_refit)

    def uses_validation_share(self, *data: Any) -> bool:
        _, val_pairs, _, val_mask, *_ = *data, None, None
        return val_pairs is None and val_mask is None

    def transform_split(self, split: EdgeSplit, preprocessor: Preprocessor) -> EdgeSplit:
        split = super().transform_split(split, preprocessor)
        if not split.val_pairs.size:
            return split
        graph, is_bipartite = split.graph, self.is_bipartite
        validator = RankingValidator(graph, split.val_pairs, split.candidates, is_bipartite)
        return replace(split, validator=validator, metric_name="val_ranking")

    def list_candidates(self, profile: DataProfile, options: Settings) -> list[Settings]:
        lightgcn: Settings = {"model": "lightgcn"}
        is_featureless = profile.feature_kind == "none"
        # A sample of a large graph cannot show what the node vectors would learn.
        if profile.node_count > LARGE_NODE_COUNT and (is_featureless or self.is_bipartite):
            return [lightgcn | {"node_vectors": True}]
        edge_models = reconstruction.list_edge_input_candidates(profile)
        if is_featureless and self.is_temporal and self.is_bipartite:
            return [lightgcn, *edge_models]  # sgc would take most of the time, and rank worse
        if is_featureless:
            return [lightgcn, {"model": "sgc"}, *edge_models]
        return [lightgcn | {"node_vectors": True}, *super().list_candidates(profile, options)]

    def get_node_vectors_option(self, spec: ModelSpec, options: Settings) -> Any:
        return spec.is_recommender if is_auto(options["node_vectors"]) else options["node_vectors"]

    def get_defaults(
        self, spec: ModelSpec, options: Settings, signature: InputSignature
    ) -> Settings:
        loss = options["loss"]
        if is_auto(loss):
            loss = "ranking" if spec.is_recommender else "pairs"
        # With more candidates, a lower temperature concentrates on the hardest negatives.
        temperature = float(np.clip(0.2 * (4500 / self.candidate_count) ** 0.4, 0.1, 0.25))
        defaults = self.defaults | {"loss": loss, "temperature": temperature}
        if loss == "ranking":
            defaults |= RANKING_DEFAULTS
            if self.candidate_count > MAX_CANDIDATES_FOR_DROPOUT:
                defaults["input_dropout"] = 0.0
            if self.candidate_count > MAX_CANDIDATES_FOR_FULL_WIDTH:
                defaults["hidden_dim"] = 64
        return defaults

    def calibrate(
        self, split: EdgeSplit, preprocessor: Preprocessor, network: Any, predict: LogitFunction
    ) -> tuple[Self, list[str]]:
        graph, pairs, signature = split.graph, split.val_pairs, preprocessor.signature
        if self.fit_record and pairs.shape[1] < 2 * MIN_RECALIBRATION_COUNT:
            return self, []
        if not pairs.size:  # the training edges still give the scale of the products
            edges = get_generator().permutation(split.train_edges, axis=1)[:, :MAX_PAIR_COUNT]
            pairs = np.hstack([edges, split.negative_sampler.sample(edges.shape[1])])

        def embed(x: Any, graph: Graph) -> Array:
            with no_grad():
                return np.asarray(network(preprocessor.node_scaler(Tensor(x)), graph).data)

        x, cold_z = signature.build_features(graph), None
        z = embed(x, graph)
        if graph.x is not None:  # embed each node as a new one, with no edges and no vector
            x = x.multiply(np.arange(x.shape[1]) < x.shape[1] - signature.num_vectors)
            no_edges = filter_edges(graph, np.zeros(graph.edge_index.shape[1], bool))
            cold_z = embed(x.tocsr(), no_edges)
        task = replace(self, scorer=fit_scorer(graph, pairs, self.is_bipartite, z, cold_z))
        return task._fit_history(split, pairs, z) if self.is_temporal else task, []

    def _fit_history(self, split: EdgeSplit, pairs: Array, z: Array) -> Self:
        graph, past, scorer, edges = split.graph, split.past_graph, self.scorer, split.later_edges
        assert scorer and edges is not None
        degrees = link_heuristics.get_out_degrees(graph), graph.degrees
        left, right = (f.data for f in scorer.compute_factors(Tensor(z), degrees, graph.directed))
        network = NetworkScores(
            lambda sources, targets: Ranker(
                left, right, targets, None, scorer, graph
            ).compute_scores(sources),
            lambda pairs: self.compute_logits(None, Tensor(z), degrees, pairs, graph, pairs).data,
        )
        if edges.size:
            sample = get_generator().permutation(edges, axis=1)[:, :MAX_PAIR_COUNT]
            sample = orient_pairs(sample, split.is_target)
            pairs = np.hstack([sample, split.negative_sampler.sample_matched(sample)])
        is_directed = graph.directed and not self.is_bipartite
        repeats = bool(split.options["allow_repeats"])
        layout = HistoryLayout(past.edge_index.shape[1], self.is_bipartite, is_directed, repeats)
        history, weight = fit_history_scorer(
            past, layout, split.is_target, edges, pairs, network, self.history
        )
        scorer = scorer.scale(weight, layout.is_symmetric)
        left, right = (f.data for f in scorer.compute_factors(Tensor(z), degrees, graph.directed))
        mean_logit = history.compute_mean_logit(past, left, right, split.is_target)
        return replace(self, scorer=scorer, history=replace(history, mean_logit=mean_logit))

    def refit(self, graph: Graph) -> Self:
        if self.history is None:
            return self
        return replace(self, history=self.history.refit(graph, self.find_targets(graph)))

    def split_for_refit(self, graph: Graph, options: Settings) -> EdgeSplit:
        split = self._split_edges(options, graph, Holdout(graph), self.find_targets(graph))
        return self._record_edges(split, self.history is not None)

    def keep_absent_nodes(self, earlier: Self, signature: InputSignature, graph: Graph) -> Self:
        targets, types = self.known_targets, self.link_types
        if targets and earlier.known_targets:
            present = set(map(str, graph.node_ids or range(graph.num_nodes)))
            targets = targets + [node for node in earlier.known_targets if node not in present]
        types = types and types.reindex_nodes(earlier.link_types, signature, graph)
        return replace(self, known_targets=targets, link_types=types)

    def compute_outputs(self, network: Any, x: Tensor, graph: Graph, indices: Any) -> Outputs:
        z = network(x, graph)
        if indices is None:
            return {"embeddings": z}
        in_degrees = ops.degrees(graph)
        degrees = ops.out_degrees(graph) if graph.directed else in_degrees, in_degrees
        logits = self.compute_logits(network, z, degrees, indices, graph, indices)
        return {"logits": logits, "probabilities": ops.sigmoid(logits), "embeddings": z}

    def compute_logits(
        self, network: Any, z: Tensor, degrees: Any, rows: Array, graph: Graph, pairs: Array
    ) -> Tensor:
        """For `pairs` of `graph`, whose ends are those `rows` of `z` and of both `degrees`."""
        if self.scorer is None:
            return network.compute_logits(z, rows)  # type: ignore[no-any-return]
        logits = self.scorer.compute_products(z, degrees, graph.directed, rows)
        if self.scorer.uses_shared_neighbours:
            logits = logits + self.scorer.score_shared(ops.shared_neighbours(graph, pairs))
        return logits

    @property
    def is_bipartite(self) -> bool:
        return self.known_targets is not None

    def find_targets(self, graph: Graph) -> Array | None:
        """A mask of the target nodes, if the model is bipartite."""
        sides = self.find_sides(graph)
        return None if sides is None else sides > 0

    def find_sides(self, graph: Graph) -> Array | None:
        known = self.known_targets
        return None if known is None else bipartite.find_sides(graph, known)

    def find_node_groups(self, graph: Graph) -> Array | None:
        return self.find_targets(graph) if self.is_bipartite else super().find_node_groups(graph)

    def extract_piece(
        self, preprocessor: Preprocessor, graph: Graph, nodes: Array, hops: int, padding: bool
    ) -> Piece:
        if self.history:
            raise ValueError(
                "This model ranks each edge's time among those of all edges, so a piece would "
                "give other scores. Predict on the whole graph."
            )
        if padding and self.is_bipartite:
            # Padding nodes would have no side. One more hop of real nodes preserves the degrees.
            piece = self.extract_piece(preprocessor, graph, nodes, max(hops, 1) + 1, False)
            return piece._replace(graph=piece.graph.replace(outside=None))
        if self.scorer is None or not graph.directed:
            return super().extract_piece(preprocessor, graph, nodes, max(hops, 1), padding)
        # The scorer also needs the successors of `nodes`.
        successors = link_heuristics.get_out_neighbours(
            preprocessor.transform_graph(graph), nodes
        ).indices
        piece = super().extract_piece(preprocessor, graph, np.r_[nodes, successors], hops, padding)
        return piece._replace(targets=positions(piece.targets[: len(nodes)]))

    def to_json(self) -> dict[str, Any]:
        parts = {
            "link_scorer": self.scorer,
            "link_types": self.link_types,
            "link_history": self.history,
        }
        stored = {key: part and part.to_json() for key, part in parts.items()}
        return stored | {"known_targets": self.known_targets}

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> Self:
        scorer, types, history = (header[f"link_{key}"] for key in ("scorer", "types", "history"))
        return cls(
            scorer and LinkScorer.from_json(scorer),
            header["known_targets"],
            types and LinkTypes.from_json(types),
            history and HistoryScorer.from_json(history),
        )

    def _hold_out(self, options: Settings, graph: Graph) -> Holdout:
        if not self.is_temporal:
            return super()._hold_out(options, graph)
        fraction = options["validation_share"]
        fraction = LATEST_FRACTION if is_auto(fraction) else fraction
        is_later = find_latest_edges(graph, fraction, self.fit_record)
        return Holdout.by_time(graph, is_later, options["allow_repeats"])

    def _hold_out_pairs(self, options: Settings, graph: Graph, val_pairs: Any) -> Holdout:
        pairs = check_pairs(val_pairs, graph, "val_pairs")
        if self.is_temporal and options["allow_repeats"] and find_edges(graph, pairs).any():
            raise ValueError(
                "Some of val_pairs are edges of the graph, so with allow_repeats they could be "
                "those edges or later repeats. Omit val_pairs, to validate on the latest edges."
            )
        remaining = remove_edges(graph, pairs)
        if self.fit_record:
            pairs = drop_trained_pairs(self.fit_record, graph, pairs, self.is_temporal)
        return Holdout(remaining, pairs, pairs if self.is_temporal else None)

    def _check_warm_start(self, graph: Graph, two_sided: Any) -> None:
        advice = t"Match that, or fit without {Option('warm_start')}."
        if not is_auto(two_sided) and two_sided != self.is_bipartite:
            raise InputError(
                t"The earlier model has {Option('two_sided', self.is_bipartite)}. {advice}"
            )
        if has_time_order(graph) != bool(self.history):
            edges = "edges with times" if self.history else "edges without times"
            raise InputError(t"The earlier model was trained on {edges}. {advice}")

    def _get_edge_fraction(self, options: Settings, graph: Graph) -> float:
        """A small graph holds out up to a fifth, since the scorer needs validation edges."""
        fraction, count = self.get_validation_fraction(options), get_unique_edges(graph).shape[1]
        if is_auto(options["validation_share"]) and count >= 5 * MIN_EDGE_COUNT:
            return max(fraction, (MIN_EDGE_COUNT + 0.25) / count)  # safe from rounding
        return fraction


def _fit_sides(graph: Graph, two_sided: Any) -> tuple[list[str] | None, tuple[str, ...]]:
    """The value of `LinkTask.known_targets`, and notes."""
    if not (bipartite.infer_is_bipartite(graph) if is_auto(two_sided) else two_sided):
        return None, ()
    if bipartite.get_typed_targets(graph) is not None:
        return [], ()
    note = Message(
        t"No node is both a source and a target, so the graph is two-sided, and suggestions come "
        t"from the other side. If that is wrong, pass {Option('two_sided', False)}."
    )
    ids = graph.node_ids or range(graph.num_nodes)
    targets = [str(ids[node]) for node in np.flatnonzero(bipartite.find_sides(graph, []) > 0)]
    return targets, (note,) if is_auto(two_sided) else ()
