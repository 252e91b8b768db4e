"""Which categories of a refreshed run keep their ids, names and edits."""

import shutil

import numpy as np
import pytest

from star_dist.categories.catalog import Catalog
from star_dist.errors import InputError
from star_dist.operations.previous import base_settings, old_run, require_suitable
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.edits import Answer, Change, Entry
from star_dist.taxonomy.inheritance import Overlap
from star_dist.taxonomy.state import Taxonomy
from tests.helpers import RELEASED, unit

AXES = np.eye(8, dtype=np.float32)
OLD = Catalog(AXES[:4], list("abcd"), [None] * 4, ids=[0, 2, 5, 7], threshold=0.8, next_id=20)
# In the old model's space: a part of b, b itself, d, a stranger that is nearest to a, and a.
NEW = unit(np.stack([AXES[1] + 0.4 * AXES[5], AXES[1], AXES[3], AXES[0] + 2 * AXES[6], AXES[0]]))


def inherited(*edits):
    entries = [Entry(by="test", edits=list(edits))]
    old = Predecessor(
        RunFolder(Location.parse(RELEASED)), OLD, entries, Taxonomy.replay(OLD, entries), {}, None
    )
    rows = NEW[np.repeat(np.arange(5), [90, 30, 30, 90, 30])]
    found = Catalog(NEW, list("vwxyz"), [None] * 5)
    return old, Overlap(old, rows, rows, np.full(len(rows), -1), 8).inherited(found, {}, [])


def test_matches_keep_their_ids_and_retired_ids_are_not_reused():
    old, new = inherited(Change(id=5, field="description", value="why"))
    assert (new.ids, new.next_id, new.names) == ([20, 2, 7, 21, 0], 22, {1: "b", 2: "d", 4: "a"})
    assert old.settled(new.changes, [{"id": id} for id in new.ids]) == {
        "kept": [2, 7, 0],
        "appeared": [{"id": 21}],
        "split": [{"id": 20, "from": 2, "from_name": "b"}],
        "vanished": [{"id": 5, "name": "c", "into": None, "edits": ["description"]}],
    }


def test_a_taught_category_keeps_its_texts_and_a_stranger_still_appears():
    _, new = inherited(*(Answer(row=id, text=f"{id}", id=id) for id in (0, 2)))
    assert [new.ids[place] for place in new.catalog.choose(NEW).positions] == [2, 2, 7, 20, 0]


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
