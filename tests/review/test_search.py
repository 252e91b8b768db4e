"""What a search of the review page matches and marks."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from star_dist.review.search import Search


@pytest.mark.parametrize(
    ("words", "text", "marks"),
    [
        ("IRS", "My first letter was theirs", []),
        ("IRS", "The irs's letter (I.R.S.)", ["irs", "I.R.S"]),
        ("rain", "A train in Ukraine, raining", []),
        ("rain", "Rain rain/snow", ["Rain", "rain"]),
        ("rain snow", "Only rain", []),
        ("snow, rain", "Rain and snow", ["Rain", "snow"]),
        ("refund*", "Refunded, not nonrefundable", ["Refund"]),
        ("*karte", "Meine Kreditkarte", ["karte"]),
        ("e-mail", "An email or E-Mail", ["email", "E-Mail"]),
        ("strasse cafe", "😀 Die Straße, das Cafe\u0301 ﬁn CAFÉ", ["Straße", "Cafe\u0301", "CAFÉ"]),
        ("退款", "我想申请退款了", ["退款"]),
        ("iphone", "我的iPhone坏了", ["iPhone"]),
        ("カード", "クレジットｶｰﾄﾞが使えない", ["ｶｰﾄﾞ"]),
        ("환불", "환불을 원합니다", ["환불"]),
        ("บัตร", "ลืมบัตรเครดิต", ["บัตร"]),
        ("कम", "काम कमी", []),
        ("كتب", "كَتَبَ", ["كَتَبَ"]),
        ("?", "Why? No.", ["?"]),
        ("$5", "US$5, not $50", ["$5"]),
        ("c++", "C++ or C", ["C++"]),
    ],
)
def test_whole_words_are_found_and_marked(words, text, marks):
    search = Search(words)
    assert search.matches(pa.chunked_array([[text, ""]])).tolist() == [bool(marks), False]
    assert not marks or search.marked(text)[1::2] == marks


@given(st.text(max_size=4), st.text(max_size=12))
def test_any_words_can_be_sought_and_marking_keeps_the_text(words, rest):
    search, text = Search(words), f"{rest} {words}"
    assert search.matches(pa.chunked_array([[text]])).all()
    assert "".join(search.marked(text)) == text
