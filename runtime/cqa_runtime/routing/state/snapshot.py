"""Turns a morning into the arrays that scoring reads: the user matrix, and the second stage's tables."""

from dataclasses import replace

import numpy as np

from cqa_runtime.routing.second_stage.precedent_features import reads_precedents
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.features import person_features
from cqa_runtime.routing.state.morning import Counts, Morning
from cqa_runtime.routing.state.reach import reach_of
from cqa_runtime.routing.state.reading import Reading
from cqa_runtime.routing.state.record import record_of
from cqa_runtime.routing.state.topics import Topics
from cqa_runtime.store.model import (
    MOST_PRECEDENTS,
    CountTable,
    RouterModel,
    RouterState,
    UserMatrix,
    WaitState,
    Weights,
)
from cqa_runtime.support.cpus import usable_cpus

LATEST_ANSWERS = 4  # Of each person, whose ages the state keeps.
_SLOTS_PER_BLOCK = 64


def morning_of(model: RouterModel) -> Morning:
    manifest, history = model.manifest, model.history
    layout, reading = keys.KeyLayout(manifest.signals.channels), Reading.of(model)
    if manifest.date is None or not manifest.training["dated"]:
        return Morning(Events(history, layout, reading, np.zeros(len(history.threads))), 1.0)
    return Morning(Events(history, layout, reading), manifest.date.timestamp() / keys.SECONDS_PER_DAY)


def refreshed(model: RouterModel) -> RouterModel:
    """The model with its user matrix and state computed afresh from its history and its date."""
    morning, first = morning_of(model), model.first
    topics = Topics(morning.events, morning.day).on(morning)
    features = person_features(morning, topics, model.manifest.signals.person_features)
    ids = [morning.events.users[row] for row in morning.people.tolist()]
    users, topic_lengths = user_matrix(first, features, topics, ids)
    del topics
    morning.drop_fadings()
    # The busiest people share the first blocks of the count tables, which is where shortlists fall.
    by_slot = np.argsort(-users.bias, kind="stable")
    contacts = morning.contacts(np.arange(len(model.history.people)))
    standard, waiting = standardised(features, first), None
    if model.waited:
        waiting = WaitState(hidden=_hidden(standard, model.waited), answer_ages=morning.latest_answers(LATEST_ANSWERS))
    features_read = model.manifest.signals.second_stage_inputs(has_waited=bool(model.waited))
    state = RouterState(
        counts=pack_counts(morning.counts(model.keys.shares, by_slot, threads=usable_cpus())),
        slots=np.argsort(by_slot).astype(np.int32),
        volumes=morning.volumes(),
        hidden=_hidden(standard, model.second),
        experience=morning.experience(),
        contact_starts=contacts.indptr.astype(np.int64),
        contact_users=contacts.indices.astype(np.int32),
        contact_bonuses=contacts.data * first["contact"],
        record=record_of(morning, topic_lengths),
        waiting=waiting,
        past=morning.past_answers(MOST_PRECEDENTS) if reads_precedents(features_read) else None,
        **reach_of(morning)._asdict(),
    )
    return replace(model, users=users, state=state)


def user_matrix(
    first: Weights, features: np.ndarray, topics: np.ndarray, ids: list[str]
) -> tuple[UserMatrix, np.ndarray]:
    """The first stage in the scoring formula's terms: unit rows, scale and bias. Then the rows' lengths before."""
    standard = standardised(features, first)
    hidden = np.maximum(standard @ first["hidden.weight"].T + first["hidden.bias"], 0)
    bias, sharpness = (hidden @ first["output.weight"].T + first["output.bias"]).T
    bias = bias + standard @ first["direct"]
    vectors = topics @ (first["mixing"].T / first["gain"])
    of_questions, of_answers = np.hsplit(topics, [vectors.shape[1]])
    vectors += of_questions
    if answer_size := of_answers.shape[1]:
        vectors[:, -answer_size:] += first["answer_weight"] * of_answers
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)
    vectors /= norms[:, None]
    users = UserMatrix(
        ids=ids,
        vectors=vectors,
        scale=np.logaddexp(sharpness, 0) * first["gain"] * norms,
        # As a log share, a score means the same on a busy day and on a quiet one.
        bias=bias - np.logaddexp.reduce(bias, dtype=np.float64).astype(np.float32),
    )
    return users, norms


def pack_counts(counts: Counts) -> CountTable:
    """Each key's people as 64-bit masks, so that one AND finds those on a shortlist."""
    blocks = counts.users // _SLOTS_PER_BLOCK
    opens = np.ones(len(blocks), bool)
    np.not_equal(blocks[1:], blocks[:-1], out=opens[1:])
    opens[counts.starts[:-1][np.diff(counts.starts) > 0]] = True
    firsts = np.flatnonzero(opens)
    bits = np.left_shift(np.int64(1), (counts.users % _SLOTS_PER_BLOCK).astype(np.int8))
    return CountTable(
        starts=np.searchsorted(firsts, counts.starts),
        blocks=blocks[firsts],
        masks=np.bitwise_or.reduceat(bits, firsts),
        firsts=firsts,
        values=counts.values,
    )


def _hidden(standard: np.ndarray, network: Weights) -> np.ndarray:
    return standard @ network["person.weight"].T + network["person.bias"]


def standardised(features: np.ndarray, first: Weights) -> np.ndarray:
    return (features - first["centre"]) * first["inverse_spread"]
