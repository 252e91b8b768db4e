"""The HTTP interface of `serve`: its routes, its limits and its OpenAPI description."""

from importlib import metadata
from typing import Annotated, Any, Self

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from star_dist.corpus.formats import MAX_TEXT_CHARACTERS
from star_dist.corpus.reader import as_read
from star_dist.errors import StarDistError
from star_dist.serving.batching import MAX_WAITING_REQUESTS, Batcher, OverloadedError, Predict
from star_dist.serving.limits import MAX_BODY_BYTES, MAX_BODY_SECONDS, limit_bodies

MAX_TEXTS = 256


def _as_read(value: object) -> object:
    """Repair and trim a string as the readers do. Leave what is invalid for pydantic to refuse."""
    is_valid = isinstance(value, str) and len(value) <= MAX_TEXT_CHARACTERS
    return as_read([str(value)])[0] if is_valid else value


AS_READ = BeforeValidator(_as_read)
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: Annotated[list[Annotated[Text | None, AS_READ]], Field(max_length=MAX_TEXTS)]
    coarse: list[Annotated[str | None, AS_READ]] | None = Field(
        None, description="Each text's coarse label, to keep its category within that label."
    )

    @model_validator(mode="after")
    def _a_label_for_each_text(self) -> Self:
        if self.coarse is not None and len(self.coarse) != len(self.texts):
            raise ValueError("coarse needs one label, or null, for each text")
        return self


class Prediction(BaseModel):
    """Every field is null for an empty text."""

    category: int | None
    name: str | None
    coarse: str | None
    similarity: float | None
    outlier: bool | None = Field(description="Whether the text fits no category well.")
    confidence: float | None = Field(description="The chance that the category is right.")
    theme: str | None = Field(None, description="Given only if the run has themes.")
    also: list[int] | None = Field(
        None, description="The other categories that it mentions, if the run has --several."
    )
    accepted: bool | None = Field(None, description="Whether it reaches the threshold, if any.")


class Predictions(BaseModel):
    predictions: list[Prediction]


def build_app(predict: Predict, model_id: str) -> FastAPI:
    """Return the application, which calls `predict` with batches of texts and their labels."""
    batcher = Batcher(predict)
    app = FastAPI(title="star-dist", version=metadata.version("star-dist"), redoc_url=None)
    limit_bodies(app)

    @app.exception_handler(RequestValidationError)
    async def refuse(_: Request, error: RequestValidationError) -> JSONResponse:
        """Name the first problems. FastAPI's own answer would repeat the whole request."""
        problems = [{key: e[key] for key in ("loc", "msg", "type")} for e in error.errors()[:5]]
        return JSONResponse({"detail": problems}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok", "model_id": model_id}

    refusals: dict[int | str, Any] = {
        408: {"description": f"The body took over {MAX_BODY_SECONDS} seconds to arrive"},
        413: {"description": f"Over {MAX_BODY_BYTES:,} bytes"},
        502: {"description": "The server of a hosted encoder has failed"},
        503: {"description": f"{MAX_WAITING_REQUESTS:,} requests are already waiting"},
    }

    @app.post("/predict", response_model=Predictions, responses=refusals, name="predict")
    async def label(request: Texts) -> JSONResponse:
        try:
            rows = await batcher.predict(request.texts, request.coarse)
        except OverloadedError as error:
            return JSONResponse({"detail": str(error)}, 503)
        except StarDistError as error:
            return JSONResponse({"detail": str(error)}, 502)
        return JSONResponse({"predictions": rows})

    return app
