"""The end of a portable folder's tokeniser.py, which begins with cqa's own tokeniser in place of the import below."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cqa_runtime.text.tokeniser import normalised, question_words, strip_markup, tokenise

_PADDING, _UNKNOWN = 0, 1


def token_ids(title: str, body: str | None = None, tags: Sequence[str] = ()) -> list[int]:
    """One question's row of input for encoder.onnx. Pad the rows of a batch with zeros at the end."""
    about = _read("about.json")
    question: Any = SimpleNamespace(title=title, body=body)
    words = _ids(question_words(question, about["most_words"]))
    if about["encoder"] == "cnn":
        return words or [_PADDING]
    title_words = tokenise(title, about["most_words"])
    tag_ids = _ids([f"tag:{normalised(tag).strip()}" for tag in tags[: about["most_tags"]]])
    terms = sorted({*words, *tag_ids})
    if len(words) > len(title_words):
        # Repeats make the title and the tags weigh more than the body. The rarest terms have the highest ids.
        stressed = sorted(_ids(title_words) + tag_ids, reverse=True)[: about["most_repeated"]]
        terms += sorted(set(stressed)) * (about["title_weight"] - 1)
    if about["encoder"] == "bag":
        return terms or [_PADDING]
    # A transformer takes word pieces and terms by turns.
    pairs = zip_longest(_pieces(title, body, tags), terms, fillvalue=_PADDING)
    return [token for pair in pairs for token in pair] or [_PADDING, _PADDING]


def _pieces(title: str, body: str | None, tags: Sequence[str]) -> list[int]:
    """Each word piece's id plus one, which keeps zero for padding."""
    listed_tags = f"[{', '.join(tags)}]" if tags else ""
    text = " ".join(f"{title} {listed_tags} {strip_markup(body or '')}".split())
    return [piece + 1 for piece in _piece_tokeniser().encode(text[: _read("about.json")["most_characters"]]).ids]


@cache
def _piece_tokeniser() -> Any:
    from tokenizers import Tokenizer

    tokeniser = Tokenizer.from_file(str(Path(__file__).with_name("pieces.json")))
    tokeniser.no_padding()
    tokeniser.enable_truncation(_read("about.json")["most_pieces"])
    return tokeniser


def _ids(terms: Sequence[str]) -> list[int]:
    return [_rows().get(term, _UNKNOWN) for term in terms]


@cache
def _rows() -> dict[str, int]:
    return {term: row for row, term in enumerate(_read("vocabulary.json"))}


@cache
def _read(name: str) -> Any:
    return json.loads(Path(__file__).with_name(name).read_bytes())
