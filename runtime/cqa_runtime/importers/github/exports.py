"""Finds the records in files of GitHub's JSON, and says where an export stopped short."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cqa_runtime.formats.json_values import read_json_values
from cqa_runtime.formats.values import to_text
from cqa_runtime.importers.base import Record, SourceOptions, record_at
from cqa_runtime.importers.github.nodes import address_of, nodes_of
from cqa_runtime.importers.github.records import add_record
from cqa_runtime.importers.spool import Site, Spool
from cqa_runtime.support.errors import CqaError

FIELDS = frozenset({"comments", "data", "errors", "number", "nodes", "edges", "repository", "node", "items"})
FIELDS |= {"issue_url", "documentation_url"}

_MOST_COMMENTS_LISTED = 100


def read(paths: list[Path], spool: Spool, options: SourceOptions) -> None:
    gaps, sites = _Gaps(), dict[tuple[str, bool], Site]()

    def site_of(host: str, named: bool) -> Site:
        if (host, named) not in sites:
            sites[host, named] = spool.site(host, named)
        return sites[host, named]

    for path in paths:
        records, signed = [], set[bool]()
        for line, value in read_json_values(path, options.reading):
            with record_at(path, line):
                gaps.note_errors(path, value)
                for record in gaps.records_in(path, value):
                    records.append((line, record, address_of(record)))
                    signed.update("author" in post or "user" in post for post in nodes_of(record.get("comments")))
        if signed == {False}:
            raise CqaError(f"no comment in {path} has an author; export again with author {{ login }}")
        places = {(address.host, address.repository) for _, _, address in records if address}
        host, repository = min(places) if len(places) == 1 else ("github.com", "")
        for line, record, address in records:
            with record_at(path, line):
                add_record(site_of(address.host if address else host, bool(places)), record, repository)
    if not sites:
        remedy = "export them with at least title and comments"
        raise CqaError(" ".join([f"{paths[0]} holds no issues or discussions; {remedy}.", *gaps.sentences()]))
    for sentence in gaps.sentences():
        spool.note(sentence)


class _Gaps:
    """The signs that an export is incomplete."""

    def __init__(self) -> None:
        self._errors: dict[Path, str] = {}
        # A listing's pages may lie in several files, in any order. It is whole if any of them is its last.
        self._continued: dict[tuple[str, str], Path] = {}
        self._ended: set[tuple[str, str]] = set()
        self._cut_threads: list[str] = []

    def note_errors(self, path: Path, response: Any) -> None:
        if isinstance(response, dict) and "title" not in response:
            errors = response.get("errors") or ([response] if "documentation_url" in response else [])
            for error in errors:
                message = error.get("message") if isinstance(error, dict) else error
                self._errors.setdefault(path, to_text(str(message)[:200]))

    def records_in(self, path: Path, value: Any, field: str = "") -> Iterator[Record]:
        """Looks through whatever GraphQL wraps around them."""
        if isinstance(value, list):
            for item in value:
                yield from self.records_in(path, item, field)
        elif isinstance(value, dict) and ("title" in value or "issue_url" in value):
            self._note_comments(value)
            yield value
        elif isinstance(value, dict):
            self._note_page(path, field, value)
            for name, item in value.items():
                yield from self.records_in(path, item, name)

    def sentences(self) -> list[str]:
        sentences = [f"The export is incomplete: {path} has errors: {error}" for path, error in self._errors.items()]
        ended_fields = {field for field, repository in self._ended if not repository}
        for (field, repository), path in self._continued.items():
            if (field, repository) not in self._ended and field not in ended_fields:
                sentences.append(
                    f"The export is incomplete: {path} ends with hasNextPage, so more {field or 'threads'} follow. "
                    "Export again with --paginate."
                )
        if self._cut_threads:
            sentences.append(
                f"The export may be incomplete: {len(self._cut_threads)} thread(s), such as {self._cut_threads[0]}, "
                f"have exactly {_MOST_COMMENTS_LISTED} comments, which is where gh issue list stops. "
                "Importing from the repository's address fetches them all."
            )
        return sentences

    def _note_page(self, path: Path, field: str, connection: Record) -> None:
        if page := connection.get("pageInfo"):
            addresses = filter(None, map(address_of, nodes_of(connection)))
            listing = to_text(field), next((address.repository for address in addresses), "")
            if page.get("hasNextPage"):
                self._continued[listing] = path
            else:
                self._ended.add(listing)

    def _note_comments(self, thread: Record) -> None:
        listing = thread.get("comments")
        is_counted = isinstance(listing, dict) and ("totalCount" in listing or "pageInfo" in listing)
        if not is_counted and len(nodes_of(listing)) == _MOST_COMMENTS_LISTED:
            self._cut_threads.append(to_text(str(thread.get("url") or thread.get("number") or thread.get("title"))))
