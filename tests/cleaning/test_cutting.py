import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from star_dist.cleaning.cleaner import Cleaner
from star_dist.cleaning.cutting import MOST_TOKENS
from star_dist.sections import TextSettings
from tests.helpers import demo_rows

CLEANER = Cleaner(cleans=True, several=True)


def quotes(text, cleaner=CLEANER):
    return [text[start:end] for start, end, _ in cleaner.passages(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Hi Marta, \nI hope you are well. My card broke. Also, the app is slow! Thanks a lot.",
            ["My card broke.", "the app is slow!"],
        ),
        ("my card broke and also the app is slow", ["my card broke", "the app is slow"]),
        (
            "My card broke. It was new. Where is my box?",
            ["My card broke. It was new.", "Where is my box?"],
        ),
        ("I asked Dr. Bell, e.g. on Monday, for my file.", None),
        ("Thanks, but that does not help.", None),
        ("Thank you!", None),
        ("我的卡丢了。应用打不开了！", ["我的卡丢了。", "应用打不开了！"]),
        (
            "<p>My <b>card</b> broke.</p><p>My app &amp; its map froze.</p>",
            ["My <b>card</b> broke.", "My app &amp; its map froze."],
        ),
        ("The parcel that I ordered from your shop three weeks ago has\nnot come yet.", None),
    ],
)
def test_a_passage_is_one_issue_and_points_into_the_text_as_it_was(text, expected):
    assert quotes(text) == (expected or [text])


def test_a_text_with_no_full_stop_is_read_whole():
    text = " ".join(f"word{number}" for number in range(1000))
    assert " ".join(quotes(text)) == text
    assert max(len(own.split()) for own in quotes(text)) <= MOST_TOKENS


@given(
    st.lists(st.sampled_from([*"a. \n!。好<>&;,", "It ", "also ", "<p>", "</p>", "Hi"]), min_size=1)
)
def test_any_text_has_passages_that_lie_in_it_in_order(parts):
    text = "".join(parts)
    passages = CLEANER.passages(text)
    places = [0, *(place for passage in passages for place in passage[:2]), len(text)]
    assert places == sorted(places) and passages and all(own.cleaned for own in passages)


def test_an_aside_that_recurs_is_left_out_and_an_issue_that_recurs_is_not():
    aside, issue = "My cat is asleep on the keyboard.", "I want a paper invoice."
    own = [f"{row['text'].rstrip('.?!')}." for row in demo_rows()[::3]]
    texts = [f"{a} {b}" for a, b in zip(own, itertools.cycle([aside, issue, ""]))]
    texts += [f"{hello} {issue}" for hello in ("Hello.", "Hi there.", "Good morning.", "")]
    cleaner = Cleaner.learn(texts, TextSettings(several=True))
    assert quotes(f"My card broke. {aside} {issue}", cleaner) == ["My card broke.", issue]
