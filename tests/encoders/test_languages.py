"""The encoder follows the languages of the corpus, unless the user has named one."""

import json

import pytest

import star_dist
from star_dist.config import Settings
from star_dist.encoders.languages import language_notice
from star_dist.encoders.writing_systems import MULTILINGUAL
from tests.helpers import demo_rows

TOPICS = {
    "parcel": ("My parcel has not arrived {}", "Mi paquete todavía no ha llegado {}"),
    "password": ("I have forgotten my password {}", "He olvidado mi contraseña {}"),
    "refund": ("I want my money back {}", "Quiero que me devuelvan el dinero {}"),
}
ENDINGS = [("today", "hoy"), ("again", "otra vez"), ("sadly", "por desgracia"), ("now", "ahora")]
TEXTS = [own[n].format(end[n]) for own in TOPICS.values() for n in (0, 1) for end in ENDINGS]


def test_only_a_real_share_of_other_languages_counts():
    english = [row["text"] for row in demo_rows()]
    assert language_notice(english + TEXTS) is None
    assert "not in English (most are in 'es')" in language_notice(english[:60] + TEXTS)
    assert language_notice(["退款还没有到", "密码忘记了", *english[:8]])


def test_naming_an_encoder_settles_it():
    assert not Settings().updated({"encoder.name": Settings().encoder.name}).encoder.by_language


@pytest.mark.parametrize("named", [{}, {"encoder.name": Settings().encoder.name}])
def test_two_languages_are_grouped_by_topic_with_no_setting(tmp_path, named):
    options = {"coarse": None, "categories": 3, "settings": {"training.epochs": 1} | named}
    for _ in range(2):  # The same command finds its run finished.
        model = star_dist.fit({"text": TEXTS}, tmp_path / "run", quiet=True, **options)
    stored = json.loads((tmp_path / "run/run.json").read_text())["settings"]["encoder"]["name"]
    assert stored == named.get("encoder.name", MULTILINGUAL)
    if not named:
        found = model.predict(TEXTS)["category"].to_pylist()
        assert sorted(list(set(found[n : n + 8])) for n in (0, 8, 16)) == [[0], [1], [2]]
