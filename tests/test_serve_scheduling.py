"""The thread that runs a request, and its timeouts, through the ASGI interface."""

import asyncio
import json
import threading
from types import SimpleNamespace

from minigcn.serving import app


class BlockingService:
    endpoints = ("predict",)

    def __init__(self):
        self.is_blocked, self.is_released = threading.Event(), threading.Event()

    def start_request(self, endpoint, request):
        if request["k"] == 9:
            self.is_blocked.set()
            assert self.is_released.wait(60)
        return threading.current_thread().name


def create_application(service=None):
    return app.Application(SimpleNamespace(service=service or BlockingService()), str)


async def post_request(application, content):
    """Return the status and the parsed body. With `content` None, the body never arrives."""
    messages = []

    async def receive():
        if content is None:
            await asyncio.Event().wait()
        return {"type": "http.request", "body": json.dumps(content).encode()}

    async def send(message):
        messages.append(message)

    scope = {"type": "http", "method": "POST", "path": "/predict", "headers": []}
    await application.asgi(scope, receive, send)
    return messages[0]["status"], json.loads(messages[1]["body"])


def test_long_request_that_resembles_short_ones_blocks_no_other():
    async def post_requests(application):
        await post_request(application, {"k": 1})
        long_request = asyncio.create_task(post_request(application, {"k": 9}))
        await asyncio.to_thread(service.is_blocked.wait, 60)
        responses = [await post_request(application, {"k": 1}) for _ in range(3)]
        assert not long_request.done()
        service.is_released.set()
        return [*responses, await long_request]

    service = BlockingService()
    for status, thread_name in asyncio.run(post_requests(create_application(service))):
        assert status == 200 and thread_name.startswith("minigcn-request")


def test_timeouts_give_408_and_503(monkeypatch):
    monkeypatch.setattr(app, "TIMEOUT_SECONDS", -1)
    for content, expected_status, cause in (None, 408, "did not arrive"), ({}, 503, "was queued"):
        status, response = asyncio.run(post_request(create_application(), content))
        assert (status, cause in response["error"]) == (expected_status, True)
