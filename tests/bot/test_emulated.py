"""One story on every platform, told to our stand-ins and to Vercel's emulator alike."""

import shutil

import pytest

from cqa_runtime.importers.assembly import assemble
from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites.download import downloaded
from standins.emulator import EMULATED, PROGRAM, THREADS, emulated
from standins.worlds import STAND_INS
from standins.worlds import THREADS as STAND_IN_THREADS


@pytest.fixture(params=[*STAND_INS, *(f"emulated {name}" for name in EMULATED)])
def any_world(request, make_world, empty_model, tmp_path):
    """With the number of threads in its history."""
    platform = request.param.removeprefix("emulated ")
    if platform == request.param:
        yield make_world(platform), STAND_IN_THREADS
        return
    if not all(path.exists() for path in PROGRAM):
        pytest.skip("the emulator is not installed; .ci/install-site-tools does that")
    shutil.copytree(empty_model, tmp_path / "home" / "model")
    with emulated(platform, tmp_path) as origin:
        yield EMULATED[platform](tmp_path / "home", origin), len(THREADS)


def test_from_an_address_to_a_stop(any_world, tmp_path):
    world, past = any_world
    with Spool() as spool, downloaded(world.url, spool, tmp_path / "threads.jsonl", client=world.client()):
        threads = list(assemble(spool))
    assert len(threads) == past and all(thread.answers for thread in threads)

    world.configure(rounds=1)
    question, answered = world.ask(), world.ask()
    world.reply(answered, "jamjar", "More steam.")
    assert world.poll(live=False).sent == 1 and world.notified(question) == []
    world.poll()
    shutil.rmtree(world.home / "bot-state")
    world.poll()
    first, second = world.notified(question)
    assert first != second and world.notified(answered) == []

    world.reply(question, first, "stop")
    later = world.ask()
    world.poll()
    assert second in world.notified(later) and first not in world.notified(later)
