"""cqa-import URL"""

import httpx
import pytest

from cqa_runtime.importers.assembly import assemble
from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites.base import Scope
from cqa_runtime.sites.choice import open_site
from cqa_runtime.sites.client import Client
from cqa_runtime.sites.download import downloaded
from cqa_runtime.support.errors import CqaError
from standins.base import TOKEN, Fault, Killed, reply, server_for
from standins.github import DISCUSSIONS
from standins.worlds import THREADS, World, past_threads


@pytest.fixture
def world(tmp_path, platform):
    return World(tmp_path / "home", platform)


def download(world, only=()):
    with Spool() as spool, downloaded(world.url, spool, world.home / "out.jsonl", only=only, client=world.client()):
        return list(assemble(spool))


def outline(threads):
    return sorted(
        (t.title, t.asker_handle, [(a.user_handle, a.text.strip("<p/>"), a.votes) for a in t.answers]) for t in threads
    )


def expected():
    answers = ([(a["user"], a["text"], a["votes"]) for a in line["answers"]] for line in past_threads())
    return sorted((line["title"], line["asker"], each) for line, each in zip(past_threads(), answers, strict=True))


def test_the_whole_history_arrives(world):
    threads = download(world)
    assert outline(threads) == expected()
    prefix = {"discourse": "forum.example.org:", "github": "127.0.0.1:1:kitchen/help#", "slack": "slack:C00000005/"}
    assert all(thread.id.startswith(prefix[world.platform]) and thread.url for thread in threads)
    assert [path.name for path in world.home.iterdir()] == ["bot.toml"] and world.site.writes() == []


@pytest.mark.parametrize("place", ["long", DISCUSSIONS])
def test_long_threads_are_read_to_their_end(world, place):
    thread = world.ask(place=place)
    for number in range(90):
        world.reply(thread, "jamjar", f"Idea {number}")
    (found,) = download(world, only=[place])
    assert [answer.text.strip("<p/>") for answer in found.answers] == [f"Idea {number}" for number in range(90)]


@pytest.mark.parametrize("platform", ["github"])
def test_github_gives_fixers_hidden_comments_and_late_chosen_replies(world):
    fixed, discussion = world.ask("Fixed", place="bug"), world.ask("Discussed", place=DISCUSSIONS)
    world.reply(fixed, "spammer", "Buy now", hidden=True)
    world.community.change(fixed, closed=True, fixer=world.community.person("mender"))
    comment = world.reply(discussion, "jamjar", "Salt?")
    for number in range(45):
        world.reply(discussion, "ryeowl", f"Idea {number}", parent=comment, accepted=number == 44)
    answers = {thread.title: thread.answers for thread in download(world, only=["bug", "Q&A"])}
    assert [(a.user_handle, a.accepted) for a in answers["Fixed"] if not a.deleted] == [("mender", True)]
    assert [(a.text, a.accepted) for a in answers["Discussed"]] == [("Salt?", False), ("Idea 44", True)]


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_private_places_and_messages_stay_out_unless_named(world):
    world.community.place("staff", readers=["jamjar"])
    world.reply(world.ask("Secret", place="staff"), "jamjar", "Hush.")
    world.reply(world.community.write_privately("jamjar", "cqa", "Psst"), "cqa", "Yes?")
    assert outline(download(world)) == expected()
    assert [thread.title for thread in download(world, only=["#Staff"])] == ["Secret"]
    with pytest.raises(CqaError, match="no (category|channel) named 'stuff'"):
        download(world, only=["stuff"])


@pytest.mark.parametrize("platform", ["discourse"])
def test_a_category_that_the_forum_does_not_describe_counts_as_private(world):
    world.ask("Secret", place="hidden")
    del world.community.places["hidden"]
    assert outline(download(world)) == expected()


def test_rate_limits_are_obeyed_and_failures_repeated(world):
    every = {"429": 7, "502": 11, "timeout": 13}
    world.site.faults = [
        Fault(kind, lambda _, n=n: len(world.site.requests) % n == 0, times=3) for kind, n in every.items()
    ]
    assert outline(download(world)) == expected()
    assert sum(seconds >= 16 for seconds in world.clock.slept) == 3


def test_it_resumes_after_a_kill_and_misses_nothing_that_moved(world):
    download(world)
    whole = len(world.site.requests)
    world.site.faults = [Fault("kill", lambda _: len(world.site.requests) == whole + 60)]
    with pytest.raises(Killed):
        download(world)
    assert TOKEN.encode() not in world.stored_bytes()
    *_, newest = world.community.threads.values()
    world.community.delete(newest)
    world.site.requests.clear()
    assert len(download(world)) == THREADS - 1 and len(world.site.requests) <= whole - 40


def test_a_thread_that_shifts_between_pages_is_not_missed(world):
    threads = list(world.community.threads.values())

    def shift(request):
        if len(world.site.requests) == 20:
            world.community.delete(threads[-1])
            world.reply(threads[0], "jamjar", "Back to this.")

    world.site.before = shift
    assert len(download(world)) == THREADS - 1


@pytest.mark.parametrize("platform", ["discourse"])
def test_an_unreadable_thread_is_an_error_that_a_second_run_mends(world):
    world.site.faults = [Fault("502", lambda request: request.url.path == "/t/7.json", times=99)]
    with pytest.raises(CqaError, match="lacks 1 thread that could not be read, such as 7"):
        download(world)
    world.site.faults, world.site.requests = [], []
    assert outline(download(world)) == expected() and len(world.site.requests) < 15


@pytest.mark.parametrize(
    ("platform", "path", "content"),
    [
        ("github", "graphql", {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}),
        ("github", "graphql", {"data": None, "errors": [{"message": "Something went wrong while executing"}]}),
        ("slack", "replies", {"ok": False, "error": "ratelimited"}),
        ("slack", "history", {"ok": False, "error": "internal_error"}),
    ],
)
def test_failures_that_arrive_with_status_200_are_repeated(world, path, content):
    failures = [reply(content), reply(content)]
    world.transport = httpx.MockTransport(
        lambda request: failures.pop() if failures and request.url.path.endswith(path) else world.site(request)
    )
    assert outline(download(world)) == expected() and not failures


def test_half_an_emoji_does_not_cost_a_thread(world):
    world.reply(world.ask("Why is it CUT?"), "jamjar", "It is CUT")

    def cut(request):
        whole = world.site(request)
        return httpx.Response(
            whole.status_code,
            content=whole.content.replace(b"CUT", rb"\ud83d"),
            headers={"Link": whole.headers.get("Link", "")},
        )

    world.transport = httpx.MockTransport(cut)
    assert len(download(world)) == THREADS + 1


def test_a_wrong_token_is_named_but_not_shown(world):
    world.token = "another-made-up-token"
    with pytest.raises(CqaError, match="CQA_SITE_TOKEN") as raised:
        download(world)
    assert world.token not in str(raised.value)


def test_the_token_does_not_follow_a_redirect_to_another_server(platform):
    headers = {"home": [], "elsewhere": []}

    def elsewhere(request):
        headers["elsewhere"].append(str(request.headers.raw))
        return reply({}, 404)

    def home(request):
        headers["home"].append(str(request.headers.raw))
        return reply(None, 307, Location=other + request.url.path)

    with server_for(elsewhere) as other, server_for(home) as origin, pytest.raises(CqaError, match="gets no token"):
        open_site(f"{origin}/kitchen/help", platform, Scope(), "cqa", Client(TOKEN)).feeds()
    assert TOKEN in headers["home"][0] and TOKEN not in "".join(headers["elsewhere"]) and headers["elsewhere"]


@pytest.mark.parametrize(
    ("address", "platform", "api"),
    [
        ("github.com/Kitchen/help.git", None, "https://api.github.com"),
        ("https://www.github.com/kitchen/help/issues?q=is:open", None, "https://api.github.com"),
        ("https://acme.ghe.com/kitchen/help", None, "https://api.acme.ghe.com"),
        ("http://git.example:8080/kitchen/help/", "github", "http://git.example:8080/api/v3"),
        ("https://acme.slack.com/archives/C0123", None, "https://slack.com/api"),
        ("http://slack.com.example:81", "slack", "http://slack.com.example:81/api"),
        ("https://example.org/forum/c/help/5", "discourse", "https://example.org/forum"),
    ],
)
def test_addresses_as_people_copy_them(address, platform, api):
    def unreached(request):
        raise AssertionError("no request is needed")

    site = open_site(address, platform, Scope(), client=Client(transport=httpx.MockTransport(unreached)))
    assert site.client.base == api
