from types import SimpleNamespace

import pytest

from star_dist.encoders.limits import Opening, choose_limit
from star_dist.sections import EncoderSettings


def limit(lengths, model_limit=512, prefix="", **settings):
    """For texts of one-character tokens, of which at most 1,000 were sampled."""
    backbone = SimpleNamespace(
        prompt=prefix, max_tokens=model_limit, tokenizer=lambda texts, verbose: {"input_ids": texts}
    )
    sample = [Opening("x" * min(length, 1000), length) for length in lengths]
    return choose_limit(backbone, sample, EncoderSettings(**settings))


@pytest.mark.parametrize(
    ("lengths", "options", "tokens"),
    [
        ([8] * 999 + [5000], {}, 128),
        ([8] * 90 + [200] * 10, {}, 256),
        ([5000], {}, 512),
        ([5000], {"train": "backbone"}, 256),
        ([5000], {"max_tokens": 10}, 10),
    ],
)
def test_the_limit_follows_the_corpus_within_bounds(lengths, options, tokens):
    assert limit(lengths, **options).tokens == tokens


def test_what_is_cut_counts_the_part_of_a_text_that_was_not_sampled():
    assert limit([50, 100, 200, 4000], max_tokens=100) == (100, 0.5, (0.5 + 0.975) / 4)


def test_a_prompt_counts_towards_the_limit():
    assert limit([120], prefix="x" * 20).tokens == 256


def test_the_models_own_limit_counts_in_what_is_cut():
    assert limit([100], model_limit=75) == (128, 1, 0.25)
