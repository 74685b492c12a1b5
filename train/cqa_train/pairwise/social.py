"""Each person's text and whom they follow, and the network of questions, answers and users built on them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, convert

from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.text import DEFAULT_READING
from cqa_runtime.formats.values import to_list, to_text
from cqa_runtime.posts.threads import Thread, asked_at, helpful_answers
from cqa_runtime.support.errors import InputError
from cqa_runtime.text.tokeniser import answer_words, question_words
from cqa_train.pairwise.answer_task import all_answers
from cqa_train.vectors.walks import Graph


class _Profile(Struct):
    id: str
    text: str = ""
    follows: list[str] = []


class _Post(NamedTuple):
    moment: float
    words: list[str]


class Social:
    """From a users file if there is one. Otherwise, text is a person's posts and "follows" is who answered whom."""

    def __init__(self, threads: Sequence[Thread], users: str | None, limit: int) -> None:
        self._limit = limit
        self._posts: dict[str, list[_Post]] = defaultdict(list)
        self.follows: list[tuple[str, str]] = []
        self._order = {thread.id: float(place) for place, thread in enumerate(threads)}
        if users is not None:
            for profile in _read_profiles(Path(users)):
                self._posts[profile.id].append(_Post(-float("inf"), answer_words(profile.text, limit)))
                self.follows += [(profile.id, other) for other in profile.follows]
            return
        for thread in threads:
            asked = self.moment(thread)
            if thread.asker:
                self._posts[thread.asker].append(_Post(asked, question_words(thread, limit)))
                self.follows += [(answer.user or "", thread.asker) for answer in helpful_answers(thread)]
            for answer in thread.answers:
                if answer.user:
                    posted = max(answer.created.timestamp(), asked) if answer.created else asked
                    self._posts[answer.user].append(_Post(posted, answer_words(answer.text, limit)))
        for posts in self._posts.values():
            posts.sort(key=lambda post: post.moment)

    @property
    def authors(self) -> list[str]:
        return sorted(self._posts)

    def moment(self, thread: Thread) -> float:
        """Its time or, if it has none, its place in the file."""
        return asked.timestamp() if (asked := asked_at(thread)) else self._order[thread.id]

    def text(self, user: str | None, before: float = float("inf")) -> list[str]:
        """The latest posts first. No post of a thread is before that thread's `moment`."""
        posts = self._posts.get(user or "", [])
        count = bisect_left(posts, before, key=lambda post: post.moment)
        latest_first = (posts[place].words for place in reversed(range(count)))
        return list(islice(chain.from_iterable(latest_first), self._limit))


class Network:
    """Nodes are the questions, then their answers in order, then `users`."""

    def __init__(self, threads: Sequence[Thread], follows: Sequence[tuple[str, str]]) -> None:
        self.answers = [answer for thread in threads for answer in all_answers(thread)]
        self.answered = [node for node, thread in enumerate(threads) for _ in all_answers(thread)]  # Their questions.
        authors = [*(thread.asker for thread in threads), *(answer.user for answer in self.answers)]
        self.users = sorted({user for user in chain(authors, chain.from_iterable(follows)) if user})
        self.first_answer, self.first_user = len(threads), len(authors)
        nodes = {user: self.first_user + row for row, user in enumerate(self.users)}
        edges = chain(
            ((question, self.first_answer + row) for row, question in enumerate(self.answered)),
            ((post, nodes[user]) for post, user in enumerate(authors) if user),
            sorted((nodes[one], nodes[other]) for one, other in set(follows)),
        )
        self.graph = Graph(self.first_user + len(self.users), edges)


def _read_profiles(path: Path) -> Iterator[_Profile]:
    for line, record in read_json_values(path, DEFAULT_READING):
        try:
            given = {name.lower(): value for name, value in record.items() if value is not None}
            fields = {name: to_list(value) if name == "follows" else to_text(value) for name, value in given.items()}
            yield convert(fields, _Profile)
        except (ValueError, AttributeError) as error:
            raise InputError(path, line, f'expected {{"id", "text", "follows"}}: {error}') from None
