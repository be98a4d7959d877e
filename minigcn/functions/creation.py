"""Creating tensors, converting their dtypes, and switching gradients on and off."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, is_recording, no_grad, set_recording
from minigcn.functions.arguments import check_device, parse_dtype, parse_sizes
from minigcn.operators import create_view
from minigcn.ops.operands import convert_operand
from minigcn.randomness import get_generator


def _create_tensor(
    array: Any, *, dtype: Any = None, requires_grad: bool = False, device: Any = None
) -> Tensor:
    """Its keywords are the options of every creation function. Floats default to float32."""
    check_device(device)
    array = np.asarray(array)
    if dtype is None:
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
    result = Tensor(0)
    result.data = array.astype(parse_dtype(dtype), copy=False)
    return requires_grad_(result, requires_grad)


def tensor(data: Any, dtype: Any = None, **options: Any) -> Tensor:
    """A copy of `data`. Unlike `Tensor(data)`, it keeps integers and booleans."""
    dtype = getattr(data, "dtype", None) if dtype is None else dtype
    array = np.array(data.data if isinstance(data, Tensor) else data)
    return _create_tensor(array, dtype=dtype, **options)


def from_numpy(array: Any) -> Tensor:
    return _create_tensor(array, dtype=array.dtype)


def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    return to(data, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype)


def zeros(*size: Any, **options: Any) -> Tensor:
    return _create_tensor(np.zeros(parse_sizes(size)), **options)


def ones(*size: Any, **options: Any) -> Tensor:
    return _create_tensor(np.ones(parse_sizes(size)), **options)


def full(size: Any, fill_value: Any, **options: Any) -> Tensor:
    return _create_tensor(np.full(size, fill_value), **options)


def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    return _create_tensor(np.eye(n, m), **options)


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    return _create_tensor(np.arange(start, end, step), **options)


def linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    return _create_tensor(np.linspace(start, end, steps), **options)


def rand(*size: Any, **options: Any) -> Tensor:
    return _create_tensor(get_generator().random(parse_sizes(size), np.float32), **options)


def randn(*size: Any, **options: Any) -> Tensor:
    return _create_tensor(get_generator().standard_normal(parse_sizes(size)), **options)


def randint(*bounds: Any, size: Any = None, **options: Any) -> Tensor:
    """randint(high, size) or randint(low, high, size). `high` is excluded."""
    bounds, size = (bounds[:-1], bounds[-1]) if size is None else (bounds, size)
    named_bounds = {name: options.pop(name) for name in ("low", "high") if name in options}
    low, high = (0, *bounds, *named_bounds.values())[-2:]
    return _create_tensor(get_generator().integers(low, high, size), **options)


def randperm(n: int, **options: Any) -> Tensor:
    return _create_tensor(get_generator().permutation(n), **options)


def full_like(
    x: Any, fill_value: Any, *, dtype: Any = None, requires_grad: bool = False, device: Any = None
) -> Tensor:
    """The shape comes from a primitive, so that plans and exports take any number of rows."""
    x = convert_operand(x)
    fill = tensor(fill_value, x.dtype if dtype is None else dtype, device=device)
    return requires_grad_(ops.where(ops.compare(x, x, "less"), fill, fill), requires_grad)


def zeros_like(x: Any, **options: Any) -> Tensor:
    return full_like(x, 0, **options)


def ones_like(x: Any, **options: Any) -> Tensor:
    return full_like(x, 1, **options)


def rand_like(x: Tensor, **options: Any) -> Tensor:
    return rand(x.shape, **{"dtype": x.dtype} | options)


def randn_like(x: Tensor, **options: Any) -> Tensor:
    return randn(x.shape, **{"dtype": x.dtype} | options)


def _inherit_dtype(create: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *args, **options: create(*args, **{"dtype": x.dtype} | options)


def _fix_dtype(dtype: Any) -> Callable[[Tensor], Tensor]:
    return lambda x: to(x, dtype)


empty, empty_like = zeros, zeros_like
new_zeros, new_ones = _inherit_dtype(zeros), _inherit_dtype(ones)
new_full, new_tensor = _inherit_dtype(full), _inherit_dtype(tensor)
to_float32, to_float64, to_int32, to_int64, to_bool = map(
    _fix_dtype, (np.float32, np.float64, np.int32, np.int64, np.bool_)
)


def to(x: Tensor, *targets: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Convert to a dtype, or to that of another tensor. The only device is "cpu"."""
    for target in targets:
        if isinstance(target, str):
            device = target
        else:
            dtype = target.dtype if isinstance(target, Tensor) else target
    check_device(device)
    return x if dtype is None else ops.cast(x, parse_dtype(dtype))


type_as = cpu = contiguous = to


def clone(x: Tensor) -> Tensor:
    return ops.multiply(x, True)  # True does not promote any dtype


def detach(x: Tensor) -> Tensor:
    """The same values, through which no gradient flows."""
    return create_view(x, lambda x: ops.detach(x))


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    if requires_grad and (x.is_sparse or not x.is_floating_point()):
        raise TypeError("Only a dense tensor of floats can require a gradient. Use .float().")
    if not requires_grad and not x.is_leaf:
        raise RuntimeError("Only a leaf can stop requiring a gradient. Use .detach().")
    if requires_grad and x.is_leaf:
        x.step, x.base, x.is_view = None, None, False
    x.requires_grad = requires_grad
    return x


class set_grad_enabled(ContextDecorator):
    """Takes effect when it is called, and as a context manager ends with its block."""

    def __init__(self, mode: bool) -> None:
        self._mode, self._token = mode, is_recording.set(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception_info: object) -> None:
        is_recording.reset(self._token)

    def __call__(self, function: Any) -> Any:
        self.__exit__()
        return set_recording(self._mode)(function)


def enable_grad() -> AbstractContextManager[None]:
    return set_recording(True)


inference_mode, is_grad_enabled = no_grad, is_recording.get


def get_rng_state() -> Any:
    """The state of the generator for dropout and initialization, to resume a run exactly."""
    return copy.deepcopy(get_generator().bit_generator.state)


def set_rng_state(state: Any) -> None:
    get_generator().bit_generator.state = state


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def numel(x: Tensor) -> int:
    return x.numel()


def device(name: str) -> str:
    check_device(name)
    return name
