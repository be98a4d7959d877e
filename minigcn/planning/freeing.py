"""Freeing the data of a tensor that is still on the tape, once no gradient function needs it."""

from typing import Any, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from minigcn.autograd import Tensor, forward_hooks


def free_data(tensor: Tensor) -> None:
    if not tensor.is_sparse and not forward_hooks.get():  # a `Tape` keeps every value
        tensor.data = _FreedArray(tensor.data)


class _FreedArray(NDArrayOperatorsMixin):
    """Keeps an array's shape and dtype. Reading its values raises RuntimeError."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype, self.size = array.shape, array.dtype, array.size
        self.ndim = array.ndim

    def __len__(self) -> int:
        return int(self.shape[0])

    def _raise_freed(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "A gradient function reads the values of an input that has been freed. "
            'Declare its primitive with saves="inputs".'
        )

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __getattr__ = _raise_freed
