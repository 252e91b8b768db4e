"""The words of a text in any script, and those of a corpus that say nothing."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
LANGUAGE_SHARE = 0.03  # A language's stop words must explain this much of the corpus to count.
# scikit-learn's list has words that can be the very topic of a message.
TOPICAL = (
    "amount back bill call detail empty fill find fire full interest move name part show system top"
)
CHATTY = (
    "did does doing dont cant im ive ca wo hi hello hey dear thanks thank regards sincerely cheers "
    "just like need want got whats hallo danke hola gracias bonjour merci ciao grazie olá obrigado "
    "你好 您好 谢谢 请问 こんにちは"
)
_ENGLISH_ENDING = re.compile(r"(n['’]t|['’](s|d|m|ll|re|ve))$")
_ELISION = re.compile(r"^(qu|\w)['’](?=\w\w)")
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S|\n")


def tokens_of(text: str) -> list[str]:
    """Return the words and the marks between them, in lower case and `bare`."""
    return [bare(token) if "'" in token or "’" in token else token for token in whole_tokens(text)]


def whole_tokens(text: str) -> list[str]:
    """Return the same with their contractions, as in "can't". ICU finds the word breaks."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    from icu4py.breakers import WordBreaker

    return [t for t in WordBreaker(text.lower(), "und") if t == "\n" or not t.isspace()]


def words_of(text: str) -> list[str]:
    return [token for token in tokens_of(text) if token[:1].isalnum()]


def word_matrix(texts: Sequence[str]) -> "sparse.csr_array":
    """Return 1 where a text has a word that some other text has too: [texts, words]."""
    from scipy import sparse

    words = [dict.fromkeys(words_of(text)) for text in texts]
    counts = Counter(word for own in words for word in own)
    places = {word: n for n, word in enumerate(word for word in counts if counts[word] > 1)}
    rows = [sorted(places[word] for word in own if word in places) for own in words]
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    columns = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    content = np.ones(len(columns), np.float32), columns, starts
    return sparse.csr_array(content, shape=(len(texts), max(1, len(places))))


def stop_words(words: Iterable[str]) -> set[str]:
    """Return the stop words of English, and of each other language that the `words` are in."""
    import stopwordsiso
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    chosen = set(ENGLISH_STOP_WORDS) - set(TOPICAL.split()) | set(CHATTY.split())
    counts = Counter(words)
    least = LANGUAGE_SHARE * counts.total()
    lists = {name: stopwordsiso.stopwords(name) for name in sorted(stopwordsiso.langs() - {"en"})}
    # Its long English list serves only to keep English words from counting for another language.
    left = counts.keys() - chosen - stopwordsiso.stopwords("en")
    while True:
        shares = {name: sum(counts[word] for word in own & left) for name, own in lists.items()}
        if shares[best := max(shares, key=shares.__getitem__)] <= least:
            return chosen
        chosen |= lists[best]
        left -= lists[best]


@functools.lru_cache(4096)
def bare(word: str) -> str:
    """Return a word without what an apostrophe joins to it."""
    return _ELISION.sub("", _ENGLISH_ENDING.sub("", word)) or word
