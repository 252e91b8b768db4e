"""Whether an encoder can read the script that the texts are written in."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# English models know the letters of many scripts, so they rarely meet an unknown token. They have a
# few hundred entries at most for each, where a model that reads it has thousands.
FEWEST_ENTRIES = 600
NOTABLE_SHARE = 0.05
CHARACTERS = 200
_ALIASES = {"HIRAGANA": "KANA", "KATAKANA": "KANA", "FULLWIDTH": "LATIN", "MATHEMATICAL": "LATIN"}


def script_warning(texts: Sequence[str], tokenizer: Any) -> str | None:
    scripts = Counter(filter(None, map(_script, texts)))
    del scripts["LATIN"]
    if scripts.total() < NOTABLE_SHARE * len(texts):
        return None
    entries = Counter(map(_script, tokenizer.batch_decode([[n] for n in range(len(tokenizer))])))
    unread = Counter({name: n for name, n in scripts.items() if entries[name] < FEWEST_ENTRIES})
    if unread.total() < NOTABLE_SHARE * len(texts):
        return None
    names = ", ".join(name if name == "CJK" else name.title() for name, _ in unread.most_common(3))
    return (
        f"Warning: {unread.total() / len(texts):.0%} of the texts are in a script that this "
        f"encoder mostly cannot read ({names}). Try --set encoder.name={MULTILINGUAL}"
    )


def _script(text: str) -> str | None:
    """Return the script of most of a text's letters, which begins their names in Unicode."""
    words = (unicodedata.name(c, "?").split()[0] for c in text[:CHARACTERS] if c.isalpha())
    counts = Counter(_ALIASES.get(word, word) for word in words)
    return counts.most_common(1)[0][0] if counts else None
