"""Fits the router's stages in turn."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from cqa_runtime.backends.base import best_of
from cqa_runtime.networks.encoders import load_encoder, with_weights
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.batches import Batcher
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.snapshot import morning_of, refreshed
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import KeyTable, RouterModel
from cqa_runtime.support.console import log
from cqa_runtime.text.vocabulary import UNKNOWN
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, weights_of
from cqa_train.methods.router.calibration import calibrate
from cqa_train.methods.router.days import Day, Replay, replayable_events, scorable_questions, training_days
from cqa_train.methods.router.first_stage import FirstStage, fit_first_stage
from cqa_train.methods.router.second_stage import SecondStage, describe, fit_second_stage
from cqa_train.methods.router.settings import Settings
from cqa_train.methods.router.signals import chosen_signals
from cqa_train.methods.router.terms import stored_history, term_vectors

deploy = refreshed


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> RouterModel:
    signals = chosen_signals(settings)
    layout = keys.KeyLayout(signals.channels)
    vocabulary, history = stored_history(corpus, settings)
    channels = layout.key_channels(vocabulary.words)
    idf, embedding = term_vectors(history, channels[: len(vocabulary)], settings)
    events = replayable_events(history, layout, len(vocabulary), corpus.date)
    if corpus.date and not events.dated:
        log.warning("These threads span too few days to replay: training uses their order, and no time features.")
    key_table = _key_table(events, channels, idf)
    # A context key that no answer had has no weight, and the second stage must not learn from it either.
    context_weights = key_table.weights[len(idf) :]
    has_no_weight = (events.context != keys.NO_KEY) & (context_weights[events.context] == 0)
    events.context[has_no_weight] = keys.NO_KEY
    days = training_days(events, embedding, channels, settings, options.seed, corpus.dev_size)
    replay = Replay(events, days, embedding, signals, since=days[0].number if days else np.inf)
    first, first_report = fit_first_stage(replay, settings, options)
    if "asker" in settings.without:
        first.contact.data.zero_()
    second, second_report = fit_second_stage(replay, first, key_table, settings, options)
    training = {"dated": events.dated, "first_stage": first_report, "second_stage": second_report}
    training["dev_mrr"] = second.dev_mrr(scorable_questions(events, [day for day in days if day.is_dev]))
    return RouterModel(
        manifest=Manifest(
            method="router", encoder="bag", shortlist=settings.shortlist, signals=signals, training=training
        ),
        vocabulary=vocabulary.words,
        history=history,
        encoder={"embedding": embedding},
        keys=key_table,
        first=weights_of(first),
        second=weights_of(second.network),
        calibration=calibrate(second),
    )


def reference(run: RouterModel, deployed: RouterModel, questions: Sequence[Thread]) -> np.ndarray:
    """[question, user] scores by the torch networks. Minus infinity for anyone outside the shortlist."""
    signals, embedding = run.manifest.signals, run.encoder["embedding"]
    today, batch = morning_of(run), Batcher(deployed).batch(questions)
    assert batch.context is not None
    candidates = Replay(today.events, [], embedding, signals, since=today.day).candidates(today.day)
    first = with_weights(FirstStage(embedding.shape[1], signals.person_features), run.first)
    second = with_weights(SecondStage(run.manifest.settings["units"], signals), run.second)

    encodings = load_encoder(run)(torch.from_numpy(batch.tokens))
    topics, features = torch.from_numpy(candidates.topics), torch.from_numpy(candidates.features)
    contacts = torch.from_numpy(today.contacts(batch.askers).toarray())
    bias, _ = first.person_terms(features)
    scores = (first(encodings, topics, features, contacts) - bias.logsumexp(0)).numpy()
    excluded = np.isinf(batch.adjustments.values)
    scores[batch.adjustments.rows[excluded], batch.adjustments.users[excluded]] = -np.inf
    best = best_of(scores, min(run.manifest.shortlist, scores.shape[1]))

    rows, places = np.nonzero(batch.tokens > UNKNOWN)
    day = Day(
        number=today.day,
        is_dev=False,
        threads=np.arange(len(scores)),
        terms=sparse.csr_array((np.ones(len(rows)), (rows, batch.tokens[rows, places])), (len(scores), len(embedding))),
        encodings=encodings.numpy(),
        context=batch.context,
        askers=batch.askers,
        labels=sparse.csr_array((len(scores), len(today.events.users))),
    )
    lists = describe(day, candidates, best, run.keys, signals)
    people = first.standard(torch.from_numpy(lists.people[lists.rows]))
    reranked = second(torch.from_numpy(lists.pairs), people, torch.from_numpy(lists.context)).numpy()
    return best._replace(scores=reranked).by_user(scores.shape[1])


def _key_table(events: Events, channels: np.ndarray, idf: np.ndarray) -> KeyTable:
    """A word weighs its IDF. Tags weigh alike, and so do the context keys that any answer had."""
    totals, terms = events.key_totals(), len(idf)
    term_weights = np.where(channels[:terms] == keys.TAG, idf > 0, idf)
    weights = np.concatenate([term_weights, totals[terms:] > 0])
    shares = (totals + 1) / (len(events.time) + 1)
    return KeyTable(channels=channels, weights=weights.astype(np.float32), shares=shares.astype(np.float32))
