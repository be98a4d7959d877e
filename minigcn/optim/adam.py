"""Adam (Kingma and Ba 2015) and AdamW (Loshchilov and Hutter 2019)."""

from typing import Any

import numpy as np

from minigcn.kernels import Array
from minigcn.kernels.dense import apply_in_place, flush_to_zero
from minigcn.optim.optimizer import Optimizer, Options, Params

FLUSH_INTERVAL = 32  # steps


class Adam(Optimizer):
    """Updates each weight by its running mean gradient m, divided by its running RMS √v.

        g = grad + weight_decay · w
        m = β₁ m + (1 − β₁) g
        v = β₂ v + (1 − β₂) g²
        w = w − lr · m̂ / (√v̂ + eps),  where m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ)

    With `decoupled_weight_decay` it is AdamW: g = grad, and each step first multiplies w by 1 − lr
    · weight_decay.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"decoupled_weight_decay": decoupled_weight_decay})

    def update(self, w: Array, grad: Array, state: dict[str, Any], group: Options) -> None:
        if not state:
            state.update(step=0, exp_avg=np.zeros_like(w), exp_avg_sq=np.zeros_like(w))
        state["step"] = t = state["step"] + 1
        beta1, beta2 = group["betas"]
        # m and v are initialized to 0, which biases them toward it.
        m_correction, v_correction = 1 - beta1**t, 1 - beta2**t

        def update_block(w: Array, grad: Array, m: Array, v: Array) -> None:
            g = grad
            if group["decoupled_weight_decay"]:
                w *= 1 - group["lr"] * group["weight_decay"]
            elif group["weight_decay"]:
                g = grad + group["weight_decay"] * w
            m *= beta1
            m += (1 - beta1) * g
            v *= beta2
            v += (1 - beta2) * g**2
            w -= group["lr"] / m_correction * m / (np.sqrt(v / v_correction) + group["eps"])

        apply_in_place(update_block, w, grad, state["exp_avg"], state["exp_avg_sq"])
        if t % FLUSH_INTERVAL == 0:  # each exponent allows for its array's decay rate
            flush_to_zero(state["exp_avg"], exponent=1 / 2)
            flush_to_zero(state["exp_avg_sq"], exponent=0.9)
            if group["weight_decay"]:
                flush_to_zero(w, exponent=1 / 3)

    def check_options(self, group: Options) -> None:
        super().check_options(group)
        if not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas is {group['betas']}, but each must be at least 0 and below 1.")


class AdamW(Adam):
    """`Adam` with decoupled weight decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, decoupled_weight_decay=True)
