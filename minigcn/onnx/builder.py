"""A builder for ONNX graphs: `g.Relu(x * 2)` adds two nodes to the graph `g`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigcn.errors import InputError, OptionName
from minigcn.extras import import_optional
from minigcn.kernels import Array
from minigcn.onnx.pruning import CHECK_PREFIX, prune_graph, walk_nodes

onnx = import_optional("onnx")

OPSET = 17  # the minimum: old runtimes reject the onnx package's default
ML_DOMAIN = "ai.onnx.ml"
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, minus a margin for the nodes

# Other operators keep the type of their first input.
_RESULT_TYPES = {
    **dict.fromkeys(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"], np.bool_),
    "IsNaN": np.bool_,
    "Shape": np.int64,
    "ArgMax": np.int64,
}


def _make_operator(name: str) -> Callable[[Value, Any], Value]:
    return lambda left, right: left.g.op(name, left, right)


def _make_reflected(name: str) -> Callable[[Value, Any], Value]:
    return lambda right, left: right.g.op(name, right.g.constant(left, right.dtype), right)


class Value:
    """A tensor of the ONNX graph. Its operators add nodes. `data` is a constant's array."""

    def __init__(self, g: Builder, name: str, dtype: Any) -> None:
        self.g, self.name, self.dtype = g, name, np.dtype(dtype)
        self.data: Array | None = None

    __add__, __sub__ = _make_operator("Add"), _make_operator("Sub")
    __mul__, __truediv__ = _make_operator("Mul"), _make_operator("Div")  # integer Div rounds down
    __radd__, __rsub__ = _make_reflected("Add"), _make_reflected("Sub")
    __rmul__, __rtruediv__ = _make_reflected("Mul"), _make_reflected("Div")
    __lt__, __le__ = _make_operator("Less"), _make_operator("LessOrEqual")
    __gt__, __ge__ = _make_operator("Greater"), _make_operator("GreaterOrEqual")
    __and__, __or__ = _make_operator("And"), _make_operator("Or")
    __matmul__ = _make_operator("MatMul")

    def __neg__(self) -> Value:
        return self.g.Neg(self)

    def __getitem__(self, index: Value | int | slice) -> Value:
        """Index the first axis. Counts and slice bounds are tensors of shape (1,)."""
        if not isinstance(index, slice):
            return self.g.Gather(self, np.int64(index) if isinstance(index, int) else index)
        bounds = index.start or 0, np.iinfo(np.int64).max if index.stop is None else index.stop
        return self.g.Slice(self, *(b if isinstance(b, Value) else [b] for b in bounds))

    def take(self, indices: Value) -> Value:
        """Return `self[indices]` for two vectors, several times as fast as Gather on a CPU."""
        return self.g.GatherElements(self, indices)

    def to_value_info(self, shape: Sequence[int | str] | None = None) -> Any:
        return onnx.helper.make_tensor_value_info(self.name, to_onnx_dtype(self.dtype), shape)

    def astype(self, dtype: Any) -> Value:
        if self.dtype == dtype:
            return self
        return Value(self.g, self.g.Cast(self, to=to_onnx_dtype(dtype)).name, dtype)

    def reshape(self, *sizes: Value | int) -> Value:
        has_inferred_size = any(isinstance(size, int) and size < 0 for size in sizes)
        return self.g.Reshape(self, self.g.shape(*sizes), allowzero=int(not has_inferred_size))

    def unsqueeze(self, axis: int) -> Value:
        return self.g.Unsqueeze(self, [axis])

    def replace_zeros(self) -> Value:
        """Replace each 0 of a non-negative tensor with 1, to make it a safe divisor."""
        return self + (self <= 0).astype(self.dtype)

    def length(self, axis: int = 0) -> Value:
        return self.g.Shape(self, start=axis, end=axis + 1)


Branch = Callable[..., list[Value]]  # adds the nodes of an If's branch or a Loop's body
Size = Value | int  # a run-time size, or a static one


class Builder:
    """Collects nodes and constants. Any ONNX operator is a method: `g.Gather(x, rows, axis=0)`.

    Among its inputs, a Python scalar takes the dtype of the first, and a list is int64.
    A `portable` graph has no control flow and no float64, and works with 32-bit integers too.
    """

    def __init__(self, portable: bool = False) -> None:
        self.portable, self.opset = portable, OPSET
        self.sum_dtype = np.float32 if portable else np.float64  # the accumulator dtype
        self._checks: list[Value] = []
        self._deferred_checks: list[tuple[Value, str]] = []
        self._uses_ml = False
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._defaults: dict[str, Array] = {}
        self._constants: dict[object, Value] = {}
        self._node_outputs: dict[bytes, list[Value]] = {}
        self._name_count = 0

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.op, operator)

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        dtype_source = first = self.constant(inputs[0])
        if operator == "Where":  # its first input is the condition
            dtype_source = self.constant(inputs[1])
            inputs = first, dtype_source, self.constant(inputs[2], dtype_source.dtype)
        dtype = _RESULT_TYPES.get(operator, dtype_source.dtype)
        return self.add_node(operator, [first, *inputs[1:]], [dtype], **attributes)[0]

    def add_node(
        self, operator: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any
    ) -> list[Value]:
        """Add a node with one output for each of `dtypes`. An input of None is omitted.

        A node identical to an earlier one in scope is reused (common subexpression elimination).
        """
        scalar_dtype = next((x.dtype for x in inputs if isinstance(x, Value)), None)
        names = ["" if x is None else self.constant(x, scalar_dtype).name for x in inputs]
        node = onnx.helper.make_node(operator, names, [], **attributes)
        if (key := node.SerializeToString()) not in self._node_outputs:
            self._node_outputs[key] = [self.create_value(operator, dtype) for dtype in dtypes]
            node.output.extend(y.name for y in self._node_outputs[key])
            self._nodes.append(node)
        return self._node_outputs[key]

    def input(
        self, name: str, dtype: Any, shape: Sequence[int | str], default: Array | None = None
    ) -> Value:
        """An input with a `default` is optional. That value is an initializer of the same name."""
        value = Value(self, name, dtype)
        self._inputs.append(value.to_value_info(shape))
        if default is not None:
            self._defaults[name] = default
        return value

    def constant(self, data: Any, scalar_dtype: Any = None) -> Value:
        """Return `data` as a Value: itself if it is one, and otherwise an initializer."""
        if isinstance(data, Value):
            return data
        array = np.asarray(data, scalar_dtype if type(data) in (int, float) else None)
        array = array.astype(np.int64) if isinstance(data, list) else array
        is_small = array.size < 16 and array.dtype != object
        key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
        if key not in self._constants:
            self._constants[key] = self.create_value("constant", array.dtype)
            self._constants[key].data = array
        return self._constants[key]

    def shape(self, *sizes: Value | int) -> Value:
        if not any(isinstance(size, Value) for size in sizes):
            return self.constant(list(sizes))
        return self.concat(*(size if isinstance(size, Value) else [size] for size in sizes))

    def concat(self, *parts: Any) -> Value:
        values = list(map(self.constant, parts))
        if len(values) == 1:
            return values[0]
        if all(value.data is not None for value in values):
            return self.constant(np.concatenate([np.asarray(value.data) for value in values]))
        return self.Concat(*values, axis=0)

    def full(self, fill: Any, *sizes: Value | int) -> Value:
        """`fill` is a NumPy scalar, which determines the dtype."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.full(sizes, fill))
        value = onnx.numpy_helper.from_array(np.array([fill]))
        return self.add_node("ConstantOfShape", [self.shape(*sizes)], [fill.dtype], value=value)[0]

    def arange(self, stop: Value, step: Size = 1) -> Value:
        step = self.Squeeze(step) if isinstance(step, Value) else step
        return self.Range(np.int64(0), self.Squeeze(stop), step)

    def clip_input(self, values: Value, low: int, high: Size) -> Value:
        """Clip an input of the file, in two nodes so that it stays on a GPU.

        onnxruntime moves a node to the CPU if it reads only a shape and inputs of the file.
        """
        return self.Min(self.Max(values, low), high)

    def cumsum(self, values: Value) -> Value:
        """The prefix sums of a long int64 vector.

        CUDA's CumSum is sequential along its axis, so a portable file sums many short rows.
        """
        if not self.portable:
            return self.CumSum(values, np.int64(0))
        size, row_length = values.length(), 64
        padding = self.full(np.int64(0), (size / row_length + 2) * row_length - size)
        rows = self.CumSum(self.concat(values, padding).reshape(-1, row_length), np.int64(1))
        offsets = self.CumSum(self.Gather(rows, [row_length - 1], axis=1), np.int64(0), exclusive=1)
        return (rows + offsets).reshape(-1)[:size]

    def sort(
        self, keys: Value, descending: bool = False, count: Value | None = None
    ) -> list[Value]:
        """Sort `keys` along the last axis, of length `count`. Return the keys and the indices."""
        count = count or self.Shape(keys, start=-1)
        return self.add_node("TopK", [keys, count], [keys.dtype, np.int64], largest=descending)

    def scatter_add(self, values: Value, slots: Value, count: Value) -> Value:
        """`np.bincount(slots, values, count)`, for floats.

        Never ScatterND: in onnxruntime it races on repeated indices, and loses part of the sum.
        """
        zeros = self.full(values.dtype.type(0), count)
        return self.ScatterElements(zeros, slots, values, reduction="add")

    def scatter_rows(
        self, base: Value, rows: Value, values: Value, width: Size, reduction: str = "add"
    ) -> Value:
        """Reduce each row of `values` into the row of `base` given by `rows`: "add" or "max"."""
        self.opset = max(self.opset, 18 if reduction == "max" else 0)
        indices = self.Expand(rows.unsqueeze(1), self.shape(1, width))
        return self.ScatterElements(base, indices, values, reduction=reduction)

    def expand_runs(self, lengths: Value) -> tuple[Value, Value]:
        """For runs of nonzero `lengths`, return each element's run index and offset in the run."""
        ends = self.CumSum(lengths, np.int64(0))
        starts, total = ends - lengths, ends[self.constant([-1])]
        zeros = self.full(np.int64(0), total)
        is_start = self.ScatterElements(zeros, starts, self.full(np.int64(1), lengths.length()))
        runs = self.CumSum(is_start, np.int64(0)) - 1
        return runs, self.arange(total) - starts[runs]

    def encode_strings(self, strings: Value, mapping: dict[str, int]) -> Value:
        """Return the index that `mapping` gives each of `strings`, or -1."""
        self._uses_ml, mapping = True, mapping or {"": -1}
        table = {"keys_strings": list(mapping), "values_int64s": list(mapping.values())}
        attributes = {"domain": ML_DOMAIN, "default_int64": -1, **table}
        return self.add_node("LabelEncoder", [strings], [np.int64], **attributes)[0]

    def all(self, mask: Value) -> Value:
        """Whether no element of `mask` is false, in shape (1,). A float sum is one CUDA kernel."""
        false_count = self.ReduceSum(self.Where(mask, np.float32(0), 1), keepdims=0)
        return false_count <= np.zeros(1, np.float32)

    def add_check(self, count: Value, is_valid: Value, message: str, defer: bool = False) -> Value:
        """Return `count`, or fail the run with `message` if not `is_valid`. Both have shape (1,).

        Every provider rejects a reshape of one element to zero, since it runs on the host. Other
        runtimes cannot load that, so a portable file gathers out of bounds instead.
        With `defer`, a portable file does so last, and a GPU need not wait for `is_valid` to
        compute shapes from `count`. The nodes before it must then be safe for invalid input.
        """
        name = f"{CHECK_PREFIX}{message} (check {self._name_count})"
        if self.portable and defer:
            self._deferred_checks.append((is_valid, name))
            return count
        self._checks.append(is_valid)
        if self.portable:
            return count + self._build_check(is_valid, np.zeros(1, count.dtype), name)
        return self.Reshape(count, is_valid.astype(np.int64), allowzero=1, name=name)

    def mask_if_invalid(self, y: Value) -> Value:
        """Return `y`, or NaN if a check failed in a runtime that allows out-of-bounds gathers."""
        zero = guard = self.constant(np.zeros(1, np.float32))
        for is_valid in self._checks:
            guard = self.Where(is_valid, guard, np.nan)
        for is_valid, name in self._deferred_checks:
            guard = self.Where(is_valid, self._build_check(is_valid, guard, name), np.nan)
        return y if guard is zero else y + self.Squeeze(guard).astype(y.dtype)

    def _build_check(self, is_valid: Value, single_element: Any, name: str) -> Value:
        return self.Gather(single_element, self.Where(is_valid, np.int64(0), 1), name=name)

    def build_model(
        self, outputs: dict[str, tuple[Value, Sequence[int | str]]], **fields: Any
    ) -> Any:
        """Return the ModelProto, given each output's name, value and shape."""
        value_infos = []
        for name, (value, shape) in outputs.items():
            self._nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
            value_infos.append(Value(self, name, value.dtype).to_value_info(shape))
        graph = onnx.helper.make_graph(self._nodes, "minigcn", self._inputs, value_infos)
        prune_graph(graph, outputs)
        used = set()
        for node in walk_nodes(graph.node):
            if self.opset >= 18 and node.op_type.startswith("Reduce"):
                self._move_axes_to_input(node)
            used.update(node.input)
        constants = {c.name: np.asarray(c.data) for c in self._constants.values() if c.name in used}
        constants |= self._defaults
        size = sum(array.nbytes for array in constants.values())
        if size > MAX_BYTES:
            raise InputError(
                t"The model holds {size / 2**30:.1f} GiB, and an ONNX file is limited to 2 GiB. "
                t"Use a smaller {OptionName('hidden_dim')}, or export it without a built-in graph."
            )
        graph.initializer.extend(onnx.numpy_helper.from_array(a, k) for k, a in constants.items())
        domains = {"": self.opset} | ({ML_DOMAIN: 2} if self._uses_ml else {})
        opsets = [onnx.helper.make_opsetid(*pair) for pair in domains.items()]
        ir_version = onnx.helper.find_min_ir_version_for(opsets)
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, **fields)

    def _move_axes_to_input(self, node: Any) -> None:
        """Move `axes` from an attribute to an input, as reductions require from opset 18."""
        for attribute in [a for a in node.attribute if a.name == "axes"]:
            node.input.append(self.constant(list(attribute.ints)).name)
            node.attribute.remove(attribute)

    def trace_subgraph(self, build: Branch, *inputs: Value) -> tuple[Any, list[Value]]:
        """Return the GraphProto of the nodes that `build(*inputs)` adds, and its outputs."""
        outer = self._nodes, self._node_outputs, self._checks
        self._nodes, self._node_outputs, self._checks = [], dict(self._node_outputs), []
        outputs: list[Value] = []
        for y in build(*inputs):  # each output needs its own node in the subgraph
            while y in outputs or not any(y.name in node.output for node in self._nodes):
                y = self.Identity(y)
            outputs.append(y)
        nodes, (self._nodes, self._node_outputs, self._checks) = self._nodes, outer
        value_infos = [x.to_value_info() for x in inputs], [y.to_value_info() for y in outputs]
        return onnx.helper.make_graph(nodes, f"body_{self._name_count}", *value_infos), outputs

    def create_value(self, prefix: str, dtype: Any) -> Value:
        self._name_count += 1  # the namespace below keeps these distinct from input names
        return Value(self, f"minigcn.{prefix}_{self._name_count}", dtype)


def to_onnx_dtype(dtype: Any) -> Any:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
