"""Predicting on CUDA with a NumPy network, through a portable export in memory."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.model.export import build_export
from minigcn.model.fitted import FittedModel
from minigcn.onnx.inputs import ExportOptions
from minigcn.onnx.runtime import CudaSessions, check_cuda_available
from minigcn.preprocessing.scaling import subtract_offset


class CudaBackend:
    fixed_graph: str | None = None

    def __init__(self) -> None:
        check_cuda_available()
        # By whether the export takes degrees: the checksums of its weights, and its sessions.
        self._exports: dict[bool, tuple[list[int], CudaSessions]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_exports": {}}  # a session cannot be pickled

    def compute(
        self, model: FittedModel, graph: Graph, output: str, rows: Array | None, **indices: Array
    ) -> Array:
        model, graph = _subtract_offsets(model, graph)
        # Unlike Tensor.version, a checksum also changes when a user writes into `data`.
        weights = model.network.named_tensors().values()
        checksums = [zlib.crc32(np.ascontiguousarray(tensor.data)) for tensor in weights]
        takes_degrees = graph.outside is not None
        if takes_degrees not in self._exports or self._exports[takes_degrees][0] != checksums:
            self._exports[takes_degrees] = checksums, _open_sessions(model, takes_degrees)
        sessions = self._exports[takes_degrees][1]
        outputs = sessions.run(model.signature, graph, output, False, **indices)
        return outputs if rows is None else outputs[rows]


def _subtract_offsets(model: FittedModel, graph: Graph) -> tuple[FittedModel, Graph]:
    """A portable export has no float64, so NumPy centres any features that need it."""
    for field, name in ("x", "node_scaler"), ("edge_attr", "edge_scaler"):
        scaler = getattr(model.preprocessor, name)
        if "offset" in scaler.arrays:
            centred = subtract_offset(getattr(graph, field), scaler.arrays["offset"])
            preprocessor = replace(model.preprocessor, **{name: scaler.drop_offset()})
            model = replace(model, preprocessor=preprocessor)
            graph = graph.replace(**{field: centred})
    return model, graph


def _open_sessions(model: FittedModel, takes_degrees: bool) -> CudaSessions:
    signature = model.signature
    if node_count := signature.num_nodes:  # with node_index, a graph can have new nodes
        signature = replace(signature, num_nodes=None, node_ids=tuple(range(node_count)))
    options = ExportOptions(degrees=takes_degrees, portable=True)

    def forward(*inputs: Any) -> dict[str, Any]:  # NumPy computes the predictions, in float64
        return {name: y for name, y in model.forward(*inputs).items() if name != "predictions"}

    try:
        exporter = replace(build_export(model, signature, options), forward=forward)
        serialized = exporter.serialize({})
    except ValueError as error:
        raise ValueError(
            "CUDA runs a model through an ONNX export for any graph, and this network has "
            f"none. Use the device cpu. The exporter reported: {error}"
        ) from error
    return CudaSessions(serialized, model.settings, portable=True)
