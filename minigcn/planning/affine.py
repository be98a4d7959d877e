"""Fusing the affine steps of an inference trace, whose weights are treated as constants.

A chain of products with weights, scalings, biases and sums is one step Σₖ Xₖ Cₖ + b. So a batch
norm folds into the next layer's weights, and a layer's terms accumulate in one buffer.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, record
from minigcn.kernels import Array
from minigcn.kernels.dense import apply_repeated_row, multiply_tall, repeat_row
from minigcn.ops.declaration import primitive
from minigcn.planning.reordering import with_ones
from minigcn.planning.steps import get_inputs, is_output_of
from minigcn.planning.trace import Trace

MAX_FOLDED_SHIFT = 16  # standard deviations; with more, cancellation would lose precision
MAX_FOLDED_SCALE = 1e15  # with more, the scaled weights could overflow or underflow


class Affine(NamedTuple):
    """Σₖ Xₖ Cₖ + `bias`. A 1-D coefficient Cₖ is a diagonal matrix."""

    terms: list[tuple[Tensor, Array]]
    bias: Array

    @classmethod
    def from_tensor(cls, x: Tensor) -> Affine:
        return cls([(x, np.ones(x.shape[1], np.float32))], np.zeros(x.shape[1], np.float32))

    @property
    def is_elementwise(self) -> bool:
        return len(self.terms) == 1 and self.terms[0][1].ndim == 1

    def add(self, other: Affine) -> Affine:
        return Affine(self.terms + other.terms, self.bias + other.bias)

    def multiply(self, scale: Array) -> Affine:
        return Affine([(x, c * scale) for x, c in self.terms], self.bias * scale)

    def matmul(self, w: Array) -> Affine:
        if self.is_elementwise and (self.terms[0][1] == 1).all() and not self.bias.any():
            # For the identity, `w` is not copied, since it can have a row for each node.
            return Affine([(self.terms[0][0], w)], np.zeros(w.shape[1], np.float32))
        terms = [(x, c @ w if c.ndim == 2 else c[:, None] * w) for x, c in self.terms]
        return Affine(terms, self.bias @ w)

    def evaluate(self, low: Array | None = None, high: Array | None = None) -> Tensor:
        terms = sorted(self.terms, key=lambda term: -term[1].ndim)
        coefficients = [_simplify_coefficient(c) for _, c in terms]
        bias = self.bias if self.bias.any() else None
        return sum_terms(
            *(x for x, _ in terms), coefficients=coefficients, bias=bias, low=low, high=high
        )


def _simplify_coefficient(c: Array) -> Array | None:
    """Return a uniform diagonal as a scalar, and the identity as None."""
    if c.ndim == 2 or (c != c[0]).any():
        return c
    return None if c[0] == 1 else np.array(c[0])


def fuse_affine_steps(trace: Trace) -> None:
    """Rewrite `trace` for the current values of its weights. Call it while recording."""
    consumer_counts = Counter(source for t in trace.tape for source in get_inputs(t))
    depths, forms = trace.get_depths(), dict[Tensor, Affine]()

    def get_form(x: Tensor, consumer: Tensor) -> Affine:
        """Return the expression of `x` if `consumer` can evaluate it with no extra work."""
        if (form := forms.get(x)) is None:
            return Affine.from_tensor(x)
        input_width = sum(source.shape[1] for source, _ in form.terms)
        is_inlined = consumer_counts[x] == 1
        if is_output_of(consumer, ops.matmul):
            product_size = sum(c.size for _, c in form.terms if c.ndim == 2)
            is_cheaper = (input_width - x.shape[1]) * consumer.shape[1] <= product_size
            is_inlined = form.is_elementwise or (is_inlined and is_cheaper)
        elif depths[x] < depths[consumer]:  # its inputs would have to be stored for all nodes
            is_inlined &= input_width <= x.shape[1]
        return form if is_inlined else Affine.from_tensor(x)

    def derive_product(x: Tensor, w: Array, product: Tensor) -> Affine:
        if is_output_of(x, ops.propagate) and consumer_counts[x] == 1:
            adj, h = get_inputs(x)
            form = forms.get(get_inputs(h)[0]) if is_output_of(h, with_ones) else None
            if form and form.is_elementwise:  # Â[X c + b | 1] W = Â[X | 1] W′
                ((source, c),), bias = form.matmul(w[:-1])
                x = ops.propagate(adj, with_ones(source))
                return Affine.from_tensor(x).matmul(np.vstack([c, bias + w[-1]]))
        if not is_output_of(x, ops.append_columns):
            return get_form(x, product).matmul(w)
        left, right = get_inputs(x)  # [A | B] W = A W₁ + B W₂
        w1, w2 = np.split(w, [left.shape[1]])
        return derive_product(left, w1, product).add(derive_product(right, w2, product))

    def derive_form(tensor: Tensor) -> Affine | None:
        inputs = get_inputs(tensor)
        if any(t.data.dtype != np.float32 or t.ndim > 2 for t in (tensor, *inputs)):
            return None
        if tensor.step is None or tensor.is_sparse or tensor.ndim != 2:
            return None
        if is_output_of(tensor, ops.rescale):
            return _derive_rescaling(inputs[0], **tensor.step.options)
        if is_output_of(tensor, ops.relu):
            # relu(Z + b) = max(Z, −b) + b, and the next product absorbs that b.
            terms, bias = get_form(inputs[0], tensor)
            floored = Affine(terms, np.zeros_like(bias)).evaluate(low=0 - bias)
            return Affine.from_tensor(floored)._replace(bias=bias)
        if not is_output_of(tensor, ops.matmul, ops.add, ops.multiply, ops.divide):
            return None
        x, other = inputs if inputs[0] in trace.hops else inputs[::-1]
        if x.ndim != 2 or tensor in trace.normalizations:
            return None
        if is_output_of(tensor, ops.matmul):
            is_weight = other is inputs[1] and other not in trace.hops and not other.is_sparse
            return derive_product(x, other.data, tensor) if is_weight else None
        if x.shape != tensor.shape:
            return None
        form = get_form(x, tensor)
        if other not in trace.hops and other.shape[:-1] in ((), (1,)) and not other.is_sparse:
            if is_output_of(tensor, ops.multiply):
                return form.multiply(other.data.ravel())
            if is_output_of(tensor, ops.divide):
                is_divisor = other is inputs[1] and other.data.all()
                return form.multiply(1 / other.data.ravel()) if is_divisor else None
            return form._replace(bias=form.bias + other.data.ravel())
        if is_output_of(tensor, ops.add) and other in trace.hops and other.shape == x.shape:
            return form.add(get_form(other, tensor))
        return None

    for tensor in trace.tape:
        if tensor in trace.hops and (form := derive_form(tensor)):
            forms[tensor], tensor.step = form, form.evaluate().step
    trace.analyze_tape()


def _derive_rescaling(x: Tensor, shift: Array, scale: Array, limit: float) -> Affine | None:
    """Clip `x` in its own units, so that the next product absorbs `shift` and `scale`."""
    if not np.shape(shift) == np.shape(scale) == x.shape[1:]:
        return None
    with np.errstate(all="ignore"):
        bias, radius = -shift * scale, np.where(scale == 0, 0, limit / scale)
    is_scale_safe = (scale == 0) | ((scale > 1 / MAX_FOLDED_SCALE) & (scale < MAX_FOLDED_SCALE))
    if not (is_scale_safe & (abs(bias) <= MAX_FOLDED_SHIFT)).all():
        return None
    low, high = np.array([shift - radius, shift + radius], np.float32)
    clipped = Affine.from_tensor(x).evaluate(low, high)
    return (
        Affine.from_tensor(clipped)
        .multiply(scale.astype(np.float32))
        ._replace(bias=bias.astype(np.float32))
    )


@primitive(row_wise=True, saves="output")
def sum_terms(
    *inputs: Tensor,
    coefficients: Sequence[Array | None],
    bias: Array | None,
    low: Array | None,
    high: Array | None,
) -> Tensor:
    """Y = Σₖ Xₖ Cₖ + `bias`, clipped to [`low`, `high`]. None skips a pass."""
    y = AffineKernel(coefficients, bias, low, high)(*(x.data for x in inputs))

    def gradient(c: Array | None, dy: Array) -> Any:  # a clipped element has none
        dy = dy * ((low is None or y > low) & (high is None or y < high))
        return dy if c is None else dy @ c.T if c.ndim == 2 else dy * c

    gradients = [partial(gradient, c) for c in coefficients]
    options = {"coefficients": coefficients, "bias": bias, "low": low, "high": high}
    return record("sum_terms", y, *zip(inputs, gradients, strict=True), **options)


class AffineKernel:
    """`sum_terms` on arrays, in one buffer. It prepares its operands once, for all blocks."""

    def __init__(
        self,
        coefficients: Sequence[Array | None],
        bias: Array | None,
        low: Array | None,
        high: Array | None,
    ) -> None:
        self._terms = [
            (c, repeat_row(c, len(c)) if c is not None and c.ndim == 1 else None)
            for c in coefficients
        ]
        passes = (np.add, bias), (np.maximum, low), (np.minimum, high)
        self._passes = [(f, repeat_row(row, len(row))) for f, row in passes if row is not None]

    def __call__(self, *inputs: Any, out: Array | None = None) -> Any:
        """The result is in `out` where possible. Of the `inputs`, only the first can be `out`."""
        y: Any = None
        for term, (c, rows) in zip(inputs, self._terms, strict=True):
            if c is not None:
                buffer = out if y is None else None
                if rows is not None:
                    term = apply_repeated_row(np.multiply, term, rows, buffer)
                elif c.ndim == 0:
                    term = np.multiply(term, c, out=buffer)
                else:
                    is_dense = isinstance(term, np.ndarray)
                    term = multiply_tall(term, c, buffer) if is_dense else term @ c
                out = term if out is None else out
            y = term if y is None else (out := np.add(y, term, out=out))
        for function, rows in self._passes:
            y = out = apply_repeated_row(function, y, rows, out)
        return y
