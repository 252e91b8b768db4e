"""Object stores: S3 against moto's server, and Google Cloud Storage against an emulator."""

import json
import os
import pickle
import urllib.request
from contextlib import contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest

from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.operations.outputs import output_file
from star_dist.operations.previous import base_settings, old_run, require_suitable
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.training.checks import checked_settings
from tests.helpers import RELEASED, configured, write_vectors
from tests.servers import BIN, free_port, s3_server, serving


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    recording = {"MOTO_RECORDER_FILEPATH": str(tmp_path_factory.mktemp("moto") / "requests")}
    with (
        patch.dict(os.environ, recording),
        s3_server() as variables,
        patch.dict(os.environ, variables),
    ):
        Location.parse("s3://bucket?allow_bucket_creation=true").mkdir()
        yield Location.parse("s3://bucket")


def recorder(action, method="POST"):
    url = f"{os.environ['AWS_ENDPOINT_URL']}/moto-api/recorder/{action}-recording"
    with urllib.request.urlopen(urllib.request.Request(url, method=method)) as answer:
        return answer.read()


@contextmanager
def recorded():
    """Yield a list, which afterwards holds the requests that the server got."""
    requests = []
    recorder("reset")
    recorder("start")
    yield requests
    recorder("stop")
    requests += map(json.loads, recorder("download", "GET").splitlines())


def test_a_small_write_is_one_request(bucket):
    with recorded() as requests:
        (bucket / "a/b/small.json").write_bytes(b"{}")
    assert [(r["method"], urlsplit(r["url"]).path) for r in requests] == [
        ("PUT", "/bucket/a/b/small.json")
    ]
    assert (bucket / "a/b/small.json").read_bytes() == b"{}"


def test_a_large_write_goes_to_its_own_key_and_copies_nothing(bucket):
    content = bytes(11 * 2**20)
    with recorded() as requests:
        (bucket / "large").write_bytes(content)
    assert {urlsplit(request["url"]).path for request in requests} == {"/bucket/large"}
    assert "x-amz-copy-source" not in {name.lower() for r in requests for name in r["headers"]}
    with recorded() as requests:
        assert (bucket / "large").read_bytes() == content
    assert [request["method"] for request in requests] == ["HEAD", "GET"]


def test_a_failed_write_commits_nothing(bucket):
    (bucket / "failed/earlier").write_bytes(b"earlier")
    for name in ("earlier", "new"):
        with pytest.raises(KeyboardInterrupt), (bucket / "failed" / name).writing() as stream:
            stream.write(b"half")
            raise KeyboardInterrupt
    assert [file.read_bytes() for file in (bucket / "failed").files()] == [b"earlier"]


def test_a_whole_command_asks_nothing_of_the_bucket_itself(bucket):
    with recorded() as requests:
        operations.recut(str(RELEASED / "v3/adapter"), "s3://bucket/team/cut", 5, Progress())
        (bucket / "team/cut/embeddings").delete()
    targets = {(request["method"], urlsplit(request["url"]).path) for request in requests}
    assert {method for method, path in targets if path.strip("/") == "bucket"} <= {"GET", "POST"}
    assert all(path.startswith("/bucket") for _, path in targets)
    run = RunFolder(bucket / "team/cut")
    assert run.record().finished
    assert not run.embeddings.files()


def test_an_old_run_is_opened_with_its_key_which_is_never_stored(bucket, tmp_path):
    Location.parse(RELEASED / "v3/adapter").copy_to(bucket / "old")
    settings = base_settings(None, "s3://own-key:own-secret@bucket/old")
    old, stored = pickle.loads(pickle.dumps(old_run(settings))), checked_settings(settings)
    with recorded() as requests:
        require_suitable(old, stored, Location.parse(tmp_path), None)
    assert requests
    assert all("Credential=own-key/" in r["headers"]["Authorization"] for r in requests)
    assert stored.start_from == str(old.root) == "s3://bucket/old"
    assert "own-secret" not in stored.to_yaml() + repr(old)

    with pytest.raises(InputError, match="star-dist keeps in s3://bucket/old"):
        output_file("s3://bucket/old/names.csv", [])
    assert output_file("s3://bucket/old/labelled.csv", []).name == "labelled.csv"


def test_a_run_is_fitted_and_recut_on_google_cloud_storage(tmp_path):
    port, data = free_port(), Source([write_vectors(tmp_path / "data.parquet")])
    command = [BIN / "gcp-storage-emulator", "start", f"--port={port}", "-M", "--default-bucket=b"]
    run, cut = (
        f"gs://anonymous@b/{name}?scheme=http&endpoint_override=localhost:{port}&retry_limit_seconds=5"
        for name in ("run", "cut")
    )
    settings = configured(categories__count=6, columns__embedding="vec", training__epochs=1)
    with serving(command, port, os.environ):
        operations.fit(data, run, settings, Progress())
        operations.recut(run, cut, 5, Progress())
        names = {child.name for child in Location.parse(run).children()}
        assert {"model", "assignments", "report.html"} <= names
        assert "prepared" not in names
        assert RunFolder(Location.parse(cut)).record().finished
