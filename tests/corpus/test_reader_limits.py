"""Small files that stand for huge ones, and failures that are not the input's fault."""

import gzip
import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import fs
from pyarrow import parquet as pq
from xlsxwriter.utility import xl_rowcol_to_cell as cell

from star_dist.corpus import limits, streams
from star_dist.errors import InputError
from star_dist.storage import Location
from tests.saving import SAVERS, opened, read, rows_of, save_ods, save_xlsx

TABLE = [["text", "coarse"], ["card lost", "bank"]]
# The cap is on the heap, since threads reserve address space that they never use.
CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1500 * 10**6,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from star_dist.corpus.reader import Corpus, InputError, Source
for path in sys.argv[1:]:
    try:
        print(json.dumps(sum(map(len, Corpus.open(Source([path], ["text"])).batches()))))
    except InputError as error:
        print(json.dumps(str(error)))
"""


def rewrite(path, part, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    assert old in parts[part]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in parts.items():
            book.writestr(name, content.replace(old, new) if name == part else content)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_huge_files_are_read_or_refused_under_a_cap_on_memory_and_time(tmp_path):
    for name in ("line.csv", "line.txt", "line.jsonl"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(5 * 10**9)  # This is a hole, which takes no room and reads as zeros.
    (tmp_path / "array.json").write_text('[{"text": "' + "x" * 70 * 10**6)
    (tmp_path / "line.jsonl.gz").write_bytes(gzip.compress(b"x" * 10**7) * 500)
    save_xlsx(tmp_path / "shared.xlsx", [["text"], *[["x"]] * 5000])
    rewrite(tmp_path / "shared.xlsx", "xl/sharedStrings.xml", b">x<", b">%b<" % (b"x" * 10**6))
    save_ods(tmp_path / "runs.ods", [["text"], ["x" * 30_000]])
    repeated = b'<table:table-row table:number-rows-repeated="500000">'
    rewrite(tmp_path / "runs.ods", "content.xml", b"<table:table-row>", repeated)
    save_xlsx(tmp_path / "diagonal.xlsx", [["text"]])
    cells = "".join(f'<row><c r="{cell(n, n)}"><v>1</v></c></row>' for n in range(1, 9000))
    sheet = "xl/worksheets/sheet1.xml"
    rewrite(tmp_path / "diagonal.xlsx", sheet, b"</row>", b"</row>" + cells.encode())
    same = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["x" * 400_000])
    pq.write_table(pa.table({"text": same}), tmp_path / "same.parquet", store_schema=False)
    (tmp_path / "deep.jsonl").write_text('{"text": ' + "[" * 10**5 + "]" * 10**5 + "}")

    files = sorted(tmp_path.iterdir())
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *files], timeout=120)
    found = dict(zip((f.name for f in files), map(json.loads, printed.splitlines()), strict=True))
    assert found.pop("same.parquet") == 4000
    assert "limit of 100 levels" in found.pop("deep.jsonl")
    assert "200 times its size" in found.pop("shared.xlsx")
    assert "200 times its size" in found.pop("runs.ods")
    assert "limit of 1,000 MB" in found.pop("diagonal.xlsx")
    assert all("limit of 64 MB" in message for message in found.values()), found


@pytest.mark.parametrize("name", SAVERS)
def test_a_batch_is_bounded_in_bytes(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "BATCH_BYTES", 10_000)
    SAVERS[name](tmp_path / name, [TABLE[0], *[["x" * 3000, "a"]] * 30])
    sizes = list(map(len, opened(tmp_path / name).batches()))
    assert (sum(sizes), max(sizes) <= 4) == (30, True)


def test_a_row_of_many_lines_has_the_limit_of_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(limits, "ROW_BYTES", 200)
    (tmp_path / "a.csv").write_text("text,coarse\n" + "a,b\n" * 200)
    assert len(read(tmp_path)) == 200
    (tmp_path / "a.csv").write_text("text,coarse\na,b\n" + '"a\nb",' * 200)
    with pytest.raises(InputError, match="line 3: the line or row is over the limit"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "joined.csv.gz", "csv.zip", "a.xlsx"])
def test_expansion_has_a_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "ANY_EXPANSION_BYTES", 10_000)
    monkeypatch.setattr(limits, "EXPANSION", 5)
    if name == "joined.csv.gz":  # Its last four bytes give the size of its last part alone.
        parts = [b"text,coarse\n", b"a,b\n" * 10_000, b"a,b\n"]
        (tmp_path / name).write_bytes(b"".join(map(gzip.compress, parts)))
    else:
        SAVERS[name](tmp_path / name, TABLE * 2000)
    with pytest.raises(InputError, match="5 times its size"):
        read(tmp_path / name)


class FailingStore(fs.FSSpecHandler):
    """Serves a file's content until `error` is raised, on opening or on reading."""

    def __init__(self, content, error, fails_to_open):
        self.content, self.error, self.fails_to_open = content, error, fails_to_open

    def get_type_name(self):
        return "store"

    def open_input_file(self, path):
        if self.fails_to_open:
            raise self.error
        error = self.error

        class Failing(io.BytesIO):
            def read(self, size=-1):
                if error:
                    raise error
                return super().read(size)

        return pa.PythonFile(Failing(self.content), mode="r")


@pytest.mark.parametrize(
    "name", ["a.csv", "a.jsonl.gz", "a.parquet", "a.feather", "a.xlsx", "csv.zip"]
)
def test_an_outage_or_a_lack_of_memory_is_not_blamed_on_the_input(tmp_path, name):
    SAVERS[name](tmp_path / name, TABLE)
    corpus, whole = opened(tmp_path / name), (tmp_path / name).read_bytes()

    def served(content, error=None, fails_to_open=False):
        store = fs.PyFileSystem(FailingStore(content, error, fails_to_open))
        file = replace(corpus.files[0], location=Location(store, name))
        return rows_of(replace(corpus, files=[file]))

    assert served(whole) == [("card lost", "bank")]
    for fails_to_open in (True, False):
        with pytest.raises(OSError, match="NETWORK_CONNECTION"):
            served(whole, OSError("AWS Error NETWORK_CONNECTION"), fails_to_open)
        with pytest.raises(MemoryError):
            served(whole, pa.ArrowMemoryError("malloc failed"), fails_to_open)
    with pytest.raises(InputError):
        served(b"\xff" * 100)
