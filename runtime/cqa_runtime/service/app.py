"""The service's routes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib import metadata
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cqa_runtime.formats.json_values import parse_json
from cqa_runtime.formats.records import number_questions
from cqa_runtime.jobs.job import Job
from cqa_runtime.live.policy import Policy
from cqa_runtime.routing.results import Routing
from cqa_runtime.routing.router import Numbered
from cqa_runtime.service import pages
from cqa_runtime.service.current import Current
from cqa_runtime.service.errors import add_error_handlers
from cqa_runtime.service.guard import Access, Guard, read_body
from cqa_runtime.service.metrics import Metrics
from cqa_runtime.service.queue import RoutingQueue
from cqa_runtime.service.schema import MOST_QUESTIONS, Choices, Health, complete_description, operation

T = TypeVar("T")

# Reading a body larger than this on the event loop would hold up other clients.
_SMALL_BODY = 20_000


def create_app(job: Job, access: Access | None = None, watch_seconds: float = 0.5) -> FastAPI:
    """The service as an ASGI application, with its model loaded. `app.state.current` holds that model."""
    access, current = access or Access(), Current(job)
    metrics, queue = Metrics(current), RoutingQueue(current, access.max_queue)
    policy = job.policy if job.policy.skip_answered is not None else replace(job.policy, skip_answered=True)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with current.watching(watch_seconds):
            yield

    app = FastAPIOffline(
        title="cqa",
        summary="Finds the right people to answer a question.",
        description="To try it without writing JSON, use the [home page](./).",
        version=metadata.version("cqa"),
        lifespan=lifespan,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.current = current
    app.add_middleware(Guard, access=access, observe=metrics.observe)
    add_error_handlers(app)

    async def read(request: Request, parse: Callable[[bytes], T]) -> T:
        body = await read_body(request, access.patience)
        return parse(body) if len(body) < _SMALL_BODY else await asyncio.to_thread(parse, body)

    async def routed(questions: list[Numbered], chosen: Policy) -> list[Routing]:
        routings = await queue.route(questions, chosen)
        metrics.questions.inc(len(routings))
        return routings

    async def routed_json(
        request: Request, choices: Choices, parse: Callable[[bytes], list[Numbered]]
    ) -> list[Routing]:
        # A foreign page can make a browser post a form or plain text here, but not JSON.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "send the body with Content-Type: application/json")
        return await routed(await read(request, parse), replace(policy, **choices.model_dump(exclude_none=True)))

    @app.post("/route", tags=["Routing"], summary="Route one question", openapi_extra=operation(many=False))
    async def route(request: Request, choices: Annotated[Choices, Query()]) -> Response:
        """Under a daily or weekly cap, everyone in the reply counts as asked, unless `preview` is set."""
        (routing,) = await routed_json(request, choices, _one_question)
        return Response(msgspec.json.encode(routing), media_type="application/json")

    @app.post(
        "/route/batch", tags=["Routing"], summary="Route an array of questions", openapi_extra=operation(many=True)
    )
    async def route_batch(request: Request, choices: Annotated[Choices, Query()]) -> Response:
        """Caps are shared out over the whole array."""
        routings = await routed_json(request, choices, _many_questions)
        return Response(msgspec.json.encode(routings), media_type="application/json")

    @app.get("/health", tags=["Monitoring"], summary="Describe the loaded model, and anything that is wrong")
    async def health() -> Health:
        return _health(current, queue)

    @app.get("/metrics", tags=["Monitoring"], summary="Give metrics to Prometheus", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/", methods=["GET", "POST"], include_in_schema=False)
    async def home(request: Request) -> Response:
        # The form is posted, so that the question stays out of addresses and proxies' logs.
        form: dict[str, Any] = {"prefer": policy.prefer} | await read(request, pages.read_form)
        routing = note = None
        if question := pages.question_in(form):
            chosen = replace(policy, explain=True, preview=True, prefer=form["prefer"])
            (routing,) = await routed(list(number_questions([question])), chosen)
            note = pages.note_on(routing, policy.min_confidence)
        return pages.render("home.html", form=form, routing=routing, note=note, health=_health(current, queue))

    complete_description(app, access.token is not None)
    return app


def _one_question(body: bytes) -> list[Numbered]:
    return list(number_questions([_json(body, dict, "send one question as an object; /route/batch takes an array")]))


def _many_questions(body: bytes) -> list[Numbered]:
    questions = _json(body, list, "send an array of questions; /route takes a single one")
    if len(questions) > MOST_QUESTIONS:
        raise HTTPException(413, f"a batch may hold at most {MOST_QUESTIONS} questions")
    return list(number_questions(questions))


def _json(body: bytes, kind: type, advice: str) -> Any:
    try:
        value = parse_json(body)
    except ValueError as error:
        raise HTTPException(422, f"the body is not JSON: {error}") from None
    if not isinstance(value, kind):
        raise HTTPException(422, advice)
    return value


def _health(current: Current, queue: RoutingQueue) -> Health:
    dispatcher, reload_error = current.dispatcher, current.problem
    problems = {
        "busy": "Too many requests are waiting, so new ones are refused." if queue.is_full() else None,
        "stale": reload_error and f"Newer files are not in use: {reload_error}",
        "old": current.age_warning(),
    }
    found: dict[Any, str] = {status: problem for status, problem in problems.items() if problem}
    return Health(
        status=next(iter(found), "ok"),
        problems=list(found.values()),
        method=dispatcher.router.model.manifest.method,
        model_date=dispatcher.router.model.manifest.date,
        model_age_days=current.age_in_days(),
        people=len(dispatcher.router.users),
        backend=dispatcher.router.backend.name,
        unmatched_people=len(dispatcher.rules.unmatched),
        reload_error=reload_error,
    )
