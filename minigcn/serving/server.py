"""Running the application on uvicorn, and its signals."""

import signal
import socket
from collections.abc import Callable

import uvicorn

from minigcn.errors import InputError, OptionName
from minigcn.kernels import limit_threads
from minigcn.serving.app import Application
from minigcn.serving.reloading import Reloader
from minigcn.serving.services import Service

KEEP_ALIVE_SECONDS = 75  # above the 60 s of common proxies, or they could reuse a closed connection


def run_server(
    load: Callable[[], Service],
    host: str,
    port: int,
    on_ready: Callable[[str], None],
    format_error: Callable[[object], str],
) -> None:
    """Serve `load()` until SIGTERM or SIGINT. `on_ready` takes the URL. SIGHUP loads again."""
    reloader = Reloader(load, format_error)
    if hasattr(signal, "SIGHUP"):  # Windows has none
        signal.signal(signal.SIGHUP, lambda *_: reloader.request_reload())
    # Holding the BLAS limit saves each request from setting and restoring it.
    with _bind_socket(host, port) as listener, limit_threads(None):
        reloader.start()
        app = Application(reloader, format_error).asgi
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_level="warning",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        server = uvicorn.Server(config)
        for number in signal.SIGTERM, signal.SIGINT:  # uvicorn raises it again after it stops
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        on_ready(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
        server.run([listener])


def _bind_socket(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that connections are refused until the model is loaded."""
    if not 0 <= port < 1 << 16:
        raise InputError(t"{OptionName('port')} is {port}, but must be from 0 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(
            t"Cannot listen on {host}, port {port}: {error.strerror}. "
            t"Pass another {OptionName('host')} or {OptionName('port')}."
        ) from None
    return listener
