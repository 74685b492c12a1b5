"""The commands as users run them, against a stand-in on a real port."""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from cqa_runtime.bot.settings import AskSettings, MessageSettings, read_settings
from cqa_runtime.bot.starting import set_up
from cqa_runtime.support.errors import CqaError
from standins.base import TOKEN
from standins.worlds import THREADS, World
from support import cli, executable

ROOT = Path(__file__).parents[2]
SITE = '[site]\nplatform = "github"\nurl = "https://github.com/kitchen/help"\naccount = "cqa"\n'


@pytest.fixture
def world(tmp_path, platform):
    world = World(tmp_path / "home", platform, datetime.now(UTC))
    (world.home / "bot.toml").unlink()
    return world


@pytest.mark.parametrize("platform", ["discourse"])
def test_from_an_address_to_a_report(world):
    question = world.ask()
    where = {"cwd": world.home, "env": os.environ | {"CQA_SITE_TOKEN": TOKEN}}
    with world.site.served():
        assert "cqa-bot run --once" in cli("cqa-bot", "init", world.site.url, **where).stderr
        settings = world.home / "bot.toml"
        settings.write_text(settings.read_text().replace("# training =", "training =").replace("holdout =", "# "))
        dry = cli("cqa-bot", "run", "--once", **where)
        assert dry.stdout.startswith("Would ask ryeowl and ") and world.site.writes() == []

        # A real kill, between the site's taking the ask and the bot's hearing of it.
        with subprocess.Popen([executable("cqa-bot"), "run", "--live"], **where) as process:
            world.site.before = lambda request: world.site.is_write(request) and process.kill()
        assert "sent 0 messages" in cli("cqa-bot", "run", "--once", "--live", **where).stderr
    assert len(world.notified(question)) == 2
    report = cli("cqa-bot", "report", "--html", "report.html", **where).stdout
    assert "too little data" in report and "ryeowl" in (world.home / "report.html").read_text()
    assert TOKEN.encode() not in world.stored_bytes()


def test_cqa_import_takes_an_address(world):
    with world.site.served():
        environment = os.environ | {"CQA_SITE_TOKEN": TOKEN}
        done = cli("cqa-import", world.site.url, "--out", "threads.jsonl", cwd=world.home, env=environment)
    assert len((world.home / "threads.jsonl").read_text().splitlines()) == THREADS and "Downloaded" in done.stderr


def test_init_writes_settings_whose_every_comment_is_a_real_key(world):
    path = world.home / "bot.toml"
    set_up(world.url, path, only=["support"], client=world.client())
    settings = read_settings(path)
    assert (settings.site.platform, settings.site.account, settings.site.only) == (world.platform, "cqa", ["support"])
    assert world.site.writes() == [] and TOKEN not in path.read_text()
    with pytest.raises(CqaError, match="exists already"):
        set_up(world.url, path, client=world.client())

    (world.home / "people.csv").write_text("user,opt_out\n")
    path.write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", path.read_text()))
    settings = read_settings(path)
    assert settings.message == MessageSettings() and settings.ask.weekly_cap == AskSettings().weekly_cap == 3


def test_init_names_a_missing_right(world):
    world.site.scopes, world.site.missing = "channels:read,channels:history,users:read", "^/u/"
    with pytest.raises(CqaError, match="lacks what the bot needs: (users: show|public_repo|chat:write)"):
        set_up(world.url, world.home / "bot.toml", client=world.client())
    assert not (world.home / "bot.toml").exists()


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("[ask]\nweekly_caps = 1", "unknown field `weekly_caps`"),
        ("[ask]\nwait = 4", "4 is not a length of time"),
        ('[ask]\nwait = "3d"', "under three days"),
        ("[ask]\nholdout = 10", "<= 1.0 - at `ask.holdout`"),
        ('[ask]\nby = "message"', "on github, `by` may be reply or assign"),
        ('[message]\nask = "Help, $name"', r"must have \$people"),
        ("[ask\n", "line 5"),
        ('[files]\npeople = "gone.csv"', "gone.csv, which does not exist"),
    ],
)
def test_bad_settings_are_named(tmp_path, lines, problem):
    (tmp_path / "bot.toml").write_text(SITE + lines)
    with pytest.raises(CqaError, match=f"bot.toml.*{problem}"):
        read_settings(tmp_path / "bot.toml")


def test_settings_as_people_type_them(tmp_path):
    (tmp_path / "bot.toml").write_text(SITE + 'only = "bug"\n[ask]\nwait = "1h 30 mins"\nby = "Assign"', "utf-8-sig")
    settings = read_settings(tmp_path / "bot.toml")
    assert (settings.site.only, settings.ask.wait, settings.ask.by) == (["bug"], timedelta(minutes=90), "assign")
    assert settings.ask.holdout == 0 and settings.files.model == tmp_path / "model"


def test_the_action_writes_settings_and_caches_nothing_private(tmp_path):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    steps = action["runs"]["steps"]
    (prepare,) = (step for step in steps if step.get("id") == "prepare")
    given = {
        "ACCOUNT": action["inputs"]["account"]["default"],
        "SETTINGS": 'only = ["$(touch x) %s"]\n[ask]\npeople = 1',
        "PEOPLE": "user,opt_out\nryeowl,yes",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "GITHUB_SERVER_URL": "https://github.com",
        "GITHUB_REPOSITORY": "kitchen/help",
    }
    subprocess.run(["bash", "-ec", "gh() { echo private; }\n" + prepare["run"]], env=os.environ | given, check=True)
    settings = read_settings(tmp_path / "cqa" / "bot.toml")
    assert (settings.site.only, settings.ask.people) == (["$(touch x) %s"], 1) and settings.files.people.exists()
    assert "visibility=private" in (tmp_path / "output").read_text()

    (cache,) = (step for step in steps if "cache" in step.get("uses", ""))
    assert [path.rpartition("/")[2] for path in cache["with"]["path"].splitlines()] == ["model", "history.sqlite"]
    assert cache["if"].endswith("visibility == 'public'")
