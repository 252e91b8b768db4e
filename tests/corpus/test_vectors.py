"""`--embedding` columns, as users save them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet as pq

from star_dist.corpus.reader import Corpus
from star_dist.corpus.source import Source
from star_dist.corpus.vectors import vector_inputs
from star_dist.errors import InputError

VECTORS = [None, [3.0, 0.0, -4.0], [], [0.0, 0.5, 0.0]]
TEXTS = ["no vector", "one", "empty", None]


def read(file, dimension=None, text=("text",)):
    corpus = Corpus.open(Source([str(file)], text, embedding="vec"), dimension=dimension)
    return pa.concat_tables(corpus.batches())


def as_parquet(folder, vectors, kind=None):
    pq.write_table(pa.table({"text": TEXTS, "Vec ": pa.array(vectors, kind)}), folder / "a.parquet")
    return folder / "a.parquet"


def as_csv(folder, vectors):
    pd.DataFrame({"text": TEXTS, "vec": vectors}).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


def as_json_lines(folder, vectors):
    records = [{"text": text, "vec": vector} for text, vector in zip(TEXTS, vectors, strict=True)]
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    return folder / "a.jsonl"


SAVED = {
    "doubles": lambda folder: as_parquet(folder, VECTORS),
    "halves": lambda f: as_parquet(f, [v and np.half(v) for v in VECTORS], pa.list_(pa.float16())),
    "quantised": lambda f: as_parquet(f, [None, [6, 0, -8], [], [0, 1, 0]], pa.list_(pa.int8())),
    "fixed size": lambda f: as_parquet(f, [v or None for v in VECTORS], pa.list_(pa.float32(), 3)),
    "csv of lists": lambda folder: as_csv(folder, VECTORS),
    "csv of arrays": lambda folder: as_csv(folder, [v and np.array(v) for v in VECTORS]),
    "csv of scalars": lambda f: as_csv(f, [v and list(np.float32(v)) for v in VECTORS]),
    "json lines": lambda folder: as_json_lines(folder, VECTORS),
}


@pytest.mark.parametrize("kind", SAVED)
def test_every_way_of_saving_gives_the_same_unit_vectors(tmp_path, kind):
    table = read(SAVED[kind](tmp_path))
    assert table["text"].to_pylist() == [None, "one", None, ""]
    assert table["vector"].is_valid().to_pylist() == [False, True, False, True]
    vectors = vector_inputs(table["vector"].drop_null().to_pylist())[0]
    np.testing.assert_array_equal(vectors, np.float32([[0.6, 0, -0.8], [0, 1, 0]]))


def test_texts_are_optional_unless_their_column_is_named(tmp_path):
    (tmp_path / "a.csv").write_text('vec\n"[1, 2]"\n')
    assert read(tmp_path / "a.csv")["text"].to_pylist() == [""]
    with pytest.raises(InputError, match="no column 'body'"):
        read(tmp_path / "a.csv", text=["body"])


@pytest.mark.parametrize("save", [as_parquet, as_csv, as_json_lines])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([1.0, 2.0], "row 4: the vector has 2 numbers, not 3"),
        ([0.0, 0.0, 0.0], "row 4: the vector is all zeros"),
        ([1.0, float("nan"), 0.0], "row 4: .* missing or infinite"),
        ([1.0], "row 4: one number is not a vector"),
        ([1.0] * 8193, "row 4: 8,193 numbers are over the limit"),
    ],
)
def test_a_bad_vector_is_named_by_its_row(tmp_path, save, last, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, [*VECTORS[:3], last]))


def test_other_columns_and_other_models_vectors_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read as vectors"):
        read(as_csv(tmp_path, TEXTS))
    with pytest.raises(InputError, match="tolist"):
        read(as_csv(tmp_path, [np.ones(1536)] * 4))
    with pytest.raises(InputError, match="No row has a vector"):
        read(as_parquet(tmp_path, [None] * 4))
    with pytest.raises(InputError, match="has 3 numbers, not 16"):
        read(as_parquet(tmp_path, VECTORS), dimension=16)
