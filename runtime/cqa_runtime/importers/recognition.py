"""Tells the sources apart by their content."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.tables import open_cells
from cqa_runtime.formats.text import encoding_of, extension, open_bytes, refuse_workbook
from cqa_runtime.importers import discourse
from cqa_runtime.importers.any_csv import rows as any_csv
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.github import exports as github
from cqa_runtime.importers.slack import exports as slack
from cqa_runtime.importers.spool import Spool
from cqa_runtime.importers.stackexchange import archives, dumps, tables
from cqa_runtime.support.errors import CqaError

READERS: dict[str, Callable[[list[Path], Spool, SourceOptions], None]] = {
    "stackexchange": dumps.read,
    "stackexchange-csv": tables.read,
    "discourse": discourse.read,
    "github": github.read,
    "slack": slack.read,
    "csv": any_csv.read,
}

_HEAD = 8192
_EXPORT_EXTENSIONS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".7z", ".zip")
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_JSON_START = re.compile(r"\{|\[\s*[{\[\]]")


def exports_in(source: Path) -> Iterator[Path]:
    """A file, a Slack export's folder, or the exports anywhere below any other folder."""
    if not source.is_dir() or slack.is_export(source):
        yield source
        return
    for entry in sorted(source.iterdir()):
        is_export = extension(entry) in _EXPORT_EXTENSIONS or entry.name.lower().startswith("posts.xml")
        if not entry.name.startswith(".") and (is_export or (entry.is_dir() and not entry.is_symlink())):
            yield from exports_in(entry)


def recognise(path: Path, options: SourceOptions) -> str:
    """The name of its reader."""
    if path.is_dir():
        return "slack"
    with open_bytes(path) as stream:
        head = stream.read(_HEAD)
    refuse_workbook(path, head)
    if head.startswith(_ZIP_MAGIC):
        return "slack"
    text = head.decode(encoding_of(head, options.reading), "ignore").lstrip()
    if head.startswith(archives.MAGIC) or text.startswith("<"):
        return "stackexchange"
    if _JSON_START.match(text):
        return _recognise_json(path, options)
    header, _ = open_cells(path, tables.recognises, options.reading)
    return "stackexchange-csv" if header and not options.columns else "csv"


def _recognise_json(path: Path, options: SourceOptions) -> str:
    # An empty list is what GitHub gives for a repository's comments when it has none.
    _, first = next(read_json_values(path, options.reading), (0, []))
    if not isinstance(first, dict):
        return "github"
    if "post_stream" in first or discourse.lists_categories(first):
        return "discourse"
    if "ts" in first:
        raise CqaError(f"{path} is one day of a Slack channel; give the whole export, which has {slack.CHANNELS}")
    if "answers" in first or first.keys() == {"id", "deleted"}:
        raise CqaError(f"{path} is already a threads file; give it to cqa-train")
    if "error_type" in first:
        raise CqaError(f"{path} is an error that Discourse sent in place of a topic ({first['error_type']}); remove it")
    if not github.FIELDS.isdisjoint(first):
        return "github"
    raise CqaError(f"{path} has neither post_stream, as a Discourse topic does, nor comments, as GitHub's exports do")
