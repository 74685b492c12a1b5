"""Fits the router's stages in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from cqa_runtime.backends.base import NOBODY, best_of
from cqa_runtime.networks.encoders import load_encoder, with_weights
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.batches import Batcher
from cqa_runtime.routing.second_stage.base import RECORD_WEIGHTS
from cqa_runtime.routing.state import keys
from cqa_runtime.routing.state.events import Events
from cqa_runtime.routing.state.snapshot import morning_of, refreshed
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import KeyTable, RouterModel, Weights
from cqa_runtime.support.console import log
from cqa_runtime.support.memory import release_freed_memory
from cqa_runtime.text.vocabulary import UNKNOWN
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, weights_of
from cqa_train.methods.router.calibration import FEWEST_QUESTIONS, calibrate, calibrate_task
from cqa_train.methods.router.days import (
    FEWEST_TO_LEARN_FROM,
    Day,
    Examples,
    Replay,
    replayable_events,
    scorable_questions,
)
from cqa_train.methods.router.first_stage import FirstStage, fit_first_stage
from cqa_train.methods.router.meaning import fit_meaning
from cqa_train.methods.router.second_stage import Reranking, SecondStage
from cqa_train.methods.router.settings import Settings
from cqa_train.methods.router.shortlists import Shortlister
from cqa_train.methods.router.signals import chosen_signals
from cqa_train.methods.router.terms import Terms
from cqa_train.ranking import IMPOSSIBLE

deploy = refreshed

_FRESH_PRIOR, _WAITED_PRIOR = 15.0, 1000.0
_FEWEST_WAITING_QUESTIONS = 20
_QUESTIONS_SCORED_AT_ONCE = 16
_QUESTIONS_FOR_RECORD = 4 * FEWEST_QUESTIONS


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> RouterModel:
    meaning = fit_meaning(corpus, settings, options.seed)
    signals = chosen_signals(settings, meaning.reading.answer_dimensions)
    # A checkpoint from a start at which the default encoder could not be fetched fits other inputs.
    options = replace(options, fingerprint=f"{options.fingerprint} {meaning.provenance}")
    history = meaning.terms.history
    release_freed_memory()
    events = replayable_events(history, keys.KeyLayout(signals.channels), meaning.reading, corpus.date)
    if corpus.date and not events.dated:
        log.warning("These threads span too few days to replay: training uses their order, and no time features.")
    key_table = _key_table(events, meaning.terms)
    # A context key that no answer had has no weight, and the second stage must not learn from it either.
    context_weights = key_table.weights[events.term_count :]
    events.context[(events.context != keys.NO_KEY) & (context_weights[events.context] == 0)] = keys.NO_KEY

    examples = Examples(events, meaning, settings, options.seed, corpus.dev_size)
    days, waiting = examples.fresh(), examples.waiting()
    if not days:
        log.warning("Nobody answers again on a later day, so the router keeps its starting weights.")
    replay = Replay(events, signals, since=days[0].number if days else np.inf)
    first, first_report = fit_first_stage(replay, days, settings, options)
    if "asker" in settings.without:
        first.contact.data.zero_()
    stages = _SecondStages(Shortlister(replay, weights_of(first), key_table, settings.shortlist), settings, options)
    fresh = stages.fit_fresh(days)
    waited = stages.fit_waited(waiting, fresh)
    stages.calibrate_record(days)
    training = {"dated": events.dated, "pretrained": meaning.provenance, "first_stage": first_report} | stages.report
    training["keeps_encodings"] = meaning.transformer is not None
    return RouterModel(
        manifest=Manifest(
            method="router", encoder=settings.encoder, shortlist=settings.shortlist, signals=signals, training=training
        ),
        history=history,
        keys=key_table,
        first=weights_of(first),
        second=weights_of(fresh),
        waited=weights_of(waited) if waited else {},
        shares=stages.shares,
        **meaning.model_parts(),
    )


@dataclass
class _SecondStages:
    """Fits one kind of question at a time, so that only its features are in memory."""

    shortlister: Shortlister
    settings: Settings
    options: Options
    report: dict[str, Any] = field(default_factory=dict)
    shares: Weights = field(default_factory=dict)

    def fit_fresh(self, days: list[Day]) -> SecondStage:
        network = SecondStage(self.settings.units, self.shortlister.replay.signals)
        self.report |= {"second_stage": {}, "dev_mrr": None}
        if not days:
            self.shares |= calibrate("fresh", torch.zeros(0, 1), torch.zeros(0, 1))
            return network
        task = Reranking(network, self.shortlister.of_days(days, "Counting features"), days, _FRESH_PRIOR)
        network.begin(task.sample())
        self.report["second_stage"], self.report["dev_mrr"] = self._fit(task, days, "fresh")
        return network

    def fit_waited(self, days: list[Day], fresh: SecondStage) -> SecondStage | None:
        if sum(len(day.threads) for day in days if not day.is_dev) < _FEWEST_WAITING_QUESTIONS:
            return None
        network = SecondStage(self.settings.units, self.shortlister.replay.signals, has_waited=True)
        task = Reranking(network, self.shortlister.of_days(days, "Counting features after a wait"), days, _WAITED_PRIOR)
        network.continue_from(fresh, task.sample())
        self.report["waited"], self.report["waited_dev_mrr"] = self._fit(task, days, "waited")
        return network

    def calibrate_record(self, days: list[Day]) -> None:
        """The ranking by record has fixed weights, so only its confidence is fitted."""
        scores, labels = torch.zeros(0, 1), torch.zeros(0, 1)
        if days:
            questions_from_end = np.cumsum([len(day.threads) for day in reversed(days)])
            latest = days[-1 - int(np.searchsorted(questions_from_end[:-1], _QUESTIONS_FOR_RECORD)) :]
            lists = self.shortlister.of_days(latest, "Ranking by record", by_record=True)
            weights = [RECORD_WEIGHTS.get(name, 0) for name in self.shortlister.replay.signals.pair_features]
            scores = torch.from_numpy(
                np.where(lists.rows == NOBODY, IMPOSSIBLE, lists.pairs @ np.array(weights, np.float32))
            )
            labels = torch.from_numpy(lists.labels)
        self.shares |= calibrate("experts", scores, labels)

    def _fit(self, task: Reranking, days: list[Day], kind: str) -> tuple[dict[str, Any], float | None]:
        """The report of its training, and its dev MRR. That and confidence are found before it learns from dev."""
        is_enough = kind == "waited" or task.questions >= FEWEST_TO_LEARN_FROM
        learns, stage = is_enough and "second-stage" not in self.settings.without, f"second-stage-{kind}"
        report = task.learn(self.settings, self.options, stage) if learns else {}
        mrr = task.dev_mrr(scorable_questions(self.shortlister.replay.events, [day for day in days if day.is_dev]))
        self.shares |= calibrate_task(kind, task)
        if learns:
            task.learn_dev_too(self.settings, self.options, stage)
        return report, mrr


def reference(run: RouterModel, deployed: RouterModel, questions: Sequence[Thread]) -> np.ndarray:
    """[question, user] scores of fresh questions by the torch networks. Minus infinity for anyone off the shortlist."""
    signals, today, batch = run.manifest.signals, morning_of(run), Batcher(deployed).batch(questions)
    assert batch.context is not None
    replay = Replay(today.events, signals, since=today.day)
    candidates = replay.candidates(today.day)
    first = with_weights(FirstStage(run.term_vectors.shape[1], signals), run.first)
    second = with_weights(SecondStage(run.manifest.settings["units"], signals), run.second)

    encodings = load_encoder(run)(torch.from_numpy(batch.tokens))
    topics, features = torch.from_numpy(candidates.topics), torch.from_numpy(candidates.features)
    contacts, log_total = today.contacts(batch.askers), first.person_terms(features)[0].logsumexp(0)
    scores = np.empty(contacts.shape, np.float32)
    for start in range(0, len(scores), _QUESTIONS_SCORED_AT_ONCE):
        some = slice(start, start + _QUESTIONS_SCORED_AT_ONCE)
        bonuses = torch.from_numpy(contacts[some].toarray())
        scores[some] = (first(encodings[some], topics, features, bonuses) - log_total).numpy()
    release_freed_memory()
    excluded = np.isinf(batch.adjustments.values)
    scores[batch.adjustments.rows[excluded], batch.adjustments.users[excluded]] = -np.inf
    best = best_of(scores, min(run.manifest.shortlist, scores.shape[1]))

    rows, places = np.nonzero(batch.terms > UNKNOWN)
    cells = batch.term_weights[rows, places], (rows, batch.terms[rows, places])
    day = Day(
        number=today.day,
        is_dev=False,
        threads=np.arange(len(scores)),
        terms=sparse.csr_array(cells, (len(scores), len(run.vocabulary))),
        encodings=encodings.numpy(),
        context=batch.context,
        askers=batch.askers,
        labels=sparse.csr_array((len(scores), len(today.events.users))),
        asked=today.day - batch.ages,
    )
    lists = Shortlister(replay, run.first, run.keys, run.manifest.shortlist).describe(day, candidates, best)
    reranked = second(*map(torch.from_numpy, (lists.pairs, lists.people[lists.rows], lists.context))).numpy()
    return best._replace(scores=reranked).by_user(scores.shape[1])


def _key_table(events: Events, terms: Terms) -> KeyTable:
    """One of the community's own words weighs its IDF. Tags weigh alike, and so do later keys that any answer had."""
    totals = events.key_totals()
    term_weights = np.where(terms.is_tag, terms.idf > 0, terms.idf * terms.is_own)
    weights = np.concatenate([term_weights, totals[events.term_count :] > 0])
    weights[events.first_theme_key :] = 1
    return KeyTable(
        channels=events.layout.key_channels(terms.words, events.reading.theme_count),
        weights=weights.astype(np.float32),
        shares=((totals + 1) / (len(events.time) + 1)).astype(np.float32),
    )
