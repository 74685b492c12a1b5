"""Everyone as they stood on one morning. Training, updates and back-tests all read people through this."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.counting import EventKeys, Spans, count_keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.store.model import PastAnswers
from cqa_runtime.support.columns import ABSENT, runs, starts_of

COUNT_HALF_LIVES = (5.0, 40.0, 300.0)
# A person's counts are blended with this many answers' worth of the community's habits.
PRIOR_ANSWERS = 20.0
_CONTACT_HALF_LIFE = 120.0
MOST_HALVINGS = 60  # No weight fades to zero, so all half-lives count the same (key, person) pairs.


class Counts(NamedTuple):
    """For each key, the people who answered it: `users[starts[key]:starts[key + 1]]`, ascending."""

    starts: np.ndarray
    users: np.ndarray
    values: np.ndarray  # [entry, half-life] log(1 + faded count / what chance would give)


class Morning:
    """`people` are the candidates: rows of `events.users` with an answer before `day`. Results follow them.

    `known` are the events before that day, and `thread`, `time` and `age` have an entry for each. Person i's are
    those from `bounds[i]` up to `bounds[i + 1]`.
    """

    def __init__(self, events: Events, day: float) -> None:
        self.events, self.day = events, day
        self.known = np.flatnonzero(events.time < day)
        user = events.user[self.known]
        firsts = np.flatnonzero(np.diff(user, prepend=-1))
        self.bounds, self.people = np.append(firsts, len(user)), user[firsts]
        self.thread, self.time = events.thread[self.known], events.time[self.known]
        self.age = (day - self.time).astype(np.float32) * events.dated
        self._faded: dict[float, np.ndarray] = {}

    def faded(self, half_life: float) -> np.ndarray:
        """[known event] what is left of its weight."""
        if half_life not in self._faded:
            halvings = np.minimum(self.age * np.float32(1 / half_life), MOST_HALVINGS)
            self._faded[half_life] = np.exp2(-halvings)
        return self._faded[half_life]

    def drop_fadings(self) -> None:
        """Free the memory of those that have been worked out so far."""
        self._faded.clear()

    def total(self, per_event: np.ndarray) -> np.ndarray:
        """[person] the sum over their known events."""
        return np.add.reduceat(per_event, self.bounds[:-1], dtype=np.float32)

    def volumes(self) -> np.ndarray:
        """[person, half-life] the value in `counts` that someone with no preferences would have."""
        totals = np.stack([self.total(self.faded(life)) for life in COUNT_HALF_LIVES], axis=1)
        return np.log1p(totals / np.float32(PRIOR_ANSWERS))

    def latest_answers(self, count: int) -> np.ndarray:
        """[person, place] the ages of their latest answers, youngest first. Infinity where they have fewer."""
        events = self.bounds[1:, None] - 1 - np.arange(count)
        return np.where(events >= self.bounds[:-1, None], self.age[events.clip(0)], np.float32(np.inf))

    def past_answers(self, most: int) -> PastAnswers:
        """At most that many of each person's latest."""
        sizes = np.diff(self.bounds).clip(max=most)
        places = runs(self.bounds[1:] - sizes, sizes)
        events, chosen = self.events, self.known[places]
        return PastAnswers(
            starts=starts_of(sizes),
            threads=self.thread[places],
            times=(self.time[places] - self.day) * events.dated,
            delays=events.delay[chosen],
            is_first=events.is_first[chosen],
            rows=events.answer[chosen] if events.reading.answer_dimensions else None,
        )

    def counts(
        self, shares: np.ndarray, people: np.ndarray, wanted: np.ndarray | None = None, threads: int = 1
    ) -> Counts:
        """Counts of `people` (places in `self.people`, numbered as given) for all keys, or for those wanted.

        `shares` holds, for every key but the askers', the share of all answers that had it.
        """
        wanted = np.arange(self.events.key_count) if wanted is None else wanted
        columns = np.full(self.events.key_count, -1, np.int32)
        columns[wanted] = np.arange(len(wanted))
        fading = np.stack([self.faded(life) for life in COUNT_HALF_LIVES], axis=1)
        spans = Spans(self.bounds[people], self.bounds[people + 1])
        starts, users, values = count_keys(spans, self._event_keys(), fading, columns, len(wanted), threads)
        # One answer to an asker is as much as chance would give.
        chance = np.append(shares * np.float32(PRIOR_ANSWERS), np.float32(1))[wanted.clip(max=len(shares))]
        values /= np.repeat(chance, np.diff(starts))[:, None]
        return Counts(starts, users, np.log1p(values, out=values))

    def contacts(self, askers: np.ndarray) -> sparse.csr_array:
        """[asker, person] log(1 + faded answers to that asker's questions). An asker of ABSENT has none."""
        distinct, rows = np.unique(askers, return_inverse=True)
        places = np.full(len(self.events.asker_user), -1, np.int32)
        places[distinct] = np.arange(len(distinct))
        places[ABSENT] = -1
        helped = places[self.events.asker[self.thread]]
        chosen = np.flatnonzero(helped >= 0)
        helpers = np.searchsorted(self.bounds, chosen, "right") - 1
        weights = self.faded(_CONTACT_HALF_LIFE)[chosen]
        counts = sparse.csr_array((weights, (helped[chosen], helpers)), (len(distinct), len(self.people)))
        return counts.log1p()[rows]

    def experience(self) -> np.ndarray:
        """The class that each of the history's people has this morning, as an asker."""
        events = self.events
        askers = events.asker[(events.asked < self.day) & (events.asker != ABSENT)]
        asked = np.bincount(askers, minlength=len(events.history.people))
        experience: np.ndarray = keys.experience_of(asked, np.isin(events.asker_user[:-1], self.people))
        return experience

    def _event_keys(self) -> EventKeys:
        events, spreads = self.events, self.events.layout.spreads()
        neighbours = int(np.count_nonzero(spreads, axis=1).max(initial=0))
        heaviest = np.argsort(-spreads, axis=1, kind="stable")[:, :neighbours]
        weights = np.take_along_axis(spreads, heaviest, axis=1)
        return EventKeys(
            thread=self.thread,
            term_starts=events.term_starts,
            flagged_terms=events.flagged_terms,
            context=events.answer_context[self.known],
            spread_keys=np.where(weights > 0, events.term_count + heaviest, keys.NO_KEY),
            spread_weights=weights,
            themes=events.near_themes,
            answer_themes=keys.NearThemes(*(np.take(part, self.known, axis=0) for part in events.answer_themes)),
            first_theme_key=events.first_theme_key,
            asker=events.asker,
            first_asker_key=events.first_asker_key,
        )
