"""Replays the end of a forum's history through cqa-bot, on a simulated clock and a stand-in that sometimes fails."""

import gzip
import json
import random
import resource
import shutil
import sys
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from operator import itemgetter

import httpx

from benchmarks.common import arguments, hardware, print_table
from cqa_runtime.bot.report import make_report
from cqa_runtime.bot.report_text import as_text
from cqa_runtime.sites.client import SiteError
from tests.standins.base import Fault, Killed
from tests.standins.community import Community, SimulatedClock
from tests.standins.discourse import Discourse
from tests.standins.worlds import Operator

WEEKLY_CAP, MOST_IDLE_REQUESTS, MOST_MEGABYTES = 3, 5, 500
FAILING_READS, FAILING_WRITES = 0.001, 0.03  # For each kind of fault.


def posts_in_order(path):
    """Each post as its time, its thread, and the answer or None."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        threads = list(map(json.loads, lines))
    posts = []
    for thread in threads:
        asked = datetime.fromisoformat(thread["created"])
        posts.append((asked, thread, None))
        posts += [(max(datetime.fromisoformat(a["created"]), asked), thread, a) for a in thread.get("answers", [])]
    return sorted(posts, key=itemgetter(0))


class Forum:
    """Lets the posts appear as the clock passes them. Nobody reacts to the bot."""

    def __init__(self, posts, clock):
        self.community, self._coming, self._threads = Community(clock), posts[::-1], {}

    def catch_up(self):
        while self._coming and self._coming[-1][0] <= self.community.clock.now():
            at, line, answer = self._coming.pop()
            if answer is None:
                asker = f"member{line.get('asker')}"
                self._threads[line["id"]] = self.community.ask(asker, line["title"], line.get("body", ""), at=at)
            else:
                marks = {"likes": int(answer.get("votes", 0)), "accepted": answer.get("accepted", False)}
                self.community.reply(self._threads[line["id"]], f"member{answer['user']}", answer["text"], at, **marks)


def add_faults(site):
    chance = random.Random(0)

    def sometimes(request):
        return chance.random() < (FAILING_WRITES if site.is_write(request) else FAILING_READS)

    kinds = [("429", False), ("502", False), ("502", True), ("timeout", True), ("kill", False), ("kill", True)]
    site.faults = [Fault(kind, sometimes, acts, times=10**9) for kind, acts in kinds]
    return lambda: sum(10**9 - fault.times for fault in site.faults)


def replay(operator, forum, site, end, every):
    """Returns the number of requests of each idle poll, and the numbers of polls and faults."""
    bot, idle, polls = operator.bot(), [], 0
    forum.catch_up()
    bot.poll()
    faults_so_far, settled = add_faults(site), None
    while operator.clock.now() < end:
        operator.clock.advance(seconds=every.total_seconds())
        forum.catch_up()
        site.requests.clear()
        before, polls = (forum.community.version, faults_so_far()), polls + 1
        try:
            poll = bot.poll()
        except (Killed, SiteError):
            bot.__exit__()
            bot, settled = operator.bot(), None
            continue
        after = forum.community.version, faults_so_far()
        if settled == before == after and not (poll.sent or poll.with_nobody):
            idle.append(len(site.requests))
        settled = before if before == after else None
    bot.__exit__()
    return idle, polls, faults_so_far()


def audit(site):
    """From the forum's posts alone: the asks, the double ones, the busiest week, and the share who went on to reply."""
    times, pairs, replied = defaultdict(list), Counter(), 0
    for post in site.community.bot_posts():
        for handle in site.notified(post):
            times[handle].append(post.created)
            pairs[post.thread.number, handle] += 1
            replied += any(other.author.handle == handle for other in post.thread.posts)
    weeks = (sum(at <= other < at + timedelta(days=7) for other in each) for each in times.values() for at in each)
    return pairs.total(), pairs.total() - len(pairs), max(weeks, default=0), replied / max(pairs.total(), 1)


def megabytes(who):
    return round(resource.getrusage(who).ru_maxrss / 1024)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--minutes", type=int, default=60, help="between polls")
    parser.add_argument("--retrain", default="200d")
    parser.add_argument("--pretrained", default="none", help="auto, the bot's own default, takes far longer to train")
    options = parser.parse_args()
    posts = posts_in_order(options.data / "urho3d.jsonl.gz")
    end = posts[-1][0]
    clock = SimulatedClock(end - timedelta(days=options.days))
    forum = Forum(posts, clock)
    del posts
    site = Discourse(forum.community)
    site.is_cooked = True
    home = options.work / "bot"
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    operator = Operator(home, "discourse", site.url, clock, httpx.MockTransport(site))
    operator.configure(holdout=0.2, weekly_cap=WEEKLY_CAP)
    with (home / "bot.toml").open("a") as settings:
        settings.write(f'[run]\nretrain = "{options.retrain}"\ntraining.pretrained = "{options.pretrained}"\n')

    started = time.perf_counter()
    idle, polls, faults = replay(operator, forum, site, end, timedelta(minutes=options.minutes))
    seconds = time.perf_counter() - started
    asks, doubles, busiest, replied = audit(site)
    limited = [
        ("double asks", doubles, 0),
        ("most asks of one person in seven days", busiest, WEEKLY_CAP),
        ("most requests in an idle poll", max(idle), MOST_IDLE_REQUESTS),
        ("peak MB, the stand-in included", megabytes(resource.RUSAGE_SELF), MOST_MEGABYTES),
    ]
    others = [
        ("peak MB of training's own process", megabytes(resource.RUSAGE_CHILDREN), ""),
        ("polls, and idle ones", f"{polls:,}, {len(idle):,}", ""),
        ("faults injected", faults, ""),
        ("asks", asks, ""),
        ("asks of someone who did go on to reply", f"{replied:.0%}", ""),
        ("seconds", round(seconds), ""),
    ]
    print_table(f"urho3d's last {options.days} days, on {hardware()}", ["", "Measured", "Limit"], limited + others)
    print(f"\n{as_text(make_report(operator.settings(), clock.now()))}")
    sys.exit(not asks or any(measured > limit for _, measured, limit in limited))


if __name__ == "__main__":
    main()
