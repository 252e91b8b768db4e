import csv

import pyarrow as pa
import pytest

from star_dist import operations
from star_dist.corpus import limits
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.operations.grouping import ranked
from star_dist.progress import Progress
from tests.helpers import RELEASED, Recorded

RUN = str(RELEASED / "v1/adapter")


def test_each_category_runs_from_its_most_typical_row_to_its_least():
    category = [1, None, 1, 0, 1, 1, 1, 2, 2]
    similarity = [0.5, None, 0.9, 0.1, 0.7, 0.6, 0.8, 0.2, 0.3]
    rows = ranked(pa.table({"category": category, "similarity": similarity}), ends=2).to_pydict()
    assert rows["similarity"] == [0.1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.3, 0.2, None]
    assert rows["rank"] == [1, 1, 2, 3, 4, 5, 1, 2, None]
    assert rows["size"] == [1, 5, 5, 5, 5, 5, 2, 2, None]
    assert rows["typical"] == [
        "most",
        "most",
        "most",
        None,
        "least",
        "least",
        "most",
        "least",
        None,
    ]


def test_every_answer_is_written_with_its_id_and_predicts_category(tmp_path, monkeypatch):
    data, answers = [str(tmp_path / "answers.csv")], ["my card", "=1+1", "", "the parcel", "app"]
    lines = [f"s{number},{answer}" for number, answer in enumerate(answers)]
    (tmp_path / "answers.csv").write_text("\n".join(["student,text", *lines]))
    assert (
        operations.groups(
            RUN, Source(data, id="student"), str(tmp_path / "groups.csv"), 1, Progress()
        )
        == 5
    )
    operations.predict(RUN, Source(data, id="student"), str(tmp_path / "predicted.csv"), Progress())
    grouped, predicted = (
        {row["student"]: row for row in csv.DictReader((tmp_path / name).read_text().splitlines())}
        for name in ("groups.csv", "predicted.csv")
    )
    assert all(row.items() <= grouped[student].items() for student, row in predicted.items())
    assert [grouped[f"s{n}"]["text"] for n in range(5)] == ["my card", "'=1+1", *answers[2:]]
    assert list(grouped)[-1] == "s2"

    monkeypatch.setattr(operations.grouping, "MOST_GROUPED_ROWS", 4)
    with pytest.raises(InputError, match="at most 4 rows"):
        operations.groups(RUN, Source(data), str(tmp_path / "groups.csv"), 1, Progress())


def test_groups_and_evaluate_tell_what_is_passed_over_late_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ROWS", 1)
    (tmp_path / "a.csv").write_text("text,fine\nmy card,a\nthe parcel,b\n" * 2)
    source, progress = Source([str(tmp_path / "a.csv")]), Recorded()
    operations.groups(RUN, source, str(tmp_path / "groups.csv"), 1, progress)
    operations.evaluate(RUN, source, "fine", "centroid", progress)
    assert sum(line.startswith("Repeated headers") for line in progress.lines) == 2
