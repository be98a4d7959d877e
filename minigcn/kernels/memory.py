"""Reuse of freed buffers across epochs.

The operating system zeroes each page that it maps, which can take as long as the arithmetic. The C
allocator can retain freed blocks of up to 32 MiB, and `allocate` pools larger ones.
"""

import math
import os
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

MIN_POOLED_BYTES = 32 << 20
SIZE_BITS = 4  # significant bits of a buffer's size, so that mini-batches of similar sizes share it
IDLE_SECONDS = 2


@cache
def raise_mmap_threshold() -> None:
    """Allocate and free one untouched array, before the first parallel job.

    glibc retains freed blocks up to the size of the largest one so far: see M_MMAP_THRESHOLD in
    `man mallopt`. Any program that has freed such an array is in the same state.
    """
    np.empty(MIN_POOLED_BYTES - (1 << 20), np.uint8)


def allocate(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """`np.empty`, reusing a recently freed buffer of about the same size if the array is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < MIN_POOLED_BYTES:
        return np.empty(shape, dtype)
    pool = _BufferPool.current.get("pool") or _BufferPool()
    granularity = 1 << size.bit_length() - SIZE_BITS
    buffer = pool.acquire(-(-size // granularity) * granularity)
    # Every view references `flat`, so the buffer is released only when no view remains.
    flat = np.frombuffer(buffer.data, dtype, math.prod(shape))
    weakref.finalize(flat, _BufferPool.release, buffer).atexit = False
    return flat.reshape(shape)


class _BufferPool:
    """Freed buffers. Only a timer thread references the pool, so it is collected when idle."""

    current: ClassVar[weakref.WeakValueDictionary[str, _BufferPool]] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self.buffers: deque[NDArray[Any]] = deque()
        self.is_in_use = True
        self.current["pool"] = self
        timer = threading.Thread(target=self._wait_for_idle, name="minigcn-buffers", daemon=True)
        with suppress(RuntimeError):  # no thread can start after the main thread exits
            timer.start()

    def acquire(self, size: int) -> NDArray[Any]:
        self.is_in_use = True
        with suppress(IndexError):  # buffers of other sizes are dropped, to limit peak memory
            while True:
                if len(buffer := self.buffers.pop()) == size:
                    return buffer
        return np.empty(size, np.uint8)

    @classmethod
    def release(cls, buffer: NDArray[Any]) -> None:
        if pool := cls.current.get("pool"):
            pool.buffers.append(buffer)

    def _wait_for_idle(self) -> None:
        while self.is_in_use:
            self.is_in_use = False
            time.sleep(IDLE_SECONDS)


if hasattr(os, "register_at_fork"):  # the timer thread does not survive a fork
    os.register_at_fork(after_in_child=_BufferPool.current.clear)
