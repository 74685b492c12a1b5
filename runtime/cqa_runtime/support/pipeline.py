"""Overlaps Python's share of the work with the kernels', in bounded memory."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def growing_batches(items: Iterable[A], first: int, largest: int, shares: int = 1) -> Iterator[list[A]]:
    """Small batches set every core to work early; large ones then cost least per item.

    They are dealt in rounds of `shares` equal ones, so that as many workers finish together.
    """
    remaining, size = iter(items), first
    while dealt := list(islice(remaining, size * shares)):
        share = max(first, math.ceil(len(dealt) / shares))
        yield from (dealt[start : start + share] for start in range(0, len(dealt), share))
        size = min(4 * size, largest)


def in_background(work: Callable[[A], B], jobs: Iterable[A], workers: int) -> Iterator[B]:
    """`map(work, jobs)` on other threads. Jobs are drawn, and results used, on the caller's."""
    remaining = iter(jobs)
    head = list(islice(remaining, 2))
    if len(head) < 2:
        yield from map(work, head)
        return
    running: deque[Future[B]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for job in chain(head, remaining):
            running.append(pool.submit(work, job))
            if len(running) > workers + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
