"""The review page's server. It answers only on loopback, to its own page, with its token."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from star_dist.errors import StarDistError
from star_dist.report.overview import shared_part
from star_dist.review.changes import AuditReply, CategoryEdit, Division, Replies, Skip, Undo
from star_dist.review.index import Query, WholeText
from star_dist.review.jobs import FAILED
from star_dist.review.session import Session
from star_dist.serving.limits import limit_bodies
from star_dist.serving.server import Server, listen
from star_dist.storage import without_secrets

HOST = "127.0.0.1"
SCRIPTS = ("client.js", "browsing.js", "asking.js", "auditing.js", "page.js")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; "
        "img-src data: blob:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
ACTIONS: dict[str, tuple[Callable[..., Any], type[BaseModel] | None]] = {
    "overview": (Session.overview, None),
    "changes": (Session.changes, None),
    "texts": (Session.texts, Query),
    "whole-text": (Session.whole_text, WholeText),
    "questions": (Session.questions, None),
    "skip": (Session.skip, Skip),
    "answer": (Session.answer, Replies),
    "audit": (Session.audit, None),
    "audit-answer": (Session.audit_answer, AuditReply),
    "edit": (Session.edit, CategoryEdit),
    "undo": (Session.undo, Undo),
    "apply": (Session.apply, None),
    "split": (Session.split, Division),
}


def serve_review(run: str, port: int, ready: Callable[[str], None]) -> None:
    """Serve the page until Ctrl-C. Port 0 takes a free one, and `ready` is given the address."""
    session, token = Session(run), secrets.token_urlsafe(24)
    with listen(HOST, port) as listener:
        port = listener.getsockname()[1]
        server = Server(build_app(session, port, token), verbose=False)
        ready(f"http://{HOST}:{port}/?token={token}")
        server.run([listener])


def build_app(session: Session, port: int, token: str) -> FastAPI:
    """Return the application. Its every refusal is plain text, for the user to read."""
    app = FastAPI(openapi_url=None)
    limit_bodies(app)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        cause = _cause_to_refuse(request, port, token)
        response = (
            PlainTextResponse(cause, HTTPStatus.FORBIDDEN) if cause else await answer(request)
        )
        response.headers.update(HEADERS)
        return response

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return PlainTextResponse(error.detail, error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def fail(_: Request, error: Exception) -> Response:
        return PlainTextResponse(FAILED, HTTPStatus.INTERNAL_SERVER_ERROR, HEADERS)

    @app.get("/")
    def page() -> Response:
        style = shared_part("look.css") + _own_part("page.css")
        html = _own_part("page.html").replace("/* style */", style).replace("TOKEN", token)
        return HTMLResponse(html)

    @app.get("/page.js")
    def script() -> Response:
        from plotly.offline import get_plotlyjs

        parts = [get_plotlyjs(), shared_part("parts.js"), *map(_own_part, SCRIPTS)]
        return Response(";\n".join(parts), media_type="text/javascript")

    @app.post("/api/progress")
    async def progress() -> Response:
        return JSONResponse(session.jobs.status())

    @app.post("/api/{name}")
    async def act(name: str, request: Request) -> Response:
        body = await request.body()
        # A thread that waited for the job would hold up Ctrl-C until the job ended.
        while session.jobs.status()["is_running"]:
            await asyncio.sleep(0.1)
        return JSONResponse(await run_in_threadpool(_act, session, name, body))

    return app


def _act(session: Session, name: str, body: bytes) -> Any:
    if name not in ACTIONS:
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such action.")
    action, kind = ACTIONS[name]
    try:
        arguments = [kind.model_validate_json(body)] if kind else []
        with session.turn:
            return action(session, *arguments)
    except ValidationError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"{error.errors()[0]['msg']}.") from None
    except (StarDistError, OSError) as error:
        raise HTTPException(HTTPStatus.CONFLICT, without_secrets(str(error))) from None


def _cause_to_refuse(request: Request, port: int, token: str) -> str | None:
    """Keep out other sites, which can reach loopback through the user's browser."""
    hosts = [f"{name}:{port}" for name in (HOST, "localhost")]
    if request.headers.get("Host") not in hosts:
        return "This page answers only at the address that star-dist review printed."
    if request.headers.get("Origin") not in [None, *(f"http://{host}" for host in hosts)]:
        return "This page does not answer other sites."
    if not secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
        return (
            "This address is incomplete, or belongs to a review that has ended. "
            "Open the whole address that star-dist review printed last."
        )
    return None


def _own_part(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")
