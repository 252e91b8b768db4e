"""A Hugging Face text model with its tokenizer and its pooling."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from star_dist.config import MOST_AUTO_TOKENS
from star_dist.encoders.augmentation import TokenReplacement
from star_dist.encoders.base import Encoder, Fill
from star_dist.encoders.bilstm import BiLstm, over_embeddings_of
from star_dist.encoders.declarations import Declarations, has_declarations
from star_dist.encoders.hub import find_model
from star_dist.encoders.int8 import equal_lengths, side_by_side, use_int8
from star_dist.encoders.linear import use_onednn
from star_dist.encoders.pooling import Pooling, refuse_static_embeddings
from star_dist.encoders.pretrained import (
    explaining_failure,
    load_config,
    load_model,
    no_progress_bars,
    no_warnings,
)
from star_dist.encoders.shape import EncoderShape
from star_dist.encoders.tokenizing import TruncatingTokenizer, lower_the_case
from star_dist.errors import InputError
from star_dist.sections import EncoderSettings
from star_dist.storage import Location

# Given a 2-D mask, transformers asks the device whether it is all ones, and the host waits for
# the answer. These architectures use the mask only in attention, so they can take it ready-made.
_TAKE_ADDITIVE_MASK = {
    "albert",
    "bert",
    "camembert",
    "distilbert",
    "electra",
    "roberta",
    "xlm-roberta",
}


class Backbone(Encoder):
    """Embeds texts as its makers declared, except where the settings say otherwise."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        pooling: Pooling,
        settings: EncoderSettings,
        declarations: Declarations | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.pooling = pooling
        self.dimension = pooling.dimension
        self.declarations = declarations or Declarations()
        if settings.prompt is not None:
            self.declarations = replace(self.declarations, prompt=settings.prompt)
        if self.declarations.lower_case:
            lower_the_case(tokenizer)
        tokenizer.model_max_length = self.declarations.max_tokens or tokenizer.model_max_length
        wanted = settings.max_tokens or MOST_AUTO_TOKENS[settings.train]
        self.max_tokens = min(wanted, tokenizer.model_max_length, _positions(model))
        self._prompt_tokens = self._count_prompt_tokens()
        self.noise = TokenReplacement(
            settings.token_replacement, len(tokenizer), tokenizer.all_special_ids
        )
        self.commit: str | None = None
        use_onednn(model)
        self.is_int8 = False
        if settings.precision == "int8":
            self.use_int8()
        self.eval()

    def use_int8(self) -> None:
        """Multiply in 8-bit integers from now on, whenever the model is on a CPU."""
        use_int8(self.model)
        self.is_int8 = True

    @property
    def prompt(self) -> str:
        return self.declarations.prompt

    @classmethod
    def load(cls, source: str | Path, settings: EncoderSettings) -> Self:
        """Load in fp32 from a folder, or by name from the model hub. No remote code runs."""
        with explaining_failure(
            lambda cause: (
                f"Cannot load the encoder {str(source)!r}: {cause}. encoder.name takes the name of "
                "a Hugging Face text model, or a folder that holds one."
            )
        ):
            backbone = cls._load(source, settings)
        backbone._require_room_for_text()
        return backbone

    @classmethod
    def load_saved(cls, folder: Location, settings: EncoderSettings) -> Self:
        """Load a backbone that `save` wrote into a run."""
        with (
            folder.downloaded() as local,
            explaining_failure(
                lambda cause: (
                    f"The encoder saved in {folder} is damaged: {cause}. Restore that folder from "
                    "a copy, or fit again."
                )
            ),
        ):
            # Without one of these, the model would load and give other vectors.
            needed = ["modules.json", "tokenizer_config.json"]
            for name in [*needed, *(Declarations.FILES if has_declarations(local) else [])]:
                if not (local / name).is_file():
                    raise InputError(f"it has no {name}")
            backbone = cls._load(local, settings)
        backbone._require_room_for_text()
        return backbone

    @classmethod
    def _load(cls, name: str | Path, settings: EncoderSettings) -> Self:
        with no_warnings, no_progress_bars:
            source, folder, commit = find_model(name)
            refuse_static_embeddings(folder)
            declarations = Declarations.load(folder)
            config = load_config(source, commit)
            if hasattr(config, "use_cache"):  # A decoder would keep every layer's keys and values.
                config.use_cache = False
            # Of an encoder-decoder such as T5, AutoModel would load both halves.
            has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            auto = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
            model = load_model(auto, source, config, revision=commit, dtype=torch.float32)
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                source,
                revision=commit,
                local_files_only=(folder / "tokenizer.json").is_file(),
                trust_remote_code=False,
            )
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise InputError("it has no tokenizer files")
            if settings.architecture == "bilstm" and not isinstance(model, BiLstm):
                model = over_embeddings_of(model)
                pooling = Pooling(settings.pooling or "mean", model.config.hidden_size, [])
                declarations = replace(declarations, truncate_dim=None)
            else:
                width, mode = config.hidden_size, settings.pooling
                # A backbone that was saved with no declarations was trained with no residuals.
                residuals = has_declarations(folder)
                pooling = Pooling.load(folder, width, mode, declarations.truncate_dim, residuals)
            backbone = cls(model, tokenizer, pooling, settings, declarations)
            backbone.commit = commit
            backbone.embed_texts(["a"])  # Not every model that loads is a text encoder.
        return backbone

    def _count_prompt_tokens(self) -> int:
        """Count the prompt's tokens with the special ones before it, but none after it."""
        if not self.prompt:
            return 0
        tokens = self.tokenizer(self.prompt, verbose=False)["input_ids"]
        return len(tokens) - any(last in self.tokenizer.all_special_ids for last in tokens[-1:])

    def _require_room_for_text(self) -> None:
        """Refuse a prompt that fills the token limit, as every text would get the same vector."""
        if self.prompt and self._prompt_tokens + 1 >= self.max_tokens:
            raise InputError(
                f"The encoder's prompt leaves none of its {self.max_tokens} tokens for the text. "
                "Shorten encoder.prompt, or raise encoder.max_tokens."
            )

    def revision(self) -> str:
        """Return the hub's commit, or for a model from a folder a hash of its weights."""
        if self.commit:
            return self.commit
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy())
        return f"sha256:{digest.hexdigest()}"

    def shape(self) -> EncoderShape:
        config = self.model.config
        return EncoderShape(
            self.dimension,
            weights=sum(weight.numel() for weight in self.parameters()),
            word_weights=self.model.get_input_embeddings().weight.numel(),
            units=getattr(config, "num_hidden_layers", 1) * config.hidden_size,
            max_tokens=self.max_tokens,
        )

    def save(self, folder: Path) -> None:
        """Write all that decides the vectors, the prompt too, in sentence-transformers' layout."""
        self._save(folder, self.pooling, self.declarations)

    def export(self, folder: Path, layers: Sequence[nn.Module]) -> None:
        """Save with further `layers` after the pooling, and with the token limit that is in use."""
        declarations = replace(self.declarations, max_tokens=self.max_tokens, truncate_dim=None)
        self._save(folder, self.pooling.followed_by(layers), declarations)

    def _save(self, folder: Path, pooling: Pooling, declarations: Declarations) -> None:
        with no_warnings, no_progress_bars:
            self.model.save_pretrained(folder)
        pooling.save(folder)
        self.tokenizer.save_pretrained(folder)
        declarations.save(folder)

    def tokenize(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the token ids, padded on the right to [texts, max_tokens], and their lengths."""
        tokens = np.full((len(texts), self.max_tokens), self.tokenizer.pad_token_id or 0, np.int32)
        lengths = np.empty(len(texts), np.int32)
        encode = TruncatingTokenizer(self.tokenizer, self.max_tokens)
        for row, ids in enumerate(encode(self.prompt + text for text in texts)):
            tokens[row, : len(ids)] = ids
            lengths[row] = max(len(ids), 1)
        return tokens, lengths

    def inputs(self, texts: Sequence[str], frozen: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return what training reads: the tokens, or the embeddings if only an adapter trains."""
        tokens, lengths = self.tokenize(texts)
        if not frozen:
            return tokens, lengths
        return self.embed(tokens, lengths).cpu().numpy(), np.full_like(lengths, self.dimension)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return self.embed(*self.tokenize(texts))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return self.plain(self.noise(inputs.long()), lengths)

    def plain(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        mask = torch.arange(inputs.shape[1], device=inputs.device) < lengths[:, None]
        # Batches in int8 have no padding. transformers then drops a 2-D mask, which saves time.
        is_rounded = self.is_int8 and inputs.is_cpu
        if self.model.config.model_type in _TAKE_ADDITIVE_MASK and not is_rounded:
            attention = torch.where(mask, 0.0, -torch.inf)[:, None, None].to(self.model.dtype)
        else:
            attention = mask.long()
        output = self.model(input_ids=inputs.long(), attention_mask=attention)
        return self.pooling(output.last_hidden_state, mask, self._prompt_tokens)

    def _in_batches(self, fill: Fill, rising: np.ndarray, device: torch.device) -> None:
        if self.is_int8 and device.type == "cpu":
            side_by_side(fill, list(equal_lengths(rising)))
        else:
            super()._in_batches(fill, rising, device)

    def freeze_for_training(self, train_word_embeddings: bool) -> None:
        """Freeze the word embeddings unless asked not to, and whatever the output does not use.

        An unused weight, such as BERT's pooler, would only add to the traffic and the checkpoints.
        """
        self.model.get_input_embeddings().requires_grad_(train_word_embeddings)
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        tokens, lengths = self.tokenize(["a"])
        output = self(torch.from_numpy(tokens[:, : lengths[0]]), torch.from_numpy(lengths))
        gradients = torch.autograd.grad(output.sum(), trainable, allow_unused=True)
        for weight, gradient in zip(trainable, gradients, strict=True):
            weight.requires_grad_(gradient is not None)


def _positions(model: Any) -> int:
    """Return how many tokens the position table holds. RoBERTa's starts after its padding id."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", None) or sys.maxsize
    return positions if padding is None else positions - padding - 1
