"""Multithreaded array kernels. They do not depend on autograd or on `Graph`.

Each optimization that the primitives use is a function here, whose docstring gives the equivalent
NumPy expression.
"""

from minigcn.kernels.dense import (
    Array,
    dot_rows,
    gather,
    map_rows,
    multiply_matrices,
    sum_columns,
    sum_rows,
)
from minigcn.kernels.sparse import SparseMatrix
from minigcn.kernels.threads import limit_threads

__all__ = [
    "Array",
    "SparseMatrix",
    "dot_rows",
    "gather",
    "limit_threads",
    "map_rows",
    "multiply_matrices",
    "sum_columns",
    "sum_rows",
]
