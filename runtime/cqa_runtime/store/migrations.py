"""Turns folders of earlier formats into today's as they are loaded. Nothing else knows of earlier formats."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Any

import msgspec
import numpy as np

from cqa_runtime.posts.people import Identity, People
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store.history import History, stored_form
from cqa_runtime.store.manifest import FORMAT_VERSION, Erasure, Manifest, Signals
from cqa_runtime.store.model import MODEL_TYPES, UserMatrix
from cqa_runtime.store.parts import MissingPart
from cqa_runtime.store.tables import StoredThread
from cqa_runtime.text.tokeniser import TOKENISER

# Format 1 knew a network's inputs by their places alone.
_FORMAT_1_PERSON_FEATURES = """
    answers_1d answers_3d answers_10d answers_30d answers_120d answers_ever active_days_10d active_days_120d
    fresh_answers_3d fresh_answers_30d since_last_answer since_first_answer delay rivals alone_share fresh_share
    win_share recent_win_share wins_over_chance votes accepted_share questions_10d questions_ever focus
"""
_FORMAT_1_CHANNELS = ["word", "tag", "hour", "answer_hour", "weekday", "style", "experience", "asker"]
_FORMAT_1_STATISTICS = ["count_5d", "count_40d", "count_300d", "share", "strongest"]
_FORMAT_1_ROUTER = Signals(
    person_features=_FORMAT_1_PERSON_FEATURES.split(),
    channels=_FORMAT_1_CHANNELS,
    pair_features=[
        *(f"{channel}.{statistic}" for channel in _FORMAT_1_CHANNELS for statistic in _FORMAT_1_STATISTICS),
        *("wording", "tagged", "first_stage"),
    ],
)
_FORMAT_1_ANSWER_FEATURES = """
    place is_first within_a_day after_a_month since_question since_previous by_asker ownerless earlier_by_author
    earlier_by_asker follows_asker follows_own_answer has_record author_answers author_answers_60d author_days
    author_standing author_proven_standing author_votes author_liked_share length is_short length_over_mean
    length_over_longest distinct_share unknown_share rarity ends_in_question starts_in_lower_case question_length
    question_marks exclamation_marks ellipses full_stops commas numbers capitalised_words shouted_words smileys mentions
    paragraphs links list_items code emphasis overlap_with_earlier similarity_to_earlier overlap_with_question
    similarity_to_question overlap_with_title similarity_to_title
"""
_FORMAT_1_SIGNALS = {"router": _FORMAT_1_ROUTER, "answers": Signals(answer_features=_FORMAT_1_ANSWER_FEATURES.split())}
_FORMAT_1_TOKENISER = "cqa-1+rjieba"


class _Format1Manifest(Manifest, kw_only=True, frozen=True):
    salt: str = ""
    forgotten: list[str] = []


class _Format1Settings(msgspec.Struct):
    max_tokens: int


class _Format1Thread(Thread, kw_only=True):
    """Terms are vocabulary rows, as little-endian int32."""

    title_terms: bytes | None = None
    body_terms: bytes | None = None
    tag_terms: bytes | None = None


def format_1_manifest(text: bytes) -> Manifest:
    old = msgspec.json.decode(text, type=_Format1Manifest)
    if old.method not in MODEL_TYPES:
        raise ValueError(f"there is no method named {old.method!r}")
    msgspec.convert(old.settings, _Format1Settings)
    kept = {name: getattr(old, name) for name in Manifest.__struct_fields__}
    return msgspec.structs.replace(
        Manifest(**kept),
        version=FORMAT_VERSION,
        # Today's tokeniser splits alike whatever the old one split properly, so the old vocabulary serves it.
        tokeniser=TOKENISER if old.tokeniser == _FORMAT_1_TOKENISER else old.tokeniser,
        signals=_FORMAT_1_SIGNALS.get(old.method, Signals()),
        erased=[Erasure(old.salt, old.forgotten)] if old.forgotten else [],
    )


def format_1_fields(manifest: Manifest, parts: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a model that format 1 stored in another way."""
    if "history.jsonl" not in parts:
        raise MissingPart("history.jsonl")
    # The router's state numbers askers in the order of their list, so they take the first rows of the people.
    askers = People.of(map(Identity, parts.get("asker_ids.json", [])))
    threads = _format_1_threads(parts["history.jsonl"], bool(manifest.erased))
    converted: dict[str, Any] = {"history": History(people=askers).merged(threads)}
    if "people.npy" in parts:
        converted["users"] = UserMatrix.of_directions(parts["user_ids.json"], parts["people.npy"])
    return converted


def _format_1_threads(content: bytes, has_erasures: bool) -> Iterator[StoredThread]:
    for old in map(msgspec.json.Decoder(_Format1Thread).decode, BytesIO(content)):
        thread = stored_form(old.id or "", old)
        thread.title_terms, thread.body_terms, thread.tag_terms = (
            set(np.frombuffer(terms or b"", "<i4").tolist())
            for terms in (old.title_terms, old.body_terms, old.tag_terms)
        )
        # Erasure left no mark on a question but this emptiness.
        thread.erased = has_erasures and old.title is None and old.body_terms is None and old.asker is None
        yield thread
