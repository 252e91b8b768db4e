"""Where outputs may go, and what is left when writing one fails."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from star_dist import cli, operations
from star_dist.corpus.source import Source
from star_dist.errors import InputError, StorageError
from star_dist.operations.outputs import output_file, output_folder
from star_dist.progress import Progress
from star_dist.run.sharing import require_visible
from star_dist.storage import Location, needing_room
from tests.helpers import RELEASED

FULL_DISK = """
import resource, signal
import pyarrow as pa
from star_dist.corpus.writer import Location, write_tables
from star_dist.errors import StorageError
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
table = pa.table({"text": ["my card"] * 5000})
try:
    write_tables(Location.parse("out.xlsx"), table.schema, [table])
except StorageError as error:
    print(error)
"""


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "other"):
        shutil.copytree(RELEASED / "v1/adapter", name)
    shutil.copytree("run/model", "alone")
    shutil.copytree(RELEASED / "v1/predictions", "shards")
    for name in ("data", "elsewhere", "foreign", "data2"):
        Path(name).mkdir()
    Path("data/a.csv").write_text("id,text\na,my card\nb,\nc,the parcel\n")
    Path("foreign/run.json").write_text('{"by": "another program"}')
    links = {
        "to-data": "data",
        "to-a.csv": "data/a.csv",
        "to-assignments": "other/assignments",
        "data/more": "../elsewhere",
        "data/later.csv": "../later.csv",
        "run/names.csv": "../my-names.csv",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)
    os.link("data/a.csv", "hard.csv")


def test_no_output_replaces_or_joins_an_input():
    inside = ["data/new.csv", "data/deep/er.csv", "to-data/new.csv", "elsewhere/x.csv", "later.csv"]
    for out in (*inside, "to-a.csv", f"file://{Path.cwd()}/data/new.csv"):
        for folder in ("data", "to-data/"):
            with pytest.raises(InputError, match="would be read as data"):
                output_file(out, [folder])
    for out in ("to-a.csv", "to-data/a.csv", "hard.csv"):
        with pytest.raises(InputError, match="would be overwritten"):
            output_file(out, ["data/a.csv"])
    with pytest.raises(InputError, match="would be read as data"):
        output_folder("to-data/run", ["data"])


def test_no_output_replaces_or_joins_the_files_of_any_run():
    own = ["names.csv", "trials.csv", "names-0123456789abcdef.csv", "assignments/x.parquet"]
    own += ["found/assignments/x.csv", "model/x.csv", "embeddings/vectors-0.arrow"]
    others = ["to-assignments/x.csv", "my-names.csv", "alone/names.csv", "shards/x.parquet"]
    for out in (*others, *(f"{run}/{name}" for run in ("run", "other") for name in own)):
        with pytest.raises(InputError, match="star-dist keeps in"):
            output_file(out, ["data"], "run")


def test_other_places_are_free():
    inside = ["run/labelled.csv", "run/names-draft.csv", "run/mine/names.csv", "alone/x.csv"]
    for out in (*inside, "names.csv", "foreign/model/x.csv", "data2/x.csv"):
        assert output_file(out, ["data"], "run") == Location.parse(out)
    for out in ("shards", "other", "run/encoder"):
        assert output_folder(out, ["data"], "run") == Location.parse(out)


def test_predictions_line_up_with_the_input_and_keep_the_earlier_permissions():
    Path("header.csv").write_text("id,text\n")
    assert operations.predict("run", Source(["header.csv"]), "out.csv", Progress()) == (0, 0)
    Path("out.csv").chmod(0o640)
    operations.predict("run", Source(["data/a.csv"], id="id"), "out.csv", Progress())
    written = pd.read_csv("out.csv")
    assert list(written) == [
        "id",
        "category",
        "name",
        "coarse",
        "similarity",
        "outlier",
        "row",
        "confidence",
    ]
    assert (list(written["id"]), list(written["row"])) == (list("abc"), [0, 1, 2])
    assert stat.S_IMODE(Path("out.csv").stat().st_mode) == 0o640

    shutil.copy("data/a.csv", "b.csv")
    operations.predict("run", Source(["data/a.csv", "b.csv"]), "out.csv", Progress())
    assert list(pd.read_csv("out.csv")["row"]) == list(range(6))


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()}


@pytest.mark.parametrize("error", [KeyboardInterrupt, StorageError])
def test_an_interrupted_export_leaves_no_file_and_can_be_repeated(monkeypatch, error):
    copy = Location.copy_file_to

    def fail_late(file, target):
        if file.name == "modules.json":
            raise error
        copy(file, target)

    with monkeypatch.context() as patched:
        patched.setattr(Location, "copy_file_to", fail_late)
        with pytest.raises(error):
            operations.export("run", "encoder")
    assert contents("encoder") == {}
    operations.export("run", "encoder")
    assert Path("encoder/modules.json").is_file()


def test_an_export_finishes_what_a_killed_one_left_and_touches_nothing_else():
    operations.export("run", "encoder")
    whole = contents("encoder")
    Path("encoder/config.json").rename("encoder/.config.json.0123abcd.partial")
    operations.export("run", "encoder")
    assert contents("encoder") == whole

    Path("data2/config.json").write_text("mine")
    with pytest.raises(InputError, match="not an empty folder"):
        operations.export("run", "data2")
    assert contents("data2") == {Path("config.json"): b"mine"}


def test_a_full_tmpdir_is_named_and_emptied():
    environment = {**os.environ, "TMPDIR": str(Path("data2").absolute())}
    command = [sys.executable, "-c", FULL_DISK]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "data2 (TMPDIR chooses that folder)" in done.stdout
    assert done.stderr == ""
    assert not [*Path("data2").iterdir(), *Path().glob("*out.xlsx*")]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_recognised_in_the_error_of_a_library_in_rust():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file("run/model/backbone/tokenizer.json")
    with pytest.raises(StorageError, match=os.strerror(errno.ENOSPC)), needing_room("it"):
        tokenizer.save("/dev/full")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_latin_1_name_in_a_folder_is_named():
    Path(os.fsdecode(b"data2/caf\xe9.csv")).touch()
    with pytest.raises(InputError, match=r"data2/caf\\xe9.csv is not valid UTF-8"):
        Location.parse("data2").files()
    assert str(Location.parse(next(Path("data2").iterdir()))).endswith(r"data2/caf\xe9.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_latin_1_name_is_read_and_never_written():
    name = os.fsdecode(b"caf\xe9.csv")
    shutil.copy("data/a.csv", name)
    require_visible(Location.parse(name))  # Each node of a cluster checks this.
    assert operations.predict("run", Source([name]), "out.csv", Progress()) == (3, 1)
    for write in (lambda: output_folder(name, []), lambda: Location.parse(name).write_bytes(b"")):
        with pytest.raises(InputError, match="not valid UTF-8"):
            write()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_command_with_a_message_and_no_partial_file(
    monkeypatch, capsys, number, status
):
    def interrupt(*_):
        assert Location.parse("data2").files()[0].is_partial
        signal.raise_signal(number)

    monkeypatch.setattr(operations.predicting, "note_unknown", interrupt)
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as exit_:
        cli.main(["predict", "run", "data/a.csv", "--out", "data2/out.csv"])
    assert exit_.value.code == status
    assert capsys.readouterr().err.endswith("Interrupted.\n")
    assert not list(Path("data2").iterdir())
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_command_that_resumes_says_so_after_sigterm(monkeypatch, capsys):
    monkeypatch.setattr(operations, "fit", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        cli.main(["fit", "data", "--out", "new", "--categories", "2"])
    assert "Interrupted. Repeat the command to go on" in capsys.readouterr().err
