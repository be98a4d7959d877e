"""What a task gives to model selection."""

from collections.abc import Callable
from dataclasses import dataclass, field

from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.training.options import Settings

LogitScorer = Callable[[Array], tuple[float, float]]  # validation logits to their loss and score


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The training and validation data of one fit. Each task adds its own fields."""

    options: Settings
    source_graph: Graph  # the user's graph, which the Preprocessor is fitted on
    graph: Graph  # the one that carries the messages
    example_count: int  # of training labels or edges
    metric_name: str | None = None  # the validation score that ranks the trials, if there is one
    score_logits: LogitScorer | None = None  # None if the task's networks cannot be averaged
    nodes: Array | None = None  # in a subsample, the indices of its nodes in the full graph
    needs_refit: bool = False  # whether to train on the validation data too, at the end
    example_hashes: dict[str, Array] = field(default_factory=dict)  # of "train" and "val"
    is_training_period: Array | None = None  # for each node of the full graph, if they have times
    notes: tuple[str, ...] = ()

    @property
    def training_nodes(self) -> Array | slice:
        """Selects those nodes of `graph` that are in the training period."""
        if self.is_training_period is None:
            return slice(None)
        return self.is_training_period[slice(None) if self.nodes is None else self.nodes]
