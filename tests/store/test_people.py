"""One person, however they are written."""

import json

import pytest

from cqa_runtime import CqaError, Job, Router, score
from cqa_runtime.posts.people import Identity, People
from support import users_of, write_lines

# The first 16 digits of the SHA-256 of ann@example.org.
ANN = "desk:438c4c7afe600cdf"
PEOPLE = People.of(
    [
        Identity("host:263", "Tovrik", "Sam Lee"),
        Identity("host:809", "elix22", "Sam Lee"),
        Identity("host:5", "Zoë", "Tovrik"),
        Identity("chat:5", None, "Five"),
        Identity("jira:557058:ab-cd"),
        Identity(ANN),
        Identity(""),
    ]
)


@pytest.mark.parametrize(
    "written, ids",
    [
        *((name, ["host:263"]) for name in ("host:263", "HOST:263", "263", " 263 ", "２６３", "tovrik", "@TOVRIK")),
        *((name, ["host:263"]) for name in ("\u202aTovrik\u200b", "<@263>", "<@263|tovrik>")),
        *((name, [ANN]) for name in ("ann@example.org", "Ann <Ann@Example.org>")),
        *((name, []) for name in ("", "@", "26", "other:263", "st:263", "bob@example.org")),
        ("zoe\u0308", ["host:5"]),
        ("five", ["chat:5"]),
        ("557058:ab-cd", ["jira:557058:ab-cd"]),
        ("5", ["chat:5", "host:5"]),
        ("sam lee", ["host:263", "host:809"]),
    ],
)
def test_spellings(written, ids):
    assert PEOPLE.matches(written) == ids


@pytest.fixture
def router(model, apply):
    people = [("host:263", "Tovrik", "Sam Lee"), ("host:809", "elix22", "Sam Lee")]
    answers = [{"user": user, "user_handle": handle, "user_name": name} for user, handle, name in people]
    apply([{"id": "n", "title": "rye dough", "created": "2025-06-17", "answers": answers}])
    return Router(model)


def test_questions_may_name_people_in_any_spelling(router):
    def guests(**fields):
        return {user for user in users_of(router.route({"title": "rye dough"} | fields, 99)) if "host:" in user}

    assert guests() == guests(asker="a first-timer") == {"host:263", "host:809"}
    assert guests(asker="@tovrik") == guests(exclude=["263"]) == guests(candidates=["ELIX22"]) == {"host:809"}
    assert guests(asker="an id of another export", asker_handle="tovrik") == {"host:809"}
    assert guests(asker="Sam Lee") == set()
    for field in ("exclude", "candidates"):
        with pytest.raises(CqaError, match="host:263, host:809"):
            guests(**{field: ["Sam Lee"]})


def test_results_carry_handles_and_the_expert_may_be_one(router, model, tmp_path):
    questions = write_lines(tmp_path / "q.jsonl", [{"title": "rye", "candidates": ["809"], "expert": "@Elix22"}])
    report = score([questions], tmp_path / "out.jsonl", Job(model))
    assert (report["top1"], report["unknown_expert"]) == (1, 0)
    expert = json.loads((tmp_path / "out.jsonl").read_text())["experts"][0]
    assert (expert["user"], expert["handle"], expert["name"]) == ("host:809", "elix22", "Sam Lee")


def test_a_person_goes_by_the_handle_of_their_latest_post(router, model, apply):
    def post(day, handle):
        return {"id": day, "title": "rye", "created": day, "asker": "host:263", "asker_handle": handle}

    apply([post("2025-06-19", "renamed")])
    apply([post("2025-06-01", "ancient")])
    assert Router(model).names.identity("host:263") == ("host:263", "renamed", "Sam Lee")
