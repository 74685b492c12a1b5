import pytest

from cqa_runtime import import_threads
from support import read_lines


@pytest.fixture
def imported(tmp_path):
    """Returns the threads and the summary."""

    def run(*sources, **options):
        summary = import_threads(sources, tmp_path / "out.jsonl", **options)
        return read_lines(tmp_path / "out.jsonl"), summary

    return run
