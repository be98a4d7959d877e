"""PyTorch's `torch.nn.functional`: activations and losses, composed from primitives."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from minigcn import functions, ops
from minigcn.alternatives import make_attribute_error
from minigcn.autograd import Tensor
from minigcn.functions import log_softmax as log_softmax, softmax as softmax
from minigcn.functions.elementwise import sigmoid as sigmoid, tanh as tanh
from minigcn.operators import update_in_place
from minigcn.ops.operands import convert_operand


def _apply_function(function: Callable[[Tensor], Tensor], x: Any, inplace: bool) -> Tensor:
    if inplace:
        return update_in_place(x, lambda previous, _: function(previous), None)
    return function(ops.as_tensor(x))


def relu(x: Any, inplace: bool = False) -> Tensor:
    return _apply_function(functions.relu, x, inplace)


def leaky_relu(x: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _apply_function(lambda x: ops.where(x > 0, x, negative_slope * x), x, inplace)


def elu(x: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _apply_function(
        lambda x: ops.where(x > 0, x, alpha * x.masked_fill(x > 0, 0).expm1()), x, inplace
    )


def silu(x: Any, inplace: bool = False) -> Tensor:
    return _apply_function(lambda x: x * sigmoid(x), x, inplace)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    if approximate != "none":
        raise ValueError(f'approximate is {approximate!r}, but must be "none" or "tanh".')
    return 0.5 * x * (1 + ops.erf(x / math.sqrt(2)))


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp βx) / β, or x where βx is above `threshold`."""
    scaled = ops.multiply(x, beta)
    return ops.where(scaled > threshold, x, scaled.clamp(max=threshold).exp().log1p() / beta)


def logsigmoid(x: Tensor) -> Tensor:
    return functions.minimum(x, 0) - (-x.abs()).exp().log1p()


def dropout(x: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if p == 1:
        return _apply_function(lambda x: x * 0 if training else x, x, inplace and training)
    return _apply_function(lambda x: ops.dropout(x, p, training), x, inplace and training and p > 0)


def linear(x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b. This `weight` has PyTorch's shape, (out, in), unlike that of `Linear`."""
    y = functions.matmul(x, weight.t())
    return y if bias is None else y + bias


def embedding(indices: Any, weight: Tensor) -> Tensor:
    return ops.lookup(weight, convert_operand(indices))


def one_hot(indices: Any, num_classes: int = -1) -> Tensor:
    indices = convert_operand(indices)
    count = int(indices.max()) + 1 if num_classes == -1 else num_classes
    classes = ops.lookup(functions.arange(count), indices)  # it checks their range
    return functions.eq(classes.unsqueeze(-1), functions.arange(count)).long()


def normalize(x: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    return x / x.norm(p, dim, keepdim=True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    x1, x2 = x1 + functions.zeros_like(x2), x2 + functions.zeros_like(x1)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def layer_norm(
    x: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"x has shape {x.shape}, which must end in normalized_shape, {shape}.")
    dims = tuple(range(-len(shape), 0))
    centred = x - x.mean(dims, keepdim=True)
    y = centred * (centred.square().mean(dims, keepdim=True) + eps).rsqrt()
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _reduce_losses(losses: Tensor, reduction: str, total_weight: Any = None) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction is {reduction!r}, but must be "mean", "sum" or "none".')
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def _convert_target(x: Tensor, target: Any) -> Tensor:
    """PyTorch broadcasts other shapes with a warning, and the loss is then rarely the intended."""
    result = convert_operand(target).to(x)
    if result.shape != x.shape:
        raise ValueError(
            f"The input has shape {x.shape}, and target has shape {result.shape}. "
            "Make them equal with squeeze, unsqueeze or expand_as."
        )
    return result


def mse_loss(x: Tensor, target: Any, *, reduction: str = "mean") -> Tensor:
    return _reduce_losses((x - _convert_target(x, target)) ** 2, reduction)


def l1_loss(x: Tensor, target: Any, *, reduction: str = "mean") -> Tensor:
    return _reduce_losses((x - _convert_target(x, target)).abs(), reduction)


def huber_loss(x: Tensor, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    if not delta > 0:
        raise ValueError(f"delta is {delta}, but must be positive.")
    error = l1_loss(x, target, reduction="none")
    losses = ops.where(error < delta, error**2 / 2, delta * (error - delta / 2))
    return _reduce_losses(losses, reduction)


def smooth_l1_loss(x: Tensor, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    if beta == 0:
        return l1_loss(x, target, reduction=reduction)
    return huber_loss(x, target, reduction, beta) / beta


def nll_loss(
    x: Tensor, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """−x[i, target[i]], for log-probabilities `x` of shape (rows, classes)."""
    target, dim = convert_operand(target), min(x.ndim - 1, 1)
    if target.is_floating_point() or target.shape != x.shape[:dim] + x.shape[dim + 1 :]:
        raise ValueError(
            f"The input has shape {x.shape}, and target is {target.dtype} of shape {target.shape}. "
            "Pass one class index for each row, as integers: use .long() or .squeeze()."
        )
    is_used = target != ignore_index
    classes = target.masked_fill(~is_used, 0)
    weights = (is_used if weight is None else embedding(classes, weight) * is_used).to(x)
    losses = ops.where(is_used, -x.gather(dim, classes.unsqueeze(dim)).squeeze(dim), 0) * weights
    return _reduce_losses(losses, reduction, weights.sum())


def cross_entropy(
    x: Tensor,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """For logits `x`. `target` holds class indices, or probabilities of the shape of `x`."""
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is {label_smoothing}, but must be from 0 to 1.")
    target, dim = convert_operand(target), min(x.ndim - 1, 1)
    log_p, class_count = log_softmax(x, dim), x.shape[dim]
    weighted = log_p
    if weight is not None:
        if (weight := convert_operand(weight)).shape != (class_count,):
            raise ValueError(f"weight has shape {weight.shape}, but must be ({class_count},).")
        weighted = log_p * weight.reshape(-1, *[1] * (x.ndim - dim - 1))
    if target.is_floating_point() and target.shape == x.shape:
        smoothed = target * (1 - label_smoothing) + label_smoothing / class_count
        return _reduce_losses(-(weighted * smoothed).sum(dim), reduction)
    loss = nll_loss(log_p, target, weight, ignore_index=ignore_index, reduction=reduction)
    if not label_smoothing:
        return loss
    uniform_losses = -weighted.mean(dim) * (target != ignore_index)
    total_weight = nll_loss(
        -functions.ones_like(x), target, weight, ignore_index=ignore_index, reduction="sum"
    )
    return loss.lerp(_reduce_losses(uniform_losses, reduction, total_weight), label_smoothing)


def binary_cross_entropy(
    x: Tensor, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """For probabilities `x`. Each logarithm is at least −100, so that the loss is finite."""
    y, p = _convert_target(x, target), x.detach()
    if not ((p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)).all():
        raise ValueError(
            "The input and target must be from 0 to 1. For logits, use "
            "binary_cross_entropy_with_logits."
        )
    log_p, log_q = (
        ops.where(q > 0, q.masked_fill(q == 0, 1).log(), -100).clamp(-100) for q in (p, 1 - p)
    )
    # The clipped logarithms have no gradient at 0 and 1. So dL/dx comes from a term of value 0.
    slope = (p - y.detach()) / (p * (1 - p)).clamp(min=1e-12)
    losses = (x - p) * slope - y * log_p - (1 - y) * log_q
    return _reduce_losses(losses if weight is None else losses * weight, reduction)


def binary_cross_entropy_with_logits(
    x: Tensor, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    y = _convert_target(x, target)
    positives = y if pos_weight is None else y * pos_weight
    losses = -positives * logsigmoid(x) - (1 - y) * logsigmoid(-x)
    return _reduce_losses(losses if weight is None else losses * weight, reduction)


def kl_div(x: Tensor, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """For log-probabilities `x`. The divergence per row is `reduction="batchmean"`."""
    y = _convert_target(x, target)
    losses = y.exp() * (y - x) if log_target else y * (y.masked_fill(y == 0, 1).log() - x)
    return losses.sum() / len(x) if reduction == "batchmean" else _reduce_losses(losses, reduction)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        raise make_attribute_error(__name__, name, "Compose it from the methods of Tensor.")
