"""Reads a row's cells by role."""

from collections.abc import Mapping

from cqa_runtime.formats.fields import column_name
from cqa_runtime.formats.headers import Header
from cqa_runtime.importers.any_csv.roles import ROLES, places_of

# A column named Closed may say whether, and not when.
_FLAGS = {"true", "false", "yes", "no", "y", "n", "t", "f", "0", "1"}
_RIVALS_NAMED = 5


class Columns:
    """A role has one column, or several that add up, or several rivals that must agree."""

    def __init__(self, header: Header, named: Mapping[str, str]) -> None:
        self.header, self.places = header, places_of(header.spellings, named)
        roles = {role: places for role, places in self.places.items() if role != "comments"}
        self._single = [(role, places[0]) for role, places in roles.items() if len(places) == 1]
        several = {role: places for role, places in roles.items() if len(places) > 1}
        self._summed = {role: places for role, places in several.items() if self._adds_up(role)}
        self._rivals = {role: places for role, places in several.items() if not self._adds_up(role)}

    def row(self, cells: list[str]) -> dict[str, str]:
        """The filled cells, but for comments. Raises ValueError if rival columns disagree."""
        row = {role: cells[place] for role, place in self._single if cells[place]}
        if row.get("answered", "").lower() in _FLAGS:
            del row["answered"]
        for role, places in self._summed.items():
            if filled := [cells[place] for place in places if cells[place]]:
                row[role] = "\n".join(filled)
        return row | self._agreed(cells) if self._rivals else row

    def comments(self, cells: list[str]) -> list[str]:
        return [cells[place] for place in self.places["comments"] if cells[place]] if "comments" in self.places else []

    def described(self) -> str:
        spellings = self.header.spellings
        used = {role: dict.fromkeys(spellings[place] for place in places) for role, places in self.places.items()}
        return ", ".join(f"{role}={'+'.join(used[role])}" for role in ROLES if role in used)

    def _adds_up(self, role: str) -> bool:
        """Jira gives each of a field's values a column of the same name."""
        has_one_name = len({self.header.names[place] for place in self.places[role]}) == 1
        return role == "tags" or (role in ("resolver", "assignee") and has_one_name)

    def _agreed(self, cells: list[str]) -> dict[str, str]:
        readings = {role: {cells[place] for place in places} - {""} for role, places in self._rivals.items()}
        if "answered" in readings:
            readings["answered"] = {cell for cell in readings["answered"] if cell.lower() not in _FLAGS}
        if disputed := [role for role, values in readings.items() if len(values) > 1]:
            raise ValueError("; also, ".join(map(self._dispute, disputed)))
        return {role: values.pop() for role, values in readings.items() if values}

    def _dispute(self, role: str) -> str:
        names = [self._spelling(place) for place in self._rivals[role][:_RIVALS_NAMED]]
        choices = " or ".join(f'--column "{role}={name}"' for name in names)
        return f"the columns {' and '.join(names)} differ, and each could be {role!r}; choose with {choices}"

    def _spelling(self, place: int) -> str:
        names, spelling = list(map(column_name, self.header.spellings)), self.header.spellings[place]
        return f"{spelling}#{names[: place + 1].count(names[place])}" if names.count(names[place]) > 1 else spelling
