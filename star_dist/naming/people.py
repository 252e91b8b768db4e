"""Names of people and streets, as far as their place in a text gives them away."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from star_dist.naming.words import words_of

_NAME = r"([^\W\d_]{2,}(?:[ -][^\W\d_]{2,})?)"
PLACES_OF_NAMES = re.compile(
    rf"^(?i:hi|hello|hey|dear|hallo|liebe|lieber|hola|bonjour|ciao|olá)[ ,]+{_NAME}"
    rf"|\b(?i:mr|mrs|ms|dr|herr|frau|sr|sra|mme|my name is|spoke (?:to|with))\.? {_NAME}"
    rf"|\b(?i:thanks|thank you|regards|cheers|sincerely|best|grüße|gruß|saludos|cordialement)"
    rf"[,!.]?\s+{_NAME}\.?\s*(?:\n|$)"
)
STREET = re.compile(
    r"\b\d+\w? (?:[A-Z]\w+ ){1,3}(?:Road|Rd|Street|St|Avenue|Ave|Lane|Drive|Way|Close|Boulevard)\b"
    r"|\b\w+(?:straße|strasse|weg|platz|allee) \d+"
)


def names_of_people(texts: Sequence[str]) -> set[str]:
    """Return the capitalised words that follow a greeting, a title or a sign-off, in lower case.

    A word that the texts mostly write in lower case, such as "support", is not a name.
    """
    found = (next(filter(None, m.groups())) for t in texts for m in PLACES_OF_NAMES.finditer(t))
    names = {word for name in found for word in _capitalised(name)}
    spellings = Counter(word for text in texts if names for word in re.findall(r"\w+", text))
    return {
        word
        for name in names
        if spellings[name] > spellings[name.lower()]
        for word in words_of(name)
    }


def _capitalised(name: str) -> Iterable[str]:
    for word in re.split("[ -]", name):
        if not word.istitle():
            return
        yield word
