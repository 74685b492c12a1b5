"""The end of a portable folder's tokeniser.py, which begins with cqa's own tokeniser in place of the import below."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unicodedata import normalize

from cqa_runtime.text.tokeniser import question_words, tokenise

_PADDING, _UNKNOWN = 0, 1


def token_ids(title: str, body: str | None = None, tags: Sequence[str] = ()) -> list[int]:
    """One question's row of input for encoder.onnx. Pad the rows of a batch with zeros at the end."""
    about = _read("about.json")
    question: Any = SimpleNamespace(title=title, body=body)
    words = _ids(question_words(question, about["most_words"]))
    if about["encoder"] == "cnn":
        return words or [_PADDING]
    title_words = tokenise(title, about["most_words"])
    tag_ids = _ids([f"tag:{normalize('NFKC', tag).strip().casefold()}" for tag in tags[: about["most_tags"]]])
    terms = sorted({*words, *tag_ids})
    if len(words) > len(title_words):
        # Repeats make the title and the tags weigh more than the body. The rarest terms have the highest ids.
        stressed = sorted(_ids(title_words) + tag_ids, reverse=True)[: about["most_repeated"]]
        terms += sorted(set(stressed)) * (about["title_weight"] - 1)
    return terms or [_PADDING]


def _ids(terms: Sequence[str]) -> list[int]:
    return [_rows().get(term, _UNKNOWN) for term in terms]


@cache
def _rows() -> dict[str, int]:
    return {term: row for row, term in enumerate(_read("vocabulary.json"))}


@cache
def _read(name: str) -> Any:
    return json.loads(Path(__file__).with_name(name).read_bytes())
