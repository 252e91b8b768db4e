"""The text inside HTML, with a line for each block."""

import html
import re

from selectolax.lexbor import LexborHTMLParser

BLOCKS = "p,div,br,hr,li,tr,table,h1,h2,h3,h4,h5,h6,pre,blockquote"
UNSEEN = ["head", "style", "script", "title"]
# A question about "<div> inside List<T>" is not HTML, so a tag must close or break a line.
IS_HTML = re.compile(
    r"</(html|body|p|div|span|a|b|i|u|em|strong|font|td|li|h[1-6])\s*>|<br\s*/?>", re.IGNORECASE
)
ENTITY = re.compile(r"&(\w{2,8}|#\w{2,7});")
MOST_TAGS = 20_000  # Parsing takes the square of the depth to which tags nest.
ELEMENTS = (
    "a|abbr|article|b|big|blockquote|body|br|button|caption|center|cite|code|col|colgroup|dd|del|div"
    "|dl|dt|em|figure|font|footer|form|h[1-6]|head|header|hr|html|i|img|input|ins|label|li|link|main"
    r"|meta|nav|ol|p|pre|s|script|section|small|span|strike|strong|style|su[bp]|table|tbody|t[dhrt]"
    r"|tfoot|thead|title|u|ul|wbr|xml|[a-z]\d?:\w+"
)
# A tag has a known name or an attribute with a value, and it ends before the next one starts.
STRAY_BRACKET = re.compile(
    rf"<(?![!?/]|(?:(?:{ELEMENTS})(?=[\s/>])|[\w-]+\s+[\w:-]+=[\"'])[^<>]*>)", re.IGNORECASE
)


def with_brackets_escaped(text: str) -> str:
    """Escape each "<" of HTML that starts no tag, since a parser drops the words after it."""
    return STRAY_BRACKET.sub("&lt;", text) if "<" in text and IS_HTML.search(text) else text


def without_markup(text: str) -> str:
    """Return what a browser would show of `text`. A quotation's lines start with ">"."""
    if "<" not in text or not IS_HTML.search(text):
        return ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text
    page = LexborHTMLParser("<".join(text.split("<", MOST_TAGS + 1)[: MOST_TAGS + 1]))
    page.strip_tags(UNSEEN)
    for cell in page.css("td,th"):
        cell.insert_after(" ")
    for block in page.css(BLOCKS):
        block.insert_before("\n")
        block.insert_after("\n")
    while quotation := page.css_first("blockquote"):
        quotation.replace_with("\n".join(f"> {line}" for line in _lines(quotation.text())))
    return "\n".join(_lines(page.text()))


def _lines(text: str) -> list[str]:
    return [" ".join(words) for line in text.splitlines() if (words := line.split())]
