"""How a sentence-transformers model says that it is to be used, read and written in its layout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from star_dist.errors import InputError

TRANSFORMER_FILE = "sentence_bert_config.json"
MODEL_FILE = "config_sentence_transformers.json"
# Each of these changes the tokens or the model in a way that is not followed here.
_UNSUPPORTED = [
    "config_args",
    "config_kwargs",
    "model_args",
    "model_kwargs",
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "tokenizer_name_or_path",
]


@dataclass(frozen=True)
class Declarations:
    """The defaults are those of a model that declares nothing."""

    FILES: ClassVar = (TRANSFORMER_FILE, MODEL_FILE)

    max_tokens: int | None = None
    lower_case: bool = False
    prompt: str = ""
    truncate_dim: int | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        # The first models named this file after their architecture.
        files = [folder / TRANSFORMER_FILE, *sorted(folder.glob("sentence_*_config.json"))]
        transformer: Any = next((read_json(file) for file in files if file.is_file()), {})
        for key in _UNSUPPORTED:
            if set(transformer.get(key) or ()) - {"trust_remote_code"}:
                raise InputError(f"it declares {key}, which is not supported")
        if "message" in transformer.get("modality_config", {}):
            raise InputError("it reads texts through a chat template, which is not supported")
        model = read_json(folder / MODEL_FILE) if (folder / MODEL_FILE).is_file() else {}
        # sentence-transformers gives every model these two prompts.
        prompts = {"query": "", "document": "", **(model.get("prompts") or {})}
        name = model.get("default_prompt_name")
        if name is not None and name not in prompts:
            raise InputError(f"its default prompt, {name!r}, is not among its prompts")
        return cls(
            max_tokens=transformer.get("max_seq_length"),
            lower_case=bool(transformer.get("do_lower_case")),
            prompt=prompts.get(name) or "",
            truncate_dim=model.get("truncate_dim"),
        )

    def save(self, folder: Path) -> None:
        transformer = {"max_seq_length": self.max_tokens, "do_lower_case": self.lower_case}
        write_json(folder / TRANSFORMER_FILE, transformer)
        model: dict[str, Any] = {"truncate_dim": self.truncate_dim}
        if self.prompt:
            # Under these names, encode_query and encode_document apply the prompt as encode does.
            prompts = dict.fromkeys(["query", "document"], self.prompt)
            model |= {"prompts": prompts, "default_prompt_name": "query"}
        write_json(folder / MODEL_FILE, model)


def has_declarations(folder: Path) -> bool:
    """Tell whether a model declares anything."""
    return (folder / MODEL_FILE).is_file() or any(folder.glob("sentence_*_config.json"))


def read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())


def write_json(file: Path, value: object) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(value, indent=2))
