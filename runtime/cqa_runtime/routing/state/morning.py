"""Everyone as they stood on one morning. Training, updates and back-tests all read people through this."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events

COUNT_HALF_LIVES = (5.0, 40.0, 300.0)
# A person's counts are blended with this many answers' worth of the community's habits.
PRIOR_ANSWERS = 20.0
_ACTIVITY_HALF_LIVES = (1.0, 3.0, 10.0, 30.0, 120.0, np.inf)
_TOPIC_HALF_LIFE = 240.0
_CONTACT_HALF_LIFE = 120.0
_TOPIC_SHRINKAGE = 2.0
_FRESH_DAYS = 2.0
_MOST_HALVINGS = 60  # No weight fades to zero, so all half-lives count the same (key, person) pairs.

FEATURE_GROUPS = {"activity": 10, "recency": 2, "pace": 4, "quality": 5, "asking": 2, "focus": 1}


class Counts(NamedTuple):
    """For each key, the people who answered it: `users[starts[key]:starts[key + 1]]`, ascending."""

    starts: np.ndarray
    users: np.ndarray
    values: np.ndarray  # [entry, half-life] log(1 + faded count / what chance would give)


class Morning:
    """`people` are the candidates: rows of `events.users` with an answer before `day`. Results follow them."""

    def __init__(self, events: Events, day: float) -> None:
        self.events, self.day = events, day
        self._known = np.flatnonzero(events.time < day)
        user = events.user[self._known]
        self._starts = np.flatnonzero(np.diff(user, prepend=-1))
        self._bounds = np.append(self._starts, len(user))
        self.people = user[self._starts]
        self._thread, self._time = events.thread[self._known], events.time[self._known]
        self._age = (day - self._time).astype(np.float32) * events.dated

    def topics(self) -> np.ndarray:
        """The faded mean of the encodings of the questions each has answered, shrunk towards zero."""
        weights = self._faded(_TOPIC_HALF_LIFE)
        weights /= np.repeat(self._sum(weights) + _TOPIC_SHRINKAGE, np.diff(self._bounds))
        answered = sparse.csr_array((weights, self._thread, self._bounds), (len(self.people), len(self.events.asked)))
        return answered @ self.events.encodings

    def features(self, topics: np.ndarray) -> np.ndarray:
        """[person, feature], in the order of FEATURE_GROUPS."""
        events, total = self.events, self._sum
        faded = {life: self._faded(life) for life in _ACTIVITY_HALF_LIVES}
        delay = (self._time - events.asked[self._thread]).astype(np.float32)
        new_day = np.diff(np.floor(self._time), prepend=-np.inf) != 0
        new_day[self._starts] = True
        activity = [*faded.values(), faded[10] * new_day, faded[120] * new_day]
        activity += [faded[life] * (delay < _FRESH_DAYS) for life in (3, 30)]
        rivals = np.bincount(self._thread)[self._thread].astype(np.float32)
        lately = total(faded[120]) + 1
        asked = np.flatnonzero(events.asked < self.day)
        askers = events.asker_user[events.asker[asked]] + 1
        fresh_asks = np.exp2((events.asked[asked] - self.day) * events.dated / 10)
        columns = [
            *(np.log(total(weights) + 0.05) for weights in activity),
            np.log(self._age[self._bounds[1:] - 1] + 0.1),
            np.log1p(self._age[self._starts]),
            *(total(faded[120] * habit) / lately for habit in (np.log(delay + 0.01), np.log(rivals), rivals == 1)),
            total(faded[120] * (delay < _FRESH_DAYS)) / lately,
            *self._quality(faded[30]),
            *(np.log1p(np.bincount(askers, w, len(events.users) + 1)[self.people + 1]) for w in (fresh_asks, None)),
            np.sqrt(np.einsum("ij,ij->i", topics, topics)),
        ]
        return np.stack(columns, axis=1, dtype=np.float32)

    def volumes(self) -> np.ndarray:
        """[person, half-life] the value in `counts` that someone with no preferences would have."""
        totals = np.stack([self._sum(self._faded(life)) for life in COUNT_HALF_LIVES], axis=1)
        return np.log1p(totals / np.float32(PRIOR_ANSWERS))

    def counts(self, shares: np.ndarray, people: np.ndarray, wanted: np.ndarray | None = None) -> Counts:
        """Counts of `people` (places in `self.people`, numbered as given) for all keys, or for those wanted.

        `shares` holds, for every key but the askers', the share of all answers that had it.
        """
        sizes = np.diff(self._bounds)[people]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        chosen = np.repeat(self._starts[people] - bounds[:-1], sizes) + np.arange(bounds[-1])
        by_event = self.events.keys[self._known[chosen]]
        chance = np.concatenate([shares * PRIOR_ANSWERS, np.ones(len(self.events.askers))], dtype=np.float32)
        if wanted is not None:
            by_event, chance = by_event[:, wanted], chance[wanted]
        # Within each key, events come out sorted by person, so a person's are adjacent.
        by_key = by_event.tocsc()
        owner = np.repeat(np.arange(len(people), dtype=np.int32), sizes)[by_key.indices]
        opens = np.diff(owner, prepend=-1) != 0
        opens[by_key.indptr[:-1][np.diff(by_key.indptr) > 0]] = True
        firsts = np.flatnonzero(opens)
        starts = np.searchsorted(firsts, by_key.indptr)
        sums = [
            np.add.reduceat(self._faded(life, chosen)[by_key.indices] * by_key.data, firsts)
            for life in COUNT_HALF_LIVES
        ]
        values = np.log1p(np.stack(sums, axis=1) / np.repeat(chance, np.diff(starts))[:, None])
        return Counts(starts, owner[firsts], values)

    def contacts(self, askers: np.ndarray) -> sparse.csr_array:
        """[asker, person] log(1 + faded answers to that asker's questions). An asker of -1 has none."""
        helped = self.events.asker[self._thread]
        chosen = np.flatnonzero((helped >= 0) & np.isin(helped, askers, kind="table"))
        distinct, rows = np.unique(askers, return_inverse=True)
        cells = np.searchsorted(distinct, helped[chosen]), np.searchsorted(self._starts, chosen, "right") - 1
        counts = sparse.csr_array((self._faded(_CONTACT_HALF_LIFE, chosen), cells), (len(distinct), len(self.people)))
        return counts.log1p()[rows]

    def experience(self) -> np.ndarray:
        """Each of `events.askers`' class this morning."""
        events = self.events
        asked = np.bincount(events.asker[events.asked < self.day] + 1, minlength=len(events.askers) + 1)[1:]
        experience: np.ndarray = keys.experience_of(asked, np.isin(events.asker_user[:-1], self.people))
        return experience

    def _quality(self, recent: np.ndarray) -> list[np.ndarray]:
        events, total = self.events, self._sum
        settled = (self._time + events.settle_days < self.day).astype(np.float32)
        won = settled * (events.beaten[self._known] >= self.day)
        usual = float(won.sum() / max(settled.sum(), 1))
        chance = 1 / np.bincount(self._thread, settled).astype(np.float32).clip(1)[self._thread]
        votes, judged = events.votes[self._known], total(settled) + 3
        return [
            (total(won) + 3 * usual) / judged,
            (total(won * recent) + 3 * usual) / (total(settled * recent) + 3),
            total(won - settled * chance) / (total(settled * (1 - chance)) + 3),
            total(settled * np.sign(votes) * np.log1p(np.abs(votes))) / judged,
            total(settled * events.accepted[self._known]) / judged,
        ]

    def _faded(self, half_life: float, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.exp2(np.maximum(self._age[chosen] * np.float32(-1 / half_life), -_MOST_HALVINGS))

    def _sum(self, per_event: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_event, self._starts, dtype=np.float32)
