"""Results as tables for a person to read in a terminal."""

from collections.abc import Iterator

from cqa_runtime.jobs.output.rows import Result
from cqa_runtime.posts.people import own_id
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Expert, RankedAnswers, Routing

_LONGEST_TITLE = 100
_UNDER_PERSON = " " * len("  Rank    Score  Chance  ")


def readable_lines(question: Thread, result: Result) -> Iterator[str]:
    yield f"{result.id}  {_shortened(question.title or question.body or '(no text)')}"
    if question.url:
        yield f"  {question.url}"
    yield from _answer_lines(result) if isinstance(result, RankedAnswers) else _expert_lines(result)
    yield ""


def _answer_lines(result: RankedAnswers) -> Iterator[str]:
    yield "  Rank    Score  Answer"
    for rank, answer in enumerate(result.answers, 1):
        author = _called(answer.user, answer.handle) if answer.user else "a deleted account"
        yield f"  {rank:>4} {answer.score:>8.3f}  {answer.id}, by {author}"


def _expert_lines(routing: Routing) -> Iterator[str]:
    if routing.no_record:
        yield "  Nobody has a record of answering questions like this one."
    if not routing.experts:
        yield "  There is nobody to suggest."
        return
    yield "  Rank    Score  Chance  Person"
    for rank, expert in enumerate(routing.experts, 1):
        person = _called(expert.user, expert.handle, expert.name)
        yield f"  {rank:>4} {expert.score:>8.3f}  {_chance(expert.confidence):>6}  {person}"
        yield from (_UNDER_PERSON + line for line in _reasons(expert))


def _chance(confidence: float | None) -> str:
    return "-" if confidence is None else "<1%" if confidence < 0.01 else f"{confidence:.0%}"


def _called(user: str, handle: str | None, name: str | None = None) -> str:
    """Always with something that names this person alone, for the people file or --forget."""
    exact = f"@{handle}" if handle else f"user {user}" if own_id(user).isdigit() else user
    return f"{_shortened(name)} ({exact})" if name and name not in (handle, user) else exact


def _reasons(expert: Expert) -> Iterator[str]:
    if expert.listed_for:
        yield f'The people file lists them for "{expert.listed_for}".'
    if (reasons := expert.reasons) is None:
        return
    if last := reasons.last_answered:
        yield f"They last answered on {last.day} {last:%B %Y}."
    if reasons.similar:
        yield f"They have answered {'similar questions' if len(reasons.similar) > 1 else 'a similar question'}:"
        for past in reasons.similar:
            yield f"- {_shortened(past.title or past.id)}{f'  {past.url}' if past.url else ''}"
    elif not expert.listed_for:
        yield "They are named for their record as a whole, as none of their answers is close to this question."


def _shortened(text: str) -> str:
    line = " ".join(text[: 10 * _LONGEST_TITLE].split())
    return line if len(line) <= _LONGEST_TITLE else line[: _LONGEST_TITLE - 1] + "…"
