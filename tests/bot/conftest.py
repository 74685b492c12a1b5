import shutil

import pytest

from cqa_runtime.jobs.updating import update
from standins.worlds import STAND_INS, World
from support import write_lines


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def empty_model(built_once, router_home):
    """A trained router that knows nobody, so that a bot fills it by an update and no test has to train."""

    def build(place):
        shutil.copytree(router_home / "model", place / "model")
        gone = [{"id": str(number), "deleted": True} for number in range(1, 501)]
        update(write_lines(place / "gone.jsonl", gone), place / "model")

    return built_once("empty-router", build) / "model"


@pytest.fixture
def make_world(built_once, empty_model, tmp_path):
    """A world whose bot has already caught up with the history."""

    def build(platform, place):
        shutil.copytree(empty_model, place / "home" / "model")
        World(place / "home", platform).poll(live=False)

    def make(platform, name="home"):
        built = built_once(f"bot-on-{platform}", lambda place: build(platform, place))
        return World(shutil.copytree(built / "home", tmp_path / name), platform)

    return make


@pytest.fixture(params=STAND_INS)
def platform(request):
    return request.param


@pytest.fixture
def world(make_world, platform):
    return make_world(platform)
