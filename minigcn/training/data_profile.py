"""The statistics of the data that decide the candidate models and the default settings."""

from typing import Any, Literal, NamedTuple

import numpy as np

from minigcn.graph import Graph
from minigcn.preprocessing.scaling import is_bag_of_words


class DataProfile(NamedTuple):
    feature_kind: Literal["words", "measurements", "none"]  # "none": it learns a vector per node
    example_count: int  # of training labels or edges
    branching_factor: float = 0  # the mean degree at an edge's end; small in grids and road maps
    has_edge_features: bool = False
    has_edge_types: bool = False  # the two directions count as types
    node_count: int = 0
    feature_count: int = 0

    @classmethod
    def from_graph(
        cls, graph: Graph, x: Any, example_count: int, is_transductive: bool
    ) -> DataProfile:
        degrees = graph.degrees.astype(np.float64)
        return cls(
            "none" if is_transductive else "words" if is_bag_of_words(x) else "measurements",
            example_count,
            float(np.vdot(degrees, degrees) / max(degrees.sum(), 1)),
            graph.edge_attr is not None,
            graph.edge_type is not None and bool(graph.edge_type.max(initial=0) > 0),
            graph.num_nodes,
            0 if x is None else x.shape[1],
        )
