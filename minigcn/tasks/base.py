"""The interface between `fit_model` and a task."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.graph.fit_record import FitRecord
from minigcn.graph.pieces import Piece, extract_k_hop_subgraph, pad_piece
from minigcn.graph.signature import InputSignature
from minigcn.graph.types import encode_types, get_type_names
from minigcn.kernels import Array
from minigcn.nn import Ensemble, Module
from minigcn.planning import Trace
from minigcn.preprocessing.preprocessor import Preprocessor, describe_node
from minigcn.training import DataProfile, Objective, Settings, Split, is_auto
from minigcn.training.selection import Trial
from minigcn.training.specs import COMMON_DEFAULTS, ModelSpec

Tracer = Callable[[bool], Trace]  # traces the network on the features, in training mode if True
Outputs = dict[str, Tensor]
LogitFunction = Callable[[Any, Array], Array]  # the logits of some nodes, or graphs of a list


@dataclass(frozen=True, eq=False, repr=False)
class Task[SplitType: Split = Any]:
    """What is learned, and from which data. `fit_model` calls the methods in this order.

    A task is a frozen dataclass: `split_data` and `calibrate` return a fitted copy.
    A warm start calls them on the earlier model's task, with that model's `fit_record`.
    """

    fit_record: FitRecord | None = field(default=None, kw_only=True)

    index_input: ClassVar[str | None] = None  # the name of the indices of `compute_outputs`
    is_graph_level: ClassVar[bool] = False  # whether an output row is a graph, and not a node
    predicts_links: ClassVar[bool] = False  # whether an output row is a pair of nodes
    has_correction: ClassVar[bool] = False  # whether known labels can correct its outputs
    option_names: ClassVar[tuple[str, ...]] = ()  # those that it uses with any network

    @property
    def estimator_name(self) -> str:
        """The value of "estimator" in a model file."""
        raise NotImplementedError

    @property
    def defaults(self) -> Settings:
        """The settings that override those of every `ModelSpec`."""
        return {}

    def get_validation_fraction(self, options: Settings) -> float:
        fraction, defaults = options["validation_share"], COMMON_DEFAULTS | self.defaults
        return float(defaults["validation_share"] if is_auto(fraction) else fraction)

    def split_data(self, options: Settings, *data: Any, **keywords: Any) -> tuple[Self, SplitType]:
        """Validate the arguments of `fit`, and hold out the validation data."""
        raise NotImplementedError

    def uses_validation_share(self, *data: Any) -> bool:
        """Whether `split_data` chose the validation data itself, given these arguments."""
        return True

    def filter_edge_inputs(self, graph: Graph, edge_inputs: tuple[str, ...]) -> tuple[str, ...]:
        """Those of a model's `edge_inputs` that this task lets it use."""
        return edge_inputs

    def fit_preprocessor(
        self, split: SplitType, x: Any, edge_inputs: tuple[str, ...]
    ) -> Preprocessor:
        """`x` holds the features of `split.source_graph`, to fit their scaling on."""
        graph = split.source_graph
        return Preprocessor.fit(graph, x, split.options, edge_inputs, not self.is_graph_level)

    def transform_split(self, split: SplitType, preprocessor: Preprocessor) -> SplitType:
        return replace(split, graph=preprocessor.transform_graph(split.graph))

    def describe_row(self, split: SplitType, row: int) -> str:
        """A node of `split.graph`, for a note."""
        return describe_node(split.graph, row)

    def list_candidates(self, profile: DataProfile, options: Settings) -> list[Settings]:
        """What `model="auto"` tries. Without validation data it takes the first."""
        raise NotImplementedError

    def list_follow_ups(self, ranking: list[Trial], split: SplitType) -> list[Settings]:
        """Candidates that are too slow to try unless the `ranking` of the others favours them."""
        return []

    def subsample(self, split: SplitType, preprocessor: Preprocessor) -> SplitType:
        """A smaller split to select the model on, or `split` if none is representative."""
        return split

    def get_node_vectors_option(self, spec: ModelSpec, options: Settings) -> Any:
        """True, False, or "auto" for just the node types without features."""
        return options["node_vectors"]

    def get_defaults(
        self, spec: ModelSpec, options: Settings, signature: InputSignature
    ) -> Settings:
        """`defaults`, adjusted to one candidate."""
        return self.defaults

    def build_model(self, spec: ModelSpec, settings: Settings, signature: InputSignature) -> Module:
        """The network of `spec`, inside any head that the task needs."""
        raise NotImplementedError

    def build_objective(
        self, split: SplitType, network: Any, settings: Settings, x: Any, trace: Tracer
    ) -> Objective:
        raise NotImplementedError

    def build_ensemble(self, networks: list[Any]) -> Module:
        return Ensemble(networks)

    def calibrate(
        self, split: SplitType, preprocessor: Preprocessor, network: Any, predict: LogitFunction
    ) -> tuple[Self, list[str]]:
        """Fit what comes after the trained `network`. Returns the fitted task, and notes."""
        return self, []

    def keep_absent_nodes(self, earlier: Self, signature: InputSignature, graph: Graph) -> Self:
        """After a warm start, with what `earlier` knows of the nodes that `graph` lacks."""
        return self

    def split_for_refit(self, graph: Graph, options: Settings) -> SplitType:
        """A split that trains on all of `graph`, for a task that sets `Split.needs_refit`."""
        raise NotImplementedError

    def refit(self, graph: Graph) -> Self:
        """Fit again on all of `graph` whatever the task learned besides the network."""
        return self

    # Prediction. Here `x` is scaled, and a `graph` beside it is transformed.

    def compute_outputs(self, network: Any, x: Tensor, graph: Graph, indices: Any) -> Outputs:
        """Every output of an export, by name."""
        raise NotImplementedError

    def compute_node_rows(self, network: Any, x: Tensor, graph: Graph) -> Tensor:
        """The per-node output with the largest receptive field."""
        return network(x, graph)  # type: ignore[no-any-return]

    def get_encoder(self, network: Any) -> Module:
        """The network of the `ModelSpec`, inside one from `build_model`."""
        return network.network  # type: ignore[no-any-return]

    def find_node_groups(self, graph: Graph) -> Array | None:
        """A code for each node, which is equal for nodes whose embeddings are comparable."""
        types = graph.node_type
        return None if types is None else encode_types(types, get_type_names(types, "node_type"))

    def extract_piece(
        self, preprocessor: Preprocessor, graph: Graph, nodes: Array, hops: int, padding: bool
    ) -> Piece:
        signature = preprocessor.signature
        piece = extract_k_hop_subgraph(graph, nodes, hops, preprocessor.transform_graph, signature)
        return pad_piece(piece, graph) if padding else piece

    def get_class_names(self) -> list[str]:
        return []

    def to_json(self) -> dict[str, Any]:
        """Its part of a model file's header."""
        return {}

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> Self:
        return cls()
