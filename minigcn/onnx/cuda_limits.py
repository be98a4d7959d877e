"""The largest input for CUDA, whose kernels in onnxruntime index a tensor with 32-bit integers."""

import math
from dataclasses import dataclass
from typing import Any

from scipy.sparse import issparse

from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.kernels import Array
from minigcn.onnx.sparse import MAX_GATHER_WIDTH
from minigcn.onnx.tiling import GRAPH_TILE_LENGTH

MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class CudaLimits:
    """The sizes that bound an export's tensors. Only a `portable` one gathers all entries.

    built_in_entry_count: the size of the largest block of a fixed graph.
    """

    hidden_dim: int
    portable: bool
    fixed_entry_count: int

    @classmethod
    def from_model(cls, model: Any, settings: dict[str, Any], portable: bool) -> CudaLimits:
        hidden_dim = max(member["hidden_dim"] for member in settings.get("members", [settings]))
        sizes = [math.prod(t.dims) for t in model.graph.initializer if t.data_type == t.INT32]
        return cls(hidden_dim, portable, max(sizes, default=0))

    def check(self, graph: Graph, signature: InputSignature, pairs: Array | None) -> None:
        """Raise ValueError if the export may need a larger tensor than CUDA can index."""
        node_count, x = graph.num_nodes, graph.x
        type_count = signature.get_edge_sizes()["edge_types"]
        gathered_width = MAX_GATHER_WIDTH if self.portable else 1
        node_width = max(GRAPH_TILE_LENGTH * gathered_width, self.hidden_dim * max(type_count, 1))
        has_messages = type_count or signature.num_edge_features
        edge_width = max(gathered_width, self.hidden_dim if has_messages else 1)
        entry_count = 2 * graph.edge_index.shape[1] + node_count
        if entry_count * edge_width > MAX_ELEMENTS:  # that upper bound counts duplicate edges
            entry_count = graph.adjacency.csr.nnz * (1 + signature.both_directions)
        sizes = [
            ("nodes", node_count, node_width),
            ("adjacency entries", max(entry_count, self.fixed_entry_count), edge_width),
            ("pairs", 0 if pairs is None else pairs.shape[1], 2 * self.hidden_dim),
        ]
        if x is not None and signature.sparse:
            value_count = x.nnz if issparse(x) else int((x != 0).sum())
            sizes.append(("feature values", value_count + 2 * node_count, gathered_width))
        elif x is not None:
            sizes.append(("nodes", node_count, 2 * x.shape[1]))  # scaling can double the columns
        for name, count, width in sizes:
            if count * width > MAX_ELEMENTS:
                raise ValueError(
                    f"There are {count:,} {name}, and on CUDA this model takes at most "
                    f"{MAX_ELEMENTS // width:,}. Use the device cpu, or split the input."
                )
