"""The pages that people see: the home page, and errors."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import jinja2
from starlette.responses import HTMLResponse

from cqa_runtime.formats.values import to_list
from cqa_runtime.routing.results import Routing

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_FORM_FIELDS = {"title", "body", "tags", "prefer"}
# A hash starts a tag, unless it ends a word, as in c#.
_BEFORE_A_TAG = re.compile(r"(?<![\w#+])[#＃]")

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.tests["web_address"] = lambda url: bool(url) and url.lower().startswith(("https://", "http://"))


def render(name: str, code: int = 200, headers: Mapping[str, str] | None = None, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(name).render(values), code, _HEADERS | dict(headers or {}))


def read_form(body: bytes) -> dict[str, str]:
    return {name: value for name, value in parse_qsl(body.decode(errors="replace")) if name in _FORM_FIELDS}


def question_in(form: Mapping[str, str]) -> dict[str, Any] | None:
    title, body = form.get("title", "").strip(), form.get("body", "").strip()
    tags = to_list(_BEFORE_A_TAG.sub(",", form.get("tags", "")))
    return {"title": title or None, "body": body or None, "tags": tags} if title or body else None


def note_on(routing: Routing, min_confidence: float | None) -> str | None:
    """What a reader must know about this list of people, if anything."""
    listed = sum(expert.listed_for is not None for expert in routing.experts)
    if not routing.experts:
        if min_confidence is None:
            return "Nobody can be asked now: everyone is away, has opted out or has reached their cap."
        if routing.no_record:
            return "Nobody has a record on this topic, and this service is set not to guess."
        return f"Nobody who can be asked now is at least {min_confidence:.0%} likely to answer."
    if not routing.no_record or listed == len(routing.experts):
        return None
    if listed:
        return "Those who are listed for this topic come first. The others are guesses, as few past answers are on it."
    return "Few past answers are on this topic, so these people are guesses."
