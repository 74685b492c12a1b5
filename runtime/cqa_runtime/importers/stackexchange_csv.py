"""Stack Exchange posts as CSV: Data Explorer results, and Kaggle's Questions, Answers and Tags."""

from collections.abc import Collection
from pathlib import Path

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.tables import cell_value, open_table
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Spool
from cqa_runtime.importers.stackexchange import COMMUNITY_BOT, add_post
from cqa_runtime.support.errors import CqaError

_TEXTS = ("Title", "Body", "Tags", "DisplayName", "OwnerDisplayName")
_VALUES = ("Id", "PostTypeId", "ParentId", "AcceptedAnswerId", "OwnerUserId", "CreationDate", "DeletionDate", "Score")


def recognises(names: Collection[str]) -> bool:
    posts = "id" in names and not {"posttypeid", "owneruserid"}.isdisjoint(names)
    return posts or set(names) - {""} == {"id", "tag"}


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    site = spool.site("se", named=False)
    site.person(COMMUNITY_BOT, None, "bot")
    for path in paths:
        header, rows = open_table(path, recognises, options.reading)
        if header is None:
            raise CqaError(f"{path} lacks the columns Id and either PostTypeId or OwnerUserId")
        dates = DateReader(path, options.reading)
        for line, row in rows:
            with record_at(path, line):
                if "tag" in header.names and "owneruserid" not in header.names:
                    if "tag" in row:
                        site.tag(cell_value(row["id"]) or "", row["tag"])
                    continue
                post = {name: row.get(name.lower()) for name in _TEXTS}
                post |= {name: cell_value(row.get(name.lower())) for name in _VALUES}
                add_post(site, {name: value for name, value in post.items() if value}, dates)
