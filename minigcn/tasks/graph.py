"""Predicting a class, labels or numbers for each of many graphs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.errors import InputError, OptionName
from minigcn.graph import Graph
from minigcn.graph.collection import join, unbatch
from minigcn.graph.signature import InputSignature, decode_schema
from minigcn.kernels import Array
from minigcn.nn import Linear, Module, ResSAGE
from minigcn.nn.heads import GraphReadout, ReadoutEnsemble
from minigcn.ops.norms import MOMENTUM
from minigcn.planning import RowsFunction, Trace, load_rows, plan
from minigcn.preprocessing.preprocessor import Preprocessor, describe_union_row
from minigcn.randomness import get_generator
from minigcn.tasks.base import Outputs, Tracer
from minigcn.tasks.row_selection import list_graphs
from minigcn.tasks.supervised import LabelledData, LabelSplit, SupervisedTask
from minigcn.training import DataProfile, ModelSpec, Objective, Settings, is_auto
from minigcn.training.batches import PREDICTION_BATCH_SIZE, Batches, split_batches
from minigcn.training.custom import check_graph_independence
from minigcn.training.subsampling import SAMPLE_LABEL_COUNT, SAMPLE_NODE_COUNT

MIN_SELECTION_GRAPH_COUNT = 300  # in training; with fewer, validation cannot rank the models
MIN_SAMPLE_REDUCTION = 3  # the ratio of the training graphs to a sample that is worth taking
MIN_DROPOUT_COLUMN_COUNT = 20  # with fewer features, none is redundant enough to drop
DEFAULTS: Settings = {
    "pooling": "sum",
    "num_layers": 3,
    "dropout": 0.5,
    "input_dropout": 0.0,
    "weight_decay": 1e-3,
    "lr": 0.005,
    "batch_size": 64,
    "max_epochs": 300,
}
MUON_DEFAULTS: Settings = {"lr": 0.004, "weight_averaging": 0.97, "patience": 15}  # for `gine`
DIRECT_PATH_PATIENCE = 10  # with Muon, since the network then gives only a part of the logits
MAX_DIRECT_WIDTH = 500  # descriptors and features of the graphs table; more are words of a text


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GraphSplit(LabelSplit):
    batch: Array  # for each node of `graph`, the union of `inputs`, the index of its graph


@dataclass(frozen=True, eq=False, repr=False)
class GraphTask(SupervisedTask[GraphSplit]):
    # Muon overfits within tens of epochs, so it needs early stopping and enough graphs. Without
    # edge features or types, one network from it can be worse than the mean of three from Adam.
    allows_muon: bool = field(default=False, kw_only=True)  # which matters only in training
    # How many leading columns of `x` a new `DirectPath` takes, or 0 to fit none.
    direct_width: int = field(default=0, kw_only=True)

    estimator_names = "GraphClassifier", "GraphRegressor"
    index_input = "batch"
    is_graph_level = True
    option_names = "hidden_dim", "dropout"

    @property
    def defaults(self) -> Settings:
        regression = {"dropout": 0.0, "weight_decay": 1e-4, "estimate": "auto"}
        return DEFAULTS | regression if self.is_regression else DEFAULTS

    def split_data(self, options: Settings, data: LabelledData) -> tuple[Self, GraphSplit]:
        union, batch = join(list_graphs(data.inputs))
        if (size := options["batch_size"]) in (1, 2):
            option = OptionName("batch_size")
            raise InputError(t"{option} is {size}, but batch normalization needs 3 or more.")
        task, split = self._split_labels(options, union, data.align(), "graph {}".format, batch)
        has_enough_graphs = split.example_count >= MIN_SELECTION_GRAPH_COUNT
        has_edge_inputs = union.edge_attr is not None or union.edge_type is not None
        allows_muon = has_enough_graphs and has_edge_inputs and bool(split.metric_name)
        task = replace(
            task, allows_muon=allows_muon, direct_width=_count_direct_columns(union, options)
        )
        return task, GraphSplit(**vars(split), batch=batch)

    def describe_row(self, split: GraphSplit, row: int) -> str:
        return describe_union_row(split.inputs, split.batch, 0, row)

    def list_candidates(self, profile: DataProfile, options: Settings) -> list[Settings]:
        gine, gcn, resgcn = ({"model": name} for name in ("gine", "gcn", "resgcn"))
        has_edge_inputs = profile.has_edge_features or profile.has_edge_types
        if profile.example_count < MIN_SELECTION_GRAPH_COUNT or self.direct_width:
            return [gine if has_edge_inputs else gcn]
        others = [gcn] if has_edge_inputs else [gcn, resgcn | {"pooling": "max"}]
        return [gine, gine | {"pooling": "max"}, *others]

    def subsample(self, split: GraphSplit, preprocessor: Preprocessor) -> GraphSplit:
        count = int(SAMPLE_NODE_COUNT / (len(split.batch) / len(split.inputs)))
        count = min(max(count, MIN_SELECTION_GRAPH_COUNT), SAMPLE_LABEL_COUNT)
        if self.allows_muon and split.example_count < MIN_SAMPLE_REDUCTION * count:
            return split  # the candidates on it cost no more than a sample and then the winner
        sample = self._subsample_labels(split.labels, count)
        return replace(split, **self._get_label_fields(sample))

    def get_node_vectors_option(self, spec: ModelSpec, options: Settings) -> Any:
        return False

    def get_defaults(
        self, spec: ModelSpec, options: Settings, signature: InputSignature
    ) -> Settings:
        is_narrow = (signature.num_features or 0) < MIN_DROPOUT_COLUMN_COUNT
        defaults = self.defaults | spec.graph_defaults
        if self.allows_muon and spec.name == "gine" and not spec.is_custom:
            defaults |= MUON_DEFAULTS
            defaults |= {"patience": DIRECT_PATH_PATIENCE} if self.direct_width else {}
        return defaults | ({"feature_dropout": 0.0} if is_narrow else {})

    def build_model(self, spec: ModelSpec, settings: Settings, signature: InputSignature) -> Module:
        width, pooling, dropout = (settings[k] for k in ("hidden_dim", "pooling", "dropout"))
        encoder = spec.build_network(settings | {"dropout": 0.0}, signature, width)
        if spec.is_custom:
            check_graph_independence(encoder, signature)
        if isinstance(encoder, ResSAGE):  # its last layer starts at 0, where ReLU has no gradient
            encoder.last = Linear(width, width, settings["use_bias"])
        uses_degrees = signature.num_features is None
        return GraphReadout(encoder, width, self.target.width, pooling, dropout, uses_degrees)

    def build_objective(
        self, split: GraphSplit, network: Any, settings: Settings, x: Any, trace: Tracer
    ) -> Objective:
        training = _plan_batches(split, network, x, trace(True), settings["batch_size"], True)
        validation = _plan_batches(split, network, x, trace(False), PREDICTION_BATCH_SIZE, False)
        objective, encoder = self._build_objective(split, training, validation), network.network
        if not (self.allows_muon and settings["model"] == "gine"):
            return objective
        layers = [linear for layer in encoder.inner for linear in (layer.own, layer.neighbours)]
        return objective._replace(muon_matrices=[layer.weight for layer in layers + encoder.outer])

    def build_ensemble(self, networks: list[Any]) -> Module:
        return ReadoutEnsemble(networks)

    def compute_outputs(
        self,
        network: Any,
        x: Tensor,
        graph: Graph,
        indices: Any,
        blend_logits: Callable[[Tensor], Tensor] = lambda logits: logits,
    ) -> Outputs:
        embeddings, logits = network.pool_graphs(network(x, graph), indices)
        return {**self.target.compute_outputs(blend_logits(logits)), "embeddings": embeddings}


def _count_direct_columns(union: Graph, options: Settings) -> int:
    """Only the default model of molecules has a direct path. A named network is fitted alone."""
    if not (is_auto(options["model"]) and union.encoding):
        return 0
    schema = decode_schema(union.encoding)
    if count := schema.direct_column_counts[0]:
        count += sum(spec.encoder.width for spec in schema.get_user_graph_features())
    return count if count <= MAX_DIRECT_WIDTH else 0


def _plan_batches(
    split: GraphSplit, network: Any, x: Any, trace: Trace, batch_size: int | None, training: bool
) -> Batches:
    """The batches are drawn and planned once. Only their order changes from epoch to epoch."""
    graphs = unbatch(split.graph, split.batch) if trace.obstacle else []
    sizes = np.bincount(split.batch)
    starts = np.cumsum(sizes) - sizes
    order = get_generator().permutation(split.labels.train) if training else split.labels.val
    plans = []
    for members in split_batches(order, batch_size):
        batch = np.repeat(np.arange(len(members)), sizes[members])
        offsets = starts[members] - np.cumsum(sizes[members]) + sizes[members]
        nodes = np.arange(len(batch)) + offsets[batch]
        if trace.obstacle:  # it runs unplanned, on the union of the batch's graphs
            union, _ = join([graphs[member] for member in members])
            compute_rows: RowsFunction = partial(trace.forward, load_rows(x, nodes), union)
        else:
            compute_rows = plan(trace, x, split.graph, nodes, fanout=())
        plans.append((members, batch, compute_rows))

    if training:  # with few batches, the running statistics would lag by many epochs
        network.norm.momentum = max(MOMENTUM, 1 / len(plans))

    def iterate_batches() -> Iterator[tuple[Array, Tensor]]:
        network.train(training)
        for index in get_generator().permutation(len(plans)) if training else range(len(plans)):
            members, batch, compute_rows = plans[index]
            yield members, network.pool_graphs(compute_rows(), batch)[1]

    return iterate_batches
