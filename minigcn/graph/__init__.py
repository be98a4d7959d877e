"""The Graph class, with validation, normalization, batching, sampling and subgraphs."""

from minigcn.graph.graph import Graph

__all__ = ["Graph"]
