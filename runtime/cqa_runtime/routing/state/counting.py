"""Counts the keys of people's past answers, in Numba."""

from typing import NamedTuple

import numpy as np

from cqa_runtime.routing.state.keys import NO_KEY
from cqa_runtime.store.tables import TERM_SHIFT
from cqa_runtime.support.columns import starts_of
from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.support.pipeline import in_background


class Spans(NamedTuple):
    """Person i's answers are the events from `firsts[i]` up to `ends[i]`."""

    firsts: np.ndarray
    ends: np.ndarray


class EventKeys(NamedTuple):
    """Where the keys of an answer are found. Context key k counts towards `spread_keys[k]`, by `spread_weights[k]`."""

    thread: np.ndarray  # [event]
    term_starts: np.ndarray  # [thread]
    flagged_terms: np.ndarray
    context: np.ndarray  # [event, context channel]
    spread_keys: np.ndarray  # [context key, neighbour], padded with NO_KEY
    spread_weights: np.ndarray
    themes: np.ndarray  # [thread, place]
    theme_weights: np.ndarray
    first_theme_key: int
    asker: np.ndarray  # [thread]
    first_asker_key: int
    most_keys: int  # Of any one answer.


def count_keys(
    spans: Spans, source: EventKeys, fading: np.ndarray, columns: np.ndarray, width: int, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `width` columns, who has answered it and how much: starts, people and [entry, half-life] sums.

    `columns` gives each key's column, or -1 to skip it. `fading` is [event, half-life].
    """
    # Each thread takes a run of people with an equal share of the answers, and has its own stretch of every column.
    answers = starts_of(spans.ends - spans.firsts)
    cuts = [*np.searchsorted(answers, np.arange(threads) * answers[-1] // threads).tolist(), len(spans.firsts)]

    def visit(ends: np.ndarray, people: np.ndarray, sums: np.ndarray) -> None:
        def visit_share(share: int) -> None:
            _visit(spans, cuts[share], cuts[share + 1], source, fading, columns, ends[share], people, sums)

        list(in_background(visit_share, range(threads), threads))

    sizes = np.zeros((threads, width), np.int64)
    visit(sizes, np.empty(0, np.int32), np.empty((0, fading.shape[1]), np.float32))
    starts = starts_of(sizes.sum(axis=0))
    people, sums = np.empty(starts[-1], np.int32), np.zeros((starts[-1], fading.shape[1]), np.float32)
    visit(starts[:-1] + sizes.cumsum(axis=0) - sizes, people, sums)
    return starts, people, sums


@cached_njit(nogil=True)
def _visit(
    spans: Spans,
    first_person: int,
    end_person: int,
    source: EventKeys,
    fading: np.ndarray,
    columns: np.ndarray,
    ends: np.ndarray,
    people: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Move each column's end on by one for each person who has answered it, and fill their entry if there is room."""
    latest, is_filling = np.full(len(ends), -1, np.int32), len(people) > 0
    found, shares = np.empty(source.most_keys, np.int64), np.empty(source.most_keys, np.float32)
    for person in range(first_person, end_person):
        for event in range(spans.firsts[person], spans.ends[person]):
            for at in range(_keys_of(source, event, found, shares)):
                column = columns[found[at]]
                if column < 0:
                    continue
                ends[column] += latest[column] != person
                latest[column] = person
                if is_filling:
                    entry = ends[column] - 1
                    people[entry] = person
                    for life in range(fading.shape[1]):
                        sums[entry, life] += shares[at] * fading[event, life]


@cached_njit(nogil=True, forceinline=True)
def _keys_of(source: EventKeys, event: int, found: np.ndarray, shares: np.ndarray) -> int:
    """Write the answer's keys, and how much it counts towards each. Returns how many there are."""
    thread, count = source.thread[event], 0
    for place in range(source.term_starts[thread], source.term_starts[thread + 1]):
        found[count], shares[count] = source.flagged_terms[place] >> TERM_SHIFT, 1
        count += 1
    for channel in range(source.context.shape[1]):
        key = source.context[event, channel]
        if key == NO_KEY:
            continue
        for neighbour in range(source.spread_keys.shape[1]):
            if source.spread_keys[key, neighbour] == NO_KEY:
                break
            found[count], shares[count] = source.spread_keys[key, neighbour], source.spread_weights[key, neighbour]
            count += 1
    for place in range(source.themes.shape[1]):
        if source.theme_weights[thread, place] > 0:
            found[count] = source.first_theme_key + source.themes[thread, place]
            shares[count] = source.theme_weights[thread, place]
            count += 1
    if source.asker[thread] >= 0:
        found[count], shares[count] = source.first_asker_key + source.asker[thread], 1
        count += 1
    return count
