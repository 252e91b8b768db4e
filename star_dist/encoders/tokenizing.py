"""Tokenising at a cost that follows the tokens kept, and not the length of the texts."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from tokenizers import normalizers

TEXTS_PER_CALL = 512
CHARACTERS_PER_CALL = 250_000  # The tokenizer takes some hundred bytes for each.
CHARACTERS_PER_TOKEN = 8  # Few texts have more.
# A cut can change the tokens before it: WordPiece judges a word of up to 100 characters as a whole,
# and the pieces of a repeating run can depend on its length. Cuts this far apart then disagree.
FURTHER_CUTS = (131, 277, 410)
GROWTH = 4
RUN_END = 250  # This many characters are kept at each end of a run whose length does not matter.
# These match long runs of whitespace, of letters and digits, and of anything else.
_RUNS = [re.compile(rf"(?<!{kind}){kind}{{{4 * RUN_END},}}") for kind in (r"\s", r"[^\W_]", r"\W")]


class TruncatingTokenizer:
    """Gives the tokens that `tokenizer` keeps of each text, from as little as settles them."""

    def __init__(self, tokenizer: Any, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens

    def __call__(self, texts: Iterable[str]) -> Iterator[list[int]]:
        batch: list[str] = []
        characters = 0
        for text in map(self._shortened, texts):
            batch.append(text)
            characters += len(text)
            if len(batch) == TEXTS_PER_CALL or characters > CHARACTERS_PER_CALL:
                yield from self._encode(batch)
                batch, characters = [], 0
        if batch:
            yield from self._encode(batch)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        # The options never vary, since a change is not safe while another thread tokenises.
        return self._tokenizer(
            texts,
            truncation=True,
            max_length=self._max_tokens,
            return_attention_mask=False,
            return_token_type_ids=False,
        )["input_ids"]

    def _shortened(self, text: str) -> str:
        size, squeezed = CHARACTERS_PER_TOKEN * self._max_tokens, False
        while len(text) > (1 + len(FURTHER_CUTS)) * (size + FURTHER_CUTS[-1]):
            [tokens] = self._encode([self._cut(text, size)])
            if len(tokens) == self._max_tokens:
                longer = self._encode([self._cut(text, size + more) for more in FURTHER_CUTS])
                if all(others == tokens for others in longer):
                    return self._cut(text, size)
            if not squeezed and len(tokens) < self._max_tokens:
                for run in _RUNS:
                    text = run.sub(self._squeezed, text)
                squeezed = True
            else:
                size *= GROWTH
        return text

    def _cut(self, text: str, size: int) -> str:
        return text[-size:] if self._tokenizer.truncation_side == "left" else text[:size]

    def _squeezed(self, found: re.Match[str]) -> str:
        """Drop a run's middle if its characters add no token there, as spaces often add none."""
        run, characters = found[0], "".join(sorted(set(found[0])))
        if len(characters) > RUN_END:
            return run
        head, middle, tail = (
            run[:RUN_END],
            characters * (RUN_END // len(characters)),
            run[-RUN_END:],
        )
        without, within = self._encode([f"a{head}{tail}a", f"a{head}{middle}{tail}a"])
        return head + tail if without == within and len(without) < self._max_tokens else run


def lower_the_case(tokenizer: Any) -> None:
    """Make a tokenizer read every text in lower case, as sentence-transformers does."""
    if not tokenizer.is_fast:
        tokenizer.do_lower_case = True
        return
    own: Any = tokenizer.backend_tokenizer.normalizer
    is_sequence = isinstance(own, normalizers.Sequence)
    steps = list(own) if is_sequence else [own] if own else []
    if not any(isinstance(step, normalizers.Lowercase) for step in steps):
        steps.insert(0, normalizers.Lowercase())
        tokenizer.backend_tokenizer.normalizer = normalizers.Sequence(steps)
