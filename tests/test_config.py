import re
from pathlib import Path

import pytest

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.recipes import load_recipe, parse_assignments
from star_dist.run.folder import RunFolder
from star_dist.run.migrations import FORMAT_VERSION
from star_dist.sizes import Sizes
from star_dist.storage import Location
from tests.helpers import RELEASED, configured


def test_a_saved_config_is_a_recipe_for_the_same_settings(tmp_path):
    changes = parse_assignments(
        ["training.learning_rate=3e-5", "neighbors.alphas=[9, 3]", "columns.text=body", "seed=4"]
    )
    settings = load_recipe("finetune").updated({**changes, "columns.coarse": None})
    assert settings.training.learning_rate == 3e-5
    assert (settings.neighbors.alphas, settings.columns.text) == ((9, 3), ("body",))
    (tmp_path / "config.yaml").write_text(settings.to_yaml())
    assert load_recipe(str(tmp_path / "config.yaml")) == settings


def test_a_recipe_has_an_old_formats_defaults_only_if_it_states_that_format(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("format_version: 1\ncategories: {refine: true}")
    old = load_recipe(str(file))
    assert (old.scale.distinct, old.categories.start, old.categories.refine) == (
        False,
        "random",
        True,
    )
    for content in ("seed: 0", f"format_version: {FORMAT_VERSION}"):
        file.write_text(content)
        assert load_recipe(str(file)) == Settings()
    for version in (99, 0, "new"):
        file.write_text(f"format_version: {version}")
        with pytest.raises(InputError, match="this star-dist reads 1 to"):
            load_recipe(str(file))


def test_a_runs_config_states_its_version(tmp_path):
    record = RunFolder(Location.parse(RELEASED / "v1/adapter")).record()
    RunFolder(Location.parse(tmp_path)).save_record(record)
    assert (tmp_path / "config.yaml").read_text().startswith(f"format_version: {FORMAT_VERSION}\n")
    assert load_recipe(str(tmp_path / "config.yaml")).flat() == record.settings.flat()


def test_a_recipe_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfloss:\r\n  gamma: 0.2\r\ntraining.epochs: 3")
    assert load_recipe(str(tmp_path / "mine.yaml")) == configured(
        loss__gamma=0.2, training__epochs=3
    )
    assert load_recipe("fast") == Settings()


@pytest.mark.parametrize(
    ("k", "rows", "expected"),
    [(None, 8954, 93), (None, 10**6, 120), (30, 8954, 30), (500, 70, 69)],
)
def test_k_follows_the_corpus(k, rows, expected):
    assert Sizes(configured(categories__count=64, neighbors__k=k), rows).neighbors == expected


def test_the_manual_lists_exactly_the_settings_there_are():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE)) == set(Settings().flat())


def test_a_data_sets_paper_recipe_adds_only_k_and_the_token_limit():
    changes = {"encoder.max_tokens": 200, "neighbors.k": 250}
    assert load_recipe("paper-wos") == load_recipe("paper").updated(changes)


@pytest.mark.parametrize("value", ["query: ", '"query: "'])
def test_a_prompt_may_be_set_with_or_without_yamls_quotes(value):
    assert parse_assignments([f"encoder.prompt={value}"]) == {"encoder.prompt": "query: "}
