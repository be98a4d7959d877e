"""Gradient descent with momentum, and RMSprop."""

from typing import Any

import numpy as np

from minigcn.kernels import Array
from minigcn.optim.optimizer import Optimizer, Options, Params


class SGD(Optimizer):
    """Updates each weight by its gradient, or by a running sum b of its gradients.

    g = grad + weight_decay · w
    b = momentum · b + (1 − dampening) g,  or g in the first step
    w = w − lr · b,  or with `nesterov` w − lr · (g + momentum · b)
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening}
        super().__init__(params, defaults | {"weight_decay": weight_decay, "nesterov": nesterov})

    def update(self, w: Array, grad: Array, state: dict[str, Any], group: Options) -> None:
        g = grad + group["weight_decay"] * w
        if momentum := group["momentum"]:
            b = momentum * state["momentum_buffer"] + (1 - group["dampening"]) * g if state else g
            state["momentum_buffer"] = b
            g = g + momentum * b if group["nesterov"] else b
        w -= group["lr"] * g

    def check_options(self, group: Options) -> None:
        super().check_options(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("nesterov=True requires a positive momentum, and dampening=0.")


class RMSprop(Optimizer):
    """Divides each gradient by its running RMS √v.

    g = grad + weight_decay · w
    v = alpha · v + (1 − alpha) g²
    b = momentum · b + g / (√v + eps)
    w = w − lr · b
    """

    def __init__(
        self,
        params: Params,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"momentum": momentum})

    def update(self, w: Array, grad: Array, state: dict[str, Any], group: Options) -> None:
        g = grad + group["weight_decay"] * w
        v = group["alpha"] * state.get("square_avg", 0) + (1 - group["alpha"]) * g**2
        b = group["momentum"] * state.get("momentum_buffer", 0) + g / (np.sqrt(v) + group["eps"])
        state.update(square_avg=v, momentum_buffer=b)
        w -= group["lr"] * b

    def check_options(self, group: Options) -> None:
        super().check_options(group)
        if not 0 <= group["alpha"] <= 1:
            raise ValueError(f"alpha is {group['alpha']}, but must be from 0 to 1.")
