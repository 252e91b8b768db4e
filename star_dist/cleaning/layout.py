"""The parts of an e-mail that its layout gives away, in any language and with nothing learned."""

import re

from star_dist.cleaning.passages import has_words, length_in_words

SIGNATURE_LINES, SIGNATURE_LINE_WORDS, SIGN_OFF_WORDS = 8, 12, 3
NAME_WORDS, HEADER_LINES = 4, 3
GREETING = re.compile(  # Below a banner, one of these looks just like a sign-off.
    r"(hi|hello|hey|dear|good|hallo|guten|liebe|lieber|sehr|hola|bonjour|ciao|olá)\b|[你您]好", re.I
)
ORIGINAL_MESSAGE = re.compile(r"-{4,} ?[^-]{5,40} ?-{4,}")
HEADER = re.compile(r"[^\W\d]{1,15}( [^\W\d]{1,10})? ?[:：] ?\S.*")
ADDRESS = re.compile(r"\w@\w")


def own_lines(text: str) -> list[str]:
    """Return the lines that the sender wrote, without quoted mail and a marked signature.

    A text that is nothing but a quotation keeps it.
    """
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if len(lines) < 2:
        return lines
    own = _unquoted(lines)
    own = own[: _end_of_message(own)]
    return own if any(map(has_words, own)) else lines


def is_signature(lines: list[str]) -> bool:
    """Return whether the last `lines` of a text are as few and as short as a signature's."""
    return len(lines) <= SIGNATURE_LINES and all(
        length_in_words(line) <= SIGNATURE_LINE_WORDS and not line.endswith(("?", "？"))
        for line in lines
    )


def _unquoted(lines: list[str]) -> list[str]:
    """Drop the lines that start with ">", and the line that introduces them."""
    return [
        line
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
        if line[0] != ">" and not (following[:1] == ">" and _is_attribution(line))
    ]


def _is_attribution(line: str) -> bool:
    return line[-1] in ":：" and (bool(re.search(r"[\d@]", line)) or length_in_words(line) <= 4)


def _end_of_message(lines: list[str]) -> int:
    """Return how many lines come before a signature or the mail that is being answered."""
    end, words = len(lines), 0
    for number, line in enumerate(lines):
        # After a bare "Hello" or "FYI", the mail below is the message.
        if words > SIGN_OFF_WORDS and (line == "--" or _starts_earlier_mail(lines, number)):
            end = number
            break
        words += length_in_words(line)
    for number in range(max(1, end - SIGNATURE_LINES - 1), end - 1):
        sign_off, name = lines[number], lines[number + 1]
        if (
            sign_off[-1] in ",，"
            and length_in_words(sign_off) <= SIGN_OFF_WORDS
            and not GREETING.match(sign_off)
            and length_in_words(name) <= NAME_WORDS
            and not (name[0].islower() or name[-1] in ".!。！")
            and length_in_words(" ".join(lines[:number])) > SIGN_OFF_WORDS
            and is_signature(lines[number + 1 : end])
        ):
            return number
    return end


def _starts_earlier_mail(lines: list[str], number: int) -> bool:
    """Recognise the block "From:, Sent:, To:" by its form, and by the address in its first line."""
    first = number + bool(ORIGINAL_MESSAGE.fullmatch(lines[number]))
    block = lines[first : first + HEADER_LINES]
    if len(block) < HEADER_LINES or not all(map(HEADER.fullmatch, block)):
        return False
    has_time = any(re.search(r"\d:\d\d", line) for line in lines[first : first + HEADER_LINES + 1])
    return has_time and (first > number or bool(ADDRESS.search(block[0])))
