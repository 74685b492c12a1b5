"""Shares a batch of questions among people so that the total score is highest under their caps."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from cqa_runtime.routing.results import Expert
from cqa_runtime.support.console import log

# The best people, at most `depth`, for each of these questions, given who has already been picked.
Offer = Callable[[list[int], int, list[list[Expert]]], list[list[Expert]]]
# How many more questions a person may take, or None for any number.
Room = Callable[[str], int | None]

_FIRST_SPARE = 20
_MOST_OFFERS = 2_000_000
_COST_UNITS = 1e6


def assign(questions: int, k: int, offer: Offer, room: Room) -> list[list[Expert]]:
    """Up to k people per question: as many as the caps allow, and among such choices the highest total.

    It starts with short lists. A list is long enough once it holds someone who was passed over and still has
    room, since that person is at least as good as anyone further down. If the lists would outgrow the limit,
    the picks so far stand and the open places are shared among those who still have room.
    """
    picks: list[list[Expert]] = [[] for _ in range(questions)]
    waiting = list(range(questions))
    while waiting:
        taken = Counter(expert.user for experts in picks for expert in experts)
        wants = [k - len(picks[question]) for question in waiting]
        chosen, unsettled = _deepen(waiting, wants, picks, offer, _less(room, taken))
        for question, experts in zip(waiting, chosen, strict=True):
            picks[question] += experts
        if unsettled and not taken:
            log.warning("The caps are so tight for this batch that its total score may fall short of the highest.")
        waiting = [waiting[row] for row in unsettled if len(picks[waiting[row]]) < k] if any(chosen) else []
    return [sorted(experts, key=lambda e: (-e.score, e.listed_for is None, e.user)) for experts in picks]


def best_flow(offers: Sequence[Sequence[Expert]], wants: Sequence[int], room: Room) -> list[list[Expert]]:
    """The cheapest largest flow from questions, through their offers, to people."""
    from ortools.graph.python import min_cost_flow

    flat = [expert for experts in offers for expert in experts]
    chosen: list[list[Expert]] = [[] for _ in offers]
    if not flat:
        return chosen
    nodes: dict[str, int] = {}
    heads = np.array([nodes.setdefault(expert.user, len(offers) + len(nodes)) for expert in flat], np.int32)
    tails = np.repeat(np.arange(len(offers), dtype=np.int32), list(map(len, offers)))
    scores = np.array([expert.score for expert in flat])
    costs = np.rint((scores.max() - scores) * _COST_UNITS).astype(np.int64) + [e.listed_for is None for e in flat]
    flow = min_cost_flow.SimpleMinCostFlow()
    arcs = flow.add_arcs_with_capacity_and_unit_cost(tails, heads, np.ones(len(flat), np.int64), costs)
    limits = [-len(offers) if (limit := room(user)) is None else -min(limit, len(offers)) for user in nodes]
    flow.set_nodes_supplies(np.arange(len(offers) + len(nodes), dtype=np.int32), np.array([*wants, *limits]))
    if (status := flow.solve_max_flow_with_min_cost()) != flow.OPTIMAL:
        raise RuntimeError(f"the assignment was not solved: {status}")
    for arc in np.flatnonzero(flow.flows(arcs)).tolist():
        chosen[tails[arc]].append(flat[arc])
    return chosen


def _less(room: Room, taken: Counter[str]) -> Room:
    return lambda user: None if (limit := room(user)) is None else limit - taken[user]


def _deepen(
    questions: list[int], wants: list[int], picks: list[list[Expert]], offer: Offer, room: Room
) -> tuple[list[list[Expert]], list[int]]:
    """The best choice found, and the rows for which it is not proved."""
    depth, unsettled = max(wants) + _FIRST_SPARE, list(range(len(questions)))
    offers: list[list[Expert]] = [[] for _ in questions]
    cut_short: set[int] = set()
    while True:
        for row, experts in zip(unsettled, offer([questions[row] for row in unsettled], depth, picks), strict=True):
            offers[row] = experts
            (cut_short.add if len(experts) >= depth else cut_short.discard)(row)
        chosen = best_flow(offers, wants, room)
        left = _less(room, Counter(expert.user for experts in chosen for expert in experts))
        unsettled = []
        for row in sorted(cut_short):
            picked = {expert.user for expert in chosen[row]}
            if not any(e.user not in picked and left(e.user) != 0 for e in reversed(offers[row])):
                unsettled.append(row)
        depth *= 4
        if not unsettled or sum(map(len, offers)) + len(unsettled) * depth > _MOST_OFFERS:
            return chosen, unsettled
