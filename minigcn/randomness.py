"""The random number generator for weight initialization, dropout and splits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from minigcn.kernels import Array

_global_generator, _was_seeded = np.random.default_rng(), False
_local_generator: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


def _reseed_child() -> None:
    """Reseed after a fork, so that worker processes do not draw identical sequences."""
    if not _was_seeded:
        _global_generator.bit_generator.state = np.random.default_rng().bit_generator.state


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_child)


def manual_seed(seed: int) -> None:
    """Seed the generator, to make later weight initialization and dropout reproducible."""
    global _was_seeded
    _was_seeded = True
    _global_generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def get_generator() -> np.random.Generator:
    return _local_generator.get() or _global_generator


@contextmanager
def use_seed(seed: int | np.random.Generator | None) -> Iterator[None]:
    """Use a separate generator on this thread. With `seed=None`, keep the current one."""
    with _local_generator.set(get_generator() if seed is None else np.random.default_rng(seed)):
        yield


def assign_stratified_splits(
    strata: Array, random_keys: Array, fraction: float, count: int
) -> Array:
    """Return a stratified split index for each item, in the order of `random_keys`.

    Splits 1 to `count` each get `fraction` of every stratum. Split 0 gets the rest, which is always
    at least one item of each stratum.
    """
    order = np.argsort(random_keys)
    order = order[np.argsort(strata[order].astype(np.min_scalar_type(strata.max())), kind="stable")]
    sizes = np.bincount(strata)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    split_sizes = np.minimum(sizes * fraction + 0.5, (sizes - 1) // count).astype(np.int64)
    split_size = np.repeat(split_sizes, sizes)
    splits = np.empty(len(order), np.int8)
    splits[order] = np.where(rank < count * split_size, 1 + rank // np.maximum(split_size, 1), 0)
    return splits
