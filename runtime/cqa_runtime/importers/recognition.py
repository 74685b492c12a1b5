"""Tells the sources apart by their content."""

import re
from collections.abc import Iterator
from pathlib import Path

from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.tables import open_table
from cqa_runtime.formats.text import encoding_of, extension, open_bytes
from cqa_runtime.importers import slack, stackexchange, stackexchange_csv
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.support.errors import CqaError

_HEAD = 8192
_EXPORT_EXTENSIONS = (".json", ".jsonl", ".csv", ".tsv", ".7z", ".zip")


def exports_in(source: Path) -> Iterator[Path]:
    """A file, a Slack export's folder, or the exports anywhere below any other folder."""
    if not source.is_dir() or (source / slack.CHANNELS).exists():
        yield source
        return
    for entry in sorted(source.iterdir()):
        is_export = extension(entry) in _EXPORT_EXTENSIONS or entry.name.lower().startswith("posts.xml")
        if not entry.name.startswith(".") and (is_export or (entry.is_dir() and not entry.is_symlink())):
            yield from exports_in(entry)


def recognise(path: Path, options: SourceOptions) -> str:
    if path.is_dir():
        return "slack"
    with open_bytes(path) as stream:
        head = stream.read(_HEAD)
    if head.startswith(b"PK"):
        return "slack"
    text = head.decode(encoding_of(head, options.reading), "ignore").lstrip()
    if head.startswith(stackexchange.SEVEN_ZIP_MAGIC) or text.startswith("<"):
        return "stackexchange"
    if re.match(r"\{|\[\s*[{\[\]]", text):
        return _recognise_json(path, options)
    header, _ = open_table(path, stackexchange_csv.recognises, options.reading)
    return "stackexchange-csv" if header and not options.columns else "csv"


def _recognise_json(path: Path, options: SourceOptions) -> str:
    _, first = next(read_json_values(path, options.reading), (0, {}))
    fields = first.keys() if isinstance(first, dict) else {"data"}
    if "post_stream" in fields:
        return "discourse"
    if {"comments", "data", "number", "nodes", "edges", "repository", "node"} & fields:
        return "github"
    if "ts" in fields:
        raise CqaError(f"{path} is one day of a Slack channel; give the whole export, which has {slack.CHANNELS}")
    if "answers" in fields:
        raise CqaError(f"{path} is already a threads file; give it to cqa-train")
    raise CqaError(f"{path} has neither post_stream, as a Discourse topic does, nor comments, as GitHub's exports do")
