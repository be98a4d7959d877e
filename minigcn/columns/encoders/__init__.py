"""One encoder class for each kind of column.

`parse` maps a column to its ONNX input, and `transform` maps that to features. `to_onnx` adds the
same transformation to an exported file.
"""

from collections.abc import Mapping
from typing import Any

from minigcn.columns.encoders.base import (
    ColumnEncoder as ColumnEncoder,
    OnnxBlock as OnnxBlock,
    SparseEntries as SparseEntries,
    to_dense as to_dense,
)
from minigcn.columns.encoders.numeric import (
    AggregateEncoder as AggregateEncoder,
    BooleanEncoder as BooleanEncoder,
    DateEncoder as DateEncoder,
    DurationEncoder as DurationEncoder,
    MatrixEncoder as MatrixEncoder,
    NumberEncoder as NumberEncoder,
    RepeatsEncoder as RepeatsEncoder,
    VectorEncoder as VectorEncoder,
)
from minigcn.columns.encoders.vocabulary import (
    UNSEEN as UNSEEN,
    CategoryEncoder as CategoryEncoder,
    LongTableEncoder as LongTableEncoder,
    TextEncoder as TextEncoder,
    VocabularyEncoder as VocabularyEncoder,
)

ENCODER_CLASSES: dict[str, type[ColumnEncoder]] = {
    cls.KIND: cls
    for cls in (
        *(NumberEncoder, BooleanEncoder, VectorEncoder, CategoryEncoder, TextEncoder),
        *(DateEncoder, DurationEncoder, LongTableEncoder, MatrixEncoder, RepeatsEncoder),
        AggregateEncoder,
    )
}


def decode_encoder(data: Mapping[str, Any]) -> ColumnEncoder:
    """The inverse of `ColumnEncoder.to_json`."""
    cls = ENCODER_CLASSES[data["kind"]]
    fields = {field: data[key] for key, field in cls.FIELD_OF_KEY.items() if key in data}
    return cls(data["name"], **fields)
