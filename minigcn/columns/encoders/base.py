"""The interface of a column encoder, and what its subclasses share."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.errors import InputError, Option

if TYPE_CHECKING:
    from random import Random

    from minigcn.onnx.builder import Value
    from minigcn.onnx.columns import ColumnInputs
    from minigcn.onnx.sparse import Csr


# Features in an ONNX graph: (None, dense values), (one-hot indices, None), or a sparse matrix.
type OnnxBlock = tuple[Value | None, Value | None] | Csr

MAX_MAGNITUDE = 1e30


class SparseEntries(NamedTuple):
    """A sparse matrix in coordinate format. An entry in the column -1 is skipped."""

    row_count: int
    rows: Array
    columns: Array
    values: Array | None = None  # 1 by default

    def to_csr(self, width: int) -> Any:
        from scipy.sparse import csr_array  # the runtime does not call this, and has no SciPy

        values = np.ones(len(self.rows), np.float32) if self.values is None else self.values
        known = self.columns >= 0
        indices = self.rows[known].astype(np.int32), self.columns[known].astype(np.int32)
        return csr_array((values[known], indices), (self.row_count, width))


@dataclass(frozen=True)
class ColumnEncoder:
    """The fitted encoding of the column `name`. Features are a dense or a SciPy CSR array."""

    KIND: ClassVar[str]  # in model files
    FIELD_OF_KEY: ClassVar[dict[str, str]] = {}  # each JSON key, and the field that it holds
    IS_INDICATOR: ClassVar[bool] = False  # whether all zeros is the neutral value of the features
    IS_MATRIX: ClassVar[bool] = False  # whether each feature counts as a column for the user

    name: str

    @classmethod
    def cast(cls, column: Column, decimal: str | None) -> Column:
        """Return `column` in the dtype that `fit` takes, so that its text is parsed only once."""
        return column

    @classmethod
    def fit(cls, column: Column, max_vocabulary_size: int) -> Self:
        raise NotImplementedError

    def parse(self, column: Column, decimal: str | None = None) -> Any:
        """Return the values of `column` as an exported file takes them."""
        raise NotImplementedError

    def transform(self, parsed: Any) -> Any:
        return parsed

    def inverse_transform(self, features: Any) -> Any:
        """Return parsed values that `transform` maps to `features`."""
        return to_dense(features).astype(np.float64)

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        """Declare the column's input, and add `transform` to the ONNX graph."""
        raise NotImplementedError

    def to_feed(self, input_name: str, parsed: Any) -> dict[str, Array]:
        """Return the arrays of the inputs that `to_onnx` declares, by name."""
        return {input_name: parsed}

    def get_feature_names(self) -> list[str]:
        return [self.name]

    @cached_property
    def width(self) -> int:
        return len(self.get_feature_names())

    def sample_features(self, noise: Array, rng: np.random.Generator) -> Array:
        """Return random features that some column could give, based on arbitrary `noise`."""
        return noise

    def sample_cell(self, rng: Random) -> Any:
        """Return a random valid cell, as a JSON value."""
        raise NotImplementedError

    def format_features(self, features: Array) -> Any:
        """Return the cell that one row of features stands for, for display."""
        return float(str(features[0]))

    def describe(self) -> str:
        """Return this column's entry in `Dataset.columns`."""
        return f"{self.KIND}, {self.width:,} features"

    def to_json(self) -> dict[str, Any]:
        state = {key: getattr(self, field) for key, field in self.FIELD_OF_KEY.items()}
        state = {key: value for key, value in state.items() if value is not None}
        return {"name": self.name, "kind": self.KIND} | state


def to_dense(features: Any) -> Array:
    return np.asarray(features.toarray() if hasattr(features, "toarray") else features)


def select_input_dtype(inputs: ColumnInputs, column_name: str, center: Any) -> Any:
    if center is not None and inputs.builder.portable:
        raise InputError(
            t"The values of the column {column_name!r} differ only beyond the precision of "
            t"float32, and a portable file has no float64. Subtract about "
            t"{max(np.ravel(center), key=abs):.10g} from them before fitting, "
            t"or omit {Option('portable', True)}."
        )
    return np.float32 if center is None else np.float64


def list_indexed_names(name: str, count: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(count)]
