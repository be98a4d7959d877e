"""Serving a model of nodes with the known labels of the stored graph."""

from typing import Any

import numpy as np

from minigcn.graph import Graph
from minigcn.graph.extension import Extension
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel
from minigcn.model.known_labels import encode_labels, predict_with_codes, scatter_codes
from minigcn.serving.outputs import NodeOutputs
from minigcn.serving.services import NodeService
from minigcn.tasks.labels import has_label


class CorrectedOutputs(NodeOutputs):
    """New nodes are unlabelled. They change the residuals too, so they take a whole-graph pass."""

    _is_local = False

    def __init__(self, model: FittedModel, graph: Graph, name: str, known_labels: Array) -> None:
        self.model, self.graph, self.name = model, graph, name
        self._codes = encode_labels(model, graph, known_labels)
        self._values = predict_with_codes(model, graph, name, self._codes)

    def compute_rows(self, nodes: Array, extension: Extension | None) -> Array:
        if extension is None:
            return super().compute_rows(nodes, None)
        graph = extension.append_to(self.graph)
        codes = scatter_codes(self._codes, np.arange(self.graph.num_nodes), graph.num_nodes)
        return np.asarray(predict_with_codes(self.model, graph, self.name, codes)[nodes])


class KnownLabelService(NodeService):
    def __init__(self, estimator: Any, graph: Graph, known_labels: Array) -> None:
        self._known_labels = known_labels
        super().__init__(estimator, graph)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"known_labels": int(has_label(self._known_labels).sum())}

    def _get_outputs(self, name: str) -> NodeOutputs:
        if name == self._main_output and name not in self._outputs:  # at the start
            self._outputs[name] = CorrectedOutputs(self.model, self.graph, name, self._known_labels)
        return super()._get_outputs(name)
