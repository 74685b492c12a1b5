"""Decides from their names which of a CSV's columns plays which role."""

import re
from collections.abc import Mapping, Sequence

from cqa_runtime.formats.fields import (
    ANSWER_FIELDS,
    QUESTION_FIELDS,
    Fields,
    all_spellings,
    column_name,
    column_names,
    columns_of,
    person_columns,
    ranks,
)
from cqa_runtime.formats.headers import Header
from cqa_runtime.support.errors import CqaError

Places = dict[str, list[int]]

_FIELDS = {
    **QUESTION_FIELDS,
    "asker_handle": (),
    **ANSWER_FIELDS,
    "handle": (),
    "comments": ranks("comment, comments"),
    "updated": ranks("updated, updated at, updated on, last updated, last modified"),
    "deleted": ranks("deleted, is deleted", "deleted at, deleted on, deletion date, date deleted"),
    "hidden": ranks("hidden, is hidden", "spam, is spam"),
    "question_deleted": ranks("question deleted, thread deleted, ticket deleted, topic deleted"),
    "answer_deleted": ranks("answer deleted, reply deleted"),
    "status": ranks("status", "state"),
}
ROLES = tuple(_FIELDS)
WHO_ANSWERED = ("user", "resolver", "assignee")

_RESOLVERS = all_spellings(_FIELDS["resolver"] + _FIELDS["assignee"])
_BARE_USER = person_columns("user") + ranks("user name")
# These are too vague to be taken for who answered, but beside one of them, User may well be the customer.
_STAFF = re.compile(
    r"(?!useragent)(\w*(owner|technician|engineer|analyst|staff|responsible|handler|helper|responder|solver|fixer|operator|agent"
    r"|assignee|specialist|consultant|bearbeiter|responsable|(solved|fixed|handled|closed|completed|answered)by)"
    r"|(support)?(tech|rep)|assigned(to)?(user|person)?)(id|userid|login|handle|email|emailaddress|(user|display|full)?name)?"
)
_NUMBERED = re.compile(r"(?P<name>.+)#(?P<occurrence>\d{1,4})")
_ID_ENDING = re.compile(r"(user)?id$|email(address)?$")
_RESOLVING = re.compile(r"solv|resolution|closed")


def check_roles(named: Mapping[str, str]) -> None:
    if unknown := named.keys() - _FIELDS.keys():
        raise CqaError(f"--column has no role {min(unknown)!r}; the roles are {', '.join(ROLES)}")


def recognises(header: Header, named: Mapping[str, str]) -> bool:
    """Whether these columns say what was asked and who answered, and include all those that were named."""
    places = places_of(header.spellings, named)
    has_all_named = all(places.get(role, True) for role in named)
    return has_all_named and bool(places.keys() & {"title", "body"}) and bool(places.keys() & WHO_ANSWERED)


def places_of(spellings: Sequence[str], named: Mapping[str, str]) -> Places:
    """For each role, the columns that fit it best. `named` has the user's choices, where "" means none."""
    casting = _Casting(spellings, named)
    # A user who names the column of who answered has had the last word on that.
    settled = {"name", "asker_name", *(WHO_ANSWERED if casting.who_answered else ())}
    casting.fill({role: _FIELDS[role] for role in ROLES if role not in settled})
    casting.place_bare_user()
    if not ("user" in named and named.keys() & {"resolver", "assignee"}):
        casting.tell_tickets_from_answers()
    casting.place_names("asker", "asker_name", "asker_handle")
    if casting.who_answered:
        casting.place_names(casting.who_answered, "name", "handle")
    return casting.places


class _Casting:
    def __init__(self, spellings: Sequence[str], named: Mapping[str, str]) -> None:
        self._spellings, self._named = spellings, named
        self._names = column_names(spellings)
        self.places = {role: self._find(spelling) for role, spelling in named.items() if spelling}

    @property
    def who_answered(self) -> str | None:
        return next((role for role in WHO_ANSWERED if role in self.places), None)

    def fill(self, fields: Fields) -> None:
        """Give roles that are still open to columns that are still free."""
        free_places = set(self._free_places())
        free = [name if place in free_places else "" for place, name in enumerate(self._names)]
        open_roles = [role for role in fields if role not in self.places and role not in self._named]
        self.places |= columns_of(free, {role: fields[role] for role in open_roles})

    def place_bare_user(self) -> None:
        """A column named User is whoever answered, unless another column says that. Then it is the customer."""
        if self.who_answered and "asker" not in self.places:
            self.fill({"asker": _BARE_USER})
        elif not self.who_answered or (self._has_replies() and self._named.keys().isdisjoint(WHO_ANSWERED)):
            is_alone = not self.who_answered
            self.fill({"user": _BARE_USER})
            if is_alone and "user" in self.places:
                self.places["user"] += [at for at in self._free_places() if _STAFF.fullmatch(self._names[at])]

    def tell_tickets_from_answers(self) -> None:
        """The rows of a ticket are its states, of which the last counts. The rows of a question are its answers."""
        if "answer_id" in self.places:
            if role := self.who_answered:
                self.places["user"] = self.places.pop(role)
        elif "user" in self.places and self._is_user_an_assignee():
            self.places["assignee"] = self.places.get("assignee", []) + self.places.pop("user")
        if "user" not in self.places and self._name("accepted") == "solution":
            self.places.setdefault("answer", self.places.pop("accepted"))

    def place_names(self, person: str, name: str, handle: str) -> None:
        """A name or handle must be of the same person as the id beside it: Agent name goes with Agent id."""
        if person not in self.places:
            return
        stem = _ID_ENDING.sub("", self._name(person)) or "user"
        names = ranks(f"{stem} name, {stem} display name", "asker name" if person == "asker" else "answerer name")
        if person == "user" or stem == "user":
            names += ranks("user name, display name")
        self.fill({name: names, handle: ranks(f"{stem} handle", f"{stem} login", f"{stem} username")})

    def _is_user_an_assignee(self) -> bool:
        user = self._name("user")
        if user in _RESOLVERS:
            return True
        if user.startswith(("answer", "repl", "comment")) or self._name("accepted").endswith("accepted"):
            return False
        if _RESOLVING.search(self._name("answered")) and self._name("answer") not in ("reply", "text"):
            return True
        is_about_tickets = user.startswith("agent") or self._name("id").startswith(("ticket", "case", "issue", "bug"))
        return is_about_tickets and not self._has_replies() and "votes" not in self.places

    def _has_replies(self) -> bool:
        has_texts = self._name("answer") not in ("", "resolution") or self._name("comments") == "comment"
        return has_texts or "answer_id" in self.places

    def _free_places(self) -> list[int]:
        taken = {place for places in self.places.values() for place in places}
        return [place for place in range(len(self._names)) if place not in taken]

    def _name(self, role: str) -> str:
        return next((self._names[place] for place in self.places.get(role, ())), "")

    def _find(self, spelling: str) -> list[int]:
        """The columns of this name. Score#2 is the second that is named Score."""
        wanted = column_name(spelling)
        places = [place for place, each in enumerate(self._spellings) if column_name(each) == wanted]
        if not places and (numbered := _NUMBERED.fullmatch(spelling.strip())):
            occurrence = int(numbered["occurrence"])
            return self._find(numbered["name"])[occurrence - 1 : occurrence]
        # A name such as # has no letters, like a column with no name.
        return [place for place in places if wanted or self._spellings[place] == spelling.strip()] or places
