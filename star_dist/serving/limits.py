"""Limits on the size of a request's body and on its time, which uvicorn and Ray Serve lack."""

import asyncio

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 2**20
MAX_BODY_SECONDS = 30


def limit_bodies(app: Starlette) -> None:
    """Make the application refuse a body that is too large (413) or too slow (408)."""
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(BodyDeadlineMiddleware, seconds=MAX_BODY_SECONDS)


class BodyDeadlineMiddleware:
    """Answers 408 and closes the connection if the whole body has not arrived in `seconds`."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app = app
        self._seconds = seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        deadline: float | None = asyncio.get_running_loop().time() + self._seconds

        async def receive_in_time() -> Message:
            nonlocal deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"The request's body did not arrive within {self._seconds:g} seconds."
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            if not message.get("more_body"):
                deadline = None  # A later call only waits to hear that the client has left.
            return message

        await self._app(scope, receive_in_time, send)
