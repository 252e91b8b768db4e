"""Names of people and postal addresses, as far as their place in a text gives them away."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from star_dist.cleaning.layout import is_signature_line, lines_of, roles
from star_dist.cleaning.markup import without_markup
from star_dist.cleaning.passages import has_digits
from star_dist.cleaning.phrases import GREETING, SIGN_OFF
from star_dist.naming.words import words_of

NAME_WORDS, SIGNATURE_LINES = 4, 8
_WORD = r"[^\W\d_]+(?:['’-][^\W\d_]+)*"
_TITLE = r"(?!MS )(?i:mrs?|ms|miss|mx|dr|prof|herrn?|frau|sra?|señora?|mme|monsieur|madame)"
_NAME = rf"(?:{_TITLE}\.? )*(?P<name>(?:[A-Z]\. ?)*{_WORD}(?: (?:[A-Z]\.|{_WORD})){{0,5}})"
_PLACES_OF_NAMES = [
    re.compile(rf"{before}(?={_NAME}{after})", re.MULTILINE)
    for before, after in [
        (rf"\b{GREETING} ", ""),
        (rf"\b{GREETING}, ", r"(?:[,!:.]|$)"),
        (r"\A(?:(?i:morning|afternoon|evening) |(?=.{2,30},\n))", ","),
        (r"(?:^|[,.!] )(?=[A-Z]\w+ [A-Z]\w+ here\b)", ""),
        (rf"(?<![\w-]){SIGN_OFF}[,!.]?\s+(?:[-–—] ?|from )?", r"(?:\. [A-Z]|\.?\s*(?:[,|(\d]|$))"),
        (rf"\b(?:{_TITLE}\.?|(?i:spoke (?:to|with))) ", ""),
        (r"\b(?i:my (?:full )?name is|mein name ist|me llamo|m['’]appelle) ", ""),
        (r"\b(?i:i am|i['’]m|this is|ich bin|soy|je suis) (?=\w+ [A-Z]|\w+(?:,| from| here))", ""),
        (r"\b(?i:(?<!product )(?<!file )name|holder|customer|contact|from|signed|attn) ?: ?", ""),
        (r"(?:^|[.!?] )[-–—~] ?", r"\s*\Z"),
    ]
]
_BEFORE_ANY_NAME = re.compile(rf"(?:{GREETING}|{SIGN_OFF},|(?i:my name is|name ?:))\s*")
_PARTICLES = {"van", "von", "der", "den", "de", "del", "la", "da", "di", "bin", "al", "and", "und"}
_NO_NAMES = "team support sir sirs madam all everyone there folks guys customer service damen i"
_PLACE = r"[A-ZÀ-Þ][\w'’.-]*"
_STREETS = (
    "road|rd|street|st|avenue|ave|lane|ln|drive|dr|way|close|boulevard|blvd|court|ct|place|pl"
    "|terrace|crescent|square|gardens|grove|row|mews|parkway|highway|circle|hill|park|walk|trail"
)
_POSTCODE = r"(?:[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d|(?<=, )[A-Z]{2} \d{5})"
ADDRESS = re.compile(
    rf"\b(?:\d+\w?,? (?:(?:{_PLACE}|\d+(?:st|nd|rd|th)) ){{1,3}}(?i:{_STREETS})"
    r"|\d+\w? (?:(?!the |my |a )[a-z]+ ){1,2}(?:road|rd|street|avenue|ave|lane|boulevard|blvd)"
    rf"|(?:{_PLACE}[ -])?\w*(?i:stra(?:ß|ss)e|str\.|weg|platz|allee|gasse|straat|laan|gatan) \d+\w?"
    rf"|(?:\d+,? )?(?:(?i:rue|calle|avenida|rua|piazza|chemin|plaza)|Via|(?<=\d )avenue) "
    rf"(?:[a-z']{{1,5}} ?){{0,2}}{_PLACE}(?: {_PLACE}){{0,2}}(?:,? \d+)?|(?i:p\.? ?o\.? box) \d+)\b"
    rf"(?:,? (?i:apt|flat|suite|unit)\.? ?\w+|,? {_POSTCODE}|,? \d{{4,5}} {_PLACE}"
    rf"|, (?!I\b){_PLACE}(?: [A-Z][a-z]+)?){{0,4}}"
    rf"(?:,? \d{{5}}\b)?|\b{_POSTCODE}\b"
)
_PERSONAL_COLUMN = re.compile(
    r"name|customer|client|user|agent|assign|owner|author|request|sender|contact|employee|member"
    r"|patient|person|manager|caller|reporter|rep$|by$|kunde|mitarbeiter|cliente|nom"
)
_IMPERSONAL_COLUMN = re.compile(
    r"(?:channel|country|state|region|city|language|locale|product|plan|tier|segment|type|group"
    r"|team|department|queue|priority|severity|status|category|source|platform|device|version"
    r"|brand|store|rating|score|sentiment|reason|kanal|land|canal|pa[ií]s)s?(?:\W|_)?(?:name)?$"
)


def without_people(text: str) -> str:
    """Return `text` with a word in brackets for each signature, header, name and address."""
    lines, names = lines_of(text), set(_names(text))
    shown: list[str] = []
    is_signed = False
    for role, line in roles(lines):
        # A signature with no sign-off runs from a line with a name to the next sentence.
        is_signed = bool(shown) and is_signature_line(line) and (is_signed or _is_name(line, names))
        role = "signature" if is_signed and role != "header" else role
        if role in ("own", "quoted"):
            shown.append(line)
        elif shown[-1:] != [f"[{role}]"]:
            shown.append(f"[{role}]")
    if shown != lines:
        text = "\n".join(shown)
    text = ADDRESS.sub("[address]", text)
    if names:
        name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        text = re.sub(rf"(?<![\w\[])(?:{name})(?: (?:{name}))*(?!\w)", "[name]", text)
    return text


def names_of_people(texts: Sequence[str]) -> set[str]:
    """Return the words that some text shows to be a name, in lower case.

    A word that the texts mostly write in lower case, such as "support", is not a name.
    """
    names = {name for text in set(texts) for name in _names(text)}
    spellings = Counter(word for text in texts if names for word in re.findall(r"\w+", text))
    return {
        word
        for name in names
        if spellings[name] >= spellings[name.lower()]
        for word in words_of(name)
    }


def may_be_people(column: str, values: Sequence[str]) -> bool:
    """Return whether a column may point at people. Only its name or plain words clear it."""
    if _IMPERSONAL_COLUMN.search(column.casefold()):
        return False
    are_plain = all(re.fullmatch(r"[a-z ]*|[A-Z\d]{1,3}", value) for value in values)
    return bool(_PERSONAL_COLUMN.search(column.casefold())) or not are_plain


def _is_name(line: str, names: set[str]) -> bool:
    words = set(re.split("[,|]", line)[0].split()) - _PARTICLES
    return len(words) > 1 and words <= names


def _names(text: str) -> Iterator[str]:
    """Yield each word of the names in greetings, introductions and signatures."""
    text = without_markup(text)
    for place in _PLACES_OF_NAMES:
        for match in place.finditer(text):
            words = match["name"].split()
            # Some write names in lower case, which shows only where they stand alone.
            stands_alone = len(words) <= 2 and text[match.end("name") :][:1] in ("", *",!\n")
            is_bare = stands_alone and bool(_BEFORE_ANY_NAME.fullmatch(match[0]))
            for word in words:
                is_common = word.lower() in common_words()
                if word.lower() in _NO_NAMES.split():
                    break
                is_capital = word[0].isupper() and (stands_alone or word != words[0])
                if is_capital or (not is_common and (word[0].isupper() or is_bare)):
                    yield word
                elif word not in _PARTICLES:
                    break
    # A signature needs no sign-off. It starts with a name, below a sentence or above an address.
    lines = lines_of(text)[-SIGNATURE_LINES:]
    for number, (above, line) in enumerate(itertools.pairwise(lines)):
        below = " ".join(lines[number + 2 : number + 4])
        words = re.split("[,|]", line)[0].split()
        own = " ".join(word for word in words if word not in _PARTICLES)
        is_capital = own.istitle() or (len(words) > 1 and own.isupper() and not has_digits(own))
        is_name = len(words) <= NAME_WORDS and is_capital and all(w[0].isalpha() for w in words)
        is_placed = above[-1] in ".!?," or (len(words) > 1 and re.search(r"[\d@|]", below))
        if is_name and is_placed and ":" not in line and is_signature_line(line):
            yield from (word for word in words if word.lower() not in common_words())


@functools.cache
def common_words() -> set[str]:
    import stopwordsiso

    return stopwordsiso.stopwords("en")
