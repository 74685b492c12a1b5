import pytest

from cqa_runtime import update
from support import write_lines


@pytest.fixture
def apply(model, tmp_path):
    def applied(threads, to=model, **options):
        return update([write_lines(tmp_path / "news.jsonl", threads)], to, **options)

    return applied
