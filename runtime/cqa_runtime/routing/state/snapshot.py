"""Turns a morning into the arrays that scoring reads: the user matrix, and the second stage's tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.morning import Counts, Morning
from cqa_runtime.store.model import Model, array_parts

Weights = Mapping[str, np.ndarray]


def morning_of(model: Model) -> Morning:
    threads, embedding, date = model.history.in_order(), model.array("encoder.embedding"), model.manifest.date
    if date is None or not model.manifest.training["dated"]:
        return Morning(Events(threads, embedding, np.zeros(len(threads))), 1.0)
    return Morning(Events(threads, embedding), date.timestamp() / keys.SECONDS_PER_DAY)


def refreshed(model: Model) -> Model:
    """The model with its user state computed afresh from its history and its date."""
    morning = morning_of(model)
    events = morning.events
    topics, first = morning.topics(), model.arrays("first.")
    features = morning.features(topics)
    formula = formula_arrays(first, features, topics)
    # The busiest people share the first blocks of the count tables, which is where shortlists fall.
    by_slot = np.argsort(-formula["bias"], kind="stable")
    counts = morning.counts(model.array("keys.shares"), by_slot)
    contacts = morning.contacts(np.arange(len(events.askers)))
    second = model.arrays("second.")
    arrays = {
        **formula,
        "contacts.starts": contacts.indptr.astype(np.int64),
        "contacts.users": contacts.indices.astype(np.int32),
        "contacts.bonus": contacts.data * first["contact"],
        "askers.experience": morning.experience(),
        "people.slots": np.argsort(by_slot).astype(np.int32),
        "people.volumes": morning.volumes(),
        "people.hidden": _standard(features, first) @ second["person.weight"].T + second["person.bias"],
        **{f"counts.{name}": array for name, array in pack_counts(counts).items()},
    }
    names: dict[str, Any] = {
        "user_ids.json": [events.users[row] for row in morning.people],
        "asker_ids.json": events.askers,
    }
    return model.changed(array_parts(arrays) | names)


def formula_arrays(first: Weights, features: np.ndarray, topics: np.ndarray) -> dict[str, np.ndarray]:
    """The first stage in the scoring formula's terms: unit rows, scale and bias."""
    hidden = np.maximum(_standard(features, first) @ first["hidden.weight"].T + first["hidden.bias"], 0)
    bias, sharpness = (hidden @ first["output.weight"].T + first["output.bias"]).T
    bias = bias + _standard(features, first) @ first["direct"]
    vectors = topics + topics @ first["mixing"].T / first["gain"]
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)
    return {
        "users": vectors / norms[:, None],
        "scale": np.logaddexp(sharpness, 0) * first["gain"] * norms,
        # As a log share, a score means the same on a busy day and on a quiet one.
        "bias": bias - np.logaddexp.reduce(bias, dtype=np.float64).astype(np.float32),
    }


def pack_counts(counts: Counts) -> dict[str, np.ndarray]:
    """Each key's people as 64-bit masks, so that one AND finds those on a shortlist."""
    blocks = counts.users >> 6
    opens = np.diff(blocks, prepend=-1) != 0
    opens[counts.starts[:-1][np.diff(counts.starts) > 0]] = True
    firsts = np.flatnonzero(opens)
    return {
        "starts": np.searchsorted(firsts, counts.starts),
        "blocks": blocks[firsts].astype(np.int32),
        "masks": np.bitwise_or.reduceat(np.int64(1) << (counts.users & 63), firsts),
        "firsts": firsts,
        "values": counts.values,
    }


def _standard(features: np.ndarray, first: Weights) -> np.ndarray:
    return (features - first["centre"]) * first["inverse_spread"]
