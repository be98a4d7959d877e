"""The node task on a graph with no edges, whose features are precomputed aggregates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.errors import InputError, OptionName
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.planning import RowsFunction, Trace, load_rows, plan
from minigcn.preprocessing.preprocessor import Preprocessor, describe_node
from minigcn.randomness import get_generator
from minigcn.tasks.base import Tracer
from minigcn.tasks.node import NodeTask
from minigcn.tasks.supervised import LabelledData, LabelSplit
from minigcn.training import DataProfile, Objective, Settings
from minigcn.training.batches import Batches, split_batches
from minigcn.training.subsampling import SAMPLE_NODE_COUNT

BATCH_COUNT, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 32, 128, 2048
PATIENCE_STEP_COUNT = 200
MAX_ENSEMBLE_ROW_COUNT = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class TabularTask(NodeTask):
    train_count: int = 1  # which matters only in training

    has_correction = False

    @property
    def defaults(self) -> Settings:
        batch_size = int(np.clip(self.train_count // BATCH_COUNT, MIN_BATCH_SIZE, MAX_BATCH_SIZE))
        patience = max(PATIENCE_STEP_COUNT // math.ceil(self.train_count / batch_size), 3)
        return super().defaults | {
            "batch_size": batch_size,
            "patience": min(patience, 50),
            "lr": 0.005 if batch_size == MIN_BATCH_SIZE else 0.002,  # few rows give few steps
            "weight_decay": 1e-3,
            "weight_averaging": 0.98,
            "input_dropout": 0.0,
        }

    def list_candidates(self, profile: DataProfile, options: Settings) -> list[Settings]:
        return [{"model": "resmlp"}, {"model": "mlp"}]

    def subsample(self, split: LabelSplit, preprocessor: Preprocessor) -> LabelSplit:
        sample = self._subsample_labels(split.labels, SAMPLE_NODE_COUNT)
        return replace(split, **self._get_label_fields(sample))

    def build_objective(
        self, split: LabelSplit, network: Any, settings: Settings, x: Any, trace: Tracer
    ) -> Objective:
        train = get_generator().permutation(split.labels.train)
        training = _plan_batches(trace(True), x, split.graph, train, settings["batch_size"], True)
        validation = _plan_batches(trace(False), x, split.graph, split.labels.val, MAX_BATCH_SIZE)
        return self._build_objective(split, training, validation)


@dataclass(frozen=True, eq=False, repr=False)
class DatabaseTask(TabularTask):
    """For a graph from `read_database`. Its times order the rows, and filter no messages."""

    @property
    def defaults(self) -> Settings:
        """Many aggregates overlap, so dropping some loses little. It would bias a regressor."""
        regularized = {"feature_dropout": 0.2, "weight_decay": 5e-3}
        return super().defaults | ({} if self.is_regression else regularized)

    def split_data(self, options: Settings, data: LabelledData) -> tuple[Self, LabelSplit]:
        if options["node_vectors"] is True:
            raise InputError(t"{OptionName('node_vectors')} does not apply to a database. Omit it.")
        graph = data.inputs
        task, split = self._split_labels(
            options, graph, data.align(), partial(describe_node, graph)
        )
        return replace(task, train_count=split.example_count), replace(split, time_filter=None)

    def subsample(self, split: LabelSplit, preprocessor: Preprocessor) -> LabelSplit:
        """On all rows, the candidates and their reruns can form an ensemble."""
        is_large = self.train_count > MAX_ENSEMBLE_ROW_COUNT
        return super().subsample(split, preprocessor) if is_large else split

    def fit_preprocessor(self, split: LabelSplit, x: Any, edge_inputs: Any) -> Preprocessor:
        """An unusual aggregate is not an error in the input."""
        preprocessor = super().fit_preprocessor(split, x, edge_inputs)
        return replace(preprocessor, signature=replace(preprocessor.signature, usual_ranges=()))


def _plan_batches(
    trace: Trace, x: Any, graph: Graph, rows: Array, size: int | None, shuffles: bool = False
) -> Batches:
    """Each batch is planned and scaled once, which saves a third of the time of training."""
    batches, plans = split_batches(rows, size), list[RowsFunction]()
    for batch in batches if len(rows) else ():
        if trace.is_exact:
            plans.append(plan(trace, x, graph, batch))
        else:
            plans.append(partial(trace.forward, load_rows(x, batch), Graph(num_nodes=len(batch))))

    def iterate_batches() -> Iterator[tuple[Array, Tensor]]:
        for index in get_generator().permutation(len(plans)) if shuffles else range(len(plans)):
            yield batches[index], plans[index]()

    return iterate_batches
