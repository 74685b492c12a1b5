"""Runs the service's routing on one thread, and routes requests that waited together as one batch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.routing.results import Routing
from cqa_runtime.routing.router import Numbered
from cqa_runtime.service.current import Current


@dataclass
class _Request:
    questions: list[Numbered]
    policy: Policy
    reply: "asyncio.Future[list[Routing]]"


class RoutingQueue:
    def __init__(self, current: Current) -> None:
        self._current = current
        self._pool = ThreadPoolExecutor(1)
        self._waiting: list[_Request] = []
        self._draining: asyncio.Task[None] | None = None

    async def route(self, questions: list[Numbered], policy: Policy) -> list[Routing]:
        request = _Request(questions, policy, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await request.reply

    async def _drain(self) -> None:
        while self._waiting:
            dispatcher, policy = self._current.dispatcher, self._waiting[0].policy
            # Under caps, a question's result depends on its batch, so each request is its own.
            together = (
                self._waiting[:1] if dispatcher.is_capped(policy) else [r for r in self._waiting if r.policy == policy]
            )
            taken = set(map(id, together))
            self._waiting = [request for request in self._waiting if id(request) not in taken]
            questions = [question for request in together for question in request.questions]
            work = asyncio.get_running_loop().run_in_executor(self._pool, _route, dispatcher, questions, policy)
            await asyncio.wait([work])
            start = 0
            for request in together:
                end = start + len(request.questions)
                if request.reply.cancelled():
                    pass
                elif error := work.exception():
                    request.reply.set_exception(error)
                else:
                    request.reply.set_result(work.result()[start:end])
                start = end


def _route(dispatcher: Dispatcher, questions: list[Numbered], policy: Policy) -> list[Routing]:
    return [routing for _, routings in dispatcher.stream(questions, policy) for routing in routings]
