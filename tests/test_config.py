import re
from pathlib import Path

import pytest

from star_dist.config import Settings
from star_dist.recipes import load_recipe, parse_assignments
from tests.helpers import configured


def test_a_saved_config_is_a_recipe_for_the_same_settings(tmp_path):
    changes = parse_assignments(
        ["training.learning_rate=3e-5", "neighbors.alphas=[9, 3]", "columns.text=body", "seed=4"]
    )
    settings = load_recipe("finetune").updated({**changes, "columns.coarse": None})
    assert settings.training.learning_rate == 3e-5
    assert (settings.neighbors.alphas, settings.columns.text) == ((9, 3), ("body",))
    (tmp_path / "config.yaml").write_text(settings.to_yaml())
    assert load_recipe(str(tmp_path / "config.yaml")) == settings


def test_a_recipe_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfloss:\r\n  gamma: 0.2\r\ntraining.epochs: 3")
    assert load_recipe(str(tmp_path / "mine.yaml")) == configured(
        loss__gamma=0.2, training__epochs=3
    )
    assert load_recipe("fast") == Settings()


@pytest.mark.parametrize(
    ("k", "rows", "expected"),
    [(None, 8954, 140), (None, 10**6, 250), (30, 8954, 30), (500, 70, 69)],
)
def test_k_follows_the_corpus(k, rows, expected):
    assert configured(categories__count=64, neighbors__k=k).neighbor_count(rows) == expected


def test_the_manual_lists_exactly_the_settings_there_are():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE)) == set(Settings().flat())


def test_a_data_sets_paper_recipe_adds_only_k_and_the_token_limit():
    changes = {"encoder.max_tokens": 200, "neighbors.k": 250}
    assert load_recipe("paper-wos") == load_recipe("paper").updated(changes)
