"""A Hugging Face text model with its tokenizer and its pooling."""

import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import numpy as np
import safetensors
import torch
import transformers
from torch import Tensor

from star_dist.config import MOST_AUTO_TOKENS, EncoderSettings
from star_dist.encoders.augmentation import TokenReplacement
from star_dist.encoders.base import Encoder
from star_dist.encoders.bilstm import BiLstm, over_embeddings_of
from star_dist.encoders.pooling import Pooling
from star_dist.encoders.shape import EncoderShape
from star_dist.errors import InputError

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
TEXTS_PER_CALL = 512  # The tokenizer keeps what it cuts off, which for long texts is a lot.
_POOLING_FILES = [
    "modules.json",
    "*_Pooling/config.json",
    "*_Dense/*.json",
    "*_Dense/*.safetensors",
]


class Backbone(Encoder):
    def __init__(
        self, model: Any, tokenizer: Any, pooling: Pooling, settings: EncoderSettings
    ) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.pooling = pooling
        self.dimension = pooling.dimension
        wanted = settings.max_tokens or MOST_AUTO_TOKENS[settings.train]
        self.max_tokens = min(wanted, tokenizer.model_max_length, _positions(model))
        self.noise = TokenReplacement(
            settings.token_replacement, len(tokenizer), tokenizer.all_special_ids
        )
        self.commit: str | None = None
        self.eval()

    @classmethod
    def load(cls, source: str | Path, settings: EncoderSettings) -> Self:
        """Load in fp32 from a folder, or by name from the model hub. No remote code runs."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder = Path(source).expanduser()
        source = str(folder if folder.is_dir() else source)
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            # Of an encoder-decoder such as T5, AutoModel would load both halves.
            has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            auto = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
            model = auto.from_pretrained(source, dtype=torch.float32, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise InputError("it has no tokenizer files")
            commit = None
            if not folder.is_dir():
                folder = _download_pooling(source)
                commit = folder.name  # The hub's cache names each snapshot by its commit.
            if settings.architecture == "bilstm" and not isinstance(model, BiLstm):
                model = over_embeddings_of(model)
                pooling = Pooling(settings.pooling or "mean", model.config.hidden_size, [])
            else:
                pooling = Pooling.load(folder, config.hidden_size, settings.pooling)
            backbone = cls(model, tokenizer, pooling, settings)
            backbone.commit = commit
            backbone.embed_texts(["a"])  # Not every model that loads is a text encoder.
        except Exception as error:  # transformers has no one type for a model that it cannot use.
            cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
            raise InputError(
                f"Cannot load the encoder {source!r}: {cause}. encoder.name takes the name of a "
                "Hugging Face text model, or a folder that holds one."
            ) from None
        return backbone

    def revision(self) -> str:
        """The hub's commit, or for a model from a folder a hash of its weights."""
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
        try:
            self.model.save_pretrained(folder)
        except safetensors.SafetensorError as error:  # It keeps a full disk's errno only as text.
            if number := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(number[1]), str(error)) from None
            raise
        self.tokenizer.save_pretrained(folder)
        self.pooling.save(folder)

    def tokenize(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Token ids, padded on the right to [texts, max_tokens], and each text's length."""
        tokens = np.full((len(texts), self.max_tokens), self.tokenizer.pad_token_id or 0, np.int32)
        lengths = np.empty(len(texts), np.int32)
        for first in range(0, len(texts), TEXTS_PER_CALL):
            some = list(texts[first : first + TEXTS_PER_CALL])
            encoded = self.tokenizer(some, truncation=True, max_length=self.max_tokens)
            for row, ids in enumerate(encoded["input_ids"], start=first):
                tokens[row, : len(ids)] = ids
                lengths[row] = max(len(ids), 1)
        return tokens, lengths

    def inputs(self, texts: Sequence[str], frozen: bool) -> tuple[np.ndarray, np.ndarray]:
        """What training reads: the tokens, or the embeddings if only an adapter trains."""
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
        if self.model.config.model_type in _TAKE_ADDITIVE_MASK:
            attention = torch.where(mask, 0.0, -torch.inf)[:, None, None].to(self.model.dtype)
        else:
            attention = mask.long()
        output = self.model(input_ids=inputs.long(), attention_mask=attention)
        return self.pooling(output.last_hidden_state, mask)

    def freeze_for_training(self, train_word_embeddings: bool) -> None:
        """Freeze the word embeddings unless asked not to, and whatever the output does not use.

        DDP would wait for ever for the gradient of an unused weight, such as BERT's pooler.
        """
        self.model.get_input_embeddings().requires_grad_(train_word_embeddings)
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        tokens, lengths = self.tokenize(["a"])
        output = self(torch.from_numpy(tokens[:, : lengths[0]]), torch.from_numpy(lengths))
        gradients = torch.autograd.grad(output.sum(), trainable, allow_unused=True)
        for weight, gradient in zip(trainable, gradients, strict=True):
            weight.requires_grad_(gradient is not None)


def _positions(model: Any) -> int:
    """How many tokens the position table has room for. RoBERTa's starts after its padding id."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", None) or sys.maxsize
    return positions if padding is None else positions - padding - 1


def _download_pooling(name: str) -> Path:
    huggingface_hub.utils.disable_progress_bars()
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=_POOLING_FILES))
