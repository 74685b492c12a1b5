"""Shares a batch of questions among people so that the total score is highest under their caps."""

from collections.abc import Callable, Iterable
from itertools import islice, pairwise
from typing import NamedTuple, Self

import numpy as np

from cqa_runtime.support.columns import runs, starts_of
from cqa_runtime.support.console import log

_FIRST_SPARE, _SPARE_IN_TURN = 60, 12
_MOST_OFFERS = 2_000_000
# How far a pick may fall short of the best: roughly, one part in so many of the scores' range, and in the end.
_ROUGH_STEPS, _FINE_STEP = 200, 1e-6
_BELOW_LAST = 1e-5


class Offers(NamedTuple):
    """Who could take which question. Questions ascend, and each one's best offer comes first."""

    questions: np.ndarray
    people: np.ndarray
    scores: np.ndarray

    def only(self, kept: np.ndarray) -> Self:
        return type(self)(*(column[kept] for column in self))

    def per_question(self, questions: int) -> np.ndarray:
        return np.diff(np.searchsorted(self.questions, np.arange(questions + 1)))

    def per_person(self, people: int) -> np.ndarray:
        return np.bincount(self.people, minlength=people)

    def places(self) -> np.ndarray:
        """Each offer's place in its question's list, from 0."""
        sizes = np.bincount(self.questions)
        return np.arange(len(self.questions)) - np.repeat(sizes.cumsum() - sizes, sizes)

    def best(self, wants: np.ndarray) -> Self:
        """The first wants[question] offers of each list."""
        sizes = self.per_question(len(wants))
        return self.only(runs(starts_of(sizes)[:-1], np.minimum(sizes, wants)))

    @staticmethod
    def joined(parts: Iterable["Offers"]) -> "Offers":
        """Within a question, the offers of an earlier part come first."""
        filled = [part for part in parts if len(part.questions)]
        if len(filled) < 2:
            return filled[0] if filled else NO_OFFERS
        offers = Offers(*map(np.concatenate, zip(*filled, strict=True)))
        in_order = all(first.questions[-1] <= second.questions[0] for first, second in pairwise(filled))
        return offers if in_order else offers.only(offers.questions.argsort(kind="stable"))


NO_OFFERS = Offers(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))

# Takes ascending questions, a depth, and a flag for each person who is full. Gives each question's best people,
# at least as many as the depth unless there are no more.
Offer = Callable[[np.ndarray, int, np.ndarray], Offers]


def assign(wants: np.ndarray, room: np.ndarray, offer: Offer, kept: Offers = NO_OFFERS) -> Offers:
    """Fill as many of each question's `wants` as people's `room` allows, and among such choices take the best.

    The `kept` pairs were picked earlier, and are not picked again. If proving the best would need too many offers,
    the picks so far stand, and another round shares the open places among those who still have room.
    """
    room, picks = room.copy(), NO_OFFERS
    while wants.any():
        is_first = not len(picks.questions)
        chosen, unsettled = _Round(wants, room, offer, Offers.joined([kept, picks])).solve(prove=is_first)
        if is_first and unsettled.any():
            log.warning("The caps are so tight for this batch that its total score may fall short of the highest.")
        picks = Offers.joined([picks, chosen])
        wants = np.where(unsettled, wants - chosen.per_question(len(wants)), 0)
        room -= chosen.per_person(len(room))
    return picks


def assign_in_turn(wants: np.ndarray, room: np.ndarray, offer: Offer, kept: Offers = NO_OFFERS) -> Offers:
    """First come, first served: each question takes its best people among those who still have room."""
    room, picks = room.copy(), []
    rows = np.flatnonzero(wants)
    while len(rows):
        depth = min(int(wants.sum()), int(wants.max()) + _SPARE_IN_TURN)
        offers = _new_offers(offer, rows, depth, room, kept)
        people, taken = offers.people.tolist(), []
        starts, ends = (np.searchsorted(offers.questions, rows, side).tolist() for side in ("left", "right"))
        for want, start, end in zip(wants[rows].tolist(), starts, ends, strict=True):
            chosen = list(islice((entry for entry in range(start, end) if room[people[entry]]), want))
            if len(chosen) < want and end - start >= depth:
                break
            for entry in chosen:
                room[people[entry]] -= 1
            taken += chosen
            rows = rows[1:]
        picks.append(offers.only(np.array(taken, np.int64)))
    return Offers.joined(picks)


class _Round:
    """Starts with short lists, and deepens those that turn out too short.

    An open place is valued at the score of the last person on its list, which nobody further down can beat.
    So if the best choice leaves no place open on a list that was cut short, longer lists cannot improve it.
    """

    def __init__(self, wants: np.ndarray, room: np.ndarray, offer: Offer, picked: Offers) -> None:
        self._wants, self._room, self._offer, self._picked = wants, room, offer, picked
        self._offers = NO_OFFERS
        self._cut_short = np.zeros(len(wants), bool)

    def solve(self, prove: bool) -> tuple[Offers, np.ndarray]:
        """The picks, and a flag for each question that has a place open which a longer list might fill.

        Without `prove`, lists stay short and the auction stays rough.
        """
        most_wanted = int(self._wants.max())
        # A list this long holds someone who has room whatever the other questions take.
        enough = most_wanted + self._most_filled() + 1
        self._offers = self._listed(np.flatnonzero(self._wants), min(most_wanted + _FIRST_SPARE, enough))
        favourites = self._offers.best(self._wants)
        if (favourites.per_person(len(self._room)) <= self._room).all():
            return favourites, self._unsettled(favourites)
        while True:
            solve = self._auction()
            held = solve(max(float(np.ptp(self._offers.scores)) / _ROUGH_STEPS, _FINE_STEP))
            if prove and not self._unsettled(self._offers.only(held)).any():
                held = solve(_FINE_STEP)
            chosen = self._offers.only(held)
            unsettled = self._unsettled(chosen)
            if not (prove and unsettled.any()):
                return chosen, unsettled
            lacking = self._lacking_spare_people(held)
            if len(held) + np.count_nonzero(lacking) * enough > _MOST_OFFERS:
                return chosen, unsettled
            others = self._offers.only(~lacking[self._offers.questions])
            self._offers = Offers.joined([others, self._listed(np.flatnonzero(lacking), enough)])

    def _most_filled(self) -> int:
        """How many people the open places could fill at most."""
        fillable = self._room[(self._room > 0) & (self._room < np.count_nonzero(self._wants))]
        return int(np.searchsorted(np.sort(fillable).cumsum(), self._wants.sum(), side="right"))

    def _listed(self, rows: np.ndarray, depth: int) -> Offers:
        offers = _new_offers(self._offer, rows, depth, self._room, self._picked)
        self._cut_short[rows] = offers.per_question(len(self._wants))[rows] >= depth
        return offers

    def _unsettled(self, chosen: Offers) -> np.ndarray:
        return self._cut_short & (chosen.per_question(len(self._wants)) < self._wants)

    def _auction(self) -> Callable[[float], np.ndarray]:
        from cqa_runtime.live.auction import Auction

        questions, people, scores = self._offers
        sizes = self._offers.per_question(len(self._wants))
        last_scores = scores[sizes.cumsum() - 1].astype(np.float64)
        # Filling one more place moves at most one pick a question, and must be worth whatever that costs.
        left_empty = float(scores.min()) - (float(np.ptp(scores)) + 1) * np.count_nonzero(self._wants)
        left_open = np.where(self._cut_short, last_scores - _BELOW_LAST, left_empty)
        return Auction(questions, people, scores - np.repeat(left_open, sizes), self._wants, self._room).solve

    def _lacking_spare_people(self, held: np.ndarray) -> np.ndarray:
        """Flags the questions whose lists were cut short, and hold nobody who was passed over and still has room."""
        has_room = self._offers.only(held).per_person(len(self._room)) < self._room
        lacking = self._cut_short.copy()
        lacking[self._offers.questions[~held & has_room[self._offers.people]]] = False
        return lacking


def _new_offers(offer: Offer, rows: np.ndarray, depth: int, room: np.ndarray, picked: Offers) -> Offers:
    """Without the pairs that are picked already. A list shorter than the depth is still a whole one."""
    picked = picked.only(room[picked.people] > 0)
    if not len(picked.questions):
        return offer(rows, depth, room == 0)
    offers = offer(rows, depth + int(np.bincount(picked.questions).max()), room == 0)
    return offers.only(~is_among(offers, picked))


def is_among(offers: Offers, others: Offers) -> np.ndarray:
    """Which offers pair a question and a person that one of the others pairs too."""
    found = np.isin(offers.people, others.people)
    pairs = np.sort(others.questions << 32 | others.people)
    suspects = offers.questions[found] << 32 | offers.people[found]
    found[found] = pairs.take(np.searchsorted(pairs, suspects), mode="clip") == suspects
    return found
