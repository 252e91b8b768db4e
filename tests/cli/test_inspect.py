import json

import pyarrow as pa
import pytest

from star_dist import cli
from star_dist.encoders.backbone import Backbone
from star_dist.encoders.writing_systems import MULTILINGUAL, script_warning
from star_dist.sections import EncoderSettings


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            cli.main(["inspect", *map(str, arguments)])
        assert exit_.value.code == 0
        return capsys.readouterr()

    return run


def test_it_counts_rows_labels_and_lengths_and_says_what_it_passed_over(tmp_path, inspect):
    rows = [
        "a;Billing",
        "bb;billing ",
        "ccc;billing",
        ";app",
        "NA;1.10",
        "None;1.1",
        "x" * 50 + ";",
    ]
    (tmp_path / "a.csv").write_text("\n".join(["Tickets", "Text;Coarse", *rows]))
    stdout, stderr = inspect(tmp_path, "--json")
    found = json.loads(stdout)
    assert (found["rows"], found["skipped"], found["unlabelled"]) == (6, 1, 1)
    assert found["non_answers"] == 2
    assert found["coarse"] == {"1.1": 1, "1.10": 1, "billing": 3}
    assert found["characters"] == {"min": 1, "median": 2, "p95": 50, "max": 50}
    for notice in (
        "above the header",
        "'Billing' = 'billing'",
        "outer spaces, which are ignored: 1",
    ):
        assert notice in stderr
    assert "3  billing" in inspect(tmp_path).out


def test_a_notice_from_late_in_a_file_is_given_once(tmp_path, inspect):
    (tmp_path / "early.csv").write_text("text,coarse\na,b\n" * 2)
    (tmp_path / "late.csv").write_text("text,coarse\n" + "a,b\n" * 20_000 + "text,coarse\n" * 2)
    stdout, stderr = inspect(tmp_path, "--json")
    assert json.loads(stdout)["coarse"] == {"b": 20_002}
    assert stderr.count("Repeated headers") == 2
    assert "after row 20,000" in stderr


def test_an_accent_is_one_label_however_it_is_encoded(tmp_path, inspect):
    (tmp_path / "a.csv").write_text("text,coarse\na,caf\xe9\nb,caf\xe9\nc,cafe\u0301\n")
    assert json.loads(inspect(tmp_path, "--json").out)["coarse"] == {"caf\xe9": 3}


def test_a_saved_hugging_face_dataset_gives_its_label_names_and_not_its_caches(tmp_path, inspect):
    features = {"coarse": {"names": ["app", "billing"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": ["a", "b", "c"], "coarse": [1, 0, 1]}, metadata=metadata)
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
            writer.write_table(table)
    state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    (tmp_path / "state.json").write_text(json.dumps(state))
    (tmp_path / "dataset_info.json").write_text("{}")
    stdout, stderr = inspect(tmp_path, "--json")
    assert (json.loads(stdout)["coarse"], stderr) == ({"app": 1, "billing": 2}, "")


def test_texts_in_a_script_that_the_encoder_cannot_read_get_a_warning():
    tokenizer = Backbone.load(EncoderSettings().name, EncoderSettings()).tokenizer
    english = ["my card was declined", "le colis n'est pas arrivé", "12345", "price in € or ¥"] * 10
    assert script_warning([*english, "Где моя посылка"], tokenizer) is None
    for text in (
        "Где моя посылка",
        "我的包裹在哪里",
        "わたしのにもつ",
        "내 소포는 어디에",
        "أين طردي",
    ):
        assert MULTILINGUAL in script_warning(english + [text] * 10, tokenizer)


def test_it_takes_dates_and_breakdowns(tmp_path, inspect):
    rows = "text,coarse,day,shop\na,x,14.3.2025,Web\nb,x,2.1.2025,web\nc,x,,web\n,x,1.1.2020,app\n"
    (tmp_path / "a.csv").write_text(rows)
    flags = "--date", "day", "--by", "shop"
    found = json.loads(inspect(tmp_path, *flags, "--json").out)
    assert found["dates"] == {"rows": 2, "first": "2025-01-02", "last": "2025-03-14"}
    assert found["by"] == {"shop": {"web": 3}}
    assert "from 2025-01-02 to 2025-03-14" in inspect(tmp_path, *flags).out
