import json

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


@pytest.fixture
def saved(tmp_path):
    """Writes text as it is, and anything else as JSON. Returns the path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), encoding="utf-8")
        return path

    return save
