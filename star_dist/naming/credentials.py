"""Keys, passwords and card details, which are known by their shape or by the words before them."""

import re

from star_dist.naming.people import common_words

SECRET = "[secret]"
_CREDENTIAL = (
    r"(?<![a-z])(?:pass(?:word|wd|phrase|code|wort|(?=[:=]))|pwd?|secret|token"
    r"|(?:api|access|licen[cs]e|private|product|secret)[ _-]?key|credentials?|bearer|kennwort"
    r"|contraseña|clave|mot de passe|senha|wachtwoord|пароль)s?(?![a-z])|密码|パスワード"
)
_SPEAKS_OF_ONE = re.compile(rf"{_CREDENTIAL}|\b(?:key|log ?in|logg\w+ in|sign\w* in)\b", re.I)
_ASSIGNED = re.compile(
    rf"(?P<cue>(?:{_CREDENTIAL})(?:[\"']?[ \t]{{0,20}}(?:=>|[:=：]|(?<! )>| - )\s{{0,20}}"
    r"|(?: I (?:use[ds]?|set|chose)| for(?: \w+){1,3}?)?"
    r"(?: (?:is|was|ist|lautet|es|est|è|é"
    r"|to(?= (?:[\"'“‘]|(?-i:[A-Z])|\S+(?:[.,;]|$| and | but )))))+:? "
    r"| (?=[\"“]))"
    r"|(?:--|\b(?:use[ds]?|tried|typed|entered) (?:the |my )?)password (?!is |was |to )"
    r"|(?<!\S)(?:-u|--user) \w+:|\b(?:maiden name|security answer)(?: is|:) )"
    r"(?P<value>\"[^\"\n]{1,80}\"|'[^'\n]{1,80}'|“[^”\n]{1,80}”|[^\s\[]*[^\s.,;\[])",
    re.IGNORECASE | re.MULTILINE,
)
# These follow "the password is" as a complaint, and not as a password.
_STATE = re.compile(
    r"(?i)\w{4,}(?:ed|ing)|can\W?\w+|(?:in)?(?:correct|valid)|wrong|right|fine|ok(?:ay)?|gone|lost"
    r"|weak|bad|old|reset|blank|empty|stolen|broken|forgotten|unknown|not|no|it|i|my|the|work"
    r"|change|manager|recovery|falsch|\W+"
)
_PHRASE = re.compile(r"(?i)((?:pass|seed |recovery )phrase(?: is|:) )(?:[a-z]+ ){3,}[a-z]+")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*KEY[A-Z ]*-----.*?(?:-----END[A-Z ]*-----|\Z)", re.S)
_TOKEN = re.compile(r"(?:[!#-&*+\--9?-Z^_a-z~]|[À-ÿ])+")
_KNOWN_PREFIX = re.compile(
    r"A[KS]IA[A-Z\d]{12}|eyJ\w{8}|(?:[spr]k|gh[pousr]|glpat|xox\w|hf)[_-][\w-]{12}|AIza\w{12}"
    r"|(?:[A-Z\d]{5}-){3}[A-Z\d]{5}"
)
_HARMLESS = re.compile(
    r"(?i)[$#]?[\d./-]+[a-z]{0,7}|[a-z]{1,7}[\d.]*\d\.\d+|(?:windows|iphone|ios|android|office|oauth"
    r"|sha|base|error|http)-?\d{1,3}|0x[\da-f]{1,8}|(?-i:[A-Z]{1,4}-?\d{3,5})"
)
_MONTH = r"[^\W\d]{3,9}\.?"
_DATE = (
    rf"\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}|\d\d?(?:\w\w|\.)? (?:of |de )?{_MONTH},? (?:de )?\d{{2,4}}"
    rf"|{_MONTH} \d\d?(?:\w\w)?,? \d{{4}}"
)
_DETAILS = [
    re.compile(rf"(\b(?:{cue})(?![a-z])[^\d\n\[]{{0,24}}?\n?)(?:{value})(?!\d)", re.IGNORECASE)
    for cue, value in [
        (
            r"cv[vc]2?|csc|cid|pin|otp|2fa|passcode|prüfnummer|digits?"
            r"|end(?:ing|s)(?= in| with| \d)|x{4}(?=[ -]?\d{4})"
            r"|last (?:four|4)|(?:security|verification|one-time|access|recovery|backup|sms) code"
            r"|on the back|sicherheitscode|cryptogramme|código de seguridad",
            r"(?<![$€£])\d{3,8}(?![ ,.-]?\d)",
        ),
        (
            r"exp(?:iry|ires|iration|iring|ired)?|valid (?:thru|until)|gültig bis|caduca|expire",
            r"\d\d? ?[/-] ?(?:20)?\d\d",
        ),
        (r"exp(?:iry|iration)", rf"\b{_MONTH} 20\d\d"),
        (r"born|birth(?:day|date)?|d\.?o\.?b|geb(?:oren|urtsdatum)|nacimiento|naissance", _DATE),
    ]
]
_AFTER_ERROR = re.compile(r"(?i)(?<=error )|(?<=error code )")
_AFTER_CARD = re.compile(r"(\d{4}[ ,;|]+)\d\d/(?:20)?\d\d(?:[ ,;|]+\d{3,4})?(?![\d/])")


def without_credentials(text: str) -> str:
    """Return `text` with `SECRET` for each key, password, card detail and date of birth."""
    is_suspect = bool(_SPEAKS_OF_ONE.search(text))
    text = _AFTER_CARD.sub(rf"\1{SECRET}", _PRIVATE_KEY.sub(SECRET, text))
    for detail in (_PHRASE, *_DETAILS):
        text = detail.sub(rf"\1{SECRET}", text)
    text = _ASSIGNED.sub(_hidden_value, text)
    return _TOKEN.sub(
        lambda token: _hidden(token[0], is_suspect and not _AFTER_ERROR.match(text, token.start())),
        text,
    )


def _hidden_value(match: re.Match[str]) -> str:
    """Hide what follows "the password is", unless it is a state or the start of a clause."""
    goes_on = re.match(r" (?!and |but )\w", match.string[match.end() : match.end() + 5])
    is_clause = goes_on and (match["value"].lower() in common_words() or match[0].endswith("ally"))
    is_state = _STATE.fullmatch(match["value"].rstrip("?!") or "?")
    return match[0] if is_clause or is_state else match["cue"] + SECRET


def _hidden(token: str, is_suspect: bool) -> str:
    """Hide a token that looks random, or one that is no word in a text about credentials."""
    core = token.rstrip(".?!")
    if len(core) < 6 or not re.search("[A-Za-z]", core) or _HARMLESS.fullmatch(core):
        return token
    longest = max(re.findall(r"[A-Za-z\d]+", core), key=len)
    # Words in camel case change between kinds of characters less often than random ones do.
    changes = len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", longest))
    is_random = len(longest) >= 12 and changes >= max(5, len(longest) / 3.5)
    is_strong = all(re.search(kind, core) for kind in ("[A-Z]", "[a-z]", r"\d", "[!#$%&*@^]"))
    is_odd = is_suspect and re.search(r"\d|\w[!#$%*@^]+\w", core) and not core.startswith("//")
    is_secret = is_random or is_strong or is_odd or _KNOWN_PREFIX.search(core)
    return SECRET + token[len(core) :].lstrip("!") if is_secret else token
