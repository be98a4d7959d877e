"""The HTTP interface of a `Service`: its routes, its limits and its errors."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from minigcn.columns.rows import Rows
from minigcn.serving.reloading import Reloader
from minigcn.serving.scheduling import Scheduler
from minigcn.serving.services import NodeQuery, Service

ENDPOINTS = "predict", "recommend", "embed"
MAX_REQUEST_BYTES = 1 << 20
MAX_ACTIVE_REQUEST_COUNT = 128  # that are being received, are queued or are being computed
TIMEOUT_SECONDS = 30  # to receive a request's body, and again to wait for a worker thread


class Application:
    """The event loop only receives and sends, so no request can block it or /health."""

    def __init__(self, reloader: Reloader, format_error: Callable[[object], str]) -> None:
        self._reloader, self._format_error, self._active_count = reloader, format_error, 0
        self._scheduler = Scheduler(_render_json)
        routes = [Route(f"/{name}", self._handle_post, methods=["POST"]) for name in ENDPOINTS]
        routes.append(Route("/health", self._handle_health))
        handlers: Any = {HTTPException: _render_http_error, Exception: _render_internal_error}
        self.asgi = Starlette(routes=routes, exception_handlers=handlers)
        self.asgi.router.redirect_slashes = False

    async def _handle_health(self, request: Request) -> Response:
        status = {"status": "ok", "active_requests": self._active_count}
        return JSONResponse(status | self._reloader.describe())

    async def _handle_post(self, request: Request) -> Response:
        if self._active_count >= MAX_ACTIVE_REQUEST_COUNT:
            raise _make_overload_error(f"{MAX_ACTIVE_REQUEST_COUNT} requests are in progress")
        self._active_count += 1
        try:
            body, name = await _receive_body(request), request.scope["path"].removeprefix("/")
            return await self._schedule_request(self._reloader.service, name, body)
        finally:
            self._active_count -= 1

    async def _schedule_request(self, service: Service, name: str, body: bytes) -> Response:
        if name not in service.endpoints:
            raise HTTPException(400, f"/{name} needs a model that predicts links. Use /predict.")
        deadline = time.monotonic() + TIMEOUT_SECONDS

        def start_request() -> Rows | NodeQuery:
            if time.monotonic() > deadline:
                raise _make_overload_error(f"this request was queued for {TIMEOUT_SECONDS} s")
            return service.start_request(name, _parse_json(body))

        try:
            return await asyncio.wrap_future(self._scheduler.submit(start_request))
        except (ValueError, OverflowError, RecursionError) as error:
            raise HTTPException(400, self._format_error(error)) from None


async def _receive_body(request: Request) -> bytes:
    length = int(request.headers.get("content-length", 0))  # the HTTP parser has validated it
    body = bytearray()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            async for chunk in request.stream():
                if max(length, len(body) + len(chunk)) > MAX_REQUEST_BYTES:
                    message = f"A request holds at most {MAX_REQUEST_BYTES:,} bytes. Split it."
                    raise HTTPException(413, message)
                body += chunk
    except TimeoutError, ClientDisconnect:
        message = f"The request's body did not arrive within {TIMEOUT_SECONDS} s."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return bytes(body)


def _parse_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The request is not valid JSON: {error}.") from None


def _make_overload_error(cause: str) -> HTTPException:
    message = f"The server is overloaded: {cause}. Retry later."
    return HTTPException(503, message, {"Retry-After": "1"})


def _render_json(content: Any, status: int = 200, headers: Any = None) -> Response:
    """As ASCII, since a request's strings can hold surrogates that UTF-8 cannot."""
    text = json.dumps(content, separators=(",", ":"))
    return Response(f"{text}\n", status, headers, "application/json")


async def _render_http_error(request: Request, error: HTTPException) -> Response:
    message = error.detail
    if error.status_code in (404, 405):
        message += f". Use GET /health, or POST to one of /{', /'.join(ENDPOINTS)}."
    return _render_json({"error": message}, error.status_code, error.headers)


async def _render_internal_error(request: Request, error: Exception) -> Response:
    return _render_json({"error": "Internal error. The server's log has the traceback."}, 500)
