"""Replacing a running `Service` with one that is loaded from the current files."""

import ctypes
import gc
import logging
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from queue import SimpleQueue
from threading import Thread
from typing import Any

from minigcn.serving.services import Service

RELEASE_POLL_SECONDS = 1

logger = logging.getLogger("minigcn.serving")


class Reloader:
    """Loads on its own thread. Requests use the old `service` until a new one is complete."""

    service: Service

    def __init__(self, load: Callable[[], Service], format_error: Callable[[object], str]) -> None:
        self._load, self._format_error = load, format_error
        self._requests = SimpleQueue[None]()
        self._status: dict[str, Any] = {"load_count": 0}

    def start(self) -> None:
        """Load the first service, or raise. Then begin on any reloads."""
        self._replace_service()
        self._release_memory(weakref.ref(self.service))
        Thread(target=self._run_reloads, name="minigcn-reload", daemon=True).start()

    def request_reload(self) -> None:
        """It returns at once, and is safe in a signal handler."""
        self._requests.put(None)

    def describe(self) -> dict[str, Any]:
        return self._status | self.service.describe()

    def _replace_service(self) -> None:
        self.service = self._load()
        now, count = datetime.now(UTC).isoformat(timespec="seconds"), self._status["load_count"]
        self._status = {"load_count": count + 1, "loaded_at": now, "reload_error": None}

    def _run_reloads(self) -> None:
        while True:
            self._requests.get()
            while not self._requests.empty():  # one load serves all requests so far
                self._requests.get()
            old_service = weakref.ref(self.service)
            try:
                self._replace_service()
                logger.info("Reloaded the model and the tables.")
            except Exception as error:  # whatever is wrong with the files, the server stays up
                message = self._format_error(error) or type(error).__name__
                self._status = self._status | {"reload_error": message}
                logger.error("The reload failed, so the old model and tables stay: %s", message)
            self._release_memory(old_service)

    def _release_memory(self, old_service: weakref.ref[Service]) -> None:
        """The collector counts objects, so large arrays in a reference cycle would linger."""
        gc.collect()
        while old_service() not in (None, self.service) and self._requests.empty():
            time.sleep(RELEASE_POLL_SECONDS)  # requests in progress still use it
            gc.collect()
        # glibc keeps freed blocks that lie between used ones: about 40% of the resident memory.
        with suppress(AttributeError, OSError, TypeError):  # other C libraries lack the function
            ctypes.CDLL(None).malloc_trim(0)
