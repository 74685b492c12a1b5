"""From exports to a threads file."""

import gzip
import sqlite3
from collections.abc import Iterable
from contextlib import closing, nullcontext
from pathlib import Path

import msgspec

from cqa_runtime.formats.text import extension
from cqa_runtime.importers import any_csv, discourse, github, slack, stackexchange, stackexchange_csv
from cqa_runtime.importers.assembly import assemble
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.recognition import exports_in, recognise
from cqa_runtime.importers.spool import Spool
from cqa_runtime.importers.summary import Summary, Tally
from cqa_runtime.support.console import progress
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike, open_output, refuse_overwrite
from cqa_runtime.support.pipeline import growing_batches

_THREADS_PER_WRITE = 64
READERS = {
    "stackexchange": stackexchange.read,
    "stackexchange-csv": stackexchange_csv.read,
    "discourse": discourse.read,
    "github": github.read,
    "slack": slack.read,
    "csv": any_csv.read,
}


def import_threads(
    sources: Iterable[PathLike],
    out: PathLike,
    *,
    format: str | None = None,
    site: str | None = None,
    bots: Iterable[str] = (),
    options: SourceOptions | None = None,
) -> Summary:
    """Write the sources' threads to `out`, gzipped if it ends in .gz. `site` replaces the prefix of every id."""
    options, given = options or SourceOptions(), list(map(Path, sources))
    if format is not None and format not in READERS:
        raise CqaError(f"there is no format named {format!r}; choose from {', '.join(READERS)}")
    by_format: dict[str, list[Path]] = {}
    for source in given:
        exports = [path for path in exports_in(source) if not _is_earlier_output(path, source, out)]
        if not exports:
            raise CqaError(f"{source} holds no Posts.xml, Slack channels.json, or JSON, CSV, 7z or zip file")
        for path in exports:
            by_format.setdefault(format or recognise(path, options), []).append(path)
    inputs = [path for paths in by_format.values() for path in paths]
    refuse_overwrite(inputs + [path.with_name("Users.xml") for path in by_format.get("stackexchange", [])], [out])

    spool = Spool()
    try:
        with closing(spool.database):
            for name, paths in by_format.items():
                READERS[name](paths, spool, options)
            if site is not None:
                for found in spool.sites:
                    found.label, found.named = site, True
            return _write(spool, out, bots)
    except sqlite3.OperationalError as error:
        raise CqaError(f"the import needs temporary space about the size of the export (set TMPDIR): {error}") from None


def _is_earlier_output(path: Path, source: Path, out: PathLike) -> bool:
    return source.is_dir() and extension(path) == ".jsonl" and path.resolve() == Path(out).resolve()


def _write(spool: Spool, out: PathLike, bots: Iterable[str]) -> Summary:
    tally, encode = Tally(), msgspec.json.Encoder().encode_lines
    with (
        open_output(out) as raw,
        gzip.GzipFile("", "wb", 3, raw, mtime=0) if str(out).endswith(".gz") else nullcontext(raw) as stream,
    ):
        for threads in growing_batches(progress(assemble(spool, bots), "Writing"), 1, _THREADS_PER_WRITE):
            for thread in threads:
                tally.add(thread)
            stream.write(encode(threads))
        summary = tally.summary()
        for (kind, reason), count in sorted((+spool.left_out).items()):
            summary.left_out.setdefault(kind, {})[reason] = count
        if not summary.questions:
            raise CqaError(" ".join(["the sources hold no questions.", *summary.lines()[1:]]))
    summary.sites = sorted({site.label for site in spool.sites} - {""})
    lacks = {
        "The sources hold no answers, which training needs; add the file that has them.": not summary.answers,
        "The questions have no dates.": tally.undated == summary.questions,
        "The questions have no askers, so askers' own replies count as answers.": tally.anonymous == summary.questions,
        "The export does not name its site; if you will combine it with another site, give --site NAME.": not all(
            site.named for site in spool.sites
        ),
    }
    summary.notes = spool.notes + [note for note, applies in lacks.items() if applies]
    return summary
