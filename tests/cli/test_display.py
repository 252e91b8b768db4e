from star_dist.operations import FitResult
from star_dist.operations.summaries import summary_lines
from star_dist.run.records import DataRecord, RunRecord
from star_dist.sizes import resolve
from tests.helpers import configured


def test_the_summary_reports_all_that_did_not_go_as_asked():
    data = DataRecord(
        files=[], fingerprint="", rows=12, skipped=2, unlabelled=3, coarse={"a": 6, "b": 1}
    )
    data.texts_cut, data.share_cut = 0.5, 0.125
    record = RunRecord(
        settings=resolve(configured(categories__count=3, training__patience=1), 100), data=data
    )
    categories = [{"coarse": "a", "size": 7}, {"coarse": "a", "size": 3}]
    history = [{"epoch": 1, "score": 0.5}, {"epoch": 2, "score": 0.4}]
    assert list(summary_lines(FitResult(record, categories, history, {}), "run"))[:-1] == [
        "Found 2 categories under 1 coarse label in 10 texts.",
        "Coarse labels that are the majority of no category: 1.",
        "Too few of the texts are distinct to make 3 categories.",
        "Category sizes run from 3 to 7.",
        "Rows with no text, kept with a null category: 2.",
        "Rows with no coarse label, assigned like the rest: 3.",
        "The token limit cuts 50.0% of the texts, and on average 12.5% of a text is not read. "
        "encoder.max_tokens sets it.",
        "The model is from epoch 1 of 2, with a label-free score of 0.500.",
    ]


def test_a_collapse_without_labels_is_reported():
    data = DataRecord(files=[], fingerprint="", rows=100, skipped=0, unlabelled=100, coarse={})
    record = RunRecord(settings=resolve(configured(categories__count=8), 100), data=data)

    def summary(sizes):
        categories = [{"coarse": None, "size": size} for size in sizes]
        return "\n".join(summary_lines(FitResult(record, categories, [], {}), "run"))

    assert "94% of the texts are in 2 of the 8" in summary([1, 60, 1, 34, 1, 1, 1, 1])
    assert "Warning" not in summary([37, 18, 12, 9, 7, 6, 6, 5])
