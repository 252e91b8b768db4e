import base64
import os
import pickle
import shutil
import sys
from collections import Counter
from importlib import util

import numpy as np
import pytest
from fastapi.testclient import TestClient
from pyarrow import parquet as pq
from sklearn.feature_extraction.text import HashingVectorizer

import star_dist
from star_dist import endpoints, operations
from star_dist.corpus.source import Source
from star_dist.encoders.hosted import PROBE, URL_VARIABLE, HostedEncoder
from star_dist.errors import InputError, StarDistError
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.sections import EncoderSettings, RuntimeSettings
from star_dist.serving.application import load_app
from star_dist.storage import Location
from tests.endpoints import KEY, endpoint
from tests.helpers import DEMO, demo_rows, unit
from tests.servers import free_port, serving

TEXTS = [row["text"] for row in demo_rows()]
# Its own command does not start under today's typer.
INFINITY = """
import sys, uvicorn
from infinity_emb import EngineArgs, create_server
name, key, port = sys.argv[1:]
plain = {"engine": "torch", "device": "cpu", "model_warmup": False, "bettertransformer": False}
engine = EngineArgs(model_name_or_path=name, **plain)
uvicorn.run(create_server(engine_args_list=[engine], url_prefix="/v1", api_key=key), port=int(port))
"""


def vectors(texts):
    return HashingVectorizer(n_features=48).transform(texts).toarray().astype(np.float32) + 0.01


def embeddings(_, request):
    encoded = (base64.b64encode(own.tobytes()).decode() for own in vectors(request["input"]))
    return [{"index": n, "embedding": own} for n, own in enumerate(encoded)]


def hosted(url, **settings):
    endpoints.confirm(url)
    return HostedEncoder.load(EncoderSettings(url=url, name="m", **settings))


def settings(url, **others):
    return {"encoder.url": url, "encoder.name": "m", "training.epochs": 1, **others}


def fit(url, out, **options):
    return star_dist.fit(str(DEMO), out, 6, settings=settings(url), quiet=True, **options)


def keys(requests):
    return {request["headers"]["Authorization"].removeprefix("Bearer ") for request in requests}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A run whose first fit met an outage, with its server. `state` has how that answers."""
    state, sent = {"answer": lambda n, request: 503 if n > 6 else None}, Counter()

    def answer(number, request):
        if reply := state["answer"](number, request):
            return reply
        sent.update(request["input"])
        return embeddings(number, request)

    run = tmp_path_factory.mktemp("hosted") / "run"
    with endpoint(answer) as (url, requests), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("XDG_CONFIG_HOME", str(run.parent))
        with pytest.raises(StarDistError, match=r"status 503.*kept.*Repeat"):
            fit(url, run)
        state["answer"], before = lambda *_: None, len(sent)
        fit(url, run)
        yield run, url, requests, state, (before, sent.copy())


@pytest.fixture
def server(served, monkeypatch):
    run, url, requests, state, _ = served
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(run.parent))
    monkeypatch.setattr(endpoints, "_confirmed", set())  # As in a later process
    requests.clear()
    yield run, url, requests, state
    state["answer"] = lambda *_: None


def test_a_resumed_fit_embeds_no_text_twice_and_saves_no_key(served):
    run, *_, (before, sent) = served
    assert before == 1 + 5 * 32 and len(sent) > 400
    assert {text for text, count in sent.items() if count > 1} == {PROBE}
    assert not any(KEY.encode() in file.read_bytes() for file in run.rglob("*.*"))


def test_predicting_teaching_and_refreshing_use_the_server(server, tmp_path):
    run, _, requests, _ = server
    run = shutil.copytree(run, tmp_path / "run")
    predicted = star_dist.load(run).predict(str(DEMO))["category"]
    assert predicted.equals(pq.read_table(run / "assignments")["category"])
    model = star_dist.teach(run, {"text": ["a new text"], "answer": ["New"]}, quiet=True)
    assert model.predict(["a new text"])["name"].to_pylist() == ["New"]
    model = star_dist.fit(str(DEMO), tmp_path / "next", start_from=run, quiet=True)
    assert model.predict(["a new text"])["name"].to_pylist() == ["New"]
    assert keys(requests) == {KEY} and KEY.encode() not in pickle.dumps(model)
    with pytest.raises(InputError, match="hosted"):
        model.export(tmp_path / "export")


def test_serve_reports_an_outage_and_recovers(server):
    run, _, _, state = server
    with TestClient(load_app(RunFolder(Location.parse(run)))) as client:
        state["answer"] = lambda *_: 500
        assert client.post("/predict", json={"texts": ["a"]}).status_code == 502
        state["answer"] = lambda *_: None
        assert client.post("/predict", json={"texts": ["a"]}).json()["predictions"][0]["name"]


def test_a_copied_model_gets_the_key_only_once_its_url_is_confirmed(server, tmp_path, monkeypatch):
    run, url, requests, state = server
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    star_dist.load(run).predict(["a"])
    star_dist.fit(str(DEMO), tmp_path / "next", start_from=run, quiet=True).predict(["a"])
    state["answer"] = lambda *_: 401
    with pytest.raises(InputError, match=f"{URL_VARIABLE}={url}"):
        star_dist.load(run).predict(["a"])
    assert keys(requests) == {"none"}

    state["answer"] = lambda *_: None
    requests.clear()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(endpoints, "is_on_this_machine", lambda _: False)
        with pytest.raises(InputError, match=URL_VARIABLE):
            star_dist.load(run).predict(["a"])
        assert not requests
        elsewhere.setenv(URL_VARIABLE, url)
        star_dist.load(run).predict(["a"])
    assert keys(requests) == {KEY}


def test_another_model_under_the_same_name_is_refused(server):
    run, _, _, state = server
    state["answer"] = lambda *_: [{"index": 0, "embedding": list(range(48))}]
    with pytest.raises(InputError, match="other vectors"):
        star_dist.load(run).predict(["a"])


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        (lambda items: items[:-1], "2 vectors for 3 texts"),
        (lambda items: items[::-1], "another order"),
        (lambda items: [{**item, "embedding": [1, 2]} for item in items], "2 numbers, not 48"),
        (lambda items: [*items[:2], {"index": 2, "embedding": [1]}], "same length"),
        (lambda items: [{**item, "embedding": [0] * 48} for item in items], "all zeros"),
        (lambda _: "a chat's reply", "not a list of embeddings"),
    ],
)
def test_a_wrong_reply_is_an_error(spoiled, message):
    def answer(number, request):
        return spoiled(embeddings(number, request)) if number > 1 else embeddings(number, request)

    with endpoint(answer) as (url, _), pytest.raises(StarDistError, match=message):
        hosted(url).inputs(["aa", "bb", "cc"])


@pytest.mark.parametrize(("status", "error"), [(413, ""), (500, "input is too large to process")])
def test_what_a_server_finds_too_large_is_halved(status, error):
    def answer(number, request):
        is_large = len(request["input"]) > 10 or max(map(len, request["input"])) > 300
        return status if is_large else embeddings(number, request)

    texts = [*(text[:200] for text in TEXTS[:40]), TEXTS[0][:200], "word " * 1000]
    with endpoint(answer, error=error) as (url, _):
        received, _ = hosted(url, prompt="q: ").inputs(texts)
    expected = unit(vectors([f"q: {text[:256]}" for text in texts]))
    np.testing.assert_allclose(received, expected, atol=1e-6)
    with endpoint(lambda *_: 400) as (url, _), pytest.raises(InputError, match="status 400"):
        hosted(url)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder.url": "localhost:1"}, "is like http"),
        ({"encoder.url": "http://me:secret@127.0.0.1:1/v1"}, "no password"),
        ({"encoder.url": "http://127.0.0.1:1/v1?key=secret"}, "no password"),
        ({"encoder.train": "backbone"}, "as it is served"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        star_dist.fit(str(DEMO), tmp_path, 6, settings=settings("http://127.0.0.1:1", **changes))
    assert "secret" not in str(error.value)


@pytest.mark.slow
@pytest.mark.ray
def test_workers_on_ray_embed_with_the_commands_key(server, tmp_path):
    _, url, requests, _ = server
    on_ray = settings(url, **{"runtime.engine": "ray"})
    star_dist.tune(str(DEMO), tmp_path / "run", 6, trials=1, seeds=1, settings=on_ray, quiet=True)
    assert keys(requests) == {KEY}
    sent = Counter(text for request in requests for text in request["input"] if text != PROBE)
    assert len(sent) > 400 and sent.total() == len(sent)
    runtime, out = RuntimeSettings(engine="ray"), tmp_path / "labelled"
    operations.predict_sharded(
        str(tmp_path / "run"), Source([str(DEMO)]), str(out), runtime, Progress()
    )
    assert pq.read_table(out)["category"].equals(
        pq.read_table(tmp_path / "run/assignments")["category"]
    )
    assert keys(requests) == {KEY}


@pytest.mark.slow
@pytest.mark.skipif(not util.find_spec("infinity_emb"), reason="needs infinity-emb")
def test_a_real_server_gives_the_vectors_of_its_model(tmp_path, monkeypatch):
    from sentence_transformers import SentenceTransformer

    name, port, texts = EncoderSettings().name, free_port(), [*TEXTS[:70], "word " * 5000, "😀"]
    expected = SentenceTransformer(name, device="cpu").encode(texts)
    environment = {**os.environ, "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    environment["INFINITY_HOME"] = str(tmp_path)
    with serving([sys.executable, "-c", INFINITY, name, KEY, str(port)], port, environment):
        endpoints.confirm(url := f"http://127.0.0.1:{port}/v1")
        with pytest.raises(InputError, match="refused the key"):
            HostedEncoder.load(EncoderSettings(url=url))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        received, _ = HostedEncoder.load(EncoderSettings(url=url)).inputs(texts)
    assert np.vecdot(received, expected).min() > 0.999
