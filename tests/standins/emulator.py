"""GitHub's REST API and Slack as Vercel's emulator serves them, with the calls of `World` that it can support."""

import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from .community import BOT, SimulatedClock
from .discourse import mentions_in
from .worlds import BREAD, Operator, past_threads

TOOLS = Path(__file__).parents[2] / "build" / "tools"
PROGRAM = [TOOLS / "bin" / "node", TOOLS / "npm" / "node_modules" / "emulate" / "dist" / "index.js"]
THREADS = past_threads()[:25]
_HANDLES = {BOT, "newcomer", *(answer["user"] for thread in THREADS for answer in thread["answers"])}
_START_SECONDS = 60


@contextmanager
def emulated(platform, folder):
    """Yields the emulator's address. Each person's token is "token-of-" and their handle."""
    seed = {
        "tokens": {f"token-of-{handle}": {"login": handle, "scopes": ["repo", "user"]} for handle in _HANDLES},
        "github": {"users": [{"login": handle} for handle in _HANDLES], "repos": [{"owner": BOT, "name": "help"}]},
        "slack": {"users": [{"name": handle} for handle in _HANDLES], "channels": [{"name": "support"}]},
    }
    (folder / "seed.json").write_text(json.dumps(seed))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [*PROGRAM, "start", "--service", platform, "--port", str(port), "--seed", "seed.json"]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            _await(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _await(port, process):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError("the emulator did not start")


class _EmulatedWorld(Operator):
    """The emulator dates posts by the real time, so the bot's clock runs five hours ahead to see them waiting."""

    def __init__(self, home, origin, path=""):
        clock = SimulatedClock(datetime.now(UTC) + timedelta(hours=5))
        super().__init__(home, self.platform, origin + path, clock, token=f"token-of-{BOT}")
        self._http = httpx.Client(base_url=origin)
        for line in THREADS:
            thread = self.ask(line["title"])
            for answer in line["answers"]:
                self.reply(thread, answer["user"], answer["text"])

    def _call(self, author, method, path, **fields):
        headers = {"Authorization": f"Bearer token-of-{author}"}
        return self._http.request(method, path, json=fields or None, headers=headers).raise_for_status().json()


class EmulatedGitHub(_EmulatedWorld):
    platform, _issues = "github", f"/repos/{BOT}/help/issues"

    def __init__(self, home, origin):
        super().__init__(home, origin, f"/{BOT}/help")

    def ask(self, title=BREAD, author="newcomer"):
        return self._call(author, "POST", self._issues, title=title, body="Any ideas?")["number"]

    def reply(self, thread, author, text):
        self._call(author, "POST", f"{self._issues}/{thread}/comments", body=text)

    def notified(self, thread):
        comments = self._call(BOT, "GET", f"{self._issues}/{thread}/comments")
        return [
            name for comment in comments if comment["user"]["login"] == BOT for name in mentions_in(comment["body"])
        ]


class EmulatedSlack(_EmulatedWorld):
    platform = "slack"

    def ask(self, title=BREAD, author="newcomer"):
        return self._call(author, "POST", "/api/chat.postMessage", channel="support", text=title)

    def reply(self, thread, author, text):
        self._call(
            author, "POST", "/api/chat.postMessage", channel=thread["channel"], thread_ts=thread["ts"], text=text
        )

    def notified(self, thread):
        replies = self._call(BOT, "POST", "/api/conversations.replies", channel=thread["channel"], ts=thread["ts"])
        users = re.findall(r"<@(\w+)>", " ".join(message["text"] for message in replies["messages"]))
        return [self._call(BOT, "POST", "/api/users.info", user=user)["user"]["name"] for user in users]


EMULATED = {kind.platform: kind for kind in (EmulatedGitHub, EmulatedSlack)}
