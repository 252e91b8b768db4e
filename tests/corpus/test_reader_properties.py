"""What holds for any table and for any bytes."""

from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from star_dist.corpus import limits, streams
from star_dist.errors import InputError
from tests.saving import SAVERS, read

quickly = settings(max_examples=12, deadline=None, database=None)
CELLS = st.none() | st.text("ab1.,;|\t\n \"'\\[]{}<&=é語😀", min_size=1, max_size=8)
PIECES = [b"text", b"coarse", b"\xff", b"\0", b"\r\n", b"null", *map(str.encode, ',;\t\n" []{}:1')]
TABLE = [["text", "coarse"], ["my card, again", "billing"], ["it froze", None], ["late", "post"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.mark.parametrize("name", SAVERS)
@seed(0)
@quickly
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=6), st.integers(1, 40))
def test_any_table_reads_back_wherever_its_blocks_and_batches_end(folder, name, rows, size):
    rows = [*rows, ("1", "A workbook ends at its last value.", "x")]
    SAVERS[name](folder / name, [("other", "text", "coarse"), *rows])
    with (
        patch.object(limits, "BATCH_BYTES", size),
        patch.object(streams, "BLOCK_CHARACTERS", size),
    ):
        found = read(folder / name)
    assert found == [tuple((cell or "").strip() or None for cell in row[1:]) for row in rows]


def assert_rows_or_refusal(path):
    with suppress(InputError):
        for row in read(path):
            assert all(cell is None or (cell and isinstance(cell, str)) for cell in row)


@pytest.mark.parametrize("name", SAVERS)
@seed(0)
@quickly
@given(st.binary() | st.lists(st.sampled_from(PIECES), min_size=3).map(b"".join), st.data())
def test_any_bytes_alone_or_inside_a_file_give_rows_or_a_refusal(folder, name, noise, data):
    (folder / name).write_bytes(noise)
    assert_rows_or_refusal(folder / name)

    SAVERS[name](folder / name, TABLE)
    whole = (folder / name).read_bytes()
    place = int(len(whole) * data.draw(st.floats(0, 1)))
    (folder / name).write_bytes(whole[:place] + noise + whole[place + len(noise) :])
    assert_rows_or_refusal(folder / name)
