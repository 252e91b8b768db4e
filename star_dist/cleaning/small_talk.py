"""Sentences that are only polite, such as "Hope you are well" and "Thanks in advance"."""

import re

from star_dist.cleaning.phrases import GREETING, SIGN_OFF

_COURTESY = re.compile(rf"(?:{GREETING}|{SIGN_OFF}),?(?: [A-ZÀ-Þ][\w.'-]*){{0,3}}\W*")
_POLITE = (
    "hi hello hey dear greetings morning afternoon evening hope hoping hopefully thanks thank "
    "appreciate appreciated grateful sorry apologies excuse bother regards cheers bye goodbye "
    "sincerely lovely nice wonderful anyway forward advise quick"
)
# None of these can say what a text is about, and none of them negates.
_EMPTY = (
    "a about advance again ahead all also am an and any anything are as ask assistance at "
    "attention be been best bit by can could couple day days do doing enjoy everyone everything "
    "few finds fine folks for from going good got great guys had has have having hear hearing "
    "help here how i if in is it just kind know let little long look looking lot many matter me "
    "message much my now of oh ok okay on one or our please question questions rather reading "
    "really reply response rest s m re ve d ll so some soon support taking team that the there "
    "thing things this time to today too trouble us very warm way we weather week weekend well "
    "what with would you your"
)
_POLITE_WORDS, _ALL_WORDS = set(_POLITE.split()), {*_POLITE.split(), *_EMPTY.split()}
_SET_PHRASE = re.compile(
    r"how (?:are (?:you|things)|s it going|is it going)|have a (?:good|great)|let me know"
    r"|^(?:(?:please|ok|okay|oh|so|well|help|me) ?)*$|that (?:s|is) (?:all|it)"
)


def is_small_talk(sentence: str) -> bool:
    """Return whether a sentence only greets or signs off, or is an English pleasantry."""
    words = re.findall(r"\w+", sentence.lower())
    if not _ALL_WORDS.issuperset(words):
        return bool(_COURTESY.fullmatch(sentence))
    return not _POLITE_WORDS.isdisjoint(words) or bool(_SET_PHRASE.search(" ".join(words)))
