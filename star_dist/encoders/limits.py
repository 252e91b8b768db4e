"""How many tokens of a text to read, and how much of the corpus that cuts off."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from star_dist.config import MOST_AUTO_TOKENS
from star_dist.sections import EncoderSettings

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

SAMPLE_TEXTS = 1000
SAMPLE_CHARACTERS = 10_000  # The rest of a text is taken to have as many tokens a character.
FEWEST_AUTO_TOKENS = 128  # Batches are not padded to it, and later texts may be longer.
WHOLE_SHARE = 0.99


class Opening(NamedTuple):
    """The first `SAMPLE_CHARACTERS` of a text, and the length of it all."""

    text: str
    characters: int


class Limit(NamedTuple):
    tokens: int  # The model's own limit may be lower.
    texts_cut: float  # The share of the texts that are longer
    share_cut: float  # The share of a text's tokens that is not read, as a mean over all texts


def choose_limit(backbone: "Backbone", sample: Sequence[Opening], chosen: EncoderSettings) -> Limit:
    """Return the set limit, or else the least power of two that holds nearly every text whole."""
    texts = [backbone.prompt + text for text, _ in sample]
    encoded = backbone.tokenizer(texts, verbose=False)["input_ids"]
    wholes = np.array([characters / max(1, len(text)) for text, characters in sample])
    lengths = np.maximum([len(ids) for ids in encoded] * wholes, 1)
    tokens = chosen.max_tokens
    if tokens is None:
        enough = 2 ** np.ceil(np.log2(np.quantile(lengths, WHOLE_SHARE)))
        tokens = int(np.clip(enough, FEWEST_AUTO_TOKENS, MOST_AUTO_TOKENS[chosen.train]))
    lost = np.maximum(1 - min(tokens, backbone.max_tokens) / lengths, 0)
    return Limit(tokens, float((lost > 0).mean()), float(lost.mean()))
