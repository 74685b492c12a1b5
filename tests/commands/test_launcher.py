import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from cqa_runtime import CqaError
from cqa_runtime.cli import launcher
from cqa_runtime.support import console
from cqa_runtime.support.errors import require


def python(script, *arguments):
    def with_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=with_ctrl_c)


def test_cqa_lists_the_commands(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cqa"])
    launcher.main()
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")}
    assert listed == {"import", "eval", "train", "export", "score", "serve", "bot", "update"}
    monkeypatch.setattr(sys, "argv", ["cqa", "scroe"])
    with pytest.raises(SystemExit, match="2"):
        launcher.main()
    assert "no command named 'scroe'" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--version"], ["train", "--version"]])
def test_the_version_needs_no_other_argument(arguments):
    process = python("from cqa_runtime.cli.launcher import main; main()", *arguments)
    assert (process.returncode, process.stdout) == (0, f"cqa {version('cqa')}\n")


INTERRUPTED_IMPORT = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == "typer":
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder())
from cqa_runtime.cli.launcher import cqa_score
cqa_score()
"""
INTERRUPTED_LIBRARY = """
import signal
from cqa_runtime.cli.command import command
@command
def main():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed")
main()
"""

SWALLOWED_IN_AN_IMPORT = """
import contextlib, signal, sys, time
from cqa_runtime.cli.command import command
class Finder:
    def find_spec(self, name, *_):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
@command
def main():
    sys.meta_path.insert(0, Finder())
    import colorsys
    del sys.meta_path[0]
    time.sleep(30)
main()
"""


@pytest.mark.parametrize(
    "script",
    [INTERRUPTED_IMPORT, INTERRUPTED_LIBRARY, SWALLOWED_IN_AN_IMPORT],
    ids=["at start-up", "in a library", "swallowed"],
)
def test_ctrl_c_gives_a_message(script):
    process = python(script)
    assert (process.returncode, process.stderr) == (130, "Interrupted.\n")


def test_the_install_hint_needs_no_clone():
    with pytest.raises(CqaError) as error:
        require("serve", "a_module_that_is_absent")
    command = str(error.value).partition("run: ")[2]
    assert command.startswith(f"{sys.executable} -m pip install ")
    assert '"uvicorn>=' in command and "torch" not in command and "msgspec" not in command and "extra" not in command


def test_the_next_step_can_be_pasted_into_a_shell(caplog):
    with caplog.at_level("INFO", "cqa"):
        console.conclude(f"Wrote {console.counted(1200, 'thread')}.", "train a model", "cqa-train", "my threads.jsonl")
    assert caplog.messages == ["Wrote 1,200 threads. Next, train a model: cqa-train 'my threads.jsonl'"]
