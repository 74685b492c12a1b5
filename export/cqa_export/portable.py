"""Writes a model's first stage as files that ONNX Runtime and any inner-product index can run without cqa."""

import inspect
import runpy
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec
import numpy as np
import onnx
from msgspec import Struct
from onnx import helper, numpy_helper

from cqa_export import portable_tokens
from cqa_runtime.backends.sessions import open_session
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.router import Router
from cqa_runtime.routing.state.keys import MOST_TAGS, TAG_MARK
from cqa_runtime.routing.terms import MOST_REPEATED
from cqa_runtime.store import folder
from cqa_runtime.store.model import ExpertModel, Model, RouterModel
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike, sync_folder, write_json
from cqa_runtime.text import tokeniser
from cqa_runtime.text.sentences import CHARACTERS_PER_PIECE as CHARACTERS_PER_PIECE
from cqa_runtime.text.vocabulary import UNKNOWN

_ABOUT = "about.json"
_TOLERANCE = 1e-4
_TOP = 10
_TRIAL_WORDS, _WORDS_PER_TITLE = 30, 6


class _Mark(Struct):
    format: Literal["cqa-portable"]


class About(_Mark, kw_only=True):
    version: int = 1
    method: str
    date: datetime | None
    encoder: str | None
    tokeniser: str
    most_words: int
    most_tags: int
    title_weight: int
    most_repeated: int
    # What a transformer reads of a question.
    most_pieces: int
    most_characters: int


class TestVector(Struct):
    """A made-up question, and what each step must make of it."""

    title: str
    body: str | None
    tags: list[str]
    tokens: list[int]
    query: list[float]
    people: list[str]
    scores: list[float]


def export_portable(model: PathLike | Model = "model", out: PathLike = "portable") -> None:
    """Write the portable folder, once its files alone give the model's own first stage. Other files in it are kept."""
    loaded = model if isinstance(model, Model) else folder.load(model)
    if not isinstance(loaded, ExpertModel):
        raise CqaError(f"a portable folder is for models that rank people, and {loaded.manifest.method} ranks answers")
    check_portable_folder(out)
    target = Path(out).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", f".{target.name}.", target.parent) as scratch:
        draft = Path(scratch)
        _write_files(loaded, draft)
        write_json(draft / "test_vectors.json", list(_checked_vectors(loaded, draft)))
        target.mkdir(exist_ok=True)
        # about.json goes first, since it marks the folder as ours.
        for file in sorted(draft.iterdir(), key=lambda file: file.name != _ABOUT):
            file.replace(target / file.name)
        sync_folder(target)


def check_portable_folder(path: PathLike) -> None:
    """Refuse a path that is neither new, nor an empty folder, nor a portable one."""
    place = Path(path)
    if not place.exists() or (place.is_dir() and not any(place.iterdir())):
        return
    try:
        msgspec.json.decode((place / _ABOUT).read_bytes(), type=_Mark)
    except (OSError, ValueError):
        raise CqaError(f"{place} is not a portable folder, so it is left alone; choose another") from None


def _write_files(model: ExpertModel, place: Path) -> None:
    manifest, users = model.manifest, model.users
    most_pieces = len(model.encoder.get("sentence.positions", ()))
    about = About(
        format="cqa-portable",
        method=manifest.method,
        date=manifest.date,
        encoder=manifest.encoder,
        tokeniser=tokeniser.TOKENISER,
        most_words=manifest.settings["max_tokens"],
        most_tags=0 if manifest.encoder == "cnn" else MOST_TAGS,
        title_weight=manifest.settings.get("title_weight", 1),
        most_repeated=MOST_REPEATED,
        most_pieces=most_pieces,
        most_characters=most_pieces * CHARACTERS_PER_PIECE,
    )
    write_json(place / _ABOUT, about)
    write_json(place / "vocabulary.json", model.vocabulary)
    write_json(place / "ids.json", users.ids)
    np.save(place / "people.npy", np.column_stack([users.vectors * users.scale[:, None], users.bias]))
    (place / "encoder.onnx").write_bytes(_with_queries(model.encoder_graph, users.vectors.shape[1]))
    (place / "tokeniser.py").write_text(_tokeniser_source(), "utf-8")
    if isinstance(model, RouterModel) and model.piece_tokeniser:
        (place / "pieces.json").write_bytes(model.piece_tokeniser)


def _with_queries(encoder_graph: bytes, size: int) -> bytes:
    """The graph with a new first output: each encoding followed by a 1, which meets a person's bias."""
    program = onnx.load_from_string(encoder_graph)
    graph = program.graph
    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 0, 1], np.int64), "one_more_column"))
    graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), "weight_of_bias"))
    graph.node.append(helper.make_node("Pad", ["encodings", "one_more_column", "weight_of_bias"], ["queries"]))
    graph.output.insert(0, helper.make_tensor_value_info("queries", onnx.TensorProto.FLOAT, ["batch", size + 1]))
    content: bytes = program.SerializeToString()
    return content


def _tokeniser_source() -> str:
    _docstring, *ending = inspect.getsource(portable_tokens).splitlines(keepends=True)
    ending = [line for line in ending if not line.startswith(f"from {tokeniser.__name__} import")]
    return "".join([inspect.getsource(tokeniser), "\n", *ending])


def _checked_vectors(model: ExpertModel, place: Path) -> Iterator[TestVector]:
    token_ids = runpy.run_path(str(place / "tokeniser.py"))["token_ids"]
    session, people = open_session((place / "encoder.onnx").read_bytes(), 1), np.load(place / "people.npy")
    questions, users = _made_up_questions(model.vocabulary), model.users
    for question, encoding in zip(questions, Router(model, "onnx").encode(questions), strict=True):
        title, body, tags = question.title or "", question.body, question.tags or []
        tokens = token_ids(title, body, tags)
        query = session.run(["queries"], {"tokens": np.array([tokens], np.int32)})[0][0]
        scores = people @ query
        if not np.allclose(scores, users.scale * (users.vectors @ encoding) + users.bias, _TOLERANCE, _TOLERANCE):
            raise CqaError(f"the portable files and the model score {title!r} differently, so they were not written")
        best = np.argsort(-scores, kind="stable")[:_TOP]
        ids = [users.ids[row] for row in best]
        yield TestVector(title, body, tags, tokens, query.tolist(), ids, scores[best].tolist())


def _made_up_questions(vocabulary: list[str]) -> list[Thread]:
    """Of the commonest words, and of the shapes that a tokeniser gets wrong. None is anybody's real question."""
    terms = vocabulary[UNKNOWN + 1 :]
    words = [term for term in terms if not term.startswith(TAG_MARK)][:_TRIAL_WORDS]
    tags = [term.removeprefix(TAG_MARK).upper() for term in terms if term.startswith(TAG_MARK)][:2]
    titles = [" ".join(words[at : at + _WORDS_PER_TITLE]) for at in range(0, _TRIAL_WORDS, _WORDS_PER_TITLE)]
    markup = f'<p>{titles[1]} &amp; <a href="https://example.com/x">{titles[0]}</a></p><pre>{titles[2]}</pre>'
    return [
        *(Thread(title=title) for title in ("", "qzxv wvkq", "Is C++ or C# best for node.js & .NET?", *titles)),
        Thread(title=f"{titles[0].upper()}, {titles[0]}?", tags=[*tags, "qzxv"]),
        Thread(title=titles[0], body=markup, tags=tags),
        Thread(title=titles[3], body=f"{'qzxv ' * 600}{titles[4]}"),
    ]
