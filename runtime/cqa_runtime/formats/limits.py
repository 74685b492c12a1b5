"""Limits on input, set well above real data."""

from cqa_runtime.support.errors import CqaError

LINE_CHARACTERS = 16_000_000  # Also one table cell, or one XML row.
JSON_VALUE_CHARACTERS = 256_000_000
TABLE_COLUMNS = 16_384  # As in Excel.
MISSING_CELLS_PER_ROW = 200  # On average, at the ends of rows that are shorter than the header.
XML_DEPTH = 100
_FREE_UNPACKED_BYTES = 64_000_000
_UNPACKED_RATIO = 500
_UNPACKED_BYTES = 500_000_000_000

TOO_DEEP = "nested too deeply (the limit is about 1,000 levels)"


def check_unpacked(source: object, packed: int, unpacked: int) -> None:
    if unpacked > min(_FREE_UNPACKED_BYTES + _UNPACKED_RATIO * packed, _UNPACKED_BYTES):
        raise CqaError(
            f"{source} unpacks to more than {_UNPACKED_RATIO} times its size or to more than "
            f"{_UNPACKED_BYTES // 10**9} GB, which is past the limit; if it is real, unpack it yourself"
        )
