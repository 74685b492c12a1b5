"""Who is meant by a cell that should name a person."""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property, lru_cache

from cqa_runtime.formats.fields import column_name, ranks
from cqa_runtime.formats.tables import Cells, cell_value
from cqa_runtime.formats.values import to_person
from cqa_runtime.importers.any_csv.columns import Columns
from cqa_runtime.importers.any_csv.roles import WHO_ANSWERED

(_PLACEHOLDERS,) = ranks(
    "unassigned, not assigned, un assigned, unassigned user, no assignee, no agent, no owner, not yet assigned, "
    "unallocated, unowned, nobody, no one, none, null, nil, n a, not set, empty, blank, unknown, unknown user, tbd, "
    "tba, to be assigned, anonymous, deleted, deleted user, former user, system, automation, automatic, auto, "
    "no one assigned, nobody assigned, none assigned, undefined, unspecified, not specified, not applicable, "
    "not available, unassigned queue, unassigned agent, "
    "no reply, do not reply, default, default assignee, triage, needs triage, backlog, queue, inbox, pending, "
    "nicht zugewiesen, niemand, non assigné, non attribué, sin asignar, no asignado, não atribuído, non assegnato, "
    "niet toegewezen, не назначен, не назначено, 未分配, 未指派, 未割り当て, 할당되지 않음"
)
_BUGZILLA_NOBODY = "Nobody; "  # Followed by "OK to take it and work on it".
_NAMES_TOO = {"Na", "Nil"}
# Bugzilla's default assignees are such as nobody@… and COMPONENT@PRODUCT.bugs.
_UNREAD_MAILBOX = re.compile(r"(?:^|[\s<(])(?:nobody|unassigned(?:bugs)?|no-?reply|do-?not-?reply)@|\.bugs>?$", re.I)
_BETWEEN_PEOPLE = re.compile(r"[;|\n、，；]| (?:and|&|\+|/) ")
_CELLS_REMEMBERED = 1 << 14


def whole_id(cell: str | None) -> str | None:
    """Raises ValueError if a spreadsheet has rounded the id."""
    return cell_value(to_person(cell) if cell and "+" in cell else cell)


def _is_placeholder(user: str) -> bool:
    name = user.partition(" <")[0]
    is_named_so = column_name(name) in _PLACEHOLDERS and name not in _NAMES_TOO
    return is_named_so or not user.strip("-–—_?.*() ") or bool(_UNREAD_MAILBOX.search(user))


class Spellings:
    """Gives a name that was typed in several ways its first spelling. An id with digits is left as it is."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self.person_in = lru_cache(_CELLS_REMEMBERED)(self._person_in)

    def _person_in(self, cell: str | None) -> str | None:
        """None for a placeholder such as Unassigned."""
        user = whole_id(cell)
        if user is None or _is_placeholder(user):
            return None
        if "@" in user or any(map(str.isdigit, user)):
            return user
        return self._first.setdefault(" ".join(unicodedata.normalize("NFKC", user).casefold().split()), user)


class PeopleCells:
    """Splits the cells of one file into people. Where a cell alone cannot say, the file's other rows do."""

    def __init__(
        self, columns: Columns, spellings: Spellings, reread: Callable[[], Cells], note: Callable[[str], None]
    ) -> None:
        self._columns, self._reread, self._note = columns, reread, note
        self._person_in = spellings.person_in
        self._places = [at for role in WHO_ANSWERED for at in columns.places.get(role, [])]
        self._is_plural = any(columns.header.names[place] == "assignees" for place in self._places)
        self._is_noted = False
        self.people_in = lru_cache(_CELLS_REMEMBERED)(self._people_in)

    def commenter(self, author: str) -> str | None:
        """Jira Cloud signs a comment with an account id, and writes a name in every other column."""
        return self._person_in(self._names_by_id.get(author, author))

    def _people_in(self, cell: str | None) -> list[str]:
        if not (cell := whole_id(cell)) or cell.startswith(_BUGZILLA_NOBODY):
            return []
        if "@" in cell and all("@" in word for word in cell.split()):
            cell = ",".join(cell.replace(";", " ").replace(",", " ").split())
        is_list = cell.startswith("[") and cell.endswith("]")
        parts = _BETWEEN_PEOPLE.split(cell[1:-1] if is_list else cell)
        if is_list or len(parts) == 1 or " and " in cell:
            parts = [name for part in parts for name in self._split_at_commas(part, is_list)]
        names = (part.strip().strip("'\"") if len(parts) > 1 or is_list else part for part in parts)
        return list(dict.fromkeys(filter(None, map(self._person_in, names))))

    def _split_at_commas(self, cell: str, is_list: bool) -> list[str]:
        parts = [part.strip() for part in cell.split(",")]
        addresses = sum("@" in part for part in parts)
        if len(parts) == 1 or is_list or addresses == len(parts):
            return parts
        if addresses == 1 and cell.endswith(">"):
            return [cell]
        if len(parts) > 2 or not all(map(_is_capitalised, parts)) or not self._lone_names.isdisjoint(parts):
            return parts
        if self._is_plural or (all(" " in part for part in parts) and not self._has_surnames_first):
            return parts
        if not self._is_noted:
            self._is_noted = True
            self._note(f"Cells such as {cell!r} were read as one person, surname first. Write two people with a ;")
        return [cell]

    @cached_property
    def _cells(self) -> set[str]:
        return {cells[place] for _, cells in self._reread() for place in self._places}

    @cached_property
    def _lone_names(self) -> set[str]:
        return {cell for cell in self._cells if "," not in cell}

    @cached_property
    def _has_surnames_first(self) -> bool:
        pairs = ([part.strip() for part in cell.split(",")] for cell in self._cells if cell.count(",") == 1)
        return any(
            all(_is_capitalised(part) and " " not in part and part not in self._lone_names for part in pair)
            for pair in pairs
        )

    @cached_property
    def _names_by_id(self) -> dict[str, str]:
        names = self._columns.header.names
        pairs = [
            (names.index(f"{role}id"), names.index(role))
            for role in ("creator", "reporter", "assignee")
            if role in names and f"{role}id" in names
        ]
        rows = self._reread() if pairs else ()
        return {cells[account]: cells[name] for _, cells in rows for account, name in pairs if cells[name]}


def _is_capitalised(name: str) -> bool:
    return any(word[0].isupper() for word in name.split()) and not any(map(str.isdigit, name))
