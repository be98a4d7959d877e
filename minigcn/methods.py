"""The methods of `Tensor` that have PyTorch's names. None of them is part of the engine.

Most are functions of `minigcn.functions`, whose first argument is the tensor.
"""

# inspect.signature would evaluate the annotations, and only type checkers import Tensor here.
from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import minigcn
from minigcn.alternatives import make_attribute_error
from minigcn.kernels import Array

if TYPE_CHECKING:
    from minigcn.autograd import Step, Tensor


class _Method[Result]:
    """The function of the same name in `minigcn.functions`, which is imported on first use."""

    def __init__(self, name: str = "") -> None:
        self.name = name

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, _Method(self.name or name))  # so that `a = b = _Method()` works

    def __get__(self, tensor: Any, owner: type) -> Callable[..., Result]:
        method: Callable[..., Result] = getattr(minigcn.functions, self.name).__get__(tensor, owner)
        return method


class _TensorMethod(_Method["Tensor"]):
    """A method that returns a tensor."""


class Conversions:
    """Methods that give Python or NumPy values, which are not on the tape."""

    data: Any
    step: Step | None
    requires_grad: bool
    # Set by `x.max(1)`, which is the maxima for a NumPy user, and a pair for a PyTorch user.
    compute_pair: Callable[[], tuple[Tensor, Tensor]] | None = None
    device, is_cuda = "cpu", False

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def grad_fn(self) -> Step | None:
        """The step that computed this tensor, if a gradient flows through it."""
        return self.step if self.step and not self.step.is_constant else None

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    def size(self, dim: int | None = None) -> Any:
        return tuple(self.data.shape) if dim is None else self.data.shape[dim]

    def dim(self: Any) -> int:
        return int(self.ndim)

    def numel(self) -> int:
        return math.prod(self.size())

    ndimension, nelement = dim, numel

    def is_floating_point(self) -> bool:
        return bool(self.dtype.kind == "f")

    def item(self) -> float:
        if self.numel() != 1:
            raise ValueError(
                f"A tensor of shape {self.size()} is not one number. Use .tolist(), or reduce it."
            )
        value: float = minigcn.ops.densify(self).data.item()  # or an int or a bool, by dtype
        return value

    def tolist(self) -> Any:
        return minigcn.ops.densify(self).data.tolist()

    def numpy(self) -> Array:
        if self.requires_grad:
            raise RuntimeError(
                "NumPy keeps no tape, so the gradient would be lost. Use .detach().numpy() or "
                ".data for the values, or minigcn.stack to join tensors."
            )
        return np.asarray(minigcn.ops.densify(self).data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse."):
            # SciPy defers `csr @ tensor` to __rmatmul__ only if it gets a 0-D array of objects.
            return np.array(None)
        return np.array(self.numpy(), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.size():
            raise TypeError(
                f"A {self.dtype} tensor of shape {self.size()} is not an integer. Use int(tensor)."
            )
        return int(self)

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise ValueError(
                f"The truth value of a tensor of shape {self.size()} is ambiguous. "
                "Use .any() or .all(), or `is` to compare identities."
            )
        return bool(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.size() else repr(self)

    def __len__(self) -> int:
        if not self.size():
            raise TypeError("A 0-D tensor has no length, and is not iterable. Use .item().")
        return int(self.size(0))

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.compute_pair:
            return (part for part in self.compute_pair())
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool(self.eq(value).any())

    if not TYPE_CHECKING:  # otherwise a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            if self.compute_pair and name in ("values", "indices"):
                return getattr(self.compute_pair(), name)
            if name.endswith("_") and name[:-1] in minigcn.functions.IN_PLACE_NAMES:
                return minigcn.functions.bind_in_place(self, name[:-1])
            if name.endswith("_") and hasattr(Methods, name[:-1]):
                alternative = f"Write x = x.{name[:-1]}(...)."
            elif hasattr(minigcn.ops, name):
                alternative = f"Use minigcn.ops.{name}(x)."
            else:
                alternative = (
                    "Compose it from the methods in dir(x), or write it with minigcn.record. "
                    "Its .data is a NumPy array, with no gradient."
                )
            raise make_attribute_error("Tensor", name, alternative)


class Methods(Conversions):
    """Methods that give tensors. `x.add_(y)` and the like update `x` in place."""

    __getitem__, __setitem__ = _TensorMethod("get_item"), _Method[None]("set_item")
    __lt__, __le__ = _TensorMethod("lt"), _TensorMethod("le")
    __gt__, __ge__ = _TensorMethod("gt"), _TensorMethod("ge")
    __abs__, __invert__ = _TensorMethod("abs"), _TensorMethod("bitwise_not")
    __pow__, __pos__ = _TensorMethod("pow"), _TensorMethod("contiguous")
    __floordiv__, __mod__ = _TensorMethod("floor_divide"), _TensorMethod("remainder")
    __and__ = __rand__ = _TensorMethod("bitwise_and")
    __or__ = __ror__ = _TensorMethod("bitwise_or")
    __xor__ = __rxor__ = _TensorMethod("bitwise_xor")

    def __eq__(self: Any, other: object) -> Any:
        """Element-wise. Sets and dicts still find a tensor by identity, but lists do not."""
        return NotImplemented if other is None or isinstance(other, str) else self.eq(other)

    def __ne__(self: Any, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.ne(other)

    __hash__ = object.__hash__

    def __rpow__(self, base: Any) -> Tensor:
        return minigcn.functions.pow(base, self)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return minigcn.functions.floor_divide(other, self)

    def __rmod__(self, other: Any) -> Tensor:
        return minigcn.functions.remainder(other, self)

    def __array_function__(self, function: Any, *args: Any) -> NoReturn:
        raise TypeError(
            f"np.{function.__name__} cannot take a Tensor: NumPy keeps no tape, so the gradient "
            "would be lost. Use a method of the tensor, write a primitive with minigcn.record, or "
            "pass tensor.data if you want no gradient."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc.__name__ not in _FUNCTIONS_BY_UFUNC or method != "__call__" or options:
            self.__array_function__(ufunc)
        return getattr(minigcn.functions, _FUNCTIONS_BY_UFUNC[ufunc.__name__])(*inputs)

    @property
    def T(self: Any) -> Tensor:
        return minigcn.functions.reverse_dims(self)

    @property
    def mT(self: Any) -> Tensor:
        return minigcn.functions.transpose(self, -2, -1)

    def where(self, condition: Any, other: Any) -> Any:
        return minigcn.functions.where(condition, self, other)

    add = sub = mul = div = neg = pow = floor_divide = remainder = lerp = _TensorMethod()
    abs = sign = sqrt = rsqrt = square = reciprocal = floor = ceil = round = _TensorMethod()
    exp = expm1 = log = log1p = log2 = log10 = sin = cos = tan = erf = _TensorMethod()
    relu = sigmoid = tanh = clamp = clip = clamp_min = clamp_max = _TensorMethod()
    maximum = minimum = masked_fill = nan_to_num = addcmul = addcdiv = _TensorMethod()
    eq = ne = lt = le = gt = ge = isnan = isinf = isfinite = isclose = _TensorMethod()
    logical_and = logical_or = logical_xor = logical_not = _TensorMethod()
    matmul = mm = mv = bmm = dot = outer = diag = trace = tril = triu = _TensorMethod()
    sum = mean = prod = var = std = norm = amax = amin = any = all = _TensorMethod()
    argmax = argmin = argsort = cumsum = count_nonzero = bincount = _TensorMethod()
    softmax = log_softmax = logsumexp = _TensorMethod()
    reshape = view = reshape_as = view_as = flatten = unflatten = ravel = _TensorMethod()
    squeeze = unsqueeze = permute = transpose = t = flip = roll = narrow = _TensorMethod()
    expand = expand_as = repeat = repeat_interleave = masked_select = _TensorMethod()
    gather = index_select = index_add = scatter = scatter_add = _TensorMethod()
    clone = detach = contiguous = cpu = to = type_as = requires_grad_ = _TensorMethod()
    new_zeros = new_ones = new_full = new_tensor = _TensorMethod()
    zero_ = fill_ = copy_ = uniform_ = normal_ = _TensorMethod()
    min = median = sort = topk = split = chunk = unbind = nonzero = unique = _Method[Any]()
    equal = allclose = _Method[Any]()
    max = _Method[Any]("compute_max_method")
    float, double = _TensorMethod("to_float32"), _TensorMethod("to_float64")
    long, int = _TensorMethod("to_int64"), _TensorMethod("to_int32")
    bool = _TensorMethod("to_bool")


# NumPy dispatches `array @ tensor` and similar expressions to these ufuncs.
_FUNCTIONS_BY_UFUNC = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow"},
    **{"equal": "eq", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"not_equal": "ne", "matmul": "matmul", "bitwise_and": "bitwise_and"},
    "bitwise_or": "bitwise_or",
}


class ArraySetter:
    """Makes `weight.data = tensor` store an array. With no `__get__`, reading calls no code."""

    def __set__(self, owner: Any, value: Any) -> None:
        vars(owner)["data"] = value.data.copy() if isinstance(value, Conversions) else value


class GradientArray(np.ndarray):
    """The NumPy array in `grad`. It also has `zero_`, `norm` and other methods of `Tensor`."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array  # arithmetic gives plain arrays

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    @property
    def data(self) -> Any:  # as in `w.data -= lr * w.grad.data`
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(minigcn.Buffer(np.asarray(self)), name)  # a buffer is updated in place
