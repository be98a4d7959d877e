"""Embeddings without labels: Deep Graph Infomax, or without features edge reconstruction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature, check_is_graph
from minigcn.kernels import Array, gather
from minigcn.nn import Module
from minigcn.nn.heads import Infomax
from minigcn.planning import Trace, make_planner
from minigcn.randomness import get_generator
from minigcn.tasks.base import Outputs, Tracer
from minigcn.tasks.linking.reconstruction import ReconstructionTask
from minigcn.training import ModelSpec, Objective, Settings, Split
from minigcn.training.batches import get_fanout, split_batches
from minigcn.training.memory import check_full_batch

INFOMAX_DEFAULTS: Settings = {
    "hidden_dim": 512,
    "hops": 1,
    "lr": 0.001,
    "max_epochs": 100,
    "weight_decay": 0.0,
    "input_dropout": 0.3,
    "dropout": 0.0,
}


@dataclass(frozen=True, eq=False)
class EmbeddingTask(ReconstructionTask):
    uses_infomax: bool = False

    estimator_name = "NodeEmbedder"

    @property
    def defaults(self) -> Settings:
        return INFOMAX_DEFAULTS if self.uses_infomax else super().defaults

    def split_data(self, options: Settings, graph: Graph) -> tuple[Self, Any]:
        check_is_graph(graph)
        task = replace(self, uses_infomax=graph.x is not None)
        if task.uses_infomax:
            return task, Split(options, graph, graph, graph.num_nodes)
        task = task._match_record(graph)
        return task, task._record_edges(task._split_edges(options, graph, None, None))

    def uses_validation_share(self, *data: Any) -> bool:
        return not self.uses_infomax

    def build_model(self, spec: ModelSpec, settings: Settings, signature: InputSignature) -> Module:
        if not self.uses_infomax:
            return super().build_model(spec, settings, signature)
        width = settings["hidden_dim"]
        return Infomax(spec.build_network(settings, signature, width), width)

    def build_objective(
        self, split: Any, network: Any, settings: Settings, x: Any, trace: Tracer
    ) -> Objective:
        if self.uses_infomax:
            return _build_infomax_objective(split.graph, network, settings, x, trace(True))
        return super().build_objective(split, network, settings, x, trace)

    def compute_outputs(self, network: Any, x: Tensor, graph: Graph, indices: Any) -> Outputs:
        return {"embeddings": self.compute_node_rows(network, x, graph)}

    def compute_node_rows(self, network: Any, x: Tensor, graph: Graph) -> Tensor:
        embed = network.compute_embeddings if self.uses_infomax else network
        return embed(x, graph)  # type: ignore[no-any-return]

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> Self:
        return cls(uses_infomax=bool(header["num_features"]))


def _build_infomax_objective(
    graph: Graph, network: Infomax, settings: Settings, x: Any, trace: Trace
) -> Objective:
    all_nodes, batch_size = np.arange(graph.num_nodes), settings["batch_size"]
    if batch_size is None:
        check_full_batch(trace, 2 * graph.num_nodes, graph)
        plan_all = make_planner(trace, graph, all_nodes)
        compute_real_rows = plan_all(x)

    def iterate_losses() -> Iterator[Tensor]:
        shuffled = _PermutedRows(x, get_generator().permutation(all_nodes))
        if batch_size is None:
            yield network.compute_loss(compute_real_rows(), plan_all(shuffled)())
            return
        for batch in split_batches(get_generator().permutation(all_nodes), batch_size):
            plan_batch = make_planner(trace, graph, batch, get_fanout(settings, trace))
            yield network.compute_loss(plan_batch(x)(), plan_batch(shuffled)())

    return Objective(iterate_losses, None)


@dataclass
class _PermutedRows:
    """A lazy `x[order]`, which copies only the rows that are read."""

    x: Any
    order: Array

    def __getitem__(self, rows: Array | slice) -> Any:
        return gather(self.x, self.order[rows])
