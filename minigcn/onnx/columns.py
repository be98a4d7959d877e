"""The column inputs of an exported file. Each `ColumnEncoder` adds its own operators.

docs/deployment.md specifies how a caller prepares text.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigcn.columns.parsing import BOOLEAN_STRINGS, MISSING_STRINGS
from minigcn.columns.schema import get_input_name
from minigcn.graph.signature import InputSignature
from minigcn.onnx.builder import Builder, Value
from minigcn.onnx.control_flow import build_if
from minigcn.onnx.sorting import mark_changes
from minigcn.onnx.sparse import Csr

# StringSplit pads each row to the longest. So each pass takes at most this many more tokens from
# the cells that have any left, and the padding is proportional to the tokens of the pass before.
TOKENS_PER_PASS = 32, 256, 2048, 16384


@dataclass
class ColumnInputs:
    """What `ColumnEncoder.to_onnx` uses to declare the inputs of one table.

    require: adds a run-time check to the file.
    declare_sparse: declares the CSR inputs with a given width, name and dtype of values.
    count_repeats: returns how often each edge's pair is listed. It is only for the edges.
    """

    builder: Builder
    table: str
    require: Callable[..., None]
    declare_sparse: Callable[[int, str, Any], Csr]
    count_repeats: Any = None
    lengths: dict[str, Value] = field(default_factory=dict)  # of the declared inputs, by name

    def declare(self, column_name: str, dtype: Any, *width: int) -> Value:
        name = get_input_name(column_name, self.table)
        values = self.builder.input(name, dtype, [f"{self.table}s", *width])
        self.lengths[name] = values.length()
        return values

    def stack(self, column_names: Sequence[str], vectors: Sequence[Value]) -> Value:
        """Return the matrix whose columns are `vectors`, one for each declared column name."""
        g, description = self.builder, self._describe_inputs(column_names)
        lengths = [self.lengths.pop(get_input_name(name, self.table)) for name in column_names]
        is_valid = g.all(g.Equal(g.concat(*lengths), lengths[0]))
        message = f"{description} needs a value for each {self.table}"
        self.lengths[description] = length = g.add_check(lengths[0], is_valid, message)
        return g.Transpose(g.concat(*vectors).reshape(len(vectors), length))

    def check_finite(self, values: Value, *column_names: str) -> Value:
        total = self.builder.ReduceSum(self.builder.Abs(values).reshape(-1) * 1e-12)
        message = f"{self._describe_inputs(column_names)} holds a number that is not finite"
        self.require(total < 1e38, message, defer=True)
        return values

    def count_tokens(self, cells: Value, vocabulary: Sequence[str]) -> Csr:
        """Return the binary bag of words of `cells`, whose tokens are separated by spaces."""
        g, count, width = self.builder, cells.length(), max(len(vocabulary), 1)
        g.opset = 20  # the first with StringSplit
        tokens, rows = _split_tokens(cells, g.arange(count), TOKENS_PER_PASS)
        indices = g.encode_strings(tokens, {token: i for i, token in enumerate(vocabulary)})
        keys = g.Compress(rows * width + indices, indices >= 0, axis=0)
        ordered, _ = g.sort(g.concat(keys, count * width))  # the extra key keeps it non-empty
        unique = g.Compress(ordered, mark_changes(ordered) & (ordered < count * width), axis=0)
        rows, ones = unique / width, g.full(np.float32(1), unique.length())
        lengths = g.scatter_add(ones, rows, count).astype(np.int64)
        return Csr(g.cumsum(lengths) - lengths, lengths, unique - rows * width, ones)

    def check_lengths(self, row_count: Value) -> None:
        for name, length in self.lengths.items():
            message = f"{name} needs a value for each {self.table}"
            self.require(self.builder.Equal(length, row_count), message)

    def _describe_inputs(self, column_names: Sequence[str]) -> str:
        names = ", ".join(get_input_name(name, self.table) for name in column_names)
        return names if len(column_names) == 1 else f"one of the inputs {names}"


def _split_tokens(cells: Value, rows: Value, limits: Sequence[int]) -> list[Value]:
    """Return the tokens of `cells`, among some padding, and the entry of `rows` for each."""
    g, limit = cells.g, limits[0] if limits else None
    cells, rows = g.concat(cells, np.array(["-"], object)), g.concat(rows, [0])  # so it has a token
    padded, lengths = g.add_node("StringSplit", [cells], [object, np.int64], maxsplit=limit)
    head = g.Slice(padded, [0], [limit], [1]) if limit else padded
    result = [head.reshape(-1), g.Expand(rows.unsqueeze(1), g.Shape(head)).reshape(-1)]
    if not limit:
        return result

    def add_remainders() -> list[Value]:
        """The last column has the rest of each longer cell."""
        longer = g.Compress(g.arange(rows.length()), lengths > limit, axis=0)
        remainders = padded.reshape(-1)[longer * (limit + 1) + limit]
        rest = _split_tokens(remainders, rows[longer], limits[1:])
        return list(map(g.concat, result, rest, strict=True))

    if g.portable:
        return add_remainders()
    return build_if(padded.length(1) > limit, add_remainders, lambda: result)


def build_column_metadata(signature: InputSignature, takes_graph: bool) -> dict[str, Any]:
    """Return the header keys that tell a runtime how to parse cells into the file's inputs."""
    schema, columns = signature.input_schema, []
    for spec in schema.inputs:
        if takes_graph or (spec.role == "feature" and spec.table != "edge"):
            is_side = spec.role == "node_type" and schema.is_two_sided
            column = {"input": spec.input_name, "of": spec.table, "name": spec.name}
            decimal = spec.encoder.to_json().get("decimal") or "."
            kind = "side" if is_side else spec.encoder.KIND
            columns.append(column | {"kind": kind, "decimal": decimal})
    times = schema.get_needed_times(signature.time_filter and takes_graph)
    return {
        "columns": columns,
        "time_columns": {table: time.to_json() for table, time in times.items()},
        "blank_words": sorted(MISSING_STRINGS),
        "yes_no_words": BOOLEAN_STRINGS,
    }
