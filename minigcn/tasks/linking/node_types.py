"""The pairs of node types that edges join. A link between any other two has probability 0."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minigcn.graph import Graph
from minigcn.graph.pairs import get_unique_edges
from minigcn.graph.signature import InputSignature
from minigcn.graph.types import encode_types, get_type_names
from minigcn.kernels import Array


class TypeFilter(NamedTuple):
    codes: Array  # each node's type, or -1
    is_allowed: Array  # for each two codes. The last row and column, those of -1, are all True.

    def allows(self, sources: Array, targets: Array) -> Array:
        return np.asarray(self.is_allowed[self.codes[sources], self.codes[targets]])


@dataclass(frozen=True)
class LinkTypes:
    """names: the node types in training.
    pairs: the indices in `names` of the sources' types, and of the targets', that edges join.
    node_codes: each node's index in `names`, for a model without features, which takes no types.
    """

    names: list[str]
    pairs: list[list[int]]
    node_codes: list[int]

    @classmethod
    def fit(cls, graph: Graph) -> LinkTypes | None:
        if graph.node_type is None:
            return None
        names = get_type_names(graph.node_type, "node_type")
        codes = encode_types(graph.node_type, names)
        ends = codes[get_unique_edges(graph)]
        is_joined = np.zeros((len(names), len(names)), bool)
        is_joined[*ends] = True
        if "" in names:  # a blank type is unknown
            is_joined[names.index("")] = is_joined[:, names.index("")] = False
        pairs = np.argwhere(is_joined if graph.directed else is_joined | is_joined.T).T
        return cls(list(names), pairs.tolist(), codes.tolist() if graph.x is None else [])

    def to_json(self) -> dict[str, Any]:
        return {"names": self.names, "pairs": self.pairs, "nodes": self.node_codes}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> LinkTypes:
        return cls(stored["names"], stored["pairs"], stored["nodes"])

    def reindex_nodes(
        self, earlier: LinkTypes | None, signature: InputSignature, graph: Graph
    ) -> LinkTypes:
        """With `node_codes` for the nodes of `signature`, which start with those of `earlier`."""
        if not self.node_codes:
            return self
        codes = np.full(signature.num_nodes or 0, -1)
        if earlier:
            recoded = np.r_[encode_types(np.array(earlier.names, object), self.names), -1]
            codes[: len(earlier.node_codes)] = recoded[earlier.node_codes]
        codes[signature.get_node_indices(graph)] = self.node_codes
        return replace(self, node_codes=codes.tolist())

    def build_allowed_table(self) -> Array:
        """`TypeFilter.is_allowed`. A type that had no edge in training is allowed with all."""
        pairs = np.array(self.pairs, np.int64)
        is_unknown = ~np.isin(np.arange(len(self.names) + 1), pairs)
        is_allowed = is_unknown | is_unknown[:, None]
        is_allowed[*pairs] = True
        return np.asarray(is_allowed)

    def build_filter(self, graph: Graph, signature: InputSignature) -> TypeFilter:
        if graph.node_type is not None:
            codes = encode_types(graph.node_type, self.names)
        else:
            codes = np.array([*self.node_codes, -1])[signature.get_node_indices(graph)]
        return TypeFilter(codes, self.build_allowed_table())
