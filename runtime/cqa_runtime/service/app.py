"""The service's routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib import metadata
from typing import Annotated, Any
from urllib.parse import parse_qsl

import jinja2
import msgspec
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field

from cqa_runtime.formats.records import number_questions
from cqa_runtime.jobs.scoring import Job
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Routing
from cqa_runtime.service.current import Current
from cqa_runtime.service.guard import Access, Guard
from cqa_runtime.service.metrics import Metrics, age_in_days
from cqa_runtime.service.queue import RoutingQueue
from cqa_runtime.support.errors import CqaError

MOST_QUESTIONS = 1000
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
(_QUESTION, _ROUTING), _SCHEMAS = msgspec.json.schema_components(
    [Thread, Routing], ref_template="#/components/schemas/{name}"
)


class Choices(BaseModel):
    """What a request may change of the service's policy."""

    model_config = ConfigDict(extra="forbid")

    top_k: int | None = Field(None, ge=1, le=100, description="How many people per question.")
    explain: bool | None = Field(None, description="Give each expert's reasons.")
    preview: bool | None = Field(None, description="Use no daily quota.")
    group: str | None = Field(None, description="Ask only this group of the people file.")
    cap: int | None = Field(None, ge=0, description="Most questions per person in this request.")
    min_confidence: float | None = Field(
        None, ge=0, le=1, description="Name only people at least this likely to answer."
    )
    skip_answered: bool | None = Field(None, description="Leave out people who have answered already. On by default.")


def create_app(job: Job, access: Access | None = None, watch_seconds: float = 1.0) -> FastAPI:
    current = Current(job)
    metrics, queue = Metrics(current), RoutingQueue(current)
    policy = job.policy if job.policy.skip_answered is not None else replace(job.policy, skip_answered=True)
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with current.watching(watch_seconds):
            yield

    app = FastAPI(
        title="cqa",
        summary="Finds the right people to answer a question.",
        version=metadata.version("cqa"),
        lifespan=lifespan,
    )
    app.add_middleware(Guard, access=access or Access(), observe=metrics.observe)
    app.add_exception_handler(CqaError, lambda _, error: JSONResponse({"detail": str(error)}, 422))

    async def routed(questions: list[Any], **choices: Any) -> list[Routing]:
        routings = await queue.route(list(number_questions(questions)), replace(policy, **choices))
        metrics.questions.inc(len(routings))
        return routings

    @app.post("/route", openapi_extra=_documented(_QUESTION, _ROUTING))
    async def route(request: Request, choices: Annotated[Choices, Query()]) -> Response:
        """Route one question, shaped like a line of a questions file."""
        routings = await routed([await _json_body(request, dict)], **choices.model_dump(exclude_none=True))
        return Response(msgspec.json.encode(routings[0]), media_type="application/json")

    @app.post(
        "/route/batch", openapi_extra=_documented(*({"type": "array", "items": s} for s in (_QUESTION, _ROUTING)))
    )
    async def route_batch(request: Request, choices: Annotated[Choices, Query()]) -> Response:
        """Route an array of questions. Caps are shared out over the whole array."""
        if len(questions := await _json_body(request, list)) > MOST_QUESTIONS:
            raise HTTPException(413, f"a batch may hold at most {MOST_QUESTIONS} questions")
        routings = await routed(questions, **choices.model_dump(exclude_none=True))
        return Response(msgspec.json.encode(routings), media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The loaded model and its age. `reload_error` says why newer files were not taken."""
        router = current.dispatcher.router
        return {
            "status": "stale" if current.problem else "ok",
            "method": router.model.manifest.method,
            "model_date": router.model.manifest.date,
            "model_age_days": age_in_days(current),
            "people": len(router.users),
            "backend": router.backend.name,
            "unmatched_people": len(current.dispatcher.rules.unmatched),
            "reload_error": current.problem,
        }

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/", methods=["GET", "POST"], include_in_schema=False)
    async def home(request: Request) -> Response:
        # The form is posted, so that the question stays out of addresses and proxies' logs.
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        question = {name: form[name] for name in ("title", "body", "tags") if name in form}
        has_text = "title" in question or "body" in question
        routing = (await routed([question], explain=True, preview=True, top_k=5))[0] if has_text else None
        page = pages.get_template("home.html").render(
            question=question, routing=routing, router=current.dispatcher.router
        )
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    app.openapi()["components"]["schemas"].update(_SCHEMAS)
    return app


async def _json_body(request: Request, kind: type) -> Any:
    # A foreign page can make a browser post a form or plain text here, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send the body with Content-Type: application/json")
    try:
        return msgspec.json.decode(await request.body(), type=kind)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, str(error)) from None


def _documented(body: Any, reply: Any) -> dict[str, Any]:
    return {
        "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
        "responses": {"200": {"description": "The experts.", "content": {"application/json": {"schema": reply}}}},
    }
