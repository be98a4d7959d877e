"""Lowering of the tape to an ONNX model, one primitive at a time, independent of layers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from minigcn.autograd import Step, Tensor, history
from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.kernels import Array
from minigcn.onnx import edges as edge_rules, known_labels
from minigcn.onnx.adjacency import Adjacency, EdgeList
from minigcn.onnx.builder import Builder, Value
from minigcn.onnx.control_flow import build_if
from minigcn.onnx.edges import EDGE_RULES, CsrEntries
from minigcn.onnx.inputs import ExportOptions, Inputs
from minigcn.onnx.known_labels import TracedCorrection
from minigcn.onnx.labels import build_label_output
from minigcn.onnx.matrices import HStackedMatrix, Matrix, embed_sparse, to_dense
from minigcn.onnx.pairs import MASKED_OUTPUTS, PairRules, declare_pair_features, resolve_pairs
from minigcn.onnx.rules import apply_rule
from minigcn.onnx.sparse import Csr
from minigcn.ops import degrees, densify
from minigcn.ops.edges import of_edges
from minigcn.planning.steps import is_output_of
from minigcn.version import __version__

MAX_DENSE_NODES = 128  # nodes: up to this, dense tensors are faster than the sparse operators
MAX_PADDED_ENTRIES = 1 << 22  # the maximum entry count after padding all feature rows to one length


@dataclass
class TracedModel:
    """A model's `outputs`, and the inputs that they were traced from.

    Without `graph`, the adjacency matrix is a constant, like the weights. `indices` holds the
    array of each index input, "batch" or "pairs", which primitives take as an option.
    `edge_features` is a sample before and after scaling. With a `correction`, the file takes
    known labels.
    """

    outputs: dict[str, Tensor]
    x: Tensor
    graph: Graph | None
    indices: dict[str, Array]
    edge_features: tuple[Tensor, Tensor] | None = None
    correction: TracedCorrection | None = None


def lower_model(
    traced: TracedModel,
    signature: InputSignature,
    options: ExportOptions,
    header: dict[str, Any],
    pair_rules: PairRules | None = None,
) -> Any:
    """Return the ONNX model that computes the traced outputs. `header` has any class names."""
    g, fixed_count = Builder(options.portable), None if traced.graph else traced.x.shape[0]
    inputs = Inputs(g, signature, options, fixed_count, list(traced.indices))
    logit_term = None
    if pair_rules:
        if pair_rules.feature_weights is not None:
            logit_term = declare_pair_features(inputs, pair_rules.feature_weights)
        inputs.indices["pairs"], is_possible = resolve_pairs(inputs, pair_rules)
    tape = history(*traced.outputs.values())
    x = inputs.x
    if x and fixed_count and signature.indicator_count:
        width = signature.num_features or 0
        x = HStackedMatrix(x, Csr.constant(g, traced.x.data.csr[:, width:]), width)

    def scale(features: Value) -> Value:
        assert traced.edge_features
        before, after = traced.edge_features
        return _Lowering(g, {before: features}).run([after])[0]

    edges = None if fixed_count else inputs.preprocess_edges(scale)
    if edges and any(is_output_of(tensor, of_edges) for tensor in tape):
        edges = replace(edges, types=edges.types or edges.source * 0)
    elif edges:
        edges = replace(edges, features=None, types=None)

    def lower_branch(small: bool) -> list[Value]:
        lowering = _Lowering(g, {traced.x: _copy_for_branch(x, small)} if x else {}, small)
        lowering.indices = {id(traced.indices[name]): i for name, i in inputs.indices.items()}
        if traced.graph and edges:
            lowering.bind_graph(traced.graph, edges)
        return lowering.run(traced.outputs.values())

    sparse_width = signature.num_features if signature.sparse and not options.columns else None
    limit = min(MAX_DENSE_NODES, MAX_PADDED_ENTRIES // (sparse_width or 1))
    if any(t.step and t.step.primitive in (*EDGE_RULES, "of_edges") for t in tape):
        values = lower_branch(False)
    elif isinstance(inputs.nodes, int):
        values = lower_branch(inputs.nodes <= limit)
    elif g.portable:
        values = lower_branch(False)
    else:
        is_small = inputs.count <= limit
        values = build_if(is_small, lambda: lower_branch(True), lambda: lower_branch(False))

    if traced.correction:
        named = dict(zip(traced.outputs, values, strict=True))
        named |= _lower_correction(
            traced.correction, named, inputs, {traced.x: x} if x else {}, edges
        )
        values = list(named.values())

    outputs: dict[str, Any] = {}
    for (name, tensor), value in zip(traced.outputs.items(), values, strict=True):
        rows = inputs.nodes if tensor.shape[:1] == traced.x.shape[:1] else inputs.output_row_name
        if pair_rules and name in MASKED_OUTPUTS:
            if logit_term:
                logits = values[list(traced.outputs).index("logits")] + logit_term
                value = logits if name == "logits" else g.Sigmoid(logits)
            value = g.Where(is_possible, value, MASKED_OUTPUTS[name])
        if g.portable or (fixed_count and not signature.sparse):  # only these load in OpenVINO
            value = g.mask_if_invalid(value)
        outputs[name] = value, [rows, *tensor.shape[1:]] if rows and tensor.shape else tensor.shape
    # Each node of a portable file is a GPU launch, and without thresholds the argmax is the label.
    if "class_names" in header and (
        options.columns or not g.portable or header["thresholds"] is not None
    ):
        probabilities, shape = outputs["probabilities"]
        name, labels = build_label_output(probabilities, header)
        outputs[name] = labels, shape[:1] if header["target"] == "classes" else shape
    return g.build_model(outputs, producer_name="minigcn", producer_version=__version__)


def _lower_correction(
    traced: TracedCorrection,
    outputs: dict[str, Value],
    inputs: Inputs,
    features: dict[Tensor, Matrix],
    edges: EdgeList | None,
) -> dict[str, Value]:
    """Return the outputs that known labels change. An If skips that work if none are given."""
    g = inputs.g
    codes = known_labels.declare_known_labels(g, traced)

    def lower_corrected() -> list[Value]:
        values, mask, count = known_labels.split_known_labels(codes, inputs.count, traced)
        bound = {tensor: _copy_for_branch(x, False) for tensor, x in features.items()}
        bound |= {traced.values: values, traced.mask: mask}
        bound[traced.logits] = outputs["logits"].reshape(count, traced.logits.shape[1])
        lowering = _Lowering(g, bound)
        if edges:
            messages = replace(edges, features=None, types=None)
            if node_time := inputs.times.get("node"):
                messages = known_labels.keep_earlier_senders(messages, node_time.reshape(count))
            lowering.bind_graph(traced.graph, messages)
        return lowering.run(traced.outputs.values())

    if g.portable:
        results = lower_corrected()
    else:
        unchanged = [outputs[name] for name in traced.outputs]
        results = build_if(codes.length() > 0, lower_corrected, lambda: unchanged)
    return dict(zip(traced.outputs, results, strict=True))


def _copy_for_branch(x: Matrix, small: bool) -> Matrix:
    """Copy `x`, since values that it caches in one If branch are out of scope in the other."""
    if isinstance(x, HStackedMatrix):
        return HStackedMatrix(
            _copy_for_branch(x.left, small), _copy_for_branch(x.right, small), x.width
        )
    return replace(x, single_block=small or x.single_block) if isinstance(x, Csr) else x


class _Lowering:
    """One pass over the tape. For a `small` graph, Â is dense and nothing is sorted."""

    def __init__(self, g: Builder, inputs: dict[Tensor, Matrix], small: bool = False) -> None:
        self.g, self.small = g, small
        self.values: dict[Tensor, Any] = dict(inputs)
        self.constants: dict[tuple[int, Any], Any] = {}
        self.indices: dict[int, Value] = {}
        self.graph: Graph | None = None

    def bind_graph(self, graph: Graph, edges: EdgeList) -> None:
        """Substitute the model's `edges` input for the `graph` that was traced."""
        self.graph, self.adjacency = graph, Adjacency(edges, self.small)
        self.entries = cache(partial(CsrEntries.from_adjacency, self.adjacency))
        self.table = cache(partial(edge_rules.lower_entry_table, self.adjacency))

    def run(self, outputs: Iterable[Tensor]) -> list[Value]:
        graph = self.graph
        for tensor in history(*outputs):
            if (step := tensor.step) is None:
                continue
            if graph and is_output_of(tensor, degrees):
                self.values[tensor] = self.adjacency.degrees()
            elif graph and is_output_of(tensor, of_edges):
                self.values[tensor] = self.table(**step.options)
            elif self._depends_on_input(step):
                options = {name: self.indices.get(id(v), v) for name, v in step.options.items()}
                self.values[tensor] = apply_rule(
                    self.g, tensor, step, self._get_operands(step), options
                )
        return [to_dense(self.get_value(y), y.shape[-1] if y.shape else 0) for y in outputs]

    def get_value(self, tensor: Tensor) -> Any:
        """Return the lowered `tensor`. One that depends on no input is folded into a constant."""
        if tensor in self.values:
            return self.values[tensor]
        if self.graph and (kind := self.graph.find_kind(tensor.data)):
            return self.adjacency.normalized(kind)
        return self._get_constant(tensor, self._embed_matrix)

    def _depends_on_input(self, step: Step) -> bool:
        has_indices = any(id(option) in self.indices for option in step.options.values())
        reads_graph = self.graph and any(self.graph.find_kind(x.data) for x in step.inputs)
        return bool(has_indices or reads_graph or any(x in self.values for x in step.inputs))

    def _get_operands(self, step: Step) -> list[Any]:
        if step.primitive not in EDGE_RULES:
            return list(map(self.get_value, step.inputs))
        matrix, *others = step.inputs
        kind = self.graph and self.graph.find_kind(matrix.data)
        operands = [self.entries(kind) if kind else self._get_constant(matrix, CsrEntries.constant)]
        if step.primitive == "typed_sum" and not self.graph:
            operands.append(self._get_constant(others.pop(0), edge_rules.embed_type_table))
        return operands + list(map(self.get_value, others))

    def _get_constant(self, tensor: Tensor, build: Callable[[Builder, Any], Any]) -> Any:
        if (key := (id(tensor.data), build)) not in self.constants:
            self.constants[key] = build(self.g, tensor.data)
        return self.constants[key]

    def _embed_matrix(self, g: Builder, data: Any) -> Matrix:
        if (tensor := Tensor(data)).is_sparse and not self.small:
            return embed_sparse(g, data.csr)
        return g.constant(np.asarray(densify(tensor).data, np.float32))
