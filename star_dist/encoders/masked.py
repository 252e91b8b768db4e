"""Masked language modelling (Devlin et al. 2019) on a backbone, for STAR's pre-training."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from star_dist.encoders.backbone import Backbone
from star_dist.encoders.hub import find_model
from star_dist.encoders.pretrained import load_config, load_model, no_progress_bars, no_warnings
from star_dist.errors import InputError

MASKED, REPLACED = 0.8, 0.1  # These are shares of the chosen tokens. The others stay as they are.
NOT_CHOSEN = -100


def require_masking(backbone: Backbone, name: str) -> None:
    has_head = type(backbone.model.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if not has_head or backbone.tokenizer.mask_token_id is None:
        raise InputError(
            f"The encoder {name!r} is not a masked language model. Choose another, or pre-train "
            "on the coarse labels alone with --set pretraining.masked_share=0."
        )


def save_with_head(name: str, folder: Path) -> None:
    """Save a model with its head. Sentence encoders are published without, and get a random one."""
    with torch.random.fork_rng(devices=[]), no_warnings, no_progress_bars:
        torch.default_generator.manual_seed(0)
        _load_with_head(name).save_pretrained(folder)


def _load_with_head(name: str | Path) -> Any:
    with no_warnings, no_progress_bars:
        source, _, commit = find_model(name)
        auto, config = transformers.AutoModelForMaskedLM, load_config(source, commit)
        return load_model(auto, source, config, revision=commit, dtype=torch.float32)


class MaskedLanguageModel(nn.Module):
    """The head that `save_with_head` left in `folder`, over the backbone's own weights."""

    def __init__(self, backbone: Backbone, folder: Path, share: float) -> None:
        super().__init__()
        self.backbone = backbone
        self.share = share
        self.model = _load_with_head(folder)
        setattr(self.model, self.model.base_model_prefix, backbone.model)
        self.model.tie_weights()

    def corrupt(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tokens to read, and those to predict or `NOT_CHOSEN`: each [rows, length]."""
        noise, places = self.backbone.noise, torch.arange(tokens.shape[1], device=tokens.device)
        choice, kind = torch.rand(2, *tokens.shape, device=tokens.device)
        chosen = (choice < self.share) & ~noise.special[tokens] & (places < lengths[:, None])
        drawn = noise.ordinary[torch.randint_like(tokens, len(noise.ordinary))]
        corrupted = torch.where(kind < MASKED + REPLACED, drawn, tokens)
        corrupted = corrupted.masked_fill(kind < MASKED, self.backbone.tokenizer.mask_token_id)
        return torch.where(chosen, corrupted, tokens), tokens.masked_fill(~chosen, NOT_CHOSEN)

    def forward(self, corrupted: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
        """Return the cross-entropy, summed over the chosen tokens."""
        chosen = targets != NOT_CHOSEN
        mask = torch.arange(corrupted.shape[1], device=corrupted.device) < lengths[:, None]
        # The layer onto the vocabulary is the largest by far, so it gets only the chosen tokens.
        decoder = self.model.get_output_embeddings()
        with decoder.register_forward_pre_hook(lambda _, inputs: inputs[0][chosen]):
            logits = self.model(input_ids=corrupted, attention_mask=mask.long()).logits
        if logits.ndim == 3:  # MobileBERT reads that layer's weights without calling it.
            logits = logits[chosen]
        return F.cross_entropy(logits.to(self.model.dtype), targets[chosen], reduction="sum")
