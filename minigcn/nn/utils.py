"""Gradient clipping. Call it between `backward` and the optimizer's `step`."""

from collections.abc import Iterable

import numpy as np

from minigcn.autograd import Tensor
from minigcn.kernels import Array


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients to a joint norm of at most `max_norm`. Return the former norm."""
    gradients = _list_gradients(parameters, "max_norm", max_norm)
    norms = [np.linalg.norm(gradient.ravel(), float(norm_type)) for gradient in gradients]
    total_norm = np.linalg.norm(
        np.array(norms) if norms else np.zeros(1, np.float32), float(norm_type)
    )
    if error_if_nonfinite and not np.isfinite(total_norm):
        raise RuntimeError(f"The norm of the gradients is {total_norm}, so they cannot be clipped.")
    for gradient in gradients:
        gradient *= np.minimum(max_norm / (total_norm + 1e-6), 1)
    return Tensor(total_norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip each element of each gradient to ±`clip_value`."""
    for gradient in _list_gradients(parameters, "clip_value", clip_value):
        gradient.clip(-clip_value, clip_value, out=gradient)


def _list_gradients(parameters: Tensor | Iterable[Tensor], name: str, limit: float) -> list[Array]:
    if not limit >= 0:
        raise ValueError(f"{name} is {limit}, but must not be negative.")
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [np.asarray(tensor.grad) for tensor in tensors if tensor.grad is not None]
