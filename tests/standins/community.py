"""A community in no platform's terms, and the clock that it lives by."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count

from cqa_runtime.sites.client import Clock

BOT = "cqa"


class SimulatedClock(Clock):
    def __init__(self, moment):
        self.moment, self.slept = moment, []

    def now(self):
        return self.moment

    def sleep(self, seconds):
        self.slept.append(seconds)
        self.advance(seconds=seconds)

    def advance(self, **length):
        self.moment += timedelta(**length)


@dataclass
class Person:
    number: int
    handle: str
    away: bool = False
    guest: bool = False


@dataclass
class Place:
    """A category, label or channel."""

    number: int
    name: str
    readers: set | None = None  # The handles of those who can see it, if it is private.
    absent: set = field(default_factory=set)  # Those who have left a public channel.


@dataclass(eq=False)
class Post:
    number: int
    thread: "Thread" = field(repr=False)
    author: Person
    text: str
    created: datetime
    edited: datetime
    likes: int = 0
    accepted: bool = False
    hidden: bool = False
    metadata: dict | None = None
    parent: "Post | None" = None  # In a discussion, the comment that this replies to.


@dataclass(eq=False)
class Thread:
    number: int
    title: str
    place: Place | None  # None for a private exchange.
    posts: list = field(default_factory=list)
    closed: bool = False
    assignees: list = field(default_factory=list)
    recipient: Person | None = None
    external_id: str | None = None
    touched: datetime | None = None  # When the thread itself last changed.
    fixer: Person | None = None

    @property
    def bumped(self):
        return self.posts[-1].created


class Community:
    def __init__(self, clock):
        self.clock, self.people, self.places, self.threads, self.posts = clock, {}, {}, {}, []
        self.version = 0  # Goes up with every change, so that listings can be cached.
        self._thread_numbers, self._post_numbers = count(1), count(1001)
        self.person(BOT)

    def person(self, handle):
        if handle not in self.people:
            self.people[handle] = Person(len(self.people) + 11, handle)
        return self.people[handle]

    def place(self, name, readers=None):
        if name not in self.places:
            self.places[name] = Place(len(self.places) + 5, name, readers and {BOT, *readers})
        return self.places[name]

    def ask(self, author, title, body="Any ideas?", place="support", at=None):
        thread = Thread(next(self._thread_numbers), title, place and self.place(place))
        self.threads[thread.number] = thread
        self.reply(thread, author, body, at)
        return thread

    def write_privately(self, author, recipient, text):
        thread = self.ask(author, "A private message", text, place=None)
        thread.recipient = self.person(recipient)
        return thread

    def reply(self, thread, author, text, at=None, **details):
        number = next(self._post_numbers)
        # Slack names a message by its time, so no two may share one.
        at = (at or self.clock.now()).replace(microsecond=number % 1000 * 1000)
        post = Post(number, thread, self.person(author), text, at, at, **details)
        thread.posts.append(post)
        self.posts.append(post)
        self._touch(thread, at)
        return post

    def edit(self, post, text):
        post.text, post.edited = text, self.clock.now()
        self.version += 1

    def change(self, thread, **fields):
        for name, value in fields.items():
            setattr(thread, name, value)
        self._touch(thread, self.clock.now())

    def delete(self, thing):
        if isinstance(thing, Thread):
            del self.threads[thing.number]
            self.posts = [post for post in self.posts if post.thread is not thing]
        else:
            thing.thread.posts.remove(thing)
            self.posts.remove(thing)
        self.version += 1

    def add_history(self, threads, shift=timedelta(), place="support"):
        """From the lines of a threads file."""
        for line in threads:
            asked = datetime.fromisoformat(line["created"]) + shift
            thread = self.ask(line["asker"], line["title"], line["body"], place, asked)
            for answer in line["answers"]:
                at = datetime.fromisoformat(answer["created"]) + shift
                self.reply(thread, answer["user"], answer["text"], at, likes=int(answer["votes"]))

    def bot_posts(self):
        return [post for post in self.posts if post.author.handle == BOT]

    def _touch(self, thread, at):
        thread.touched = max(at, thread.touched or at)
        self.version += 1
