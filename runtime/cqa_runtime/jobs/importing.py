"""From exports, or a site itself, to a threads file."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from os import PathLike as OsPathLike
from pathlib import Path

import msgspec

from cqa_runtime.formats.outputs import RECORD_FORMATS, open_records, output_format
from cqa_runtime.formats.text import extension
from cqa_runtime.importers.assembly import assemble
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.recognition import READERS, exports_in, recognise
from cqa_runtime.importers.spool import Spool
from cqa_runtime.importers.stackexchange.dumps import users_beside
from cqa_runtime.importers.summary import Summary, Tally
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.console import progress
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike, refuse_overwrite
from cqa_runtime.support.pipeline import growing_batches

_THREADS_PER_WRITE = 64


def import_threads(
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    format: str | None = None,
    site: str | None = None,
    site_url: str | None = None,
    bots: str | Iterable[str] = (),
    only: str | Iterable[str] = (),
    options: SourceOptions | None = None,
) -> Summary:
    """Write the threads of some export files or folders to `out`, and say what was kept and left out.

    A source may also be the address of a Discourse forum, GitHub repository or Slack workspace, to download; `only`
    then names the categories, labels or channels to fetch.

    `format` names the kind of source, where it should not be recognised. `site` replaces the prefix of every id, and
    `site_url` is the address that links to threads begin with. The answers of the accounts in `bots` are dropped.
    """
    given = [sources] if isinstance(sources, str | OsPathLike) else list(sources)
    parts = [only] if isinstance(only, str) else list(only)
    if format is not None and format not in READERS:
        raise CqaError(f"there is no format named {format!r}; choose from {', '.join(READERS)}")
    if site_url is not None and not _is_address(site_url):
        raise CqaError(f"--site-url takes an address such as https://forum.example.org, not {site_url!r}")
    fill = _filled_from_site if any(map(_is_address, given)) else _filled_from_files
    with Spool() as spool, fill(spool, given, out, format, parts, options or SourceOptions()):
        _rename(spool, site, site_url)
        return _write(spool, out, [bots] if isinstance(bots, str) else bots)


def _is_address(source: PathLike) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def _filled_from_site(
    spool: Spool, sources: list[PathLike], out: PathLike, format: str | None, only: list[str], options: SourceOptions
) -> AbstractContextManager[None]:
    """The download can be resumed until the block has ended well."""
    from cqa_runtime.sites.download import downloaded

    if len(sources) > 1:
        raise CqaError("an address must be the only source; import it on its own, and give cqa-train both files")
    if options.private:
        raise CqaError("--private is for a Slack export. With an address, name each private part with --only NAME")
    output_format(out, RECORD_FORMATS)
    return downloaded(str(sources[0]), spool, out, platform=format, only=only)


def _filled_from_files(
    spool: Spool, sources: list[PathLike], out: PathLike, format: str | None, only: list[str], options: SourceOptions
) -> AbstractContextManager[None]:
    if only:
        raise CqaError("--only chooses what to download, so it needs an address; an export is imported whole")
    exports = _exports_by_format(list(map(Path, sources)), out, format, options)
    output_format(out, RECORD_FORMATS)
    for name, paths in exports.items():
        READERS[name](paths, spool, options)
    return nullcontext()


def _exports_by_format(
    sources: list[Path], out: PathLike, format: str | None, options: SourceOptions
) -> dict[str, list[Path]]:
    by_format: dict[str, list[Path]] = {}
    for source in sources:
        if format is None and (str(source) == "-" or source.is_fifo()):
            raise CqaError(f"{source} is a pipe, and an export is read more than once; save it to a file first")
        exports = [path for path in exports_in(source) if not _is_earlier_output(path, source, out)]
        if not exports:
            raise CqaError(f"{source} holds no Posts.xml, Slack channels.json, or JSON, CSV, 7z or zip file")
        for path in exports:
            by_format.setdefault(format or recognise(path, options), []).append(path)
    inputs = [path for paths in by_format.values() for path in paths]
    users = [users for posts in by_format.get("stackexchange", []) for users in users_beside(posts)]
    refuse_overwrite(inputs + users, [out])
    return by_format


def _is_earlier_output(path: Path, source: Path, out: PathLike) -> bool:
    return source.is_dir() and extension(path) == ".jsonl" and path.resolve() == Path(out).resolve()


def _rename(spool: Spool, label: str | None, address: str | None) -> None:
    for site in spool.sites:
        if label is not None:
            site.label, site.named = label, True
        if address is not None:
            site.address = address.rstrip("/")


def _write(spool: Spool, out: PathLike, bots: Iterable[str]) -> Summary:
    tally, encode = Tally(), msgspec.json.Encoder().encode_lines
    with open_records(out, Thread) as write:
        for threads in growing_batches(progress(assemble(spool, bots), "Writing"), 1, _THREADS_PER_WRITE):
            for thread in threads:
                tally.add(thread)
            write(encode(threads))
        summary = tally.summary(spool)
        if not (summary.questions or summary.deletions):
            raise CqaError(" ".join(["the sources hold no questions.", *summary.lines()[1:]]))
    return summary
