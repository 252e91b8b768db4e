"""Mistakes that the command refuses before it starts Ray or writes anything."""

import shutil
import sys
from importlib import metadata

import pytest
import ray

from star_dist import cli
from star_dist.errors import InputError
from star_dist.run.records import DataRecord
from star_dist.training.checks import check_labels
from tests.helpers import RELEASED, configured

FIT = "fit data.csv --out new --categories 2"
TUNE = "tune data.csv --out new --categories 2 --trials 2"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started"))
    files = {
        "data.csv": "text,coarse,fine\none,a,\ntwo,b,\n,b,x\n",
        "header.csv": "text,coarse\n",
        "blank.csv": "text,coarse\n ,a\n",
        "tickets/a.csv": "text\none\n",
        "typo.yaml": "loss: {gama: 1}",
        "notes/mine.md": "keep",
        "no-model/config.json": "{}",
        "shards/_manifest.json": '{"format_version": 1, "model_id": "old", "fingerprint": "f", '
        '"id": null, "rows": 1, "skipped": 0}',
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    shutil.copytree(RELEASED / "v1/adapter", "run")
    shutil.copytree("run", "emptied", ignore=shutil.ignore_patterns("model"))
    record = shutil.copytree("emptied", tmp_path / "unfinished") / "run.json"
    record.write_text(record.read_text().replace('"finished": true', '"finished": false'))
    shutil.copytree("run", "future")
    (tmp_path / "future/model/model.json").write_text('{"format_version": 99}')

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(line):
        before = contents()
        monkeypatch.setattr(sys, "argv", ["star-dist", *line.split()])
        with pytest.raises(SystemExit) as exit_:
            cli.main()
        assert contents() == before
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit gone.csv --out new --categories 2", "no file or folder gone.csv"),
        ("fit notes --out new --categories 2", "holds no data files"),
        ("fit header.csv --out new --categories 2", "empty: it has no rows"),
        ("fit blank.csv --out new --categories 2", "none of its 1 rows has a text"),
        ("fit data.csv --out new", "--categories K"),
        ("fit data.csv --out new --categories 3", "3 categories in 2 rows with a text"),
        ("fit data.csv --out new --categories 0", "--categories"),
        ("fit data.csv --out notes --categories 2", "is not a run"),
        ("fit data.csv --out header.csv --categories 2", "is not a run"),
        ("fit data.csv --out run --categories 2", "categories.count is 6 there and 2 here"),
        ("fit data.csv --out run --categories 2 --recipe run/config.yaml", "neighbors.k at 8"),
        ("fit data.csv run/assignments --out new --categories 2", "no column 'text'"),
        (f"{FIT} --text body", "Its columns are 'text', 'coarse', 'fine'. Name the text column"),
        (f"{FIT} --coarse team", "--no-coarse"),
        (f"{FIT} --coarse fine --no-coarse", "either --coarse or --no-coarse"),
        (f"{FIT} --id coarse", "Rename the id column"),
        (f"{FIT} --embedding vec", "Name the vectors' column with --embedding"),
        (f"{FIT} --embedding text", "cannot be read as vectors"),
        (f"{FIT} --embedding vec --recipe finetune", "no encoder to fine-tune"),
        ("predict run data.csv --out out.csv --embedding vec", "was trained on texts"),
        (f"{FIT} --recipe slow", "fast, finetune, paper"),
        (f"{FIT} --set method=dec", "Give --no-coarse"),
        (f"{FIT} --recipe dec --set encoder.train=adapter", "dec.views cannot be words"),
        (f"{FIT} --set encoder.architecture=bilstm", "encoder.train=backbone"),
        ("groups run data.csv --out data.csv", "would be overwritten"),
        ("groups run data.csv --out out.csv --id rank", "Rename the id column"),
        (f"{FIT} --recipe typo.yaml", "Did you mean loss.gamma?"),
        (f"{FIT} --set epochs=3", "Did you mean training.epochs?"),
        (f"{FIT} --set loss.base=0.5", "loss.base cannot be 0.5"),
        (f"{FIT} --set loss.temperature=.nan", "loss.temperature cannot be nan"),
        (f"{FIT} --set loss.base", "key=value"),
        (f"{FIT} --set encoder.name=no-model", "Cannot load the encoder"),
        (f"{FIT} --set encoder.name=./no/such/folder", "encoder.name takes"),
        (f"{TUNE} --space gone.yaml", "no search space gone.yaml"),
        (f"{TUNE} --space typo.yaml", "Did you mean loss.gamma?"),
        (f"{TUNE} --fine intent", "Give that file too"),
        ("predict run data.csv --out out.csv --sharded", "writes a folder"),
        ("fit data.csv --out new --categories many", "a number from 1, or auto"),
        ("tune data.csv --out new --categories auto --trials 2", "needs a number of categories"),
        (f"{TUNE} --set training.epochs=0", "training.epochs of 1 or more"),
        (f"{FIT} --set loss.plugin=absent:Loss", "Cannot import the loss"),
        (f"{FIT} --set categories.count=some", "categories.count cannot be 'some'"),
        ("recut run --out new --categories 5", "has no embeddings"),
        ("recut run --out run/inner --categories 5", "a folder outside it"),
        ("datasets imdb --out new", "one of hwu64, clinc"),
        (f"{TUNE} --sample 3", "too small"),
        (f"{TUNE} --time-budget soon", "such as 90s"),
        (f"{TUNE} --labelled data.csv", "two different fine labels"),
        (f"{TUNE} --labelled header.csv", "--fine"),
        (f"{TUNE} --set encoder.name=no-model", "Cannot load the encoder"),
        ("tune data.csv --out run --categories 2 --trials 2", "a run of fit, not a search"),
        ("predict run data.csv --out notes --sharded", "does not hold sharded predictions"),
        ("predict run data.csv --out shards --sharded", "predictions of the model old"),
        ("predict notes data.csv --out out.csv", "There is no run in"),
        ("predict unfinished data.csv --out out.csv", "Repeat its fit command"),
        ("predict emptied data.csv --out out.csv", "model is missing"),
        ("predict future data.csv --out out.csv", "newer star-dist"),
        ("predict run data.csv --out out.xls", "ends in .parquet"),
        ("predict run data.csv --out ./data.csv", "would be overwritten"),
        ("predict run data.csv --out run/names.csv", "files that star-dist keeps in"),
        ("predict run data.csv --out run/assignments/more --sharded", "star-dist keeps in"),
        ("groups run data.csv --out emptied/assignments/mine.csv", "star-dist keeps in"),
        ("groups run tickets --out tickets/groups.csv", "would be read as data"),
        ("export run --out run/model/backbone/copy", "star-dist keeps in"),
        ("recut run --out emptied/model --categories 5", "star-dist keeps in"),
        ("fit data.csv --out run/found --categories 2", "star-dist keeps in"),
        ("predict run header.csv --out data.csv", "has no rows, so"),
        ("predict run data.csv --out out.ods", "ends in .parquet"),
        ("predict run data.csv --out caf\udce9.csv", "caf\\xe9.csv is not valid UTF-8"),
        ("evaluate run header.csv --json", "--fine"),
        ("evaluate run data.csv --json", "No row has both"),
        (
            "evaluate run data.csv --fine coarse --inference clustering",
            "2 rows cannot be clustered",
        ),
    ],
)
def test_a_mistake_exits_2_with_its_cause(command, line, message):
    status, stdout, stderr = command(line)
    assert (status, stdout) == (2, "")
    assert message in stderr
    assert len(stderr) < 900


def labelled(labels, each, unlabelled=0):
    coarse = dict.fromkeys(map(str, range(labels)), each)
    counts = {"rows": labels * each + unlabelled, "skipped": 0, "unlabelled": unlabelled}
    return DataRecord(files=[], fingerprint="", coarse=coarse, **counts)


@pytest.mark.parametrize("count", [40, "auto"])
def test_only_a_label_for_nearly_every_row_looks_like_the_wrong_column(count):
    settings = configured(categories__count=count)
    with pytest.raises(InputError, match="500 different values in 520 rows, so it looks like"):
        check_labels(labelled(500, 1, unlabelled=20), settings)
    for sound in (labelled(6, 1), labelled(40, 2), labelled(40, 1, unlabelled=900)):
        check_labels(sound, settings)


def test_version_needs_no_command(command):
    assert command("--version") == (0, metadata.version("star-dist") + "\n", "")
