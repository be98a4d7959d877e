"""The training loop, early stopping and weight averaging."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigcn.autograd import Tensor, no_grad, set_recording
from minigcn.errors import InputError, OptionName
from minigcn.kernels import Array
from minigcn.nn import Module, Network
from minigcn.optim import Adam
from minigcn.training.muon import Muon
from minigcn.training.options import Settings

History = dict[str, list[float]]

WARM_UP_STEP_COUNT = 10  # before it, a low validation loss is treated as noise


class Objective(NamedTuple):
    """`validate` gives "val_loss" and any scores. Only ensembles need `compute_val_logits`."""

    iterate_losses: Callable[[], Iterable[Tensor]]  # one for each batch of an epoch
    validate: Callable[[], dict[str, float]] | None
    compute_val_logits: Callable[[], Array] | None = None
    muon_matrices: Sequence[Tensor] = ()  # the weights that Muon updates, instead of Adam


class DivergedError(InputError):
    pass


class BestEpochEarlyStopping:
    """Keep the epoch with the lowest validation loss. Stop `patience` epochs after it.

    An improvement of less than the fraction `tolerance` does not reset that count.
    """

    def __init__(self, model: Module, patience: int | None, tolerance: float) -> None:
        self.tolerance, self.last_improvement = tolerance, 0
        self.state = list(model.named_tensors().values())
        self.patience = math.inf if patience is None else patience
        self.best_epoch = 0  # counted from 0
        self.best_state = [np.empty_like(tensor.data) for tensor in self.state]

    def should_stop(self, history: History, step_count: int) -> bool:
        losses = history["val_loss"]
        epoch = len(losses) - 1
        is_warming_up = step_count <= WARM_UP_STEP_COUNT
        if epoch == 0 or is_warming_up or losses[epoch] < losses[self.best_epoch]:
            self.best_epoch = epoch
            for saved, tensor in zip(self.best_state, self.state, strict=True):
                np.copyto(saved, tensor.data)
            if (
                is_warming_up
                or losses[epoch] < (1 - self.tolerance) * losses[self.last_improvement]
            ):
                self.last_improvement = epoch
        return epoch - self.last_improvement >= self.patience

    def restore(self) -> None:
        for saved, tensor in zip(self.best_state, self.state, strict=True):
            tensor.assign(saved)


class MovingAverageEarlyStopping:
    """The rule of Kipf and Welling: keep the last epoch, and stop at the first one whose
    validation loss, with its L2 term, is above the mean of the `window` before it."""

    def __init__(self, optimizer: Adam, window: int | None) -> None:
        self.groups, self.window = optimizer.param_groups, window
        self.losses: list[float] = []
        self.best_epoch = 0

    def should_stop(self, history: History, step_count: int) -> bool:
        penalty = sum(
            group["weight_decay"] / 2 * float(np.vdot(parameter.data, parameter.data))
            for group in self.groups
            for parameter in group["params"]
        )
        self.losses.append(history["val_loss"][-1] + penalty)
        self.best_epoch = len(self.losses) - 1
        if self.window is None or len(self.losses) <= self.window + 1:  # as in their code
            return False
        return self.losses[-1] > sum(self.losses[-self.window - 1 : -1]) / self.window

    def restore(self) -> None:
        """The last epoch's weights are already in the model."""


class WeightAverage:
    """A moving average of the weights, which validates better than any one step's noisy ones."""

    def __init__(self, model: Module, decay: float) -> None:
        self.state = list(model.named_tensors().values()) if decay else []
        self.averages, self.decay = [tensor.data.copy() for tensor in self.state], decay

    def update(self, step_count: int) -> None:
        step_size = max(1 - self.decay, 1 / step_count)  # at first, a plain mean of all steps
        for average, tensor in zip(self.averages, self.state, strict=True):
            average += step_size * (tensor.data - average)

    def swap(self) -> None:
        """Exchange the model's weights with the averages."""
        for index, tensor in enumerate(self.state):
            tensor.data, self.averages[index] = self.averages[index], tensor.data
            tensor.version += 1


class Trainer:
    """Minimises an objective, in one go or in stages. With no validation, every epoch runs."""

    def __init__(self, model: Module, objective: Objective, settings: Settings) -> None:
        self.objective = objective
        self.optimizer = _build_optimizer(model, settings, objective.muon_matrices)
        self.stopping: BestEpochEarlyStopping | MovingAverageEarlyStopping
        if settings["stopping"] == "best":
            # With averaged weights, the loss can fall by tiny amounts for hundreds of epochs.
            tolerance = 0.005 if settings["weight_averaging"] else 0
            self.stopping = BestEpochEarlyStopping(model, settings["patience"], tolerance)
        else:
            self.stopping = MovingAverageEarlyStopping(self.optimizer, settings["patience"])
        self.average = WeightAverage(model, settings["weight_averaging"])
        self.max_epochs: int = settings["max_epochs"]
        self.epoch_count = self.step_count = 0
        self.has_stopped = False  # by early stopping, and not by max_epochs or a timeout
        self.history: History = {}

    def run(
        self,
        last_epoch: float = math.inf,
        is_timed_out: Callable[[], bool] = lambda: False,
        title: str | None = None,
    ) -> None:
        """Train up to `last_epoch`, or one epoch after a timeout. A `title` shows progress."""
        validate = self.objective.validate
        last = self.epoch_count if self.has_stopped else int(min(last_epoch, self.max_epochs))
        # Overflow is reported once, with advice, instead of as NumPy's warnings.
        with set_recording(True), np.errstate(all="ignore"):
            for _ in self._iterate_epochs(range(self.epoch_count, last), title):
                losses = [self._take_step(loss) for loss in self.objective.iterate_losses()]
                self.average.swap()
                with no_grad():
                    scores = validate() if validate else {}
                self._record_epoch({"loss": sum(losses) / len(losses)} | scores)
                if validate:
                    self.has_stopped = self.stopping.should_stop(self.history, self.step_count)
                self.average.swap()
                if self.has_stopped or is_timed_out():
                    break

    @property
    def best_epoch(self) -> int:
        return self.stopping.best_epoch if self.objective.validate else self.epoch_count - 1

    def restore_best_weights(self) -> None:
        """Call it once, after the last `run`."""
        self.average.swap()
        if self.objective.validate:
            self.stopping.restore()

    def _take_step(self, loss: Tensor) -> float:
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step_count += 1
        self.average.update(self.step_count)
        return loss.item()

    def _record_epoch(self, scores: dict[str, float]) -> None:
        self.epoch_count += 1
        for name, score in scores.items():
            if name.endswith("loss") and not math.isfinite(score):
                raise DivergedError(
                    t"Training diverged: {name} is {score} at epoch {self.epoch_count}. "
                    t"Lower the learning rate ({OptionName('lr')}), or scale the features."
                )
            self.history.setdefault(name, []).append(float(score))

    def _iterate_epochs(self, epochs: range, title: str | None) -> Iterator[int]:
        if title is None:
            yield from epochs
            return
        from tqdm import tqdm

        with tqdm(epochs, title, unit="epoch", leave=False) as bar:
            for epoch in bar:
                yield epoch
                bar.set_postfix({name: row[-1] for name, row in self.history.items()}, False)


def _build_optimizer(model: Module, settings: Settings, muon_matrices: Sequence[Tensor]) -> Adam:
    networks = [module for module in model.modules() if isinstance(module, Network)]
    inner = [parameter for network in networks for parameter in network.inner_parameters()]
    groups = [
        {"params": [parameter for parameter in model.parameters() if parameter not in set(inner)]},
        {"params": inner, "weight_decay": settings["inner_weight_decay"]},
    ]
    lr, weight_decay = settings["lr"], settings["weight_decay"]
    if muon_matrices:
        return Muon(groups, muon_matrices, lr=lr, weight_decay=weight_decay)
    # A loss on cosines ignores norms, so an L2 term would dominate it.
    is_decoupled = settings.get("loss") == "ranking"
    return Adam(groups, lr, weight_decay=weight_decay, decoupled_weight_decay=is_decoupled)
