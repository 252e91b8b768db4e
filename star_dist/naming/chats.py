"""The two ways to reach a language model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from star_dist.endpoints import Endpoint, Flags, RefusalError
from star_dist.errors import InputError
from star_dist.naming.prompt import Messages
from star_dist.naming.replies import BadReplyError, Naming
from star_dist.progress import Progress

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_TOKENS = 320  # Some scripts take a token or more for each letter.
VARIED_TEMPERATURE = 0.7
# A model that reasons may need the highest limit, which a server with a short context refuses.
SERVED_TOKENS = (1024, 4096, 16_384)
SECONDS_TO_REPLY = (120, 300, 600)


class RefusedReplyError(BadReplyError):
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
    """Asks for a JSON object with some text `fields`. Threads may share it."""

    def __init__(self, url: str, model: str | None, fields: Sequence[str] = Naming._fields) -> None:
        self._endpoint = Endpoint(url, model or "", Flags("--llm-url", "--llm"))
        if model is None:
            raise InputError("--llm-url needs --llm, with the server's name for the model.")
        schema = {
            "type": "object",
            "properties": {field: {"type": "string"} for field in fields},
            "required": list(fields),
            "additionalProperties": False,
        }
        self._format = {
            "type": "json_schema",
            "json_schema": {"name": "category", "strict": True, "schema": schema},
        }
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
            except RefusedReplyError:
                break
            limit += 1
        if reply is None:
            raise CutOffError(SERVED_TOKENS[limit])
        self._limit = limit
        return reply

    def _in_any_dialect(self, messages: Messages, limit: int) -> str | None:
        """Ask in each dialect until one is accepted, and keep to that one from then on."""
        for dialect in (dialects := self._dialects):
            try:
                reply = self._ask(messages, limit, dialect)
            except RefusedReplyError:
                if dialect == dialects[-1]:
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
            **({"response_format": self._format} if dialect.structured else {}),
        }
        try:
            completion = self._endpoint.request(
                lambda client: client.chat.completions.create(
                    model=self._endpoint.model, timeout=SECONDS_TO_REPLY[limit], **options
                )
            )
            return _text_of(completion.choices[0])
        except RefusalError as refusal:
            raise RefusedReplyError(f"was {refusal}") from None
        except (openai.APIError, ValueError, AttributeError, LookupError, TypeError):
            raise BadReplyError("was not a chat completion") from None


def open_chat(
    llm: str | None, url: str | None, progress: Progress, fields: Sequence[str] = Naming._fields
) -> Chat:
    """Return the model at `url`, or else load it in this process."""
    if url is not None:
        return ServedChat(url, llm, fields)
    progress.stage(f"Loading {llm or DEFAULT_MODEL}")
    return LocalChat(llm or DEFAULT_MODEL)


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
