"""The two ways to reach a language model."""

import os
from importlib import util
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import parse_qsl, urlsplit

from star_dist.errors import InputError, StarDistError
from star_dist.naming.prompt import Messages
from star_dist.naming.replies import BadReplyError, Naming
from star_dist.storage import without_secrets

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_TOKENS = 320  # Some scripts take a token or more for each letter.
VARIED_TEMPERATURE = 0.7
# A model that reasons may need the highest limit, which a server with a short context refuses.
SERVED_TOKENS = (1024, 4096, 16_384)
SECONDS_TO_REPLY = (120, 300, 600)
RESPONSE_FORMAT = {
    "type": "json_schema",
    "json_schema": {
        "name": "category",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {key: {"type": "string"} for key in Naming._fields},
            "required": list(Naming._fields),
            "additionalProperties": False,
        },
    },
}


class OutageError(StarDistError):
    """The endpoint does not answer, or cannot now."""


class RefusalError(BadReplyError):
    """The endpoint does not accept a request as it was made."""


class CutOffError(BadReplyError):
    def __init__(self, tokens: int) -> None:
        super().__init__(f"was cut off at {tokens:,} tokens, which a model can spend on reasoning")


class Chat(Protocol):
    def __call__(self, messages: Messages, varied: bool) -> str:
        """Return a whole reply. A `varied` one should differ from the last to these messages."""


class LocalChat:
    def __init__(self, model: str) -> None:
        import torch
        import transformers

        from star_dist.encoders import pretrained

        folder = Path(model).expanduser()
        source = str(folder) if folder.is_dir() else model
        with (
            pretrained.no_warnings,
            pretrained.explaining_failure(
                lambda cause: (
                    f"Cannot load the language model {model!r}: {cause}. --llm takes the name of a "
                    "Hugging Face chat model, or a folder that holds one."
                )
            ),
        ):
            config = pretrained.load_config(source)
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                source, trust_remote_code=False
            )
            if not self._tokenizer.chat_template:
                raise InputError("it has no chat template")
            device = torch.accelerator.current_accelerator(check_available=True)
            dtype = "auto" if device else torch.float32  # Most CPUs are slow in half precision.
            auto = transformers.AutoModelForCausalLM
            self._model = pretrained.load_model(auto, source, config, dtype=dtype)
            self._model.to(device or "cpu")

    def __call__(self, messages: Messages, varied: bool) -> str:
        from star_dist.encoders.pretrained import no_warnings

        with no_warnings:
            inputs = self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
            ).to(self._model.device)
            [output] = self._model.generate(
                input_ids=inputs["input_ids"],
                attention_mask=inputs["attention_mask"],
                max_new_tokens=LOCAL_TOKENS,
                do_sample=varied,
                temperature=VARIED_TEMPERATURE if varied else None,
            )
            reply = output[inputs["input_ids"].shape[1] :]
            if len(reply) == LOCAL_TOKENS:
                raise CutOffError(LOCAL_TOKENS)
            # Only the closing token is left out, since other special ones mark the reasoning.
            return self._tokenizer.decode(reply[:-1])


class _Dialect(NamedTuple):
    """One way to word a request."""

    limit_parameter: str
    structured: bool


class ServedChat:
    """Errors are told by their kind alone, since a server's own words may repeat the key."""

    def __init__(self, url: str, model: str | None) -> None:
        self._shown = without_secrets(url).partition("?")[0]
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise InputError(f"--llm-url is like http://localhost:8000/v1, not {self._shown}.")
        if model is None:
            raise InputError("--llm-url needs --llm, with the server's name for the model.")
        if not util.find_spec("openai"):
            raise InputError("--llm-url needs the OpenAI client. Run: pip install openai")
        import openai

        key = os.environ.get("OPENAI_API_KEY") or "none"  # The client insists on one.
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self._client = openai.OpenAI(
            base_url=parts._replace(path=path, query="", fragment="").geturl(),
            api_key=key,
            default_query=query,
            default_headers={"api-key": key} if "api-version" in query else None,  # For Azure.
        )
        self._model = model
        self._limit = 0  # This is the place in SERVED_TOKENS that the last whole reply needed.
        self._dialects = [
            _Dialect(parameter, structured)
            for structured in (True, False)
            for parameter in ("max_completion_tokens", "max_tokens")
        ]

    def __call__(self, messages: Messages, varied: bool) -> str:
        limit = self._limit
        reply = self._in_any_dialect(messages, limit)
        while reply is None and limit + 1 < len(SERVED_TOKENS):
            try:
                reply = self._in_any_dialect(messages, limit + 1)
            except RefusalError:
                break
            limit += 1
        if reply is None:
            raise CutOffError(SERVED_TOKENS[limit])
        self._limit = limit
        return reply

    def _in_any_dialect(self, messages: Messages, limit: int) -> str | None:
        """Ask in each dialect until one is accepted, and keep to that one from then on."""
        for dialect in self._dialects:
            try:
                reply = self._ask(messages, limit, dialect)
            except RefusalError:
                if dialect == self._dialects[-1]:
                    raise
            else:
                self._dialects = [dialect]
                break
        return reply

    def _ask(self, messages: Messages, limit: int, dialect: _Dialect) -> str | None:
        """Return the reply, or None if the token limit cut it off."""
        import openai

        options: dict[str, Any] = {
            "messages": messages,
            dialect.limit_parameter: SERVED_TOKENS[limit],
            **({"response_format": RESPONSE_FORMAT} if dialect.structured else {}),
        }
        try:
            completion = self._client.chat.completions.create(
                model=self._model, timeout=SECONDS_TO_REPLY[limit], **options
            )
            return _text_of(completion.choices[0])
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(f"{self._shown} refused the key. Set OPENAI_API_KEY.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self._shown} has no chat model {self._model!r}. Check --llm, and that --llm-url "
                "ends as the server wants, usually in /v1."
            ) from None
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            raise RefusalError(f"was a refusal, with status {error.status_code}") from None
        except openai.APIStatusError as error:
            raise OutageError(f"{self._shown} answers with status {error.status_code}.") from None
        except openai.APIConnectionError:
            raise OutageError(f"{self._shown} does not answer.") from None
        except (openai.APIError, ValueError, AttributeError, LookupError, TypeError):
            raise BadReplyError("was not a chat completion") from None


def _text_of(choice: Any) -> str | None:
    if choice.finish_reason in ("length", "model_length", "max_tokens"):
        return None
    if choice.finish_reason in ("content_filter", "error", "abort"):
        raise BadReplyError(f"was stopped by the server ({choice.finish_reason})")
    content = choice.message.content or ""
    if isinstance(content, str):
        return content
    # The other kinds of block hold reasoning.
    return "".join(block["text"] for block in content if block["type"] in ("text", "output_text"))
