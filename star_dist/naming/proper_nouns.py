"""The words of a sample that are names, and those of them that may be a person's."""

import itertools
import re
from collections import Counter

from star_dist.naming.keywords import Sample
from star_dist.naming.people import common_words

MOSTLY, ALWAYS = 0.5, 0.9
_GIVEN_NAMES = (
    "aaron adam ahmed aisha alan alex ali alice amanda amy ana andrea andrew andy angela ann anna "
    "anne anthony ashley barbara ben beth betty bob brad brandon brian carlos carol catherine "
    "charles charlie chris christine claire dan daniel dave david deborah donald donna elena "
    "elizabeth emily emma eric fatima fred gary george greg hannah hans harry helen henry ian "
    "ivan jack jacob jake james jamie jane janet jason jean jeff jen jennifer jenny jeremy jerry "
    "jessica jill jim joe john jon jose joseph josh juan julia julie justin karen kate katie "
    "kathy kelly ken kevin kim laura lauren linda lisa liz lucy luis luke maria marie marta "
    "martin mary matt matthew megan melissa michael michelle mike mohammed muhammad nancy nick "
    "nicole olga oliver olivia omar patricia patrick paul pedro peter pierre priya rachel rahul "
    "raj rebecca richard rick robert ron ryan sally sam samantha sandra sara sarah scott sean "
    "sharon simon sofia sophie stephanie stephen steve steven susan thomas tim tina todd tom tony "
    "tyler wei william"
)
_WORD = r"[^\W\d_]+"
_ACTOR = re.compile(
    rf"(?i:agent|advis[eo]r|rep(?:resentative)?|manager|driver|nurse|doctor|colleague|technician"
    rf"|courier|assistant|employee|named|told by|helped by|served by|thanks to),? ({_WORD})"
    rf"|({_WORD})(?= (?:said|told|promised|helped|from (?:your|the)|(?:was|is) (?:\w+ )?"
    r"(?:rude|helpful|unhelpful|friendly|kind|polite|patient|professional|wonderful|amazing))\b)"
)


def proper_nouns(sample: Sample) -> tuple[set[str], set[str]]:
    """Return the words that are mostly written with a capital, and those that may name a person.

    A person has a common given name, two capitalised words, or a place where people stand.
    """
    texts = [text for own in sample.texts for text in own]
    inner = Counter(word for text in texts for word in re.findall(rf"(?<=[\w,] ){_WORD}", text))
    totals, capitals = Counter[str](), Counter[str]()
    for word, count in inner.items():
        totals[word.lower()] += count
        capitals[word.lower()] += count * word.istitle()
    has_capitals = "und" not in sample.silent  # German gives one to every noun.
    proper = {word for word in totals if has_capitals and capitals[word] > MOSTLY * totals[word]}

    def is_name(word: str) -> bool:
        own = word.lower()
        is_capital = word.istitle() and capitals[own] >= ALWAYS * totals[own]
        return is_capital and own not in common_words() and own not in sample.silent

    given, people = set(_GIVEN_NAMES.split()), set[str]()
    for text in (text for text in texts if not text.islower()):
        actors = ("".join(groups) for groups in _ACTOR.findall(text))
        people.update(word.lower() for word in actors if is_name(word))
        for first, last in itertools.pairwise(re.findall(rf"{_WORD}|\S", text)):
            if last[0].isupper() and is_name(last):
                is_full_name = has_capitals and first.lower() in proper and is_name(first)
                if is_full_name or first.lower() in given:
                    people.update([first.lower(), last.lower()])
    return proper, people | given | sample.people
