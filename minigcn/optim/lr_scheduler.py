"""Learning-rate schedules. Call `scheduler.step()` after `optimizer.step()`.

As in PyTorch, all but `LambdaLR` change the current rate, so two schedulers compose.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from minigcn.alternatives import make_attribute_error
from minigcn.optim.optimizer import Optimizer


class LRScheduler:
    """A subclass defines `get_lr`, which gives each group's rate for the epoch `last_epoch`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, 0
        groups = optimizer.param_groups
        self.base_lrs: list[Any] = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self._set_rates(self.get_lr())

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr.")

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and the position, without any functions."""
        state = {k: v for k, v in vars(self).items() if k not in ("optimizer", "lr_lambdas")}
        return copy.deepcopy(state) | {"last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if state_dict.keys() != (expected := self.state_dict().keys()):
            raise ValueError(f"state_dict has keys {list(state_dict)}, not {list(expected)}.")
        state = copy.deepcopy(dict(state_dict))
        self._set_rates(state.pop("last_lr"))
        vars(self).update(state)

    def _set_rates(self, rates: list[float]) -> None:
        if len(rates) != len(groups := self.optimizer.param_groups):
            raise ValueError(f"There are {len(rates)} rates for {len(groups)} parameter groups.")
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    def _scale_rates(self, factor: float) -> list[float]:
        return [rate * factor for rate in self.get_last_lr()]


def _check_period(name: str, value: int) -> int:
    if not value >= 1:
        raise ValueError(f"{name} is {value}, but must be 1 or more.")
    return value


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _check_period("step_size", step_size), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scale_rates(self.gamma if is_due else 1)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each epoch in `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._scale_rates(self.gamma ** self.milestones.count(self.last_epoch))


class CosineAnnealingLR(LRScheduler):
    """lr = eta_min + (initial lr − eta_min) (1 + cos(π · epoch / T_max)) / 2."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _check_period("T_max", T_max), eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        epoch, floor, rates = self.last_epoch, self.eta_min, self.get_last_lr()
        before, after = ((1 + math.cos(math.pi * t / self.T_max)) / 2 for t in (epoch - 1, epoch))
        if epoch == 0:
            return rates
        if before == 0:  # past the minimum, the rate rises again
            pairs = zip(rates, self.base_lrs, strict=True)
            return [rate + (base - floor) * after for rate, base in pairs]
        return [floor + (rate - floor) * after / before for rate in rates]


class LambdaLR(LRScheduler):
    """lr = initial lr · lr_lambda(epoch), with one function or one for each group."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = (
            [lr_lambda] * len(optimizer.param_groups) if callable(lr_lambda) else list(lr_lambda)
        )
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * get_factor(self.last_epoch) for base, get_factor in pairs]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` after more than `patience` epochs with no improvement.

    An improvement of the metric must exceed the fraction `threshold` of its best value.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        min_lr: float = 0.0,
    ) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f'mode is {mode!r}, but must be "min" or "max".')
        if not 0 <= factor < 1:
            raise ValueError(f"factor is {factor}, but must be at least 0 and below 1.")
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.sign, self.min_lr = 1 if mode == "min" else -1, min_lr
        self.best, self.num_bad_epochs = self.sign * math.inf, 0
        super().__init__(optimizer)

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        self.num_bad_epochs += 1
        if self.sign * float(metrics) < self.best * (self.sign - self.threshold):
            self.best, self.num_bad_epochs = float(metrics), 0
        super().step()
        if self.num_bad_epochs > self.patience:
            self.num_bad_epochs = 0

    def get_lr(self) -> list[float]:
        factor = self.factor if self.num_bad_epochs > self.patience else 1
        pairs = ((rate, max(rate * factor, self.min_lr)) for rate in self.get_last_lr())
        return [reduced if rate - reduced > 1e-8 else rate for rate, reduced in pairs]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        raise make_attribute_error(__name__, name, "Write the schedule as a function for LambdaLR.")
