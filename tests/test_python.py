"""`from star_dist import ...`"""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray
from pyarrow import parquet as pq
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import star_dist
from star_dist import InputError, StarDist
from star_dist.cluster.session import session
from star_dist.config import EncoderSettings
from star_dist.encoders.backbone import Backbone
from tests.helpers import DEMO, RELEASED, blobs, categories_of, demo_rows, edit_names

TEXTS = [" my card was declined ", None, "forgot my password", "", "NA"]
LABELS = ["delivery", None, None, "app", "app"]
COLUMNS = {"Text": TEXTS, "team": LABELS}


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
    ],
)
def test_every_kind_of_table_gives_what_a_list_does(model, make):
    listed = model.predict(TEXTS, coarse=LABELS)
    assert listed["coarse"].to_pylist() == ["delivery", None, "account", None, "app"]
    assert model.predict(make(COLUMNS), coarse="team").equals(listed)


@pytest.mark.parametrize("make", [tuple, pd.Series, np.array, pa.array])
def test_every_kind_of_column_gives_what_a_list_does(model, make):
    assert model.predict(make(TEXTS)).equals(model.predict(TEXTS))


def test_a_file_gets_the_runs_own_assignments(model, demo_run):
    saved = pq.read_table(demo_run / "assignments").drop(["row", "similarity"])
    assert model.predict(DEMO).drop("similarity").equals(saved)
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


@pytest.mark.ray
def test_the_estimator_and_then_a_refresh_each_start_a_ray_in_one_process(own_run, tmp_path):
    vectors, labels, fine = blobs(300, noise=0.05)
    estimator = clone(StarDist(6, settings={"training": {"epochs": 1}}))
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
    with session(verbose=False):
        data = ray.data.from_arrow(pa.Table.from_pylist(rows))
        model = star_dist.fit(data, new, start_from=own_run, settings={"training.epochs": 1})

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
    saved = pq.read_table(new / "assignments").drop(["row", "similarity"])
    assert model.predict(rows).drop("similarity").equals(saved)
    assert not list(new.glob(".input*"))
