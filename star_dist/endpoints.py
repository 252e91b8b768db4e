"""The client of an OpenAI-compatible server, which chats and embeddings share."""

import functools
import hashlib
import ipaddress
import itertools
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from importlib import util
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlsplit

from star_dist.errors import InputError, StarDistError
from star_dist.storage import without_secrets

AT_ONCE, SECONDS_AFTER_CTRL_C = 8, 5
RETRIES, FIRST_PAUSE = 4, 0.5
# These pauses add up to over a minute, which is the span of most rate limits.
RETRIES_WHEN_LIMITED, LONGEST_PAUSE = 7, 120
TOO_MANY_REQUESTS, REFUSALS = 429, (400, 413, 422)

Item = TypeVar("Item")
Reply = TypeVar("Reply")
_confirmed: set[str] = set()


class OutageError(StarDistError):
    """The endpoint does not answer, or cannot now."""


class RefusalError(StarDistError):
    """The endpoint does not accept a request as it was made."""


class Flags(NamedTuple):
    """What the user calls an endpoint's URL and its model."""

    url: str
    model: str


class Endpoint:
    """Errors are told by their kind alone, since a server's own words may repeat the key.

    Threads may share it. A worker that gets a copy gets the key too.
    """

    def __init__(self, url: str, model: str, flags: Flags, with_key: bool = True) -> None:
        self.shown = without_secrets(url).partition("?")[0]
        require_url(url, flags.url)
        if not util.find_spec("openai"):
            raise InputError(f"{flags.url} needs the OpenAI client. Run: pip install openai")
        self.url, self.model, self._flags = url, model, flags
        key = os.environ.get("OPENAI_API_KEY", "").strip() if with_key else ""
        self._key = key or "none"  # The client insists on one.
        self._paused_until, self._replies = 0.0, 0

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_client"}
        return {**state, "_paused_until": 0.0}

    @functools.cached_property
    def _client(self) -> Any:
        import openai

        parts = urlsplit(self.url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/embeddings")
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        is_azure = "api-version" in query
        return openai.OpenAI(
            base_url=parts._replace(path=path, query="", fragment="").geturl(),
            api_key=self._key,
            default_query=query,
            default_headers={"api-key": self._key} if is_azure else None,
            max_retries=0,  # Its retries would pause one thread, and let the others go on.
            # A redirect to another host drops the usual header with the key, but not Azure's.
            http_client=openai.DefaultHttpxClient(follow_redirects=not is_azure),
        )

    def request(self, send: Callable[[Any], Reply]) -> Reply:
        """Call `send` with the client, and again after a failure that may pass.

        Raises:
            InputError: The key or the model is wrong.
            RefusalError: The request is.
            OutageError: The failures did not pass.
        """
        import openai

        failures, replies = 0, self._replies
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                time.sleep(pause)
            try:
                reply = send(self._client)
                self._replies += 1
                return reply
            except openai.APIConnectionError:
                status, asked, problem = 0, None, "does not answer"
            except openai.APIStatusError as error:
                status, asked = error.status_code, _asked_pause(error.response.headers)
                problem = f"answers with status {status}"
                if status == 500 and "too large" in str(error.body):  # As llama.cpp says of a text
                    raise RefusalError(f"a refusal, with status {status}") from None
            self._require_passing(status)
            is_limited = status == TOO_MANY_REQUESTS
            if is_limited and replies < self._replies:  # Others have had their turn.
                failures, replies = 0, self._replies
            pause = FIRST_PAUSE * 2**failures if asked is None else asked
            failures += 1
            if (
                failures > (RETRIES_WHEN_LIMITED if is_limited else RETRIES)
                or pause > LONGEST_PAUSE
            ):
                limit = ", so a rate limit or a quota is used up" * is_limited
                raise OutageError(f"{self.shown} {problem}{limit}.")
            self._paused_until = max(self._paused_until, time.monotonic() + pause)

    def _require_passing(self, status: int) -> None:
        if status in (401, 403):
            raise InputError(f"{self.shown} refused the key. Set OPENAI_API_KEY.")
        if status == 404:
            raise InputError(
                f"{self.shown} has no model {self.model!r}. Check {self._flags.model}, and that "
                f"{self._flags.url} ends as the server wants, usually in /v1."
            )
        if status in REFUSALS:
            raise RefusalError(f"a refusal, with status {status}")
        if 0 < status < 500 and status not in (408, 409, TOO_MANY_REQUESTS):
            raise OutageError(f"{self.shown} answers with status {status}.")


def _asked_pause(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return unit * float(headers[name])
    return None


def require_url(url: str, flag: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    shown = without_secrets(url).partition("?")[0]
    raise InputError(f"{flag} is like http://localhost:8000/v1, not {shown}.")


def side_by_side(
    send: Callable[[Item], Reply],
    items: Iterable[Item],
    keep: Callable[[list[tuple[Item, Reply]]], None],
    at_once: int = AT_ONCE,
) -> None:
    """Send the `items` from several threads, and `keep` the replies in this one as they come.

    After a failure or Ctrl-C nothing more is sent, and the replies that are on their way are kept.
    """
    waiting, sent = iter(items), dict[Future[Reply], Item]()

    def work(future: Future[Reply], item: Item) -> None:
        try:
            future.set_result(send(item))
        except Exception as error:
            future.set_exception(error)

    def collect(done: Iterable[Future[Reply]]) -> None:
        if good := [future for future in done if not future.exception()]:
            keep([(sent[future], future.result()) for future in good])
        for future in good:
            del sent[future]

    try:
        while True:
            for item in itertools.islice(waiting, at_once - len(sent)):
                sent[future := Future[Reply]()] = item
                # A pool's threads would keep the process alive for as long as a server hangs.
                Thread(target=work, args=(future, item), daemon=True).start()
            if not sent:
                return
            done = wait(sent, return_when=FIRST_COMPLETED).done
            for future in done:
                future.result()
            collect(done)
    except KeyboardInterrupt:
        collect(wait(sent, SECONDS_AFTER_CTRL_C).done)
        raise
    except Exception:
        collect(wait(sent).done)
        raise


def confirm(url: str) -> None:
    """Note that the user has given `url`, so that the models which name it may use it."""
    _confirmed.add(url)
    with suppress(OSError, RuntimeError):  # With no home to write to, it holds for this process.
        _confirmation(url).parent.mkdir(parents=True, exist_ok=True)
        _confirmation(url).write_text(f"{url}\n", encoding="utf-8")


def is_confirmed(url: str) -> bool:
    with suppress(OSError, RuntimeError):
        return url in _confirmed or _confirmation(url).is_file()
    return False


def is_on_this_machine(url: str) -> bool:
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def _confirmation(url: str) -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return folder / "star-dist/endpoints" / hashlib.sha256(url.encode()).hexdigest()
