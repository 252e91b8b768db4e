import functools
import http.server
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from pyarrow import parquet as pq

from star_dist.cli import main
from star_dist.corpus import benchmarks as public

DATA = Path(os.environ.get("BENCHMARK_DATA", "absent"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="BENCHMARK_DATA names no folder")
CONTENT = b'text\tlabel\n"a\tb"\t1.10\nstray\ttab\t2.1\nNA\t2.1\n'


def datasets(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["datasets", *map(str, arguments)])
    return exit.value.code


@needs_data
@pytest.mark.parametrize("name", public.BENCHMARKS)
def test_the_published_files_convert_to_the_reference_parquet(name, tmp_path, capsys):
    assert datasets(name, "--out", tmp_path, "--from", DATA / "raw") == 0
    expected = {file.name: pq.read_table(file).to_pydict() for file in (DATA / name).iterdir()}
    assert {file.name: pq.read_table(file).to_pydict() for file in tmp_path.iterdir()} == expected
    assert "Licence: " in capsys.readouterr().out


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a local server, which publishes a data set `wos` of one small file."""
    folder = tmp_path / "served"
    folder.mkdir()
    (folder / "train.tsv").write_bytes(CONTENT)
    blob = subprocess.check_output(["git", "hash-object", "--stdin"], input=CONTENT).decode()
    splits = {"train": public.File("train.tsv", f"git:{blob.strip()}")}
    monkeypatch.setitem(public.BENCHMARKS, "wos", public.BENCHMARKS["wos"]._replace(splits=splits))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(public, "HOST", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_download_is_converted_and_may_be_repeated(served, tmp_path):
    assert [datasets("wos", "--out", tmp_path / "out") for _ in range(2)] == [0, 0]
    assert pq.read_table(tmp_path / "out/train.parquet").to_pydict() == {
        "text": ["a\tb", "NA"],
        "coarse": ["1", "2"],
        "fine": ["1.10", "2.1"],
    }


def test_a_changed_or_missing_file_writes_nothing(served, tmp_path, capsys):
    out = tmp_path / "out"
    (served / "train.tsv").write_bytes(CONTENT + b"more\t3.1\n")
    assert (datasets("wos", "--out", out), datasets("wos", "--out", out, "--from", served)) == (
        1,
        2,
    )
    assert capsys.readouterr().err.count("checksum differs") == 2
    (served / "train.tsv").unlink()
    assert (datasets("wos", "--out", out), datasets("wos", "--out", out, "--from", served)) == (
        1,
        2,
    )
    errors = capsys.readouterr().err
    assert "Cannot download" in errors
    assert "has no train.tsv" in errors
    assert not out.exists()


def test_the_users_own_file_is_not_overwritten(served, tmp_path):
    shutil.copy(served / "train.tsv", tmp_path / "train.parquet")
    assert datasets("wos", "--out", tmp_path, "--from", served) == 2
    assert (tmp_path / "train.parquet").read_bytes() == CONTENT
