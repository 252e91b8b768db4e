"""Which categories of a refreshed run keep their ids, names and edits."""

import shutil

import numpy as np
import pytest

from star_dist.categories.catalog import Catalog
from star_dist.errors import InputError
from star_dist.model.names_file import Edits
from star_dist.model.succession import Succession
from star_dist.operations.previous import base_settings, old_run, require_suitable
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from tests.helpers import unit

AXES = np.eye(8, dtype=np.float32)
OLD = Catalog(AXES[:4], list("abcd"), [None] * 4, ids=[0, 2, 5, 7], threshold=0.8, next_id=20)
# In the old model's space: a part of b, b itself, d, a stranger that is nearest to a, and a.
NEW = unit(np.stack([AXES[1] + 0.4 * AXES[5], AXES[1], AXES[3], AXES[0] + 2 * AXES[6], AXES[0]]))


def succession(rows=None):
    positions = np.repeat(np.arange(5), [90, 30, 30, 90, 30])
    return Succession.find(Edits(OLD, rows or {}), NEW[positions], positions, 5)


def test_matches_keep_their_ids_and_retired_ids_are_not_reused():
    found = succession()
    assert (found.ids, found.next_id) == ([20, 2, 7, 21, 0], 22)
    assert found.changes([None] * 5) == {
        "kept": [2, 7, 0],
        "appeared": [{"id": 21}],
        "split": [{"id": 20, "from": 2, "from_name": "b"}],
        "vanished": [{"id": 5, "name": "c", "into": None}],
    }
    inherited = found.inherited([{"name": "new", "keywords": ["a"]}] * 5)
    assert [entry["name"] for entry in inherited] == ["a (2)", "b", "d", "a (3)", "a"]


def test_a_merge_outlives_its_target():
    rows = {0: {"name": "mine", "owner": "x"}, 5: {"name": "whole", "description": "why"}}
    rows |= {2: {"merge_into": "5"}, 7: {"merge_into": "2"}}
    assert succession(rows).edited_rows() == {
        0: {"name": "mine", "owner": "x", "merge_into": "", "description": ""},
        2: {"name": "whole", "merge_into": "", "description": "why"},
        7: {"merge_into": "2"},
    }
    assert succession(rows).changes([None] * 5)["vanished"][0]["name"] == "c"


def test_an_old_run_hands_on_its_batch_only_if_that_was_given(demo_run, tmp_path):
    run = RunFolder(Location.parse(shutil.copytree(demo_run, tmp_path / "old")))
    assert base_settings(None, str(run.root)).training.batch_size == 16
    record = run.record()
    record.requested = record.requested.updated({"training.batch_size": None})
    run.save_record(record)
    assert base_settings(None, str(run.root)).training.batch_size is None


def test_an_old_run_hands_on_its_settings_and_refuses_what_does_not_suit_it(demo_run, tmp_path):
    old, out = str(demo_run), Location.parse(tmp_path)
    settings = base_settings(None, old)
    assert (settings.category_count, settings.start_from) == (12, old)
    assert base_settings("finetune", old).category_count == 12
    require_suitable(old_run(settings), settings, out, None)
    for arguments, message in [
        ((base_settings("finetune", old), out, None), "has an adapter"),
        ((base_settings("best", old), out, None), "the old run's encoder"),
        ((settings, out, 384), "trained on texts"),
        ((settings, Location.parse(demo_run / "new"), None), "outside it"),
    ]:
        with pytest.raises(InputError, match=message):
            require_suitable(old_run(settings), *arguments)
