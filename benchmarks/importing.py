"""cqa-import on a large Posts.xml, made by repeating a real one, beside a bare lxml pass; and on a tickets CSV."""

import re
import sys

from benchmarks.common import arguments, command, hardware, print_table, run

_IDS = re.compile(rb' (Id|ParentId|AcceptedAnswerId|OwnerUserId)="(\d+)"')
_TICKETS = 500_000
_BARE_PASS = """
import sys
from lxml import etree
for _, row in etree.iterparse(sys.argv[1], tag="row"):
    dict(row.attrib)
    row.clear()
    while row.getprevious() is not None:
        del row.getparent()[0]
"""


def repeated_dump(data, path, megabytes):
    if not path.exists():
        lines = (data / "formats/stackexchange/beer/Posts.xml").read_bytes().splitlines(keepends=True)
        template = _IDS.sub(rb' \1="@COPY@\2"', b"".join(line for line in lines if b"<row" in line))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            stream.write(b"<posts>\n")
            copies = range(1000, 1000 + -(-megabytes * 10**6 // len(template)))
            stream.writelines(template.replace(b"@COPY@", b"%d" % copy) for copy in copies)
            stream.write(b"</posts>\n")
    return path


def made_up_tickets(path, count):
    with path.open("w") as stream:
        stream.write("id,title,description,tags,requester,assignee,created,resolved\n")
        for number in range(count):
            people = f"customer{number % 50_000},agent{number % 200}"
            stream.write(f"{number},Printer {number} jams,{'word ' * 30},printer,{people},2024-03-01,2024-03-02\n")
    return path


def main():
    options = arguments(__doc__).parse_args()
    print(hardware())
    rows = []
    for megabytes in (200, 2000):
        dump = repeated_dump(options.data, options.work / f"dump-{megabytes}/Posts.xml", megabytes)
        ours = run(command("cqa-import"), dump, "--out", options.work / "imported.jsonl")
        bare, size = run(sys.executable, "-c", _BARE_PASS, dump), dump.stat().st_size / 1e6
        rows.append(
            [f"{size:,.0f} MB", f"{size / ours.seconds:.0f}", f"{size / bare.seconds:.0f}", f"{ours.megabytes:.0f}"]
        )
        dump.unlink()
    tickets = made_up_tickets(options.work / "tickets.csv", _TICKETS)
    table = run(command("cqa-import"), tickets, "--out", options.work / "imported.jsonl")
    tickets.unlink()
    (options.work / "imported.jsonl").unlink()
    print_table("Whole process", ["Posts.xml", "cqa-import, MB/s", "Bare lxml, MB/s", "cqa-import, peak MB"], rows)
    figures = [f"{_TICKETS:,}", f"{_TICKETS / table.seconds:,.0f}", f"{table.megabytes:.0f}"]
    print_table("Whole process", ["Tickets in a CSV", "Tickets a second", "Peak MB"], [figures])


if __name__ == "__main__":
    main()
