"""An encoder behind an OpenAI-compatible /v1/embeddings."""

import base64
import io
import os
import shlex
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, SupportsIndex

import numpy as np
from pydantic import BaseModel

from star_dist import endpoints
from star_dist.config import MOST_AUTO_TOKENS
from star_dist.encoders.shape import EncoderShape
from star_dist.endpoints import Endpoint, Flags, OutageError, RefusalError
from star_dist.errors import InputError, StarDistError
from star_dist.sections import EncoderSettings
from star_dist.storage import Location, read_record

HOSTED_FILE, FORMAT_VERSION = "hosted.json", 1
URL_VARIABLE = "STAR_DIST_ENCODER_URL"
FLAGS = Flags("encoder.url", "encoder.name")
BATCH_TEXTS, SECONDS_TO_REPLY = 32, 120
CHARACTERS_PER_TOKEN, FEWEST_CHARACTERS = 4, 64
PROBE = "This sentence shows which model answers."
SAME_MODEL = 0.98  # The cosine of two vectors of the probe. It allows for another precision.


class Hosting(BaseModel):
    """hosted.json, which a model has in place of a backbone's weights."""

    format_version: int = FORMAT_VERSION
    url: str
    name: str
    prompt: str
    probe: list[float]  # The vector of `PROBE`


class HostedEncoder:
    """Stands in for a frozen `Backbone`. It sends nothing until it is asked for vectors."""

    def __init__(self, hosting: Hosting, max_tokens: int | None) -> None:
        self._hosting, self._is_checked, self._is_for_workers = hosting, False, False
        url = os.environ.get(URL_VARIABLE) if hosting.probe else None  # A new run has its own.
        self._is_confirmed = bool(url) or endpoints.is_confirmed(hosting.url)
        self._endpoint = Endpoint(url or hosting.url, hosting.name, FLAGS, self._is_confirmed)
        self.max_tokens = max_tokens or MOST_AUTO_TOKENS["adapter"]

    @classmethod
    def load(cls, settings: EncoderSettings) -> Self:
        """Ask the server for one vector, which gives the dimension and stands for the model."""
        assert settings.url
        hosting = Hosting(
            url=settings.url, name=settings.name, prompt=settings.prompt or "", probe=[]
        )
        encoder = cls(hosting, settings.max_tokens)
        encoder.check()
        return encoder

    @classmethod
    def load_saved(cls, folder: Location, settings: EncoderSettings) -> Self:
        hosting = read_record(folder / HOSTED_FILE, Hosting, FORMAT_VERSION)
        return cls(hosting, settings.max_tokens)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A pickle is a copied model, with neither the key nor the user's confirmation."""
        if self._is_for_workers:
            return super().__reduce_ex__(protocol)
        return type(self), (self._hosting, self.max_tokens)

    def for_workers(self) -> Self:
        """Return a copy that keeps both when it is sent to this command's workers."""
        own = object.__new__(type(self))
        vars(own).update(vars(self), _is_for_workers=True)
        return own

    def save(self, folder: Path) -> None:
        (folder / HOSTED_FILE).write_text(self._hosting.model_dump_json(), encoding="utf-8")

    @property
    def shown(self) -> str:
        return self._endpoint.shown

    @property
    def dimension(self) -> int:
        return len(self._hosting.probe)

    def shape(self) -> EncoderShape:
        return EncoderShape(self.dimension)

    def revision(self) -> None:
        """A server states none, and its vectors vary too much in their last bits for a hash."""

    def to(self, _device: object) -> Self:
        return self

    def check(self) -> None:
        """Refuse a server that the user has not chosen, or that has another model by now."""
        if self._is_checked:
            return
        endpoint = self._endpoint
        unconfirmed = (
            f"The model embeds at {endpoint.shown!r}, which you have not given on this machine. To "
            f"send your texts and OPENAI_API_KEY there, set {URL_VARIABLE}="
            f"{shlex.quote(ascii(endpoint.url)[1:-1])}"
        )
        if not (self._is_confirmed or endpoints.is_on_this_machine(endpoint.url)):
            raise InputError(unconfirmed)
        try:
            [probe] = self._embedded([PROBE])
        except InputError:
            if self._is_confirmed:
                raise
            raise InputError(unconfirmed) from None
        self._hosting.probe = self._hosting.probe or probe.tolist()
        if not self._is_own(probe):
            raise InputError(
                f"{endpoint.shown} gives other vectors for {endpoint.model!r} than the run was "
                f"trained on. Serve that model again, or set {URL_VARIABLE} to a server that does."
            )
        self._is_checked = True

    def inputs(
        self, texts: Sequence[str], kept: Location | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the unit embeddings and their lengths.

        Each reply goes into the folder `kept`, where a later call for the same texts finds it.
        """
        self.check()
        cut = (text[: self.max_tokens * CHARACTERS_PER_TOKEN] for text in texts)
        # Servers refuse an empty text.
        distinct, places = np.unique(
            np.array([self._hosting.prompt + text or "." for text in cut], object),
            return_inverse=True,
        )
        vectors = np.zeros((len(distinct), self.dimension), np.float32)
        for file in kept.files() if kept else ():
            if not file.is_partial:
                earlier = np.load(io.BytesIO(file.read_bytes()))
                if earlier["count"] == len(distinct) and self._is_own(earlier["probe"]):
                    vectors[earlier["rows"]] = earlier["vectors"]

        def keep(replies: list[tuple[np.ndarray, np.ndarray]]) -> None:
            if (widths := {own.shape[1] for _, own in replies}) != {self.dimension}:
                width = max(widths - {self.dimension})
                raise self._bad_reply(f"has vectors of {width} numbers, not {self.dimension}")
            rows, received = map(np.concatenate, zip(*replies, strict=True))
            vectors[rows] = received
            if kept:
                content, probe = io.BytesIO(), np.array(self._hosting.probe, np.float32)
                np.savez(content, rows=rows, vectors=received, probe=probe, count=len(distinct))
                (kept / f"{uuid.uuid4().hex}.npz").write_bytes(content.getvalue())

        missing = np.flatnonzero(~vectors.any(axis=1))
        batches = (missing[n : n + BATCH_TEXTS] for n in range(0, len(missing), BATCH_TEXTS))
        try:
            endpoints.side_by_side(lambda rows: self._embedded([*distinct[rows]]), batches, keep)
        except OutageError as error:
            resume = " The embeddings so far are kept. Repeat the command to go on." * bool(kept)
            raise OutageError(f"{error}{resume}") from None
        return vectors[places], np.full(len(texts), self.dimension, np.int32)

    def _is_own(self, probe: np.ndarray) -> bool:
        return len(probe) == self.dimension and bool(probe @ self._hosting.probe >= SAME_MODEL)

    def _embedded(self, texts: Sequence[str]) -> np.ndarray:
        """Ask for a batch. A server states no limits, so what it refuses is tried in halves."""
        endpoint = self._endpoint
        try:
            reply = endpoint.request(
                lambda client: client.embeddings.with_raw_response.create(
                    model=endpoint.model, input=list(texts), timeout=SECONDS_TO_REPLY
                )
            )
        except RefusalError as refusal:
            if half := len(texts) // 2:
                return self._stacked([*self._embedded(texts[:half]), *self._embedded(texts[half:])])
            if len(texts[0]) > len(self._hosting.prompt) + FEWEST_CHARACTERS:
                kept = (len(texts[0]) + len(self._hosting.prompt)) // 2
                return self._embedded([texts[0][:kept]])
            raise InputError(
                f"{endpoint.shown} answers even one short text with {refusal}. Check that "
                f"{endpoint.model!r} is an embedding model, and see the server's log."
            ) from None
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            return self._read(reply.http_response.json()["data"], len(texts))
        raise self._bad_reply("is not a list of embeddings")

    def _read(self, items: list[dict[str, Any]], count: int) -> np.ndarray:
        if len(items) != count:
            raise self._bad_reply(f"has {len(items):,} vectors for {count:,} texts")
        if [item.get("index", 0) for item in items] != list(range(count)):  # Some leave out a 0.
            raise self._bad_reply("has its vectors in another order than the texts")
        vectors = self._stacked([_numbers(item["embedding"]) for item in items])
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not (np.isfinite(norms) & (norms > 0)).all():
            raise self._bad_reply("has a vector that is all zeros, or is not finite")
        return vectors / norms

    def _stacked(self, vectors: list[np.ndarray]) -> np.ndarray:
        if len({vector.shape for vector in vectors}) > 1 or vectors[0].ndim != 1:
            raise self._bad_reply("does not have one vector of the same length for each text")
        return np.stack(vectors)

    def _bad_reply(self, problem: str) -> StarDistError:
        return StarDistError(f"A reply from {self.shown} {problem}, so it is not used.")


def _numbers(embedding: str | list[float]) -> np.ndarray:
    """Read a vector. The client asks for base64, and some servers give a list all the same."""
    if isinstance(embedding, str):
        return np.frombuffer(base64.b64decode(embedding, validate=True), "<f4")
    return np.array(embedding, np.float32)
