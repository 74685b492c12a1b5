"""The end of a portable folder's tokeniser.py, which begins with cqa's own tokeniser in place of the import below."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unicodedata import normalize

from cqa_runtime.text.tokeniser import question_words

_PADDING, _UNKNOWN = 0, 1


def token_ids(title: str, body: str | None = None, tags: Sequence[str] = ()) -> list[int]:
    """One question's row of input for encoder.onnx. Pad the rows of a batch with zeros at the end."""
    about = _read("about.json")
    question: Any = SimpleNamespace(title=title, body=body)
    words = question_words(question, about["most_words"])
    if about["encoder"] == "cnn":
        return _ids(words) or [_PADDING]
    tag_terms = [f"tag:{normalize('NFKC', tag).strip().casefold()}" for tag in tags[: about["most_tags"]]]
    return _ids(list(dict.fromkeys(words + tag_terms))) or [_PADDING]


def _ids(terms: Sequence[str]) -> list[int]:
    return [_rows().get(term, _UNKNOWN) for term in terms]


@cache
def _rows() -> dict[str, int]:
    return {term: row for row, term in enumerate(_read("vocabulary.json"))}


@cache
def _read(name: str) -> Any:
    return json.loads(Path(__file__).with_name(name).read_bytes())
