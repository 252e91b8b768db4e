"""The HTTP interface of `serve`: its routes, its limits and its OpenAPI description."""

from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import Annotated, Any, Self

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from star_dist.corpus.formats import MAX_TEXT_CHARACTERS

MAX_BODY_BYTES = 2**20
MAX_TEXTS = 256
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: Annotated[list[Text | None], Field(max_length=MAX_TEXTS)]
    coarse: list[str | None] | None = Field(
        None, description="Each text's coarse label, to keep its category within that label."
    )

    @model_validator(mode="after")
    def _a_label_for_each_text(self) -> Self:
        if self.coarse is not None and len(self.coarse) != len(self.texts):
            raise ValueError("coarse needs one label, or null, for each text")
        return self


class Prediction(BaseModel):
    """All null for an empty text."""

    category: int | None
    name: str | None
    coarse: str | None
    similarity: float | None
    outlier: bool | None = Field(description="Whether the text fits no category well.")


class Predictions(BaseModel):
    predictions: list[Prediction]


def build_app(
    predict: Callable[[Texts], Awaitable[list[dict[str, Any]]]], model_id: str
) -> FastAPI:
    app = FastAPI(title="star-dist", version=metadata.version("star-dist"), redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)

    @app.exception_handler(RequestValidationError)
    async def refuse(_: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own answer would repeat the whole request."""
        problems = [{key: e[key] for key in ("loc", "msg", "type")} for e in error.errors()[:5]]
        return JSONResponse({"detail": problems}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok", "model_id": model_id}

    too_large: dict[int | str, Any] = {413: {"description": f"Over {MAX_BODY_BYTES:,} bytes"}}

    @app.post("/predict", response_model=Predictions, responses=too_large, name="predict")
    async def label(request: Texts) -> JSONResponse:
        return JSONResponse({"predictions": await predict(request) if request.texts else []})

    return app
