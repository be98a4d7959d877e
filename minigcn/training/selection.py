"""`model="auto"`: successive halving over a few candidates, and an ensemble of the best."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from minigcn.autograd import no_grad
from minigcn.kernels.threads import get_thread_count, map_parallel, share_threads
from minigcn.nn import Module
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.randomness import get_generator, use_seed
from minigcn.training.options import Settings
from minigcn.training.specs import ModelSpec
from minigcn.training.split import LogitScorer, Split
from minigcn.training.subsampling import LARGE_NODE_COUNT
from minigcn.training.trainer import DivergedError, Trainer

ROUNDS = (40, 0.5), (150, 0.5), (math.inf, 1.0)  # train to this epoch, then keep this fraction
MIN_ENSEMBLE_GAIN = 0.005  # the fraction of the loss that one more member must remove


@dataclass(eq=False)
class Trial:
    """One candidate in training. `overrides` define it, such as {"model": "sgc", "hops": 1}."""

    overrides: Settings
    spec: ModelSpec
    settings: Settings
    preprocessor: Preprocessor
    network: Module
    trainer: Trainer
    seconds: float = 0.0
    error: DivergedError | None = None
    # A private generator makes the result independent of the trials on other threads.
    rng: np.random.Generator | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return " ".join(str(v) if k == "model" else f"{k}={v}" for k, v in self.overrides.items())

    def train_until(self, epoch: float, should_stop: Callable[[], bool], verbose: bool) -> None:
        start = time.monotonic()
        try:
            with use_seed(self.rng):
                self.trainer.run(epoch, should_stop, self.name if verbose else None)
        except DivergedError as error:
            self.error = error
        self.seconds += time.monotonic() - start

    def get_validation_score(self, metric_name: str) -> tuple[float, float]:
        """The mean score around the best epoch, since one epoch's is noisy, and a tie-breaker."""
        history, epoch = self.trainer.history, self.trainer.best_epoch
        radius = epoch // 10
        score = statistics.fmean(history[metric_name][epoch - radius : epoch + radius + 1])
        return -math.inf if math.isnan(score) else score, -history["val_loss"][epoch]


def select_model(
    candidates: list[Settings],
    create_trial: Callable[[Settings, Split], Trial],
    split: Split,
    subsample: Callable[[], Split],
    list_follow_ups: Callable[[list[Trial], Split], list[Settings]],
    deadline: float,
) -> tuple[list[Trial], list[dict[str, Any]]]:
    """The trained members of the model, with the best first, and the leaderboard.

    A large graph selects on `subsample()`. Without validation data the first candidate wins.
    `list_follow_ups` sees each round's ranking. Any candidates that it returns train next, instead
    of the remaining rounds.
    """
    verbose, overrides, leaderboard = split.options["verbose"], candidates[0], []
    is_large = split.graph.num_nodes > LARGE_NODE_COUNT and split.metric_name is not None
    selection_split = subsample() if len(candidates) > 1 and is_large else split
    if len(candidates) > 1 and (metric_name := selection_split.metric_name):
        now = time.monotonic()
        timeout = (deadline - now) * (1 if selection_split is split else 1 / 3)
        trials = [create_trial(candidate, selection_split) for candidate in candidates]
        for ranking in run_successive_halving(trials, metric_name, now + timeout, verbose):
            if follow_ups := list_follow_ups(ranking, selection_split):
                break
        if follow_ups and time.monotonic() < now + timeout:
            trials = [create_trial(candidate, selection_split) for candidate in follow_ups]
            ranking[:2] = sorted(
                ranking[:2] + train_trials(trials, math.inf, now + timeout, verbose),
                key=lambda trial: trial.get_validation_score(metric_name),
                reverse=True,
            )
            if ranking[0] not in trials:  # it won although its last rounds were skipped
                train_trials(ranking[:1], math.inf, now + timeout, verbose)
        members, overrides = ranking[:1], ranking[0].overrides
        if selection_split is split:
            members = _build_ensemble(ranking, create_trial, split, deadline)
            return members, _build_leaderboard(ranking, members, metric_name)
        leaderboard = _build_leaderboard(ranking, members, metric_name)
    best = create_trial(overrides, split)
    best.trainer.run(math.inf, lambda: time.monotonic() > deadline, "training" if verbose else None)
    best.trainer.restore_best_weights()
    return [best], leaderboard


def run_successive_halving(
    trials: list[Trial], metric_name: str, deadline: float, verbose: bool
) -> Iterator[list[Trial]]:
    """Yield the trials that ran, by descending validation score, after each round."""
    running, dropped = trials, list[Trial]()
    for index, (epoch, fraction) in enumerate(ROUNDS):
        now = time.monotonic()
        round_deadline = now + (deadline - now) / (len(ROUNDS) - index)
        if not (running := train_trials(running, epoch, round_deadline, verbose)):
            raise next(trial.error for trial in trials if trial.error)
        running.sort(key=lambda trial: trial.get_validation_score(metric_name), reverse=True)
        count = max(math.ceil(len(running) * fraction), 2)  # the second may join the ensemble
        running, dropped = running[:count], running[count:] + dropped
        yield running + dropped


def train_trials(trials: list[Trial], epoch: float, deadline: float, verbose: bool) -> list[Trial]:
    """Train each up to `epoch`, one on each core. Returns those that ran and did not diverge."""
    for trial in trials:
        trial.rng = trial.rng or np.random.default_rng(get_generator().integers(2**63))
    timeout = (deadline - time.monotonic()) / math.ceil(len(trials) / get_thread_count(len(trials)))
    is_interrupted, unfinished = False, set(trials)

    def should_stop(end: float) -> bool:
        share_threads(len(unfinished))
        return is_interrupted or time.monotonic() > end

    def train_trial(trial: Trial) -> None:
        nonlocal is_interrupted
        start = time.monotonic()
        if is_interrupted or (start > deadline and any(t.trainer.epoch_count for t in trials)):
            return
        try:
            trial.train_until(epoch, partial(should_stop, start + timeout), verbose)
            unfinished.remove(trial)
        except BaseException:  # such as Ctrl-C, which must stop the other threads too
            is_interrupted = True
            raise

    try:
        map_parallel(train_trial, trials)
    finally:
        is_interrupted = True
    return [trial for trial in trials if trial.trainer.epoch_count and not trial.error]


def _build_ensemble(
    ranking: list[Trial],
    create_trial: Callable[[Settings, Split], Trial],
    split: Split,
    deadline: float,
) -> list[Trial]:
    """The winner, its reruns from other seeds, and the runners-up that improve their mean.

    With a member that Muon trained, reruns would triple the time for little gain, and are skipped.
    """
    for trial in ranking:
        trial.trainer.restore_best_weights()
    best, runners_up = ranking[0], ranking[1:3]
    if not split.score_logits:
        return [best]
    members = _select_ensemble_members([best], runners_up, split.score_logits)
    has_muon = any(member.trainer.objective.muon_matrices for member in members)
    if has_muon or best.spec.seed_count == 1 or time.monotonic() >= deadline:
        return members
    reruns = [create_trial(best.overrides, split) for _ in range(best.spec.seed_count - 1)]
    reruns = train_trials(reruns, math.inf, deadline, split.options["verbose"])
    for trial in reruns:
        trial.trainer.restore_best_weights()
    return _select_ensemble_members([best, *reruns], runners_up, split.score_logits)


def _select_ensemble_members(
    members: list[Trial], others: list[Trial], score_logits: LogitScorer
) -> list[Trial]:
    """`members`, and each of `others` that lowers the mean logits' loss at no cost in score."""
    with no_grad():
        logits = {t: t.trainer.objective.compute_val_logits() for t in members + others}  # type: ignore[misc]

    def score_ensemble(trials: list[Trial]) -> tuple[float, float]:
        return score_logits(np.mean([logits[trial] for trial in trials], axis=0))

    for other in others:
        loss, score = score_ensemble(members)
        new_loss, new_score = score_ensemble([*members, other])
        if new_loss < (1 - MIN_ENSEMBLE_GAIN) * loss and not new_score < score:
            members = [*members, other]
    return members


def _build_leaderboard(
    ranking: list[Trial], members: list[Trial], metric_name: str
) -> list[dict[str, Any]]:
    return [
        {
            "model": trial.name,
            metric_name: trial.get_validation_score(metric_name)[0],
            "epochs": trial.trainer.epoch_count,
            "seconds": round(trial.seconds, 2),
            "networks_kept": sum(member.overrides == trial.overrides for member in members),
        }
        for trial in ranking
    ]
