"""`from star_dist import ...`"""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import ray
from pyarrow import parquet as pq
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import star_dist
from star_dist import InputError, StarDist, operations
from star_dist.api.data import as_files, as_texts, converted
from star_dist.categories.catalog import Catalog
from star_dist.cluster.failures import plain_error
from star_dist.cluster.session import session
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.backbone import Backbone
from star_dist.model.predictor import save_model
from star_dist.run.prepared import Prepared
from star_dist.sections import EncoderSettings
from star_dist.storage import Location
from tests.helpers import (
    DEMO,
    RELEASED,
    assert_same_predictions,
    blobs,
    categories_of,
    configured,
    demo_rows,
    edit_names,
)
from tests.saving import opened, rows_of

TEXTS = [" my card was declined ", None, "forgot my password", "", "NA"]
LABELS = ["delivery", None, None, "app", "app"]
COLUMNS = {"Text": TEXTS, "team": LABELS}


class Stream:
    """Offers nothing but Arrow's C stream, and that only once."""

    def __init__(self, source):
        self.sources = [source]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.sources.pop().__arrow_c_stream__()


class Array:
    """Offers nothing but Arrow's C array."""

    def __init__(self, values):
        self.__arrow_c_array__ = pa.array(values).__arrow_c_array__


@pytest.fixture(scope="module")
def model(demo_run):
    return star_dist.load(demo_run)


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pa.table,
        datasets.Dataset.from_dict,
        lambda columns: pd.DataFrame({**columns, 3: [object()] * 5}, index=list("vwxyz")),
        lambda columns: pa.table(columns).to_pylist(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes().to_dict("records"),
        lambda columns: pd.DataFrame(columns, dtype="category"),
        lambda columns: pd.DataFrame(columns).to_records(),
        lambda columns: pl.DataFrame(columns).cast({"team": pl.Categorical}),
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: Stream(pl.DataFrame(columns).cast(pl.Categorical)),
        lambda columns: datasets.Dataset.from_dict(columns).to_iterable_dataset(),
    ],
)
def test_every_kind_of_table_gives_what_a_list_does(model, make):
    listed = model.predict(TEXTS, coarse=LABELS)
    assert listed["coarse"].to_pylist() == ["delivery", None, "account", None, "app"]
    assert model.predict(make(COLUMNS), coarse="team").equals(listed)


@pytest.mark.parametrize(
    "make",
    [
        *(tuple, iter, pd.Series, pd.Index, pd.Categorical, np.array, pa.array, pl.Series, Array),
        lambda values: pd.Series(values).values,
        lambda values: pd.Series(values, dtype="string").tolist(),
        lambda values: pl.Series(values, dtype=pl.Categorical),
        lambda values: Stream(pl.Series(values)),
        lambda values: list(pa.array(values)),
        lambda values: np.ma.masked_equal([value or "?" for value in values], "?"),
        lambda values: datasets.Dataset.from_dict({"text": values})["text"],
    ],
)
def test_every_kind_of_column_gives_what_a_list_does(model, make):
    listed = model.predict(TEXTS, coarse=LABELS)
    assert model.predict(make(TEXTS), coarse=make(LABELS)).equals(listed)


def test_every_kind_of_missing_value_is_empty(tmp_path):
    missing = [None, pd.NA, pd.NaT, np.nan, np.float32("nan"), np.datetime64("NaT"), np.ma.masked]
    for values, texts in [(["a"], ["a"]), (["a", 2.0, 2**70], ["a", "2", str(2**70)])]:
        expected = texts + [None] * len(missing)
        assert as_texts(converted(values + missing)) == expected
        with as_files({"x": values + missing}, ["x"], Location.parse(tmp_path)) as (file,):
            assert pq.ParquetFile(file).read()["x"].to_pylist() == expected
    assert as_texts(converted(pd.Series(["a", None, "a"]).unique())) == ["a", None]


def read_back(data, folder, text):
    with as_files(data, text, Location.parse(folder)) as (file,):
        return [own for (own,) in rows_of(opened(file, text=text, coarse=None), "text")]


@pytest.mark.parametrize("make", [list, pd.DataFrame, pd.json_normalize])
def test_records_may_hold_what_json_does(make, tmp_path):
    parts = [{"type": "text", "text": "d"}, {"type": "image", "source": {}}]
    records = [
        {"fields": {"summary": "a", "level": 1}, "chat": [{"role": "user", "content": "b"}]},
        {"fields": {"summary": "c", "level": "low"}, "chat": [{"role": "user", "content": parts}]},
        {"fields": {"summary": pd.NA, "links": {}}, "chat": np.array(["e", np.nan], object)},
        {"fields": {"summary": "f"}, "chat": "g\ud83d"},
        {"fields": np.nan},
    ]
    texts = read_back(make(records), tmp_path, ["fields.summary", "chat"])
    assert texts == ["a b", "c d", "e", "f g?", None]
    with pytest.raises(InputError, match=r"has no column 'fields\.title'.*'fields\.summary'"):
        read_back(make(records), tmp_path, ["fields.title"])


def test_polars_views_and_categories_are_read_at_any_depth(tmp_path):
    kinds = {"fields": pl.Struct({"team": pl.Categorical}), "chat": pl.List(pl.String)}
    columns = {"fields": [{"team": "a"}, None, {"team": "d"}], "chat": [["b"], ["c", None], None]}
    frame = pl.DataFrame(columns, kinds)
    assert read_back(frame, tmp_path, ["fields.team", "chat"]) == ["a b", "c", "d"]
    assert read_back(frame[1:], tmp_path, ["fields.team", "chat"]) == ["c", "d"]


def test_records_may_spell_a_key_in_several_ways(tmp_path):
    assert read_back([{"Text": "a"}, {}, {"text ": "b"}], tmp_path, ["text"]) == ["a", None, "b"]
    assert read_back([{"Text": "a", "text": "b"}], tmp_path, ["text"]) == ["b"]


def test_repeated_text_columns_are_joined(model, capsys):
    columns, names = [["my", "forgot my"], ["card", "password"]], ["text", "text"]
    for table in (pa.table(columns, names), pd.DataFrame(columns, names).T):
        np.testing.assert_array_equal(
            model.embed(table), model.embed(["my card", "forgot my password"])
        )
        assert capsys.readouterr().err.startswith("The data has 2 columns 'text'.")


@pytest.fixture
def vector_estimator(tmp_path):
    """An estimator on vectors whose run folder is gone, as a temporary one is after pickling."""
    vectors, folder = blobs(6)[0], Location.parse(tmp_path / "model")
    catalog = Catalog.numbered(vectors, np.arange(6) % 2, ["a", "b"])
    save_model(
        folder,
        Adapter(16, 512),
        catalog,
        configured(columns__embedding="v"),
        Prepared(folder / "no"),
    )
    estimator = StarDist(6)
    estimator.model_ = star_dist.load(folder.path)
    folder.delete()
    return pickle.loads(pickle.dumps(estimator)), vectors


def test_an_unpickled_estimator_needs_no_run_folder(vector_estimator):
    estimator, vectors = vector_estimator
    mixed = [vectors[0], vectors[1].astype(float), *vectors[2:].tolist()]
    for given in (vectors, mixed, pd.DataFrame(vectors), pl.DataFrame(vectors), pl.Series(vectors)):
        assert estimator.predict(given).tolist() == list(range(6))
    assert estimator.predict([vectors[3], pd.NA]).tolist() == [3, -1]
    assert estimator.model_.predict({"v": vectors})["category"].to_pylist() == list(range(6))


def test_the_estimator_names_its_features_and_gives_frames(vector_estimator):
    estimator, vectors = vector_estimator
    frame = pd.DataFrame(vectors, index=list("uvwxyz"))
    transformed = estimator.set_output(transform="pandas").transform(frame)
    assert list(transformed.index) == list("uvwxyz")
    assert list(transformed) == [f"stardist{n}" for n in range(16)]
    with pytest.raises(NotFittedError):
        clone(estimator).get_feature_names_out()


def test_messages_name_keywords_where_a_flag_would_mislead(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="train without one with coarse=None"):
        star_dist.fit({"text": TEXTS}, tmp_path, 2)

    def fail(source, out, settings, progress, verbose):
        assert (source.quotes, verbose) == (False, True)
        raise plain_error(ValueError("s3://key:secret@bucket"))

    monkeypatch.setattr(operations, "fit", fail)
    with pytest.raises(star_dist.StarDistError, match=r"s3://bucket\n.* with verbose=True for"):
        star_dist.fit(DEMO, tmp_path, 2, quotes=False, verbose=True)


def test_a_file_gets_the_runs_own_assignments(model, demo_run):
    assert_same_predictions(
        model.predict(DEMO), pq.read_table(demo_run / "assignments").drop("row")
    )
    assert model.categories == list(categories_of(demo_run).values())
    assert model.predict(["the treaty of Westphalia ended a long war"])["outlier"][0].as_py()
    np.testing.assert_allclose(np.linalg.norm(model.embed(TEXTS), axis=1), [1, 0, 1, 0, 1], 1e-5)
    assert (len(model.predict([])), model.embed([]).shape) == (0, (0, 384))


def test_listed_labels_are_read_as_a_files_are(model, capsys):
    model.predict(["a", "b"], coarse=pd.Series([2, None]))
    assert "may get any: 1, such as '2'" in capsys.readouterr().err


def test_mistakes_are_named(model, tmp_path):
    for call, message in [
        (lambda: model.predict("my card was declined " * 99), "goes in a list"),
        (lambda: model.predict({"body": TEXTS}), "^the data has no column 'text'.*'body'"),
        (lambda: model.predict(TEXTS, coarse=["app"]), "a label or None for each"),
        (lambda: model.predict(["a" * 1_000_001]), "over the limit"),
        (lambda: model.predict(np.array([["a"], ["b"]])), "give one column"),
        (lambda: model.predict(3), "Cannot read"),
        (lambda: model.predict(pl.LazyFrame(COLUMNS)), "collect"),
        (lambda: model.predict(["a", ["b"]]), "mixes lists"),
        (lambda: model.predict(["a", {"text": "b"}]), "mixes dicts"),
        (lambda: model.export(f"{model.path}/assignments/encoder"), "star-dist keeps in"),
        (lambda: star_dist.fit(TEXTS, tmp_path, 2), "give coarse a label for each"),
        (lambda: star_dist.fit(TEXTS, tmp_path, 2, coarse=["a"]), "text has 5, coarse has 1"),
        (lambda: star_dist.fit(TEXTS, tmp_path, 9, coarse=None), "in 3 rows with a text"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["adapter", "backbone"])
def test_sentence_transformers_embeds_an_export_as_the_model_does(model, kind, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = model if kind == "adapter" else star_dist.load(RELEASED / "v1/backbone")
    texts = ["my card was declined", "the parcel " * 200]
    model.export(tmp_path)
    np.testing.assert_allclose(
        SentenceTransformer(str(tmp_path)).encode(texts), model.embed(texts), atol=1e-5
    )
    again = Backbone.load(tmp_path, EncoderSettings()).embed_texts(texts[:1])
    np.testing.assert_allclose(again, model.embed(texts[:1]), atol=1e-5)
    with pytest.raises(InputError, match="not an empty folder"):
        model.export(tmp_path)


def test_importing_the_package_loads_no_library():
    script = "import sys, star_dist; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyarrow", "pydantic"} & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_the_estimator_in_a_thread_and_then_a_refresh_in_one_process(own_run, tmp_path, engine):
    vectors, labels, fine = blobs(300, noise=0.05)
    estimator = clone(StarDist(6, settings={"training": {"epochs": 1}, "runtime.engine": engine}))
    with ThreadPoolExecutor() as thread:
        found = thread.submit(estimator.fit_predict, vectors, labels).result()
    assert adjusted_rand_score(fine, found) == 1
    assert (pickle.loads(pickle.dumps(estimator)).predict(vectors) == found).all()
    assert estimator.transform(vectors).shape == vectors.shape
    assert not ray.is_initialized()

    old, new = categories_of(own_run), tmp_path / "new"
    gone = next(id for id in old if "password" in old[id]["keywords"])
    first, second = [id for id in old if old[id]["coarse"] == "billing"][:2]
    edit_names(own_run, {first: {"name": "mine"}, second: {"merge_into": first}})
    before = pq.read_table(own_run / "assignments")["category"].to_pylist()
    rows = [row for row, id in zip(demo_rows(), before, strict=True) if id != gone]
    rows += [{"text": f"is it going to rain on day {n}?", "coarse": "sky"} for n in range(30)]
    with session(verbose=False) if engine == "ray" else nullcontext():
        data = ray.data.from_arrow(pa.Table.from_pylist(rows)) if engine == "ray" else rows
        model = star_dist.fit(data, new, start_from=own_run, settings={"training.epochs": 6})

    assert json.loads((new / "run.json").read_bytes())["engine"] == engine
    changes = json.loads((new / "changes.json").read_bytes())
    assert len(changes["kept"]) >= 10
    assert gone in [entry["id"] for entry in changes["vanished"]]
    (rain,) = model.predict(["will it rain?"]).to_pylist()
    assert rain["category"] >= 12
    assert {"id": rain["category"]} in changes["appeared"]
    assert (categories_of(new)[first]["name"], categories_of(new)[first]["merged"]) == (
        "mine",
        [second],
    )
    assert_same_predictions(model.predict(rows), pq.read_table(new / "assignments").drop("row"))
    assert not list(new.glob(".input*"))
