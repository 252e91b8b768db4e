import shutil
import signal

import pytest
import torch
from hypothesis import settings

from tests.helpers import save_tiny_encoder, write_run

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Keep each file in one process, and start with the longest work, so that both end together.

    That is the files which name a group, and then the others that start Ray.
    """
    grouped = {item.path for item in items if item.get_closest_marker("xdist_group")}
    for item in items:
        if item.path not in grouped:
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    yield
    on_ray = {item.path for item in items if item.get_closest_marker("ray")}
    items.sort(key=lambda item: (item.path not in grouped, item.path not in on_ray))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _ctrl_c_works():
    """Run in a script's background, pytest and its children would ignore it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_endpoint_is_known(tmp_path_factory, monkeypatch):
    """Keep the tests from the user's own key and confirmed URLs."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "config"))
    for name in ("OPENAI_API_KEY", "STAR_DIST_ENCODER_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """Read it only. `own_run` is a copy to change."""
    return write_run(tmp_path_factory.mktemp("demo"))


@pytest.fixture
def teachable_run(demo_run, tmp_path):
    """A copy with its embeddings, whose map has been worked out already."""
    run = shutil.copytree(demo_run, tmp_path / "run", ignore=shutil.ignore_patterns("backbone"))
    (run / "model/backbone").symlink_to(demo_run / "model/backbone")
    return run


@pytest.fixture
def own_run(demo_run, tmp_path):
    ignored = shutil.ignore_patterns("backbone", "embeddings")  # Large, and slow to make a map of
    run = shutil.copytree(demo_run, tmp_path / "run", ignore=ignored)
    (run / "model/backbone").symlink_to(demo_run / "model/backbone")
    return run
