"""The one table of what columns and JSON keys may be called, for importing, scoring and the people file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

# The spellings of one field, in ranks from the surest down. Spellings of one rank are equally good.
Ranks = tuple[frozenset[str], ...]
Fields = Mapping[str, Ranks]

_LONGEST_NAME = 500  # In characters.
_NOT_IN_A_NAME = re.compile(r"[\W_]+")
# pandas and R tell repeated columns apart as Labels.1 and Labels...5.
_REPEAT_NUMBER = re.compile(r"\.{1,3}\d{1,4}$")
_NUMBERED_LIST = re.compile(r"(tags?|labels?|assignees?)\d{1,2}")


def column_name(spelling: str) -> str:
    """Owner User Id, owner_user_id and OwnerUserId are one name."""
    return _NOT_IN_A_NAME.sub("", unicodedata.normalize("NFKC", spelling[:_LONGEST_NAME])).casefold()


def column_names(spellings: Sequence[str]) -> list[str]:
    """The names of a table's columns, where a repeat that was numbered has the name of what it repeats."""
    stems = [column_name(_REPEAT_NUMBER.sub("", spelling[:_LONGEST_NAME])) for spelling in spellings]
    counts = Counter(stems)
    names = (stem if counts[stem] > 1 else column_name(each) for stem, each in zip(stems, spellings, strict=True))
    return [numbered[1] if (numbered := _NUMBERED_LIST.fullmatch(name)) else name for name in names]


def ranks(*spellings: str) -> Ranks:
    """Each argument is one rank: its spellings, with commas between them."""
    return tuple(frozenset(map(column_name, rank.split(","))) for rank in spellings)


def person_columns(*roles: str) -> Ranks:
    """A role's column may hold an id, a handle or an address, and a table often has several of them."""
    endings = ("", " id", " user id", " login", " username", " handle", " email", " email address")
    return ranks(*(",".join(role + ending for role in rank.split(",")) for rank in roles for ending in endings))


QUESTION_FIELDS: Fields = {
    "id": ranks(
        "question id, thread id, ticket id, topic id",
        "issue key, ticket, ticket number, issue number, case number",
        "id",
        "issue id, case id, bug id, key",
        "number",
    ),
    "title": ranks("title", "question title", "subject, summary, short description, ticket subject", "question"),
    "body": ranks("body", "question body, question text", "description, ticket description", "question", "details"),
    "tags": ranks("tags, tag, labels, label"),
    "category": ranks("category", "channel", "category name, channel name"),
    "asker": person_columns(
        "asker",
        "asked by, question author, owner user id",
        "requester, requestor, requested by, reporter, reported by, caller",
        "customer",
        "author, submitter, submitted by, opened by, created by, creator, posted by",
    ),
    "asker_name": ranks("asker name", "requester name, reporter name", "customer name", "author name"),
    "created": ranks(
        "created",
        "created at, created on, created date, date created, created time, creation date, creation time, asked at",
        "opened, opened at, date opened",
        "date",
    ),
    "url": ranks("url", "html url, web url, permalink", "link"),
}

# A bare "user" is in neither table: it is the answerer if no column here is, and otherwise the asker.
ANSWER_FIELDS: Fields = {
    "user": person_columns(
        "answerer, answered by, answer author, reply author, comment author, replied by", "agent", "expert"
    ),
    "resolver": person_columns("resolved by, solved by, fixed by, resolver"),
    "assignee": person_columns("assignee, assignees, assigned to, ticket owner, case owner, handled by", "closed by"),
    "name": ranks("answerer name", "assignee name, agent name", "user name, display name"),
    "answer": ranks("answer, answer text, answer body", "reply", "resolution", "text"),
    "answer_id": ranks("answer id, reply id"),
    "answered": ranks(
        "answered, answered at, answer date",
        "resolved, resolved at, resolved on, resolved date, date resolved, resolution date, "
        "resolved time, solved, solved at",
        "closed, closed at, closed on, closed date, date closed, closed time",
    ),
    "votes": ranks("answer score, answer votes", "votes, score, likes"),
    "accepted": ranks("accepted, is accepted", "solution"),
}

_ROUTING_EXTRAS: Fields = {
    "body": ranks("text", "content, message"),
    "asker": person_columns("user"),
    # An open ticket's assignee is not yet known to be the right person.
    "expert": ANSWER_FIELDS["resolver"] + ANSWER_FIELDS["user"],
    "candidates": ranks("candidates, candidate"),
    "exclude": ranks("exclude, excluded, excludes, exclude users, do not ask"),
    "waited": ranks("waited, hours waited, waited hours"),
    "asker_handle": (),
}

# A thread of a threads file. Here a field's own name always comes first.
HISTORY_FIELDS: Fields = {
    field: ranks(field) + QUESTION_FIELDS.get(field, ()) + _ROUTING_EXTRAS.get(field, ())
    for field in {**QUESTION_FIELDS, **_ROUTING_EXTRAS}
}

# A question to route. Its asker is not stored, so any column that names one person may serve to leave them out.
_VAGUE_ASKER = person_columns("sender, poster") + ranks("user name", "login, handle", "email, email address", "from")
ROUTING_FIELDS: Fields = {**HISTORY_FIELDS, "asker": HISTORY_FIELDS["asker"] + _VAGUE_ASKER}

# The people file uses every column that fits, whatever its rank, so that no rule is dropped.
PERSON_FIELDS: Fields = {
    "user": person_columns("user, person, member, account")
    + ranks("id", "login, handle", "email, email address")
    + person_columns("expert, agent, assignee, answerer"),
    "name": ranks("name, display name, full name"),
    "opt_out": ranks(
        "opt out, opted out, opts out, do not ask, don't ask, never ask, do not contact, do not disturb",
        "exclude, excluded, unsubscribed",
    ),
    "away_from": ranks("away from, away start, away since, absent from, leave from, ooo from, ooo start"),
    "away_until": ranks(
        "away until, away to, away till, away through, away end, absent until, absent to, leave until, leave to",
        "ooo until, ooo to, ooo end",
    ),
    "groups": ranks("groups, group"),
    "topics": ranks("topics, topic"),
    "cap": ranks("cap, batch cap"),
    "daily_cap": ranks("daily cap, cap per day, max per day, daily limit"),
    "weekly_cap": ranks("weekly cap, cap per week, max per week, weekly limit"),
}

LIST_FIELDS = frozenset({"tags", "candidates", "exclude", "groups", "topics"})


def columns_of(names: Sequence[str], fields: Fields) -> dict[str, list[int]]:
    """For each field that a table has, the places of the columns that fit it best. `names` come from column_names.

    A column serves only the first field that takes it. A list is the sum of all its columns. For any other field,
    several places are rival readings: where their cells differ, the caller must stop and name both.
    """
    free = dict(enumerate(names))
    found = {}
    for field, spellings in fields.items():
        for rank in [all_spellings(spellings)] if field in LIST_FIELDS else spellings:
            if not rank.isdisjoint(names) and (places := [place for place, name in free.items() if name in rank]):
                found[field] = places
                free = {place: name for place, name in free.items() if name not in rank}
                break
    return found


def all_spellings(spellings: Ranks) -> frozenset[str]:
    """The spellings of every rank."""
    return frozenset().union(*spellings)


KNOWN_NAMES = frozenset().union(
    *(
        all_spellings(spellings)
        for fields in (ROUTING_FIELDS, ANSWER_FIELDS, PERSON_FIELDS)
        for spellings in fields.values()
    )
)
