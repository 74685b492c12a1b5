import pytest

from cqa_runtime.formats.questions import numbered_questions
from cqa_runtime.formats.text import ReadOptions


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    place = tmp_path_factory.mktemp("questions")

    def questions(name, content, **reading):
        (place / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [question for _, question in numbered_questions(place / name, ReadOptions(**reading))]

    return questions
