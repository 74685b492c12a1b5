"""The OpenAPI description of what the service takes and gives."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field

from cqa_runtime.routing.preference import Preference
from cqa_runtime.routing.results import Routing

MOST_QUESTIONS = 1000

Schema = dict[str, Any]

_EXAMPLES = [
    {"id": "new-1", "title": "Why does my rye dough stay flat?", "body": "The starter is lively.", "tags": ["bread"]},
    {"id": "new-2", "title": "My espresso tastes bitter", "tags": ["coffee"], "waited": 6},
]
_RESULT_FIELDS = {
    "Routing": {
        "id": "The question's id, or else its place in the request, from 1.",
        "experts": "The people to ask, best first.",
        "no_record": "True if few past answers are on this topic, so that the model's choices are guesses.",
    },
    "Expert": {
        "user": "The person's id.",
        "score": "Higher is better. Compare scores only within one question.",
        "confidence": "The probability that they answer this question.",
        "name": "Their display name.",
        "handle": "What the site calls them in a mention.",
        "listed_for": "The topic for which the people file lists them.",
        "reasons": "Why they were chosen. It is given with `explain`.",
    },
    "Reasons": {
        "topic": "The part of the score that comes from this question.",
        "activity": "The score that they would get for an empty question.",
        "last_answered": "When they last answered anything.",
        "similar": "Their past answers that are most like this question.",
    },
    "SimilarQuestion": {
        "id": "The past thread's id.",
        "title": "Its title.",
        "similarity": "How like the question it is, from 0 to 1.",
        "url": "Its address on the site.",
    },
}


class Choices(BaseModel):
    """What a request may change of the service's policy."""

    model_config = ConfigDict(extra="forbid")

    top_k: int | None = Field(None, ge=1, le=100, description="How many people per question.")
    explain: bool | None = Field(None, description="Give each expert's reasons.")
    preview: bool | None = Field(None, description="Count nothing towards daily and weekly caps.")
    group: str | None = Field(None, description="Ask only this group of the people file.")
    cap: int | None = Field(None, ge=0, description="Most questions per person in this request.")
    min_confidence: float | None = Field(
        None, ge=0, le=1, description="Name only people at least this likely to answer."
    )
    skip_answered: bool | None = Field(None, description="Leave out people who have answered already. On by default.")
    prefer: Preference | None = Field(
        None, description="`answerers` are the likeliest to answer, and `experts` have the best record on the topic."
    )


class Health(BaseModel):
    status: Literal["ok", "old", "stale", "busy"] = Field(
        description="`busy`: requests are being refused. `stale`: newer files did not load. `old`: update the model."
    )
    problems: list[str] = Field(description="A sentence on each thing that is wrong.")
    method: str = Field(description="How the model was trained.")
    model_date: datetime | None = Field(description="The day up to which the model knows the history.")
    model_age_days: float | None = Field(description="Days since then.")
    people: int = Field(description="How many people the model can name.")
    backend: str = Field(description="What does the scoring.")
    unmatched_people: int = Field(description="How many names in the people file the model does not know.")
    reload_error: str | None = Field(description="Why newer files were not taken.")


def operation(many: bool) -> Schema:
    """The body and the replies of a routing request, which are read and written without FastAPI's help."""
    body, reply = _reference("Question"), _reference("Routing")
    if many:
        title = {"type": "string", "description": "A title alone."}
        body = {"type": "array", "items": {"anyOf": [body, title]}, "maxItems": MOST_QUESTIONS}
        reply = {"type": "array", "items": reply}
    errors = {
        401: "The token is missing or wrong.",
        408: "The body stopped arriving.",
        413: "The body or the batch is too large.",
        415: "The body was not sent as application/json.",
        422: "A question or an option cannot be used.",
        503: "Too many requests are waiting, or the ledger cannot be used.",
    }
    responses = {str(code): {"description": text, **_json(_reference("Error"))} for code, text in errors.items()}
    return {
        "requestBody": {"required": True, **_json(body, example=_EXAMPLES if many else _EXAMPLES[0])},
        "responses": {"200": {"description": "The people to ask.", **_json(reply)}, **responses},
    }


def complete_description(app: FastAPI, needs_token: bool) -> None:
    """Add what `operation` refers to, and how to send the token."""
    _, results = msgspec.json.schema_components([Routing], ref_template=_reference("{name}")["$ref"])
    for name, descriptions in _RESULT_FIELDS.items():
        for field, text in descriptions.items():
            results[name]["properties"][field]["description"] = text
    error = {"type": "object", "required": ["detail"], "properties": {"detail": _field("What is wrong.", "string")}}
    token = {"type": "http", "scheme": "bearer", "description": "The value of CQA_TOKEN, if the service has one."}
    description = app.openapi()
    description["components"]["schemas"] = {
        "Question": _question(),
        **results,
        "Health": description["components"]["schemas"]["Health"],
        "Error": error,
    }
    for path in ("/route", "/route/batch"):
        for parameter in description["paths"][path]["post"]["parameters"]:
            # An option may be left out, but a query cannot say null.
            parameter["schema"] = parameter["schema"]["anyOf"][0]
            if parameter["name"] == "preview":
                parameter["example"] = True  # So that trying the service out uses nobody's quota.
    description["components"]["securitySchemes"] = {"token": token}
    description["security"] = [{"token": []}] if needs_token else [{"token": []}, {}]


def _question() -> Schema:
    text, name = ("string", "null"), ("string", "number", "null")
    names = {"type": ["array", "string", "null"], "items": {"type": ["string", "number"]}}
    answer = {"type": "object", "required": ["user"], "properties": {"user": _field("Who wrote it.", *name)}}
    return {
        "type": "object",
        "description": "It needs a title or a body. A questions file's other names for these fields work too, "
        "such as `subject` and `author`. Other fields are ignored.",
        "properties": {
            "id": _field("Your name for the question, which comes back with the result.", *name),
            "title": _field("The question in one line.", *text),
            "body": _field("The details, as plain text, Markdown or HTML.", *text),
            "tags": names | {"description": "Its tags, as a list or with commas between them."},
            "asker": _field("Who asked, and so is left out: an id, a handle, an e-mail address or a name.", *name),
            "created": _field("When it was asked, such as 2025-08-14T09:30:00Z.", *name),
            "waited": _field("How many hours it has gone unanswered.", *name),
            "exclude": names | {"description": "People to leave out."},
            "candidates": names | {"description": "Choose only among these people."},
            "answers": _field("The answers so far, whose authors are left out.", "array", "null") | {"items": answer},
        },
    }


def _field(description: str, *types: str) -> Schema:
    return {"description": description, "type": list(types) if len(types) > 1 else types[0]}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Schema, **more: Any) -> Schema:
    return {"content": {"application/json": {"schema": schema, **more}}}
