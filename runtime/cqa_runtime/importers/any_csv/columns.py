"""Decides which of a CSV's columns plays which role."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cqa_runtime.formats.fields import ANSWER_FIELDS, QUESTION_FIELDS, all_spellings, column_name, columns_of, ranks
from cqa_runtime.formats.tables import Header
from cqa_runtime.support.errors import CqaError

Places = dict[str, list[int]]

_FIELDS = {
    **QUESTION_FIELDS,
    "resolver": tuple(rank for rank in ANSWER_FIELDS["user"] if min(rank).startswith("resolve")),
    "assignee": tuple(rank for rank in ANSWER_FIELDS["user"] if min(rank).startswith("assign")),
    **ANSWER_FIELDS,
    "user": tuple(rank for rank in ANSWER_FIELDS["user"] if not min(rank).startswith(("resolve", "assign"))),
    "comments": ranks("comment, comments"),
    "updated": ranks("updated, updated at, updated on, last updated, last modified"),
    "deleted": ranks("deleted, is deleted", "deleted at, deleted on, deletion date, date deleted"),
    "question_deleted": ranks("question deleted, thread deleted, ticket deleted, topic deleted"),
    "answer_deleted": ranks("answer deleted, reply deleted"),
    "status": ranks("status", "state"),
    "asker_handle": (),
    "handle": (),
}
ROLES = tuple(_FIELDS)
# Every column of these roles is read. For any other, columns that disagree stop the import.
_SUMMED = ("tags", "comments")
_WHO_ANSWERED = ("user", "resolver", "assignee")
_PLACED_BY_PERSON = ("name", "asker_name")
_BARE_USER = {"user": ranks("user", "user id", "user login, user email", "user name")}
_NUMBERED = re.compile(r"(?P<name>.+)#(?P<occurrence>\d{1,4})")
_ID_ENDING = re.compile(r"(user)?id$|email(address)?$")
_OF_A_TICKET = re.compile(r"agent|ticket|case|issue|bug|(re)?solv|resolution|closed|date(resolved|closed)")


@dataclass(frozen=True)
class Columns:
    header: Header
    single: list[tuple[str, int]]  # A role, and its column's place.
    rivals: Places
    summed: Places

    @classmethod
    def of(cls, header: Header, named: Mapping[str, str]) -> "Columns":
        places = _places(header, named)
        # Jira gives each of a field's values a column of the same name.
        summed = {
            role: columns
            for role, columns in places.items()
            if role in _SUMMED or (role in ("resolver", "assignee") and len({header.names[at] for at in columns}) == 1)
        }
        others = {role: columns for role, columns in places.items() if role not in summed}
        single = [(role, columns[0]) for role, columns in others.items() if len(columns) == 1]
        return cls(header, single, {role: columns for role, columns in others.items() if len(columns) > 1}, summed)

    @property
    def places(self) -> Places:
        return {role: [place] for role, place in self.single} | self.rivals | self.summed

    def row(self, cells: list[str]) -> dict[str, str]:
        """The filled cells by role. Raises ValueError if rival columns disagree. Comments are left to the caller."""
        row = {role: cells[place] for role, place in self.single if cells[place]}
        for role, places in self.summed.items():
            if role != "comments" and (filled := [cells[place] for place in places if cells[place]]):
                row[role] = "\n".join(filled)
        disputed = []
        for role, places in self.rivals.items():
            readings = {cells[place] for place in places} - {""}
            if len(readings) > 1:
                disputed.append(role)
            elif readings:
                row[role] = readings.pop()
        if disputed:
            raise ValueError("; also, ".join(self._dispute(role) for role in disputed))
        return row

    def described(self) -> str:
        spellings = self.header.spellings
        used = {role: dict.fromkeys(spellings[place] for place in places) for role, places in self.places.items()}
        return ", ".join(f"{role}={'+'.join(used[role])}" for role in ROLES if role in used)

    def _dispute(self, role: str) -> str:
        names = [self._spelling(place) for place in self.rivals[role][:5]]
        choices = " or ".join(f'--column "{role}={name}"' for name in names)
        return f"the columns {' and '.join(names)} differ, and each could be {role!r}; choose with {choices}"

    def _spelling(self, place: int) -> str:
        names, spelling = self.header.names, self.header.spellings[place]
        return f"{spelling}#{names[: place + 1].count(names[place])}" if names.count(names[place]) > 1 else spelling


def check_roles(named: Mapping[str, str]) -> None:
    if unknown := named.keys() - _FIELDS.keys():
        raise CqaError(f"--column has no role {min(unknown)!r}; the roles are {', '.join(ROLES)}")


def recognises(names: Collection[str], named: Mapping[str, str]) -> bool:
    """Whether these columns say what was asked and who answered, and include all those that were named."""
    header = Header(line="", delimiter="", spellings=list(names), names=list(names))
    if not all(_find(header, spelling) for spelling in named.values() if spelling):
        return False
    roles = _places(header, named).keys()
    return not roles.isdisjoint(("title", "body")) and not roles.isdisjoint(_WHO_ANSWERED)


def _find(header: Header, spelling: str) -> list[int]:
    """The columns of this name. Score#2 is the second that is named Score."""
    wanted = column_name(spelling)
    places = [place for place, name in enumerate(header.names) if name == wanted]
    if not wanted and (exact := [place for place in places if header.spellings[place] == spelling.strip()]):
        return exact
    if not places and (numbered := _NUMBERED.fullmatch(spelling.strip())):
        occurrence = int(numbered["occurrence"])
        return _find(header, numbered["name"])[occurrence - 1 : occurrence]
    return places


def _places(header: Header, named: Mapping[str, str]) -> Places:
    places = {role: _find(header, spelling) for role, spelling in named.items() if spelling}
    # Naming the column of who answered is the last word on that.
    closed = {*named, *(_WHO_ANSWERED if places.keys() & _WHO_ANSWERED else ()), *_PLACED_BY_PERSON}
    places |= columns_of(_unused(header, places), {role: _FIELDS[role] for role in ROLES if role not in closed})
    _place_bare_user(header, places, named)
    if "user" not in named or named.keys().isdisjoint(("resolver", "assignee")):
        _tell_tickets_from_answers(header, places)
    _place_names(header, places, named)
    return places


def _unused(header: Header, places: Places) -> list[str]:
    used = {place for columns in places.values() for place in columns}
    return ["" if place in used else name for place, name in enumerate(header.names)]


def _name_of(header: Header, places: Places, role: str) -> str:
    return header.names[places[role][0]] if role in places else ""


def _has_replies(header: Header, places: Places) -> bool:
    return "answer_id" in places or _name_of(header, places, "answer") not in ("", "resolution", "solution")


def _place_bare_user(header: Header, places: Places, named: Mapping[str, str]) -> None:
    """A column named User is whoever answered, unless another column says that. Then it is the customer."""
    if not (bare := columns_of(_unused(header, places), _BARE_USER).get("user")):
        return
    if not places.keys() & _WHO_ANSWERED:
        role = "user"
    elif "asker" not in places:
        role = "asker"
    elif _has_replies(header, places) and named.keys().isdisjoint(_WHO_ANSWERED):
        role = "user"
    else:
        return
    if role not in named:
        places.setdefault(role, bare)


def _tell_tickets_from_answers(header: Header, places: Places) -> None:
    """The rows of one ticket are its states, of which the last counts. The rows of a question are its answers."""
    user = _name_of(header, places, "user")
    if "user" in places and _is_assignee(header, places):
        assignees = places.pop("user")
        places["assignee"] = places.get("assignee", []) + assignees
    elif not user and "answer_id" in places and (role := next(filter(places.get, _WHO_ANSWERED), None)):
        places["user"] = places.pop(role)
    if "user" not in places and _name_of(header, places, "accepted") == "solution":
        places.setdefault("answer", places.pop("accepted"))


def _is_assignee(header: Header, places: Places) -> bool:
    user = _name_of(header, places, "user")
    if "answer_id" in places or user.startswith(("answer", "repl", "comment")):
        return False
    if user in all_spellings(_FIELDS["resolver"] + _FIELDS["assignee"]):
        return True
    if _has_replies(header, places) or "votes" in places or _name_of(header, places, "accepted").endswith("accepted"):
        return False
    return any(_OF_A_TICKET.match(_name_of(header, places, role)) for role in ("user", "id", "answered"))


def _place_names(header: Header, places: Places, named: Mapping[str, str]) -> None:
    """A name or handle must be of the same person as the id beside it: Agent name goes with Agent id."""
    answerer = next(filter(places.get, _WHO_ANSWERED), "")
    for person, name, handle in (("asker", "asker_name", "asker_handle"), (answerer, "name", "handle")):
        stem = _ID_ENDING.sub("", _name_of(header, places, person)) or "user"
        names = ranks(f"{stem} name, {stem} display name", *(["asker name"] if person == "asker" else []))
        if person == "user" or (person == answerer and stem == "user"):
            names += ranks("answerer name", "user name, display name")
        wanted = {name: names, handle: ranks(f"{stem} handle", f"{stem} login", f"{stem} username")}
        if person in places:
            places |= columns_of(_unused(header, places), {r: wanted[r] for r in wanted if r not in named})
