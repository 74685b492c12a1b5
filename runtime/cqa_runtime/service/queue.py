"""Runs the service's routing on one thread, and routes requests that waited together in one go."""

import asyncio
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from starlette.exceptions import HTTPException

from cqa_runtime.live.dispatcher import Dispatcher
from cqa_runtime.live.ledger import LedgerError
from cqa_runtime.live.policy import Policy
from cqa_runtime.routing.results import Routing
from cqa_runtime.routing.router import Numbered
from cqa_runtime.service.current import Current
from cqa_runtime.service.errors import FAILED
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError

Outcome = list[Routing] | Exception


@dataclass
class _Request:
    questions: list[Numbered]
    policy: Policy
    reply: "asyncio.Future[Outcome]"


class RoutingQueue:
    """Only whole requests wait here, so a client that stalls takes no place."""

    def __init__(self, current: Current, places: int) -> None:
        self._current, self._places = current, places
        self._pool = ThreadPoolExecutor(1)
        self._waiting: list[_Request] = []
        self._unanswered = 0
        self._draining: asyncio.Task[None] | None = None

    def is_full(self) -> bool:
        return self._unanswered >= self._places

    async def route(self, questions: list[Numbered], policy: Policy) -> list[Routing]:
        if self.is_full():
            raise HTTPException(503, "too many requests are waiting; try again in a moment", {"Retry-After": "1"})
        request = _Request(questions, policy, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._unanswered += 1
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        if isinstance(outcome := await request.reply, Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            together = self._take()
            loop = asyncio.get_running_loop()
            outcomes = await loop.run_in_executor(self._pool, _outcomes, self._current.dispatcher, together)
            self._unanswered -= len(together)
            for request, outcome in zip(together, outcomes, strict=True):
                if not request.reply.cancelled():
                    request.reply.set_result(outcome)

    def _take(self) -> list[_Request]:
        """The first request, and if it is a lone question, every other that has the same policy."""
        first = self._waiting[0]
        if len(first.questions) != 1:
            return [self._waiting.pop(0)]
        together: list[_Request] = []
        others: list[_Request] = []
        for request in self._waiting:
            (together if len(request.questions) == 1 and request.policy == first.policy else others).append(request)
        self._waiting = others
        return together


def _outcomes(dispatcher: Dispatcher, requests: list[_Request]) -> list[Outcome]:
    """If the requests fail together, each is tried alone, so that only the one at fault gets the error."""
    questions = [question for request in requests for question in request.questions]
    try:
        routed = dispatcher.stream(questions, requests[0].policy, in_turn=len(requests) > 1)
        routings = iter([routing for _, part in routed for routing in part])
        return [list(islice(routings, len(request.questions))) for request in requests]
    except LedgerError as error:
        log.error("%s", error)
        return [error] * len(requests)
    except Exception as error:
        if len(requests) > 1:
            return [outcome for request in requests for outcome in _outcomes(dispatcher, [request])]
        if isinstance(error, CqaError):
            return [error]
        # The error's own message may quote the question, which is never logged.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("A request failed with %s:\n%s", type(error).__name__, frames)
        return [HTTPException(500, FAILED)]
