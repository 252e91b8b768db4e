"""What cleaning takes out of a text, and what it must leave."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from star_dist.cleaning.cleaner import Cleaner
from star_dist.sections import TextSettings
from tests.helpers import demo_rows

MESSAGES = [row["text"] for row in demo_rows()]
WRAPPERS = [
    "{}\n\nDiese Nachricht ist vertraulich. Wenn Sie nicht der Empfänger sind, löschen Sie sie.",
    "[EXTERNAL] Do not open links unless you know the sender and expect this mail.\n{}",
    "{}\n\nMit freundlichen Grüßen\nEinkauf\nTel. 0123 456789",
    "{}\n本邮件含有保密信息。如果您不是收件人，请立即删除。",
    "<html><head><style>p {{margin: 0}}</style></head><body><p>{}</p></body></html>",
    "{}",
]
NOTICE = "Dear {}, the nightly export of your data failed at {} because the disk was full."
PEOPLE = ["Ana", "Bo Li", "Chidi", "Dev", "Eun", "Farid"]


def learned(texts, **settings):
    return Cleaner.learn(texts, TextSettings(**settings))


def wrapped():
    return [form.format(text) for form, text in zip(itertools.cycle(WRAPPERS), MESSAGES)]


@pytest.fixture(scope="module")
def cleaner():
    return learned(wrapped())


def test_wrappers_in_any_language_are_learned_and_leave_the_message(cleaner):
    assert list(map(cleaner.clean, wrapped())) == MESSAGES


def test_a_disclaimer_is_found_in_an_export_without_line_breaks():
    texts = [" ".join(WRAPPERS[0].format(text).split()) for text in MESSAGES[::3]] + MESSAGES[1::3]
    assert list(map(learned(texts).clean, texts)) == MESSAGES[::3] + MESSAGES[1::3]


def test_a_clean_corpus_is_left_as_it_is():
    assert list(map(learned(MESSAGES).clean, MESSAGES)) == MESSAGES


@pytest.mark.parametrize(
    "form",
    [
        "{}\n\nOn 3 May at 09:12, Help <help@shop.example> wrote:\n> We are looking into it.",
        "{}\n\nCordialement,\nService achats\nAcme SA",
        "{}\n-- \nsome motto or other",
        "{}\nVon: Hilfe <h@shop.example>\nGesendet: 3. Mai 09:12\nAn: Einkauf\n\nWir prüfen das.",
        "<div>{}</div><blockquote><p>We are looking into it.</p></blockquote>",
        "{}\nMit freundlichen Grüßen\nSomeone New\nAnother Firm",
    ],
)
def test_a_wrapper_that_is_new_is_known_by_its_layout(cleaner, form):
    assert cleaner.clean(form.format("I was charged twice today")) == "I was charged twice today"


@pytest.mark.parametrize(
    "text",
    [
        "Why is <div> not allowed inside List<T> if a < b?",
        "Hello,\nI was charged twice\nPlease help",
        "CAUTION: this came from outside\nHello,\nApp crashes\nPlease fix it",
        "I hope you are all well.\nHowever,\nMy card was charged twice\nI need a refund",
        "> only a quotation\n> and no more",
        "Diese Nachricht ist vertraulich.",
        "<p></p>",
    ],
)
def test_what_only_looks_like_a_wrapper_stays(cleaner, text):
    assert cleaner.clean(text) == text


def test_a_common_short_request_is_not_boilerplate():
    rows = demo_rows()
    request = "Please reset my password."
    asked = [f"{request}\n{row['text']}" for row in rows if row["fine"] == "password_reset"]
    signed = [form.format(request) for form in WRAPPERS]
    cleaner = learned(wrapped() + asked + signed)
    assert all(request in cleaner.clean(text) for text in asked)
    assert {cleaner.clean(text) for text in signed} == {request}


def test_notices_that_differ_in_names_and_numbers_are_one_text_and_short_ones_are_not():
    notices = [NOTICE.format(name, f"0{n}:15") for n, name in enumerate(PEOPLE * 2)]
    errors = [f"error {code}" for code in range(400, 520)]
    cleaner = learned(MESSAGES + notices + errors)
    assert len({cleaner.clean(text) for text in [*notices, NOTICE.format("Gus", "23:59")]}) == 1
    assert list(map(cleaner.clean, errors)) == errors
    assert list(map(learned(notices, templates=False).clean, notices)) == notices


def test_notices_that_differ_in_a_word_that_matters_stay_apart():
    form = "{} on host db-{} has been over the limit for more than an hour now"
    notices = [form.format(kind, n) for kind in ("Disk", "Memory") for n in range(6)]
    assert len(set(map(learned(notices).clean, notices))) == 2


def test_it_can_be_turned_off():
    off = learned(wrapped(), clean=False, templates=False)
    assert list(map(off.clean, wrapped())) == wrapped()


PIECES = ["<p>", "</p>", "<blockquote>", "\n", "> ", "--", "Best,", "a b c d", ". ", "&nbsp;", "好"]


@given(st.lists(st.sampled_from(PIECES + WRAPPERS)).map("".join).filter(str.strip))
def test_no_text_is_cleaned_to_nothing(cleaner, text):
    assert cleaner.clean(text).strip()
