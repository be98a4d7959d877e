"""Predicting a class, labels or numbers for each node."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.graph.collection import induce_subgraph
from minigcn.graph.signature import InputSignature, check_is_graph
from minigcn.graph.times import to_seconds
from minigcn.nn import BatchNorm, Linear, Module, ResSAGE
from minigcn.ops import concat
from minigcn.preprocessing.preprocessor import Preprocessor, compact_features, describe_node
from minigcn.preprocessing.scaling import is_bag_of_words
from minigcn.tasks import periods
from minigcn.tasks.base import Outputs, Tracer
from minigcn.tasks.supervised import LabelledData, Labels, LabelSplit, SupervisedTask
from minigcn.training import DataProfile, ModelSpec, Objective, Settings, is_auto
from minigcn.training.batches import build_node_batches
from minigcn.training.custom import compute_embeddings_and_logits
from minigcn.training.selection import Trial
from minigcn.training.specs import get_spec
from minigcn.training.subsampling import SAMPLE_LABEL_COUNT, expand_neighbourhood

SMALL_LABEL_COUNT = 500  # of training labels
# With this many labels in all, and for each feature and output, `ressage` is more accurate than
# `gcn`. On a large graph's sample, which has fewer labels, `gcn` could still win.
LARGE_LABEL_COUNT, LABELS_PER_WEIGHT = 4000, 100
LOW_BRANCHING_FACTOR = 12  # below it, even ten hops reach only a part of the graph
MAX_MUON_LAYER_COUNT = 8  # with Muon, a deeper network memorizes the labels before it generalizes
DEEPER_SETTINGS: Settings = {"num_layers": 10, "dropout": 0.2, "patience": 16}  # so Adam trains it
MIN_DEPTH_GAIN = 3  # in standard errors of the validation loss


@dataclass(frozen=True, eq=False, repr=False)
class NodeTask(SupervisedTask[LabelSplit]):
    # Whether the residual networks take large steps. They then overfit within tens of epochs, so
    # it needs early stopping, enough labels, a full batch, and features that suit the network.
    uses_short_schedule: bool = field(default=False, kw_only=True)
    has_words: bool = field(default=False, kw_only=True)
    # Whether model="appnp" learns its gates, which few labels would overfit.
    learns_hop_weights: bool = field(default=False, kw_only=True)

    estimator_names = "NodeClassifier", "NodeRegressor"
    has_correction = True

    @property
    def defaults(self) -> Settings:
        # More dropout would bias a regressor's predictions.
        return {"dropout": 0.1, "estimate": "auto"} if self.is_regression else {}

    def split_data(self, options: Settings, data: LabelledData) -> tuple[Self, LabelSplit]:
        check_is_graph(graph := data.inputs)
        describe = partial(describe_node, graph)
        task, split = self._split_labels(options, graph, data.align(), describe)
        split = task._remove_future(split) if split.time_filter else split
        has_many_labels = split.example_count >= SMALL_LABEL_COUNT
        task = replace(task, learns_hop_weights=has_many_labels and options["model"] == "appnp")
        is_short = (
            has_many_labels
            and split.metric_name is not None
            and not _uses_batches(options)
            and graph.x is not None
        )
        has_words = is_short and is_bag_of_words(compact_features(split.source_graph.x))
        return replace(task, uses_short_schedule=is_short, has_words=has_words), split

    def _remove_future(self, split: LabelSplit) -> LabelSplit:
        """Without the nodes and edges after the last label, those cannot affect the fit."""
        (train, val, codes, weights), graph = split.labels, split.graph
        assert graph.node_time is not None and split.is_training_period is not None
        end = float(to_seconds(graph.node_time[np.concatenate([train, val])]).max())
        if graph.x is None:  # the later nodes need vectors too
            graph = periods.remove_later_edges(graph, end)
            return replace(split, source_graph=graph, graph=graph, inputs=graph)
        nodes = np.flatnonzero(periods.find_nodes_until(graph, end))
        graph = periods.take_period(graph, end)
        train, val = np.searchsorted(nodes, train), np.searchsorted(nodes, val)
        fields = self._get_label_fields(Labels(train, val, codes[nodes], weights[nodes]))
        fields["is_training_period"] = split.is_training_period[nodes]
        return replace(split, source_graph=graph, graph=graph, inputs=graph, **fields)

    def list_candidates(self, profile: DataProfile, options: Settings) -> list[Settings]:
        """Edge features and types may be uninformative, so models that ignore them stay in."""
        uses_batches = _uses_batches(options)
        plain = _list_plain_candidates(profile, uses_batches, self.target.width)
        gine: Settings = {"model": "gine"} | ({"num_layers": 1} if uses_batches else {})
        if profile.has_edge_types:
            rgcn: Settings = {"model": "rgcn"}
            typed = [*[rgcn] * (not uses_batches), rgcn | {"num_layers": 2}, gine]
            resrgcn: Settings = {"model": "resrgcn"}
            untyped: Settings = {"model": "gcn"} if profile.feature_kind == "words" else plain[0]
            return [*typed, *[resrgcn] * (profile.feature_kind == "measurements"), untyped]
        return [gine, *plain] if profile.has_edge_features else plain

    def list_follow_ups(self, ranking: list[Trial], split: LabelSplit) -> list[Settings]:
        """A deeper network, if more layers lowered the loss by more than chance would.

        Real errors have heavy tails. The mean of n squared errors from a Laplace distribution has
        a relative standard error of √(5 / n).
        """
        if len(ranking) < 2 or not ranking[0].trainer.objective.muon_matrices:
            return []
        best, second = ranking[:2]
        if best.spec is not second.spec or (
            best.settings["num_layers"] <= second.settings["num_layers"]
        ):
            return []
        loss, second_loss = (min(trial.trainer.history["val_loss"]) for trial in (best, second))
        standard_error = second_loss * math.sqrt(5 / len(split.labels.val))
        changes = {name: v for name, v in DEEPER_SETTINGS.items() if is_auto(split.options[name])}
        return [best.overrides | changes] * (second_loss - loss > MIN_DEPTH_GAIN * standard_error)

    def subsample(self, split: LabelSplit, preprocessor: Preprocessor) -> LabelSplit:
        if split.graph.x is None:  # a node's vector needs nearby labels, which a sample lacks
            return split
        train, val, codes, weights = self._subsample_labels(split.labels, SAMPLE_LABEL_COUNT)
        nodes = expand_neighbourhood(split.graph, np.concatenate([train, val]))
        train, val = np.split(np.arange(len(train) + len(val)), [len(train)])
        fields = self._get_label_fields(Labels(train, val, codes[nodes], weights[nodes]))
        return replace(split, graph=induce_subgraph(split.graph, nodes), nodes=nodes, **fields)

    def get_defaults(
        self, spec: ModelSpec, options: Settings, signature: InputSignature
    ) -> Settings:
        defaults = self._get_short_schedule(spec) | self.defaults
        return defaults | ({"alpha": "learned"} if self.learns_hop_weights else {})

    def _get_short_schedule(self, spec: ModelSpec) -> Settings:
        is_suitable = spec.suits_words or not self.has_words
        return spec.short_schedule if self.uses_short_schedule and is_suitable else {}

    def build_model(self, spec: ModelSpec, settings: Settings, signature: InputSignature) -> Module:
        return spec.build_network(settings, signature, self.target.width)

    def build_objective(
        self, split: LabelSplit, network: Any, settings: Settings, x: Any, trace: Tracer
    ) -> Objective:
        matrices = []
        if is_short := bool(self._get_short_schedule(get_spec(settings["model"]))):
            for norm in network.norms:  # a moving average would lag, and a full batch is exact
                if isinstance(norm, BatchNorm):
                    norm.momentum = 1.0
            if settings["num_layers"] <= MAX_MUON_LAYER_COUNT:
                matrices = _list_hidden_matrices(network)
        traces, node_sets = (trace(True), trace(False)), (split.labels.train, split.labels.val)
        # Words fit the training rows too closely for their statistics to hold on other rows.
        is_partial = is_short and not self.has_words
        batches = build_node_batches(traces, x, split.graph, node_sets, settings, is_partial)
        return self._build_objective(split, *batches)._replace(muon_matrices=matrices)

    def compute_outputs(self, network: Any, x: Tensor, graph: Graph, indices: Any) -> Outputs:
        embeddings, logits = compute_embeddings_and_logits(network, x, graph)
        return {**self.target.compute_outputs(logits), "embeddings": embeddings}

    def compute_node_rows(self, network: Any, x: Tensor, graph: Graph) -> Tensor:
        return concat(compute_embeddings_and_logits(network, x, graph))

    def get_encoder(self, network: Module) -> Module:
        return network


def _uses_batches(options: Settings) -> bool:
    return isinstance(options["batch_size"], Integral)


def _list_hidden_matrices(network: ResSAGE) -> list[Tensor]:
    modules = [module for layer in network.inner + network.outer for module in layer.modules()]
    return [module.weight for module in modules if isinstance(module, Linear)]


def _list_plain_candidates(
    profile: DataProfile, uses_batches: bool, output_count: int
) -> list[Settings]:
    """Few labels need the strong prior of homophily, and more can fit a more flexible model.

    A mini-batch grows with each hop, so with `uses_batches` no model has more than two.
    """
    names = "gcn", "appnp", "sage", "mlp", "ressage", "resmlp", "structure"
    candidates: list[Settings] = [{"model": name} for name in names]
    gcn, appnp, sage, mlp, ressage, resmlp, structure = candidates
    shallow: Settings = {"num_layers": 1}
    has_few_labels = profile.example_count < SMALL_LABEL_COUNT
    if profile.feature_kind == "none":
        return [gcn, structure | shallow] if uses_batches else [gcn, appnp, structure]
    if profile.feature_kind == "words":
        if uses_batches:
            return [gcn, sage, mlp]
        if has_few_labels:
            return [gcn, appnp, appnp | {"dropout": 0.8}, sage, mlp]
        wordsage: Settings = {"model": "wordsage"}
        regularized = wordsage | {"input_dropout": 0.9}  # for uninformative words
        return [sage, appnp, wordsage, regularized]
    if uses_batches:
        return [gcn, sage, ressage | shallow, resmlp]
    if has_few_labels:
        return [gcn, appnp, sage, ressage, resmlp]
    needs_depth = 0 < profile.branching_factor < LOW_BRANCHING_FACTOR
    deep = ressage | {"num_layers": 8, "patience": 16}
    gcn_limit = max(LARGE_LABEL_COUNT, LABELS_PER_WEIGHT * profile.feature_count * output_count)
    return [
        ressage | {"num_layers": 3},
        *[deep] * needs_depth,
        resmlp,
        resmlp | {"norm": "batch"},
        *[gcn] * (profile.example_count < gcn_limit),
    ]
