"""Counts the keys of people's past answers, in Numba."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cqa_runtime.routing.state.keys import NO_KEY, NearThemes
from cqa_runtime.store.tables import TERM_SHIFT
from cqa_runtime.support.columns import starts_of
from cqa_runtime.support.compiling import cached_njit
from cqa_runtime.support.pipeline import in_background

_HALF_LIVES = 3
_SHORTEST, _MEDIUM, _LONGEST = range(_HALF_LIVES)
_ANSWERS_PER_JOB = 100_000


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
    themes: NearThemes  # [thread, place]
    answer_themes: NearThemes  # [event, place]
    first_theme_key: int
    asker: np.ndarray  # [thread]
    first_asker_key: int


class _Entries(NamedTuple):
    """One for each column that a person has answered, person by person."""

    ends: np.ndarray  # [person]
    columns: np.ndarray
    sums: np.ndarray  # [entry, half-life]


class _Tally(NamedTuple):
    """One person's sums so far."""

    sums: np.ndarray  # [key, half-life]
    keys: np.ndarray  # Those that have any, in the order met.


def count_keys(
    spans: Spans, source: EventKeys, fading: np.ndarray, columns: np.ndarray, width: int, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `width` columns, who has answered it and how much: starts, people and [entry, half-life] sums.

    `columns` gives each key's column, or -1 to skip it. `fading` is [event, half-life], and never zero.
    """
    answers = starts_of(spans.ends - spans.firsts)
    cuts = np.unique(np.searchsorted(answers, np.arange(0, answers[-1], _ANSWERS_PER_JOB))).tolist()

    def count(some: slice) -> _Entries:
        return _Entries(*_count_by_person(Spans(spans.firsts[some], spans.ends[some]), source, fading, columns, width))

    def each_job() -> Iterable[_Entries]:
        jobs = map(slice, cuts, [*cuts[1:], None])
        return in_background(count, jobs, threads) if threads > 1 else map(count, jobs)

    # A long history is counted twice, first for the columns' sizes, as keeping the entries would double the memory.
    kept = list(each_job()) if len(cuts) == 1 else None
    sizes = np.zeros(width, np.int64)
    for entries in kept or each_job():
        sizes += np.bincount(entries.columns, minlength=width)
    starts = starts_of(sizes)
    people, sums = np.empty(starts[-1], np.int32), np.empty((starts[-1], _HALF_LIVES), np.float32)
    ends = starts[:-1].copy()
    for first_person, entries in zip(cuts, kept or each_job(), strict=True):
        _sort_by_column(entries, first_person, ends, people, sums)
    return starts, people, sums


@cached_njit(nogil=True)
def _sort_by_column(
    entries: _Entries, first_person: int, ends: np.ndarray, people: np.ndarray, sums: np.ndarray
) -> None:
    """Append each entry to its column, whose end moves on."""
    person = 0
    for entry, column in enumerate(entries.columns):
        while entries.ends[person] <= entry:
            person += 1
        place = ends[column]
        people[place], ends[column] = first_person + person, place + 1
        for life in range(_HALF_LIVES):
            sums[place, life] = entries.sums[entry, life]


@cached_njit(nogil=True)
def _count_by_person(
    spans: Spans, source: EventKeys, fading: np.ndarray, columns: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tally = _Tally(np.zeros((len(columns), _HALF_LIVES), np.float32), np.empty(len(columns) + 1, np.uint32))
    # Context keys are summed as they are, and spread to their neighbours once for each person.
    unspread = np.zeros((len(source.spread_keys), _HALF_LIVES), np.float32)
    ends, used = np.empty(len(spans.firsts), np.int64), 0
    found, sums = np.empty(0, np.int32), np.empty((0, _HALF_LIVES), np.float32)
    for person in range(len(ends)):
        count = 0
        for event in range(spans.firsts[person], spans.ends[person]):
            count = _add_answer(source, event, fading, tally, count, unspread)
        count = _add_spread(source, unspread, tally, count)
        if used + count > len(found):
            found, sums = _with_room(found, sums, used, 2 * (used + count) + width)
        for key in tally.keys[:count]:
            found[used] = columns[key]
            for life in range(_HALF_LIVES):
                sums[used, life], tally.sums[key, life] = tally.sums[key, life], 0
            used += columns[key] >= 0
        ends[person] = used
    found, sums = _with_room(found, sums, used, used)
    return ends, found, sums


@cached_njit(nogil=True)
def _with_room(columns: np.ndarray, sums: np.ndarray, used: int, room: int) -> tuple[np.ndarray, np.ndarray]:
    new_columns, new_sums = np.empty(room, np.int32), np.empty((room, _HALF_LIVES), np.float32)
    for entry in range(used):
        new_columns[entry] = columns[entry]
        for life in range(_HALF_LIVES):
            new_sums[entry, life] = sums[entry, life]
    return new_columns, new_sums


@cached_njit(nogil=True, forceinline=True)
def _add_answer(
    source: EventKeys, event: int, fading: np.ndarray, tally: _Tally, count: int, unspread: np.ndarray
) -> int:
    """Returns the tally's new count of keys."""
    thread, whole = source.thread[event], np.float32(1)
    weights = _row(fading, event)
    for place in range(source.term_starts[thread], source.term_starts[thread + 1]):
        count = _add(tally, count, source.flagged_terms[np.uint64(place)] >> TERM_SHIFT, whole, weights)
    for channel in range(source.context.shape[1]):
        key = source.context[event, channel]
        if key != NO_KEY:
            for life in range(_HALF_LIVES):
                unspread[key, life] += weights[life]
    count = _add_themes(tally, count, source.first_theme_key, source.themes, thread, weights)
    count = _add_themes(tally, count, source.first_theme_key, source.answer_themes, event, weights)
    if source.asker[thread] >= 0:
        count = _add(tally, count, source.first_asker_key + source.asker[thread], whole, weights)
    return count


@cached_njit(nogil=True, forceinline=True)
def _add_themes(
    tally: _Tally, count: int, first_key: int, near: NearThemes, row: int, weights: tuple[float, float, float]
) -> int:
    for place in range(near.themes.shape[1]):
        if near.weights[row, place] > 0:
            count = _add(tally, count, first_key + near.themes[row, place], near.weights[row, place], weights)
    return count


@cached_njit(nogil=True, forceinline=True)
def _add_spread(source: EventKeys, unspread: np.ndarray, tally: _Tally, count: int) -> int:
    for key in range(len(unspread)):
        if unspread[key, _LONGEST] > 0:
            weights = _row(unspread, key)
            for neighbour in range(source.spread_keys.shape[1]):
                if source.spread_keys[key, neighbour] != NO_KEY:
                    share = source.spread_weights[key, neighbour]
                    count = _add(tally, count, source.spread_keys[key, neighbour], share, weights)
            unspread[key] = 0
    return count


@cached_njit(nogil=True, forceinline=True)
def _add(tally: _Tally, count: int, key: int, share: float, weights: tuple[float, float, float]) -> int:
    """With no branch, since whether a key is new cannot be predicted. Unsigned places need no test of sign."""
    row = np.uint64(key)
    tally.keys[np.uint64(count)] = key
    count += tally.sums[row, _LONGEST] == 0
    for life in range(_HALF_LIVES):
        tally.sums[row, life] += share * weights[life]
    return count


@cached_njit(nogil=True, forceinline=True)
def _row(by_half_life: np.ndarray, row: int) -> tuple[float, float, float]:
    """As a tuple, which stays in registers."""
    return by_half_life[row, _SHORTEST], by_half_life[row, _MEDIUM], by_half_life[row, _LONGEST]
