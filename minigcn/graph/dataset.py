"""One or more graphs, with labels and a split."""

from dataclasses import dataclass, field
from typing import Any

from minigcn.graph.graph import Graph
from minigcn.kernels import Array


@dataclass(frozen=True)
class Dataset:
    """Labels, masks and weights have a row for each of `graphs` or `pairs`, or else each node.

    For labels on edges, `pairs` is the graph's `edge_index`, and `pair_time` its `edge_time`, which
    was parsed from `time_column`. From `read_database`, the rows also have their `key_columns`.

    An empty mask is None. `columns` describes how each table column was used, and `notes` holds
    the reader's diagnostics.
    """

    graph: Graph
    y: Array | None = None
    train_mask: Array | None = None
    val_mask: Array | None = None
    test_mask: Array | None = None
    graphs: list[Graph] | None = field(default=None, repr=False)
    ids: list[str] | None = field(default=None, repr=False)
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    groups: Array | None = field(default=None, repr=False)
    sample_weight: Array | None = field(default=None, repr=False)
    pairs: Array | None = field(default=None, repr=False)
    pair_time: Array | None = field(default=None, repr=False)
    time_column: Any = field(default=None, repr=False)
    key_columns: list[Any] = field(default_factory=list, repr=False)
