"""The result of a fit, and predicting with it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.sparse import issparse

from minigcn.autograd import Tensor, no_grad, sample_values
from minigcn.graph import Graph
from minigcn.graph.collection import join
from minigcn.graph.pieces import Piece
from minigcn.graph.signature import InputSignature
from minigcn.graph.warning import warn
from minigcn.kernels import Array, limit_threads
from minigcn.model.plan_cache import PlanCache, snapshot_state
from minigcn.planning import (
    BlockPlan,
    Trace,
    has_many_edges,
    load_rows,
    plan,
    plan_blocks,
    should_use_blocks,
)
from minigcn.planning.trace import Forward
from minigcn.preprocessing.preprocessor import Preprocessor, describe_node, describe_union_row
from minigcn.tasks.base import Task
from minigcn.tasks.known_labels import LabelCorrection
from minigcn.tasks.row_selection import list_graphs
from minigcn.training.batches import PREDICTION_BATCH_SIZE
from minigcn.training.custom import find_planning_obstacle
from minigcn.training.options import Settings
from minigcn.training.specs import get_spec
from minigcn.training.trainer import History


class FitReport(NamedTuple):
    history: History
    leaderboard: list[dict[str, Any]]
    notes: list[str]
    example_hashes: dict[str, Array] | None = None  # of the labelled "train" and "val" examples


class Backend(Protocol):
    fixed_graph: str | None  # the hash of any graph that is built in

    def compute(
        self, model: FittedModel, graph: Graph, output: str, rows: Array | None, **indices: Array
    ) -> Array:
        """One output, or those `rows` of it. `indices` holds any `Task.index_input`.

        For an ONNX file, it can also hold `known_labels`.
        """


class NumpyBackend:
    fixed_graph: str | None = None

    def compute(
        self, model: FittedModel, graph: Graph, output: str, rows: Array | None, **indices: Array
    ) -> Array:
        preprocessor = model.preprocessor
        x, graph = preprocessor.get_features(graph), preprocessor.transform_graph(graph)

        # A cached trace holds `forward`, which would form a reference cycle with `model.plans`.
        uncached_model = replace(model, plans=PlanCache())

        def forward(x: Tensor, graph: Graph) -> Tensor:
            return uncached_model.forward(x, graph, *indices.values())[output]

        with no_grad(), limit_threads(model.options["n_jobs"]):
            if not indices and model.hops is not None:
                key = model.task, preprocessor, output, issparse(x), x.dtype
                if rows is not None:
                    trace = _get_trace(model, key, forward, x)
                    targets, inverse_indices = np.unique(rows, return_inverse=True)
                    return np.asarray(plan(trace, x, graph, targets)().data[inverse_indices])
                if block_plan := _get_block_plan(model, key, forward, x, graph):
                    return block_plan(x, graph)
            outputs = np.asarray(forward(load_rows(x, slice(None)), graph).data)
            return outputs if rows is None else outputs[rows]


NUMPY_BACKEND = NumpyBackend()


def _get_trace(model: FittedModel, key: Hashable, forward: Forward, x: Any) -> Trace:
    """`key` holds all that `forward` and the format of `x` depend on, besides the network."""
    build_trace = partial(Trace, forward, x, edge_features=model.preprocessor.edge_width)
    return model.plans.get(snapshot_state(model.network), (Trace, key), build_trace)


def _get_block_plan(
    model: FittedModel, key: Hashable, forward: Forward, x: Any, graph: Graph
) -> BlockPlan | None:
    """Return None if `forward` should run eagerly. `key` is as for `_get_trace`."""
    settings, edge_width = model.settings, model.preprocessor.edge_width
    state = snapshot_state(model.network)
    if state is None:  # the plan cannot be cached, and only a large graph repays tracing
        width = settings["hidden_dim"] * get_spec(settings["model"]).memory_factor
        if not should_use_blocks(x, width):
            return None
    is_large = has_many_edges(graph)
    build_plan = partial(plan_blocks, forward, x, edge_width, is_large)
    return model.plans.get(state, (is_large, key), build_plan)


@dataclass(frozen=True, eq=False)
class FittedModel[TaskType: Task = Task]:
    """All that a fit learned. Only the weights of `network` can change.

    `predict` validates its input. The other methods need a graph that has passed
    `preprocessor.validate`.
    """

    task: TaskType
    options: Settings
    settings: Settings  # with the settings of any ensemble's networks under "members"
    preprocessor: Preprocessor
    network: Any  # a Module in eval mode, or None for an ONNX file
    best_epoch: int
    hops: int | None = None  # None if a custom network needs the whole graph
    obstacle: str | None = None  # the reason for that
    report: FitReport | None = None  # None for an ONNX file
    backend: Backend = NUMPY_BACKEND
    direct_path: Any = None  # the DirectPath of a model of molecules
    correction: LabelCorrection | None = None  # for known labels, in a model of nodes
    plans: PlanCache = field(default_factory=PlanCache, repr=False)

    @property
    def signature(self) -> InputSignature:
        return self.preprocessor.signature

    def forward(self, x: Tensor, graph: Graph, indices: Array | None = None) -> dict[str, Tensor]:
        """Every output on the tape, from unscaled features and a transformed graph."""
        scaled = self.preprocessor.node_scaler(x)
        blend = [partial(self.direct_path, x, indices)] if self.direct_path else []
        return self.task.compute_outputs(self.network, scaled, graph, indices, *blend)

    def predict(self, data: Any, output: str, nodes: Any = None) -> Array:
        """The named `output`, for each graph of a list, or for all or some `nodes` of a graph."""
        if self.task.is_graph_level:
            return self.predict_graphs(list_graphs(data), output, warns=True)
        data = self.preprocessor.validate(data)
        return self.predict_rows(data, output, None if nodes is None else data.select(nodes))

    def predict_rows(
        self, graph: Graph, output: str, rows: Array | None = None, **inputs: Array
    ) -> Array:
        if self.signature.usual_ranges:
            x, nodes = (graph.x, range(graph.num_nodes)) if rows is None else (graph.x[rows], rows)
            notes = self.preprocessor.describe_outliers(
                x, lambda i: describe_node(graph, nodes[i]), graph.feature_bounds
            )
            warn(notes)
        self.signature.warn_unseen_nodes(graph, not self.task.predicts_links)
        return check_finite(self.backend.compute(self, graph, output, rows, **inputs), output)

    def compute_logits(self, data: Any, rows: Array) -> Array:
        """For those `rows` of a list of graphs, or of a graph's nodes, with no warnings."""
        if self.task.is_graph_level:
            return self.predict_graphs([data[row] for row in rows], "logits", warns=False)
        return np.asarray(self.backend.compute(self, data, "logits", None)[rows])

    def get_cached[Value](self, graph: Graph, name: str, compute: Callable[[], Value]) -> Value:
        """A whole-graph result, which is cached until `graph` is collected or a weight changes."""
        state = {} if self.network is None else self.network.named_tensors()
        versions = [(tensor.version, sample_values(tensor)) for tensor in state.values()]
        cache = self.signature.get_cache(graph)
        if cache.get(name, (None, None))[0] != versions:
            cache[name] = versions, compute()
        value: Value = cache[name][1]
        return value

    def get_embeddings(self, graph: Graph) -> Array:
        return self.get_cached(graph, "embeddings", lambda: self.predict_rows(graph, "embeddings"))

    def get_node_groups(self, graph: Graph) -> Array | None:
        return self.get_cached(graph, "node groups", partial(self.task.find_node_groups, graph))

    def with_hop_count(self) -> Self:
        """With `hops` and `obstacle` found by tracing the network."""
        preprocessor, obstacle = self.preprocessor, None
        if callable(self.settings["model"]):
            encoder = self.task.get_encoder(self.network)
            obstacle = find_planning_obstacle(encoder, preprocessor.network_signature, False)

        def forward(x: Tensor, graph: Graph) -> Any:
            return self.task.compute_node_rows(self.network, preprocessor.node_scaler(x), graph)

        x = np.ones((1, self.signature.input_width), np.float32)
        trace = Trace(forward, x, obstacle, edge_features=preprocessor.edge_width)
        return replace(self, hops=trace.depth if trace.is_exact else None, obstacle=obstacle)

    def require_hops(self) -> int:
        if self.hops is None:
            raise ValueError(
                f"This network's predictions on a subgraph may be inexact, because "
                f"{self.obstacle or 'of how it reads the graph'}. Predict on the whole graph."
            )
        return self.hops

    def extract_piece(self, graph: Graph, nodes: Array, hops: int, padding: bool = False) -> Piece:
        return self.task.extract_piece(self.preprocessor, graph, nodes, hops, padding)

    def predict_graphs(self, graphs: Sequence[Graph], output: str, warns: bool) -> Array:
        def predict_batch(members: Sequence[Graph], offset: int) -> Array:
            union, batch = join(members)
            union = self.preprocessor.validate(union)
            if warns:
                describe_row = partial(describe_union_row, members, batch, offset)
                warn(
                    self.preprocessor.describe_outliers(union.x, describe_row, union.feature_bounds)
                )
            return self.backend.compute(self, union, output, None, batch=batch)

        size = PREDICTION_BATCH_SIZE
        if isinstance(graphs, Graph) or len(graphs) <= size:
            return check_finite(predict_batch(graphs, 0), output)
        batches = [predict_batch(graphs[i : i + size], i) for i in range(0, len(graphs), size)]
        return check_finite(np.vstack(batches), output)


def check_finite(values: Array, output: str) -> Array:
    """Otherwise argmax would decode a row of NaN as the first class."""
    if not (is_finite := np.isfinite(values)).all():
        count = np.count_nonzero(~is_finite.reshape(len(values), -1).all(axis=1))
        raise ValueError(
            f'The output "{output}" overflowed in {count:,} rows. Check the features and the '
            "edge weights for values far outside the training range."
        )
    return values
