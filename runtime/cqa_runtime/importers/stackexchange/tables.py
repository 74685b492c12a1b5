"""Stack Exchange posts as CSV: Data Explorer results, and Kaggle's Questions, Answers and Tags."""

from collections.abc import Collection
from pathlib import Path

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.formats.headers import Header
from cqa_runtime.formats.tables import Cells, cell_value, open_cells
from cqa_runtime.importers.base import SourceOptions, record_at
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.importers.stackexchange.posts import add_post, site_in
from cqa_runtime.support.errors import CqaError

_TEXTS = ("Title", "Body", "Tags", "DisplayName", "OwnerDisplayName")
_VALUES = ("Id", "PostTypeId", "ParentId", "AcceptedAnswerId", "OwnerUserId", "CreationDate", "DeletionDate", "Score")


def recognises(header: Header) -> bool:
    return _has_posts(header.names) or set(header.names) - {""} == {"id", "tag"}


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    site = site_in(spool, named=False)
    for path in paths:
        header, rows = open_cells(path, recognises, options.reading)
        if header is None:
            raise CqaError(f"{path} lacks the columns Id and either PostTypeId or OwnerUserId")
        if _has_posts(header.names):
            _add_posts(site, path, header, rows, DateReader(path, options.reading))
            continue
        post, tag = header.names.index("id"), header.names.index("tag")
        for _, cells in rows:
            if cells[tag]:
                site.tag(cell_value(cells[post]) or "", cells[tag])


def _has_posts(names: Collection[str]) -> bool:
    return "id" in names and ("posttypeid" in names or "owneruserid" in names)


def _add_posts(site: Site, path: Path, header: Header, rows: Cells, dates: DateReader) -> None:
    """A query that joins posts to their users repeats Id and CreationDate. The first are the post's."""
    for column in ("Score", "PostTypeId", "OwnerUserId", "Body"):
        if header.names.count(column.lower()) > 1:
            raise CqaError(
                f"{path} has two {column} columns, so a row holds two posts. Query for one post a row, or name the "
                f"columns as in --column votes=Score#2 --column user=OwnerUserId#2"
            )
    texts, values = (
        {column: header.names.index(column.lower()) for column in columns if column.lower() in header.names}
        for columns in (_TEXTS, _VALUES)
    )
    for line, cells in rows:
        post = {column: cells[place] for column, place in texts.items() if cells[place]}
        post |= {column: value for column, place in values.items() if (value := cell_value(cells[place]))}
        with record_at(path, line):
            add_post(site, post, dates)
