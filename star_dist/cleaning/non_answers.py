"""Texts that stand for an empty cell, such as "n/a", "-" and "no comment"."""

import re
import unicodedata

import pyarrow as pa
from pyarrow import compute as pc

MOST_CHARACTERS = 60
_REMARK = (
    r"(?:(?:further|other|additional|more|particular|specific) )?"
    r"(?:comments?|answers?|responses?|feedback|suggestions?|remarks?|opinions?|ideas?|thoughts)"
)
_PHRASE = (
    r"n ?a|n ?c|nan|null|nil+|nope|nah|blank|empty|undefined|unknown|skipped|idk|dunno|tbd"
    rf"|x{{2,5}}|asdf\w*|(?:i have |i ve )?(?:no(?: {_REMARK})?|none|nothing?)"
    rf"|(?:i )?(?:do not|don ?t) have any(?: {_REMARK})?|no text|qwerty|not at the moment"
    r"|(?:declined?|prefer not) to (?:say|answer|respond)|nichts zu sagen|nada a declarar"
    r"|nada que añadir|aucune remarque|no tengo comentarios|ingen kommentar"
    r"|(?:(?:i )?(?:do not|don ?t) know)|(?:i m |i am )?(?:not sure|unsure)"
    r"|not (?:applicable|available|provided|specified|answered|given|stated|really|at this time)"
    r"|does(?: not|n ?t) apply|(?:i )?(?:d |would )?(?:prefer|rather) not(?: to)? (?:say|answer)"
    r"|(?:i )?can(?: ?t|not) think of any(?:thing)?"
    r"|nein|nichts|keine?(?: angaben?| ahnung| anmerkung(?:en)?| kommentar)?|k ?a|weiss nicht"
    r"|non|rien(?: à (?:dire|signaler|ajouter))?|r ?a ?s|néant|aucune?(?: commentaire| idée)?"
    r"|sans (?:commentaires?|objet|avis)|pas de commentaires?|je ne sais pas|nada|ningun[oa]"
    r"|(?:sin|sem) coment[aá]rios?|no aplica|no s[eé]|ns nc|não(?: sei)?|nenhuma?|niente|nulla"
    r"|nessun[oa]?(?: commento)?|non so|nee|niets|geen(?: commentaar| idee)?|n ?v ?t|нет|ничего"
    r"|не знаю|без комментариев|无|無|没有|暂无|不知道|(?:特に)?(?:なし|ありません)|없음|없습니다"
)
_PADDING = (
    r"really|else|more|much|further|at all|at (?:this|the) (?:time|moment)|(?:for|right) now|so far"
    r"|to (?:add|say|report|share|mention)|in particular|(?:that )?comes to mind|thanks?(?: you)?"
    r"|(?:that )?i can think of|sorry|given|provided|here|today|special|to comment|at this point"
)
_NON_ANSWER = re.compile(rf"(?:(?:{_PHRASE}) (?:(?:{_PADDING}) )*)*")


def is_non_answer(text: str) -> bool:
    """Return whether a text holds only punctuation, or only set phrases that decline to answer.

    An emoji, a currency sign, a number and any other word, however short, are answers.
    """
    if len(text) > MOST_CHARACTERS:
        return False
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
    has_emoji = re.search(r"[:;]-?[()]", text) or {"So", "Sc"} & {*map(unicodedata.category, text)}
    return not has_emoji and bool(_NON_ANSWER.fullmatch("".join(f"{word} " for word in words)))


def set_apart(table: pa.Table) -> pa.Table:
    """Move each non-answer among the reader's rows from `text` into a column `non_answer`."""
    texts = table["text"]
    is_apart = pa.array([bool(t) and is_non_answer(t) for t in texts.to_pylist()], pa.bool_())
    table = table.append_column("non_answer", pc.if_else(is_apart, texts, None))
    place = table.column_names.index("text")
    return table.set_column(place, "text", pc.if_else(is_apart, None, texts))
