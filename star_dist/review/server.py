"""The review page's server. It answers only on loopback, to its own page, with its token."""

import json
import secrets
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel, ValidationError

from star_dist.errors import InputError, StarDistError
from star_dist.report.overview import shared_part
from star_dist.review.index import Query
from star_dist.review.session import Division, Edit, Replies, Session, Skip
from star_dist.storage import without_secrets

HOST = "127.0.0.1"
MOST_BODY_BYTES = 2**20
SECONDS_TO_SEND = 30
SCRIPTS = ("client.js", "browsing.js", "asking.js", "page.js")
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
    "questions": (Session.questions, None),
    "skip": (Session.skip, Skip),
    "answer": (Session.answer, Replies),
    "edit": (Session.edit, Edit),
    "apply": (Session.apply, None),
    "split": (Session.split, Division),
}


class ReviewServer(ThreadingHTTPServer):
    """Port 0 takes a free one."""

    def __init__(self, run: str, port: int) -> None:
        self.session, self.token = Session(run), secrets.token_urlsafe(24)
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Try --port."
            ) from None
        self.hosts = {f"{name}:{self.server_port}" for name in (HOST, "localhost")}
        self.address = f"http://{HOST}:{self.server_port}/?token={self.token}"

    def page(self) -> str:
        style = shared_part("look.css") + _own_part("page.css")
        return _own_part("page.html").replace("/* style */", style).replace("TOKEN", self.token)

    def script(self) -> str:
        from plotly.offline import get_plotlyjs

        return ";\n".join([get_plotlyjs(), shared_part("parts.js"), *map(_own_part, SCRIPTS)])


def _own_part(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = SECONDS_TO_SEND

    def do_GET(self) -> None:
        if self._is_refused():
            return
        path = urlsplit(self.path).path
        if path == "/":
            self._send(HTTPStatus.OK, self.server.page(), "text/html")
        elif path == "/page.js":
            self._send(HTTPStatus.OK, self.server.script(), "text/javascript")
        else:
            self._fail(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        if self._is_refused():
            return
        name, session = urlsplit(self.path).path.removeprefix("/api/"), self.server.session
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length[:12]) > MOST_BODY_BYTES:
            return self._fail(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The request is too large.")
        body = self.rfile.read(int(length))
        if name == "progress":
            return self._send(HTTPStatus.OK, json.dumps(session.jobs.status()))
        if name not in ACTIONS:
            return self._fail(HTTPStatus.NOT_FOUND, "There is no such action.")
        action, kind = ACTIONS[name]
        try:
            arguments = [kind.model_validate_json(body)] if kind else []
            with session.turn:
                result = action(session, *arguments)
        except ValidationError as error:
            return self._fail(HTTPStatus.BAD_REQUEST, f"{error.errors()[0]['msg']}.")
        except (StarDistError, OSError) as error:
            return self._fail(HTTPStatus.CONFLICT, without_secrets(str(error)))
        self._send(HTTPStatus.OK, json.dumps(result))

    def _is_refused(self) -> bool:
        """Keep out other sites, which can reach loopback through the user's browser."""
        server, origin = self.server, self.headers.get("Origin")
        token = parse_qs(urlsplit(self.path).query).get("token", [""])[0]
        if self.headers.get("Host") not in server.hosts:
            cause = "This page answers only at the address that star-dist review printed."
        elif origin is not None and origin not in {f"http://{host}" for host in server.hosts}:
            cause = "This page does not answer other sites."
        elif not secrets.compare_digest(token.encode(), server.token.encode()):
            cause = "Open the whole address that star-dist review printed, with its token."
        else:
            return False
        self._fail(HTTPStatus.FORBIDDEN, cause)
        return True

    def _fail(self, status: HTTPStatus, message: str) -> None:
        self._send(status, json.dumps({"error": message}))

    def _send(self, status: HTTPStatus, text: str, kind: str = "application/json") -> None:
        content = text.encode()
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        for header in (HEADERS | own).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since each address holds the token."""
