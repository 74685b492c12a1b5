"""Routes questions under caps. One that comes again keeps its people, and only new people count as asked."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import date

import numpy as np
from msgspec import structs
from xxhash import xxh3_64_hexdigest

from cqa_runtime.live.assignment import NO_OFFERS, Offers, assign, assign_in_turn
from cqa_runtime.live.ledger import Entries, Ledger
from cqa_runtime.live.policy import Policy
from cqa_runtime.live.rankings import Rankings
from cqa_runtime.live.room import Room
from cqa_runtime.live.roster import Roster
from cqa_runtime.live.rules import Rules
from cqa_runtime.posts.people import plainest
from cqa_runtime.posts.threads import Thread, thread_key
from cqa_runtime.routing.results import Routing
from cqa_runtime.routing.router import Numbered, Router

Asked = dict[str, set[int]]  # For a question's key, the numbers of the people who have been asked it.


class Caps:
    def __init__(self, router: Router, rules: Rules, ledger: Ledger) -> None:
        self._router, self._rules, self._roster, self._ledger = router, rules, rules.roster, ledger

    def apply_to(self, policy: Policy) -> bool:
        return policy.cap is not None or bool(self._roster.batch_caps) or self._needs_ledger(policy)

    def route(self, batch: Sequence[Numbered], policy: Policy, day: date, in_turn: bool) -> list[Routing]:
        """`in_turn` treats each question as a batch of its own."""
        barred = self._rules.barred(day, policy.group)
        keys = _keys([question for _, question in batch], self._roster)
        rounds, twins = _rounds(keys, batch)
        results: dict[int, Routing] = {}
        with self._ledger.held(day, not policy.preview) if self._needs_ledger(policy) else nullcontext() as entries:
            asked = self._asked_before(entries, keys, batch, policy) if entries else {}
            room = Room(self._roster, entries, policy, day, in_turn)
            for rows in rounds:
                rankings = Rankings(self._router, self._rules, [batch[row] for row in rows], barred, policy)
                kept, new = _share(rankings, [asked.get(keys[row]) for row in rows], room, policy.top_k, in_turn)
                results.update(zip(rows, rankings.routings(Offers.joined([kept, new])), strict=True))
                asks = list(zip((keys[rows[at]] for at in new.questions.tolist()), new.people.tolist(), strict=True))
                if entries and asks and not policy.preview:
                    entries.record((key, self._roster.ids[person]) for key, person in asks)
                if rows is not rounds[-1]:
                    for key, person in asks:
                        asked.setdefault(key, set()).add(person)
        for row, twin in twins.items():
            number, question = batch[row]
            results[row] = structs.replace(results[twin], id=question.id or str(number))
        return [results[row] for row in range(len(batch))]

    def _needs_ledger(self, policy: Policy) -> bool:
        has_own_caps = bool(self._roster.daily_caps or self._roster.weekly_caps)
        return has_own_caps or policy.daily_cap is not None or policy.weekly_cap is not None

    def _asked_before(self, entries: Entries, keys: list[str], batch: Sequence[Numbered], policy: Policy) -> Asked:
        """Also finds a question under the keys it may have had earlier, and moves it to its present one."""
        present = {key: key for key in keys}
        for key, (_, question) in zip(keys, batch, strict=True):
            for former in _former_keys(question):
                present.setdefault(former, key)
        found = entries.asked_about(present)
        if not found:
            return {}
        if not policy.preview:
            entries.rename((key, present[key]) for key in found if present[key] != key)
        numbers = self._roster.numbers_meant(user for users in found.values() for user in users)
        asked: Asked = {}
        for key, users in found.items():
            asked.setdefault(present[key], set()).update(number for user in users for number in numbers[user])
        return asked


def _share(
    rankings: Rankings, earlier: list[set[int] | None], room: Room, top_k: int, in_turn: bool
) -> tuple[Offers, Offers]:
    """The people that questions keep from `earlier`, and the new ones who fill their other places."""
    wants, kept = np.full(len(earlier), min(top_k, room.people)), NO_OFFERS
    if any(earlier):
        kept = rankings.among(earlier).best(wants)
        wants -= kept.per_question(len(wants))
        room.spend_in_batch(kept.people)
    share = assign_in_turn if in_turn or len(earlier) == 1 else assign
    new = share(wants, room.left(), rankings.offer, kept)
    room.spend(new.people)
    return kept, new


def _keys(questions: Sequence[Thread], roster: Roster) -> list[str]:
    askers = list({question.asker for question in questions if question.asker})
    ids = {asker: found[0] for asker, found in zip(askers, roster.ids_meant(askers), strict=True) if len(found) == 1}
    return [_key(question, ids.get(question.asker or "", question.asker)) for question in questions]


def _key(question: Thread, asker: str | None) -> str:
    """An id alone does not tell questions apart, since files that number their rows all start at 1."""
    asker = asker and plainest(asker)
    created = None if question.id else question.created
    content = f"{asker}\0{created}\0{(question.title or '').strip()}\0{(question.body or '').strip()}"
    return f"{question.id or ''}#{xxh3_64_hexdigest(content.encode(errors='replace'))}"


def _former_keys(question: Thread) -> list[str]:
    """Its key in a ledger of cqa 0.1.0, and its key from before the model knew its asker."""
    released = question.id or thread_key(structs.replace(question, title=f"{question.title}\n{question.body}"))
    return [released, _key(question, question.asker)] if question.asker else [released]


def _rounds(keys: list[str], batch: Sequence[Numbered]) -> tuple[list[list[int]], dict[int, int]]:
    """The rows to route together, with no key twice in a round, and for each exact repeat the row that it repeats."""
    if len(set(keys)) == len(keys):
        return [list(range(len(keys)))], {}
    rounds: list[list[int]] = []
    twins: dict[int, int] = {}
    firsts: dict[object, int] = {}
    times_seen: Counter[str] = Counter()
    for row, (key, (_, question)) in enumerate(zip(keys, batch, strict=True)):
        first = firsts.setdefault((key, str(question.exclude), str(question.candidates)), row)
        if first != row:
            twins[row] = first
            continue
        if times_seen[key] == len(rounds):
            rounds.append([])
        rounds[times_seen[key]].append(row)
        times_seen[key] += 1
    return rounds, twins
