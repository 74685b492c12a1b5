"""Picks the heaviest set of (question, person) pairs in which nobody has more pairs than their limit.

This is an auction with a shrinking step, after Bertsekas. Every question and every person has a price, and a
pair's surplus is its weight less both prices. A set is the heaviest, to within one step a pair, once
- no held pair has a surplus below minus the step,
- no other pair has a surplus above zero, and
- whoever is under their limit has a price of zero.
Bidding keeps the first two true and makes the third true of the side that bids. So the questions bid, then the people.
"""

from typing import NamedTuple

import numpy as np

from cqa_runtime.backends.cpu.simd import inlined, kernel

_SHRINK = 8
_STEPS_BACK = 1.5


class _Side(NamedTuple):
    """The questions, or the people."""

    member: np.ndarray  # [pair] who of this side is in it
    starts: np.ndarray  # [member] where their pairs begin in `pairs`
    pairs: np.ndarray
    limit: np.ndarray  # [member]
    load: np.ndarray  # [member] how many pairs they hold
    price: np.ndarray  # [member]


class _Bids(NamedTuple):
    """For each seller, a heap of the pairs they hold, lowest bid first, in their own stretch of these arrays."""

    amount: np.ndarray
    pair: np.ndarray


class Auction:
    """Pair i joins questions[i] and people[i]. Weights and the limits, `wants` and `room`, are positive."""

    def __init__(
        self, questions: np.ndarray, people: np.ndarray, weights: np.ndarray, wants: np.ndarray, room: np.ndarray
    ) -> None:
        self._questions, self._people = _side(questions, wants), _side(people, room)
        self._weights = weights.astype(np.float64)
        self._held = np.zeros(len(weights), bool)
        self._bids = _Bids(np.empty(len(weights)), np.empty(len(weights), np.int32))
        self._step = float(self._weights.max())

    def solve(self, step: float) -> np.ndarray:
        """Which pairs are held. A later call with a smaller step starts from the prices found so far."""
        while True:
            # Prices may have overshot by about a step, and it costs far less to raise one than to lower it.
            self._people.price[:] = np.maximum(self._people.price - _STEPS_BACK * self._step, 0)
            self._step = max(self._step / _SHRINK, step)
            self._held[:], self._questions.load[:], self._people.load[:] = False, 0, 0
            self._questions.price[:] = np.inf
            for buyers, sellers in ((self._questions, self._people), (self._people, self._questions)):
                _bid(buyers, sellers, self._weights, self._held, self._bids, self._step)
            if self._step == step:
                return self._held.copy()


def _side(member: np.ndarray, limit: np.ndarray) -> _Side:
    member, count = member.astype(np.int32), len(limit)
    starts = np.concatenate([[0], np.bincount(member, minlength=count).cumsum()])
    pairs = _grouped(member, starts)
    return _Side(member, starts, pairs, limit.astype(np.int64), np.zeros(count, np.int64), np.zeros(count))


@kernel
def _grouped(member: np.ndarray, starts: np.ndarray) -> np.ndarray:
    pairs, ends = np.empty(len(member), np.int32), starts.copy()
    for pair in range(len(member)):
        pairs[ends[member[pair]]] = pair
        ends[member[pair]] += 1
    return pairs


@kernel
def _bid(buyers: _Side, sellers: _Side, weights: np.ndarray, held: np.ndarray, bids: _Bids, step: float) -> None:
    """Buyers bid until each is at their limit or has a price of zero."""
    sellers.load[:] = 0
    for pair in range(len(held)):
        if held[pair]:
            _add_bid(sellers, bids, pair, weights[pair] - buyers.price[buyers.member[pair]] + step)
    # A ring of the buyers who may have a place open.
    count = len(buyers.limit)
    waiting, is_waiting = np.arange(count), np.ones(count, np.bool_)
    turn, end = 0, count
    while turn < end:
        buyer = waiting[turn % count]
        turn += 1
        while buyers.load[buyer] < buyers.limit[buyer] and buyers.price[buyer] > 0:
            pair, buyers.price[buyer] = _best_pair(buyers, sellers, weights, held, buyer)
            if pair < 0:
                break
            held[pair] = True
            buyers.load[buyer] += 1
            lost = _place_bid(buyers, sellers, weights, bids, pair, step)
            if lost >= 0:
                outbid = buyers.member[lost]
                held[lost] = False
                buyers.load[outbid] -= 1
                if not is_waiting[outbid]:
                    is_waiting[outbid], waiting[end % count] = True, outbid
                    end += 1
        is_waiting[buyer] = False


@inlined
def _best_pair(buyers: _Side, sellers: _Side, weights: np.ndarray, held: np.ndarray, buyer: int) -> tuple[int, float]:
    """The free pair that gains the buyer most, or -1 if none gains anything, and the gain of the runner-up."""
    best, most, runner_up = -1, 0.0, 0.0
    for entry in range(buyers.starts[buyer], buyers.starts[buyer + 1]):
        pair = buyers.pairs[entry]
        gain = weights[pair] - sellers.price[sellers.member[pair]]
        if gain > runner_up and not held[pair]:
            if gain > most:
                best, most, runner_up = pair, gain, most
            else:
                runner_up = gain
    return best, runner_up


@inlined
def _place_bid(buyers: _Side, sellers: _Side, weights: np.ndarray, bids: _Bids, pair: int, step: float) -> int:
    """Returns the pair that the seller gives up, which may be the new one, or -1 if they had room."""
    seller, amount = sellers.member[pair], weights[pair] - buyers.price[buyers.member[pair]] + step
    first, size, lost = sellers.starts[seller], sellers.load[seller], -1
    if size < sellers.limit[seller]:
        _add_bid(sellers, bids, pair, amount)
    else:
        # A bid rises when its buyer's price falls, but the heap learns of that only when the bid comes first.
        while True:
            lowest = bids.pair[first]
            current = weights[lowest] - buyers.price[buyers.member[lowest]] + step
            if current <= bids.amount[first]:
                break
            _replace_lowest(bids, first, size, lowest, current)
        lost = pair
        if amount > bids.amount[first]:
            lost = bids.pair[first]
            _replace_lowest(bids, first, size, pair, amount)
    if sellers.load[seller] == sellers.limit[seller]:
        sellers.price[seller] = max(sellers.price[seller], bids.amount[first])
    return lost


@inlined
def _add_bid(sellers: _Side, bids: _Bids, pair: int, amount: float) -> None:
    seller = sellers.member[pair]
    first, place = sellers.starts[seller], sellers.load[seller]
    sellers.load[seller] += 1
    while place and bids.amount[first + (place - 1) // 2] > amount:
        parent = (place - 1) // 2
        bids.amount[first + place], bids.pair[first + place] = bids.amount[first + parent], bids.pair[first + parent]
        place = parent
    bids.amount[first + place], bids.pair[first + place] = amount, pair


@inlined
def _replace_lowest(bids: _Bids, first: int, size: int, pair: int, amount: float) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and bids.amount[first + child + 1] < bids.amount[first + child]:
            child += 1
        if bids.amount[first + child] >= amount:
            break
        bids.amount[first + place], bids.pair[first + place] = bids.amount[first + child], bids.pair[first + child]
        place = child
    bids.amount[first + place], bids.pair[first + place] = amount, pair
