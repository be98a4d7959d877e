"""Progress bars. They are disabled unless a caller enables them."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 1.0  # seconds before a bar appears

_is_enabled = ContextVar("progress", default=False)


@contextmanager
def enable_progress(enabled: bool) -> Iterator[None]:
    with _is_enabled.set(enabled or _is_enabled.get()):
        yield


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], Any]]:
    """Yield a function that advances the bar by its argument."""
    with _create_bar(title, total) if _is_enabled.get() else nullcontext() as bar:
        yield bar.update if bar is not None else lambda increment: None


def _create_bar(title: str, total: int) -> Any:
    from tqdm import tqdm

    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(desc=title, total=total, leave=False, delay=DELAY_SECONDS, bar_format=bar_format)


def track_progress[Item](items: Iterable[Item], title: str, total: int = 0) -> Iterable[Item]:
    """Iterate over `items` with a progress bar. `total` is used if `items` has no length."""

    def iterate_with_bar() -> Iterator[Item]:
        with _create_bar(title, len(items) if isinstance(items, Sized) else total) as bar:
            for item in items:
                yield item
                bar.update()

    return iterate_with_bar() if _is_enabled.get() else items
