"""Fits the router's stages in turn."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from cqa_runtime.backends.base import best_of
from cqa_runtime.networks.encoders import load_encoder, with_weights
from cqa_runtime.posts.threads import Thread
from cqa_runtime.posts.timeline import without_fresh_votes
from cqa_runtime.routing.batches import Batcher
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events, term_matrix
from cqa_runtime.routing.state.snapshot import morning_of, refreshed
from cqa_runtime.store.history import History
from cqa_runtime.store.model import Manifest, Model, array_parts
from cqa_runtime.support.console import log
from cqa_runtime.text.vocabulary import UNKNOWN
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, weights_of
from cqa_train.methods.router.calibration import calibrate
from cqa_train.methods.router.days import Day, replayable_events, scorable_questions, training_days
from cqa_train.methods.router.first_stage import FirstStage, fit_first_stage
from cqa_train.methods.router.second_stage import SecondStage, describe, fit_second_stage
from cqa_train.methods.router.settings import Settings
from cqa_train.methods.router.terms import stored_threads, term_vectors

_CONTEXT_SIGNALS = {
    "hours": [keys.HOUR, keys.ANSWER_HOUR],
    "weekday": [keys.WEEKDAY],
    "style": [keys.STYLE],
    "asker": [keys.EXPERIENCE],
}

deploy = refreshed


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> Model:
    vocabulary, threads = stored_threads(corpus, settings)
    channels = keys.key_channels(vocabulary.words)
    idf, embedding = term_vectors(threads, channels[: len(vocabulary)], settings)
    settled = [without_fresh_votes(thread, corpus.date) for thread in threads] if corpus.date else threads
    events = replayable_events(settled, embedding)
    if corpus.date and not events.dated:
        log.warning("These threads span too few days to replay: training uses their order, and no time features.")
    key_arrays = _key_arrays(events, channels, idf, settings)
    events.context[key_arrays["weights"][len(idf) :][events.context] == 0] = keys.NO_KEY
    titles = term_matrix([thread.title_terms or thread.terms for thread in threads], len(vocabulary))
    days = training_days(events, titles, embedding, channels, settings, options.seed, corpus.dev_size)
    first, first_report = fit_first_stage(events, days, settings, options)
    if "asker" in settings.without:
        first.contact.data.zero_()
    second, second_report = fit_second_stage(events, days, first, key_arrays, settings, options)
    parts = {
        "vocabulary.json": vocabulary.words,
        **array_parts({"encoder.embedding": embedding, "calibration": calibrate(second)}),
        **array_parts(key_arrays, "keys."),
        **array_parts(weights_of(first), "first."),
        **array_parts(weights_of(second.network), "second."),
    }
    training = {"dated": events.dated, "first_stage": first_report, "second_stage": second_report}
    training["dev_mrr"] = second.dev_mrr(scorable_questions(events, [day for day in days if day.is_dev]))
    manifest = Manifest(method="router", encoder="bag", shortlist=settings.shortlist, training=training)
    return Model(manifest, parts).with_history(History(threads))


def reference(run: Model, deployed: Model, questions: Sequence[Thread]) -> np.ndarray:
    """[question, user] scores by the torch networks. Minus infinity for anyone outside the shortlist."""
    morning, batch = morning_of(run), Batcher(deployed).batch(questions)
    assert batch.context is not None
    settings = run.manifest.settings
    first = with_weights(FirstStage(len(run.array("first.mixing"))), run.arrays("first."))
    second = with_weights(SecondStage(settings["units"]), run.arrays("second."))
    encodings, topics = load_encoder(run)(torch.from_numpy(batch.tokens)), morning.topics()
    features = torch.from_numpy(morning.features(topics))
    contacts = torch.from_numpy(morning.contacts(batch.askers).toarray())
    scores = (
        first(encodings, torch.from_numpy(topics), features, contacts) - first.person_terms(features)[0].logsumexp(0)
    ).numpy()
    excluded = np.isinf(batch.adjustments.values)
    scores[batch.adjustments.rows[excluded], batch.adjustments.users[excluded]] = -np.inf
    best = best_of(scores, min(run.manifest.shortlist, scores.shape[1]))

    rows, places = np.nonzero(batch.tokens > UNKNOWN)
    terms = sparse.csr_array(
        (np.ones(len(rows)), (rows, batch.tokens[rows, places])), (len(scores), morning.events.terms.shape[1])
    )
    unlabelled = sparse.csr_array((len(scores), len(morning.events.users)))
    day = Day(
        morning.day, False, np.arange(len(scores)), terms, encodings.numpy(), batch.context, batch.askers, unlabelled
    )
    lists = describe(day, morning, features.numpy(), best, run.arrays("keys."))
    people = first.standard(torch.from_numpy(lists.people[lists.rows]))
    reranked = second(torch.from_numpy(lists.pairs), people, torch.from_numpy(lists.context)).numpy()
    return best._replace(scores=reranked).by_user(scores.shape[1])


def _key_arrays(events: Events, channels: np.ndarray, idf: np.ndarray, settings: Settings) -> dict[str, np.ndarray]:
    """Each key's channel, its weight within a question, and the share of answers that have it."""
    totals = events.keys.sum(axis=0)[: len(channels)]
    weights = np.concatenate([np.where(channels[: len(idf)] == keys.TAG, idf > 0, idf), totals[len(idf) :] > 0])
    for signal in settings.without:
        weights[np.isin(channels, _CONTEXT_SIGNALS.get(signal, []))] = 0
    shares = (totals + 1) / (len(events.time) + 1)
    return {"channels": channels, "weights": weights.astype(np.float32), "shares": shares.astype(np.float32)}
