"""What cleaning takes out of a text, and what it must leave."""

import itertools
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from star_dist.cleaning.cleaner import Cleaner
from star_dist.run.migrations.cleaning import load_cleaner
from star_dist.sections import TextSettings
from star_dist.storage import Location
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


LABELS = [row["coarse"] for row in demo_rows()]
ISSUES = {
    "billing": [
        "Payment failed: the bank that issued this card did not approve the amount of the order.",
        "The voucher on this order belongs to another region and was therefore taken off the bill.",
    ],
    "app": [
        "Your workspace has used all of its storage, so uploads are paused until you free some.",
        "Reason: Slow search",
    ],
}
REMARKS = [
    f"{start} {when} {end}."
    for start in ("It started", "We saw this", "A colleague got it", "This appeared")
    for when in ("today", "on Friday", "an hour ago", "last month")
    for end in ("and we are waiting", "so please look", "and it is back")
]


def learned(texts, labels=None, **settings):
    return Cleaner.learn(texts, TextSettings(**settings), labels)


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
        "Dear Ms Okafor,\n{}",
        "On 3 May 2025 at 09:12, Bo Li <\nbo@shop.example> wrote:\n> {}",
        "{}\n\nCordialement,\nService Achats\nAcme SA",
        "{}\n-- \nBo Li | Acme",
        "Von: Hilfe <h@shop.example>\nGesendet: 3. Mai 09:12\nAn: Einkauf\n\n{}",
        "On 3 May at 09:12, Bo <bo@shop.example> wrote:\n> {}\n> Thanks,\n> Bo",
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
        "The build stops with this output:\n> Error: no module named yaml\n> exit 1",
        "Why does this not work for me\n>>> import yaml\n>>> yaml.load(f)",
        "These were missing from my parcel\nRed shirt,\nBlue Jeans,\nWool Hat",
        "Please move my flight\nFrom: London\nTo: Paris\nDate: 3 May",
        "On Monday I was charged twice and your agent wrote:\n> It will be refunded",
    ],
)
def test_what_only_looks_like_a_wrapper_stays(cleaner, text):
    assert cleaner.clean(text) == text


@pytest.mark.parametrize(
    "issue", ["Out of memory", "vpn off", "ORA-01555", "HTTP 503 Service Unavailable", "PS Refund"]
)
def test_a_short_issue_below_a_signature_stays(cleaner, issue):
    assert cleaner.clean(f"please look at this\nThanks,\nBo Li\n{issue}").split("\n")[1:] == [issue]


@pytest.mark.parametrize(
    "form",
    [
        "FYI\nOn Mon, 3 Mar 2025, a customer wrote:\n> {}",
        "Could one of you take this, please?\n\n---------- Forwarded message ---------\n"
        "From: Bo <bo@shop.example>\nDate: 3 May 2025, 09:12\nTo: Help\n\n{}",
        "<p>Could one of you take this, please?</p><blockquote>{}</blockquote>",
        "Could one of you take this, please?\nThanks,\nBo\n{}",
        "I have two questions for you today\n--\nFirst, {}",
        "It stops when retries <limit and {}<br>Any idea?",
    ],
)
def test_the_issue_stays_wherever_it_stands(cleaner, form):
    assert "my card was charged twice" in cleaner.clean(form.format("my card was charged twice"))


@pytest.mark.parametrize("labels", ["true", "unrelated", "none"])
def test_a_pasted_message_stays_below_vague_remarks(labels):
    rows = [(r, issue, label) for label in ISSUES for issue in ISSUES[label] for r in REMARKS]
    texts = [f"{remark}\n{issue}" for remark, issue, _ in rows]
    given = {
        "true": [label for *_, label in rows],
        "unrelated": random.Random(0).choices(["web", "phone"], k=len(rows)),
        "none": None,
    }
    cleaner = learned(texts, given[labels])
    assert all(issue in cleaner.clean(f"{remark}\n{issue}") for remark, issue, _ in rows)


def test_the_labels_show_that_a_footer_in_plain_words_says_nothing():
    footers = ["Spring is here, and so are our new garden chairs.", "Vi svarer inden for to dage."]
    texts = [f"{text}\n{footer}" for text, footer in zip(MESSAGES, itertools.cycle(footers))]
    assert list(map(learned(texts, LABELS).clean, texts)) == MESSAGES
    assert list(map(learned(texts).clean, texts)) == texts


def test_the_footer_of_a_department_goes():
    texts = [
        f"{text}\nThis message is confidential, and meant for the {label} desk."
        for text, label in zip(MESSAGES, LABELS, strict=True)
    ]
    assert list(map(learned(texts, LABELS).clean, texts)) == MESSAGES


@pytest.mark.parametrize(
    "codes",
    [
        ["status 404", "status 500", "status 503"],
        ["ERR_NO_SPACE", "ERR_BAD_CERT"],
        ["KeyError", "java.io.IOException", "Deadlock"],
        ["137", "139", "2"],
        [f"ORA-{n:05}" for n in range(30)],
    ],
)
def test_alerts_that_differ_by_a_code_stay_apart(codes):
    form = "The import on node{} was stopped at 0{}:15 by {} and it will not be run again"
    alerts = [form.format(n, n % 7, code) for n, code in enumerate(codes * 30)]
    cleaner = learned(alerts)
    assert len(set(map(cleaner.clean, alerts))) == len(codes)
    assert "418" in cleaner.clean(form.format(1, 2, "418"))


def test_a_saved_cleaner_holds_no_passage_and_cleans_the_same(tmp_path):
    notices = [NOTICE.format(name, f"0{n}:15") for n, name in enumerate(PEOPLE)]
    cleaner, file = learned(texts := wrapped() + notices), Location.parse(tmp_path / "c.json")
    cleaner.save(file)
    assert cleaner.wrappers and cleaner.templates
    assert not re.search("vertraulich|Empf|nightly|Ana", file.read_bytes().decode())
    assert list(map(load_cleaner(file).clean, texts)) == list(map(cleaner.clean, texts))


def test_format_1_goes_on_cleaning_by_its_own_rules(tmp_path):
    notice, file = NOTICE.format("Ana", "01:15"), Location.parse(tmp_path / "c.json")
    wrappers = [{"text": "Sent from my phone", "texts": 9, "closes": True}]
    templates = [{"text": notice, "texts": 5, "fixed": []}]
    file.write_json(
        {"format_version": 1, "cleans": True, "wrappers": wrappers, "templates": templates}
    )
    expected = {
        NOTICE.format("Gus", "23:59"): notice,
        "FYI\nOn 3 May, Bo wrote:\n> My card was declined": "FYI",
        "My card was declined\nSent from my phone\nsome name": "My card was declined",
        "My card was declined Sent from my phone": "My card was declined",
        "My card was declined\n--\nand it was new": "My card was declined",
        "My card was declined\nToodles,\nBo Li": "My card was declined",
    }
    assert {text: load_cleaner(file).clean(text) for text in expected} == expected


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
