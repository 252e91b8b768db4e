"""Finding a model's small files, with no request to the hub once they are in its cache."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError

from star_dist.encoders.declarations import TRANSFORMER_FILE, has_declarations

_SMALL_FILES = [
    "config.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    "modules.json",
    "*_Pooling/config.json",
    "*_Dense/*.json",
    "*_Dense/*.safetensors",
    "added_tokens.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.*",
    "*.model",
]


class ModelFiles(NamedTuple):
    source: str  # The folder or the name that transformers loads.
    folder: Path  # It holds the model's small files, but perhaps not its weights.
    commit: str | None  # A model that is not from the hub has none.


def find_model(source: str | Path) -> ModelFiles:
    """Locate a folder, or a model on the hub. A cached model stays at its cached commit."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return ModelFiles(str(folder), folder, None)
    folder = _snapshot(str(source))
    return ModelFiles(str(source), folder, folder.name)  # The cache names a snapshot by its commit.


def _snapshot(name: str) -> Path:
    def download(local_files_only: bool) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                name, allow_patterns=_SMALL_FILES, local_files_only=local_files_only
            )
        )

    with suppress(LocalEntryNotFoundError):
        # Older releases of huggingface_hub return a snapshot whatever it lacks.
        if ((cached := download(local_files_only=True)) / TRANSFORMER_FILE).is_file():
            return cached
    try:
        folder = download(local_files_only=False)
    except LocalEntryNotFoundError:
        config = huggingface_hub.try_to_load_from_cache(name, "config.json")
        if not isinstance(config, str):
            raise
        folder = Path(config).parent
    if (folder / "modules.json").is_file() and not has_declarations(folder):
        warnings.warn(
            f"The cached copy of {name} lacks {TRANSFORMER_FILE}, so any token limit or prompt "
            "that it declares is not applied. Load it once with access to the model hub.",
            stacklevel=1,
        )
    return folder
