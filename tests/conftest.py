import os
import shutil

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from cqa_export.exporting import export, with_graph
from cqa_runtime.store import folder
from cqa_train.training import train
from examples.community import make_threads
from support import PLAIN_ROUTER, SMALL_CNN, crowd_threads, random_model, write_lines

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# The tests already run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Builds a folder once for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def built(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / name / "done").exists():
                (root / name).mkdir(exist_ok=True)
                build(root / name)
                (root / name / "done").touch()
        return root / name

    return built


@pytest.fixture
def history():
    return make_threads()[:500]


@pytest.fixture
def later():
    return make_threads()[500:]


def _trained(method, settings):
    def build(place):
        train([write_lines(place / "threads.jsonl", make_threads()[:500])], method, place / "run", settings=settings)
        export(place / "run", place / "model")

    return build


@pytest.fixture(scope="session")
def router_home(built_once):
    """Holds threads.jsonl, run and model."""
    return built_once("router", _trained("router", PLAIN_ROUTER))


@pytest.fixture(scope="session")
def cnn_home(built_once):
    return built_once("cnn", _trained("q-user-cnn", SMALL_CNN))


@pytest.fixture(scope="session")
def crowd_home(built_once):
    """As router_home, for a noisy community with more people than the shortlist."""

    def build(place):
        train([write_lines(place / "threads.jsonl", crowd_threads()[:2400])], out=place / "run", settings=PLAIN_ROUTER)
        export(place / "run", place / "model")

    return built_once("crowd", build)


@pytest.fixture
def model(router_home, tmp_path):
    """A router's model folder that a test may change."""
    return shutil.copytree(router_home / "model", tmp_path / "model")


@pytest.fixture(scope="session")
def formula_model(built_once):
    def build(place):
        with folder.locked(place / "model") as path:
            folder.save(with_graph(random_model()), path)

    return folder.load(built_once("formula", build) / "model")


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = driver.chromium.launch(executable_path=chromium, args=quiet)
        yield browser.new_page()
        browser.close()
