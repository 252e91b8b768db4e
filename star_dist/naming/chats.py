"""The two ways to reach a language model."""

import os
from importlib import util
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from star_dist.errors import InputError, StarDistError
from star_dist.naming.prompt import BadReplyError, Messages
from star_dist.storage import without_secrets

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_TOKENS = 80
SERVED_TOKENS = 1024  # A model that reasons spends most of them before it answers.
SECONDS_TO_REPLY = 120


class OutageError(StarDistError):
    """The endpoint does not answer, or cannot now."""


class Chat(Protocol):
    def __call__(self, messages: Messages, varied: bool) -> str:
        """The reply. A `varied` one should differ from an earlier reply to the same messages."""


class LocalChat:
    def __init__(self, model: str) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        folder = Path(model).expanduser()
        source = str(folder) if folder.is_dir() else model
        try:
            self._pipeline = transformers.pipeline(
                "text-generation", source, trust_remote_code=False
            )
            if not self._pipeline.tokenizer.chat_template:
                raise InputError("it has no chat template")
        except Exception as error:  # transformers has no one type for a model that it cannot use.
            cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
            raise InputError(
                f"Cannot load the language model {model!r}: {cause}. --llm takes the name of a "
                "Hugging Face chat model, or a folder that holds one."
            ) from None
        if self._pipeline.device.type == "cpu":
            self._pipeline.model.float()  # Most CPUs are far slower in half precision.

    def __call__(self, messages: Messages, varied: bool) -> str:
        options = {"max_new_tokens": LOCAL_TOKENS, "do_sample": varied, "return_full_text": False}
        return self._pipeline(messages, **options)[0]["generated_text"]


class ServedChat:
    """Errors are told by their kind alone, since a server's own words may repeat the key."""

    def __init__(self, url: str, model: str | None) -> None:
        self._shown = without_secrets(url).partition("?")[0]
        if urlsplit(url).scheme not in ("http", "https"):
            raise InputError(f"--llm-url is like http://localhost:8000/v1, not {self._shown}.")
        if model is None:
            raise InputError("--llm-url needs --llm, with the server's name for the model.")
        if not util.find_spec("openai"):
            raise InputError("--llm-url needs the OpenAI client. Run: pip install openai")
        import openai

        key = os.environ.get("OPENAI_API_KEY") or "none"  # The client insists on one.
        self._client = openai.OpenAI(base_url=url, api_key=key, timeout=SECONDS_TO_REPLY)
        self._model = model

    def __call__(self, messages: Messages, varied: bool) -> str:
        import openai

        try:
            reply = self._client.chat.completions.create(
                model=self._model,
                messages=messages,  # type: ignore[arg-type]
                max_completion_tokens=SERVED_TOKENS,
            )
            return str(reply.choices[0].message.content)
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(f"{self._shown} refused the key. Set OPENAI_API_KEY.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self._shown} has no chat model {self._model!r}. Check --llm, and that --llm-url "
                "ends as the server wants, usually in /v1."
            ) from None
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            raise BadReplyError(f"was a refusal, with status {error.status_code}") from None
        except openai.APIStatusError as error:
            raise OutageError(f"{self._shown} answers with status {error.status_code}.") from None
        except openai.APIConnectionError:
            raise OutageError(f"{self._shown} does not answer.") from None
        except (openai.APIError, ValueError, AttributeError, LookupError, TypeError):
            raise BadReplyError("was not a chat completion") from None
