import numpy as np
import pytest

from star_dist.naming.keywords import Sample, distinct_names, keywords_of
from star_dist.naming.phrases import MOST_WORDS, Meaning, find_phrases
from tests.helpers import categories_of, demo_rows

OTHERS = [
    ["where is my parcel", "my parcel is late", "the parcel is late again", "late parcel"],
    ["I want to close my account", "please close my account", "close the account now"],
]


def phrases_of(texts):
    return find_phrases(Sample.of([texts, *OTHERS]), [0])[0]


def varied(middle):
    return [f"{a} {middle}{b}" for a, b in [("Today", "."), ("Again", "!"), ("Now", ", why?")]]


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (["My top up failed", "top up failed, why?", "Why has the top up failed"], "top up failed"),
        (["I can't log in", "Help, can't log in.", "we can't log in today"], "can't log in"),
        (
            ["my card is not working", "Card is not working", "the pin is not working"],
            "not working",
        ),
        (
            [
                "Meine Karte funktioniert nicht und ich bin in der Stadt",
                "Die Karte funktioniert nicht.",
                "Hallo, die neue Karte funktioniert nicht, und das ist so",
            ],
            "karte funktioniert nicht",
        ),
        (["我想申请退款", "怎么申请退款", "请问申请退款要多久"], "申请退款"),
    ],
)
def test_a_name_is_a_phrase_with_the_stop_words_that_matter(texts, name):
    assert phrases_of(texts)[0].endswith(name)


def test_a_keyword_keeps_its_particle():
    sample = Sample.of([["my top up", "how to top up", "top up"], *OTHERS])
    assert keywords_of(sample, [None] * 3)[0] == ["top up"]


@pytest.mark.parametrize(
    ("middle", "private"),
    [
        ("the refund from Zofia Wrzesniak is missing", ["zofia", "wrzesniak"]),
        ("the refund is missing and Tadeusz was rude", ["tadeusz"]),
        ("the refund for john is missing", ["john"]),
        ("the refund is missing, my password is Tr0ub4dor&3", ["tr0ub4dor", "secret"]),
        ("the refund to zofia@shop.example is missing", ["zofia", "shop", "mail"]),
    ],
)
def test_no_phrase_holds_a_person_or_a_secret_that_every_text_has(middle, private):
    phrases = phrases_of(varied(middle))
    assert "refund" in phrases
    assert not [phrase for phrase in phrases for word in private if word in phrase]


def test_a_company_names_only_a_category_that_is_about_it():
    story = " and after that I wrote a letter and waited for a long time" * 3
    aside = phrases_of(varied(f"I sent Norbank a disputed charge{story}"))
    assert not any("norbank" in phrase for phrase in aside)
    assert "norbank" in phrases_of(varied("my Norbank link broke"))[0]


def test_a_phrase_from_one_text_has_only_words_that_others_share():
    texts = ["my divorce payment bounced", "a payment is late", "the refund bounced"]
    assert [phrase for phrase in phrases_of(texts) if " " in phrase] == ["payment bounced"]


def test_the_encoder_prefers_what_sets_a_category_apart():
    vectors = {"the card": [0.7, 0.7], "lost card": [0.7, -0.7], "lost": [1, 0]}
    meaning = Meaning(lambda texts: np.array([vectors[text] for text in texts]), np.eye(2))
    ranked = meaning.ranked([0, 1], [["the card", "lost card"], []], [["lost"], ["lost"]])
    assert list(ranked) == [["lost card", "the card"], []]


def test_many_categories_are_ranked_as_each_would_be_alone():
    random = np.random.default_rng(0)
    vectors, sums = random.normal(size=(2, 300, 8))
    meaning = Meaning(lambda texts: vectors[list(map(int, texts))], sums)
    phrases, keywords = random.integers(300, size=(2, 300, 5)).astype(str).tolist()
    alone = [next(meaning.ranked([n], [phrases[n]], [keywords[n]])) for n in range(300)]
    assert list(meaning.ranked(range(300), phrases, keywords)) == alone


def test_names_differ_by_more_than_their_form():
    options = [["set alarm"], ["set the alarms", "new alarm"], ["alarm set"], []]
    names = distinct_names(options, ["1", "2", "3", "app 4"], taken=["App 4"])
    assert names == ["set alarm", "new alarm", "alarm set (2)", "app 4 (2)"]


def test_a_run_is_named_by_short_phrases_of_its_texts(demo_run):
    texts = [row["text"].lower() for row in demo_rows()]
    for category in categories_of(demo_run).values():
        name = category["name"]
        assert len(name.split()) <= MOST_WORDS and any(name in text for text in texts)
        assert category["keywords"]
