"""The second stage: a small network over counted features, trained on the first stage's shortlists."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.backends.base import NOBODY, TopK, best_of
from cqa_runtime.routing.second_stage.base import Tables, pair_feature_names, question_keys
from cqa_runtime.routing.second_stage.compiled import pair_features
from cqa_runtime.routing.state.keys import KeyLayout
from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.routing.state.snapshot import pack_counts, user_matrix
from cqa_runtime.store.manifest import Signals
from cqa_runtime.store.model import KeyTable, UserMatrix
from cqa_train.loop import Options, Task, fit, weights_of
from cqa_train.methods.router.days import Candidates, Day, Replay, places_among
from cqa_train.methods.router.first_stage import FirstStage
from cqa_train.methods.router.settings import Settings
from cqa_train.pairwise.pairs import padded
from cqa_train.ranking import IMPOSSIBLE, listwise_loss, standardiser, with_enough_steps

_POINTWISE_WEIGHT = 0.1
_OUTPUT_SPREAD = 0.03
# Before training, a score is this mix of the evidence of words, that of tags, and the first stage's score.
_STARTING_WEIGHTS = {"word.count_300d": 1.0, "tag.count_300d": 0.3, "first_stage": 0.9}
# Over the whole training set, so that a small history moves the weights less than a large one.
_PRIOR = 15.0
_QUESTIONS_PER_PRODUCT = 128


class SecondStage(nn.Module):
    """One hidden layer, to which the pair, the person and the question's context each add their share."""

    centre: Tensor
    inverse_spread: Tensor
    floors: Tensor
    start: Tensor

    def __init__(self, units: int, signals: Signals) -> None:
        super().__init__()
        features = signals.pair_features
        self._first_stage = features.index("first_stage")
        self.register_buffer("centre", torch.zeros(len(features)))
        self.register_buffer("inverse_spread", torch.ones(len(features)))
        start = torch.tensor([_STARTING_WEIGHTS.get(name, 0.0) for name in features])
        self.register_buffer("start", start, persistent=False)
        # Unit 0 is linear, so that someone busier than anyone in training still scores higher for it.
        self.register_buffer("floors", torch.zeros(units).index_fill(0, torch.tensor(0), -torch.inf))
        self.pair, self.person = (
            nn.Linear(len(features), units, bias=False),
            nn.Linear(len(signals.person_features), units),
        )
        self.context = nn.Parameter(torch.zeros(KeyLayout(signals.channels).context_keys, units))
        self.output = nn.Parameter(torch.zeros(units))

    def begin(self) -> None:
        with torch.no_grad():
            self.pair.weight[0], self.person.weight[0] = self._usual(), 0
            self.person.bias[0], self.output[0] = self.centre[self._first_stage], 1
            self.output[1:].normal_(std=_OUTPUT_SPREAD)

    def departure(self) -> Tensor:
        """How far it is from where it started."""
        linear = self.pair.weight[0] - self._usual()
        weights = linear, self.pair.weight[1:], self.person.weight, self.context, self.output[1:]
        return torch.stack([weight.square().sum() for weight in weights]).sum() + (self.output[0] - 1) ** 2

    def _usual(self) -> Tensor:
        return self.start * torch.where(self.inverse_spread > 0, 1 / self.inverse_spread, 0)

    def forward(self, pairs: Tensor, people: Tensor, context: Tensor) -> Tensor:
        """[question, place] scores. `people` are standardised as in the first stage."""
        shared = (functional.embedding(context.clamp(min=0), self.context) * (context >= 0)[..., None]).sum(1)
        hidden = self.pair((pairs - self.centre) * self.inverse_spread) + self.person(people) + shared[:, None]
        return hidden.clamp(min=self.floors) @ self.output


class Shortlists(NamedTuple):
    pairs: np.ndarray  # [question, place, feature]
    people: np.ndarray  # [person, feature] for those on any of the shortlists
    rows: np.ndarray  # [question, place] their row in `people`, or NOBODY
    context: np.ndarray
    labels: np.ndarray


class Reranking(Task):
    def __init__(self, days: list[Shortlists], examples: int, first: FirstStage, units: int, signals: Signals) -> None:
        super().__init__()
        self.network, self.examples = SecondStage(units, signals), examples
        offsets = np.cumsum([0, *(len(day.people) for day in days)])
        rows = np.concatenate([np.where(d.rows < 0, NOBODY, d.rows + at) for d, at in zip(days, offsets, strict=False)])
        people = first.standard(torch.from_numpy(np.concatenate([day.people for day in days])))
        context, labels = (np.concatenate([getattr(day, name) for day in days]) for name in ("context", "labels"))
        # Filled as the days are let go, so that the features are never held twice.
        pairs, start = np.empty((*rows.shape, len(signals.pair_features)), np.float16), 0
        while days:
            day = days.pop(0)
            pairs[start : start + len(day.pairs)] = day.pairs
            start += len(day.pairs)
        self.hold(pairs=pairs, people=people, rows=rows, context=context, labels=labels)
        sample = slice(0, examples, 1 + examples // 4000)
        self.network.centre, self.network.inverse_spread = standardiser(pairs[sample][rows[sample] >= 0])
        self.network.begin()

    def scores(self, batch: Tensor) -> Tensor:
        pairs, rows, context = (self.get_buffer(name)[batch] for name in ("pairs", "rows", "context"))
        scores = self.network(pairs.float(), self.get_buffer("people")[rows], context)
        return scores.masked_fill(rows == NOBODY, IMPOSSIBLE)

    def forward(self, batch: Tensor) -> Tensor:
        """The pointwise term makes scores comparable from question to question, which calibration needs."""
        scores, labels = self.scores(batch), self.get_buffer("labels")[batch]
        pointwise = functional.binary_cross_entropy_with_logits(scores, (labels > 0).float(), reduction="none")
        loss = (listwise_loss(scores, labels) + _POINTWISE_WEIGHT * pointwise.sum(1)).mean()
        return loss + self.network.departure() * (self.training * _PRIOR / self.examples)

    def dev_batches(self) -> tuple[Tensor, ...]:
        labels = self.get_buffer("labels")
        return torch.arange(self.examples, len(labels), device=labels.device).split(512)

    @torch.no_grad()
    def dev_mrr(self, questions: int) -> float | None:
        """Over that many questions, of which those whose best answerer missed the shortlist count as zero."""
        total = 0.0
        for batch in self.dev_batches():
            scores, best = self.scores(batch), self.get_buffer("labels")[batch] == 1
            total += float((1 / (scores[best.any(1)] >= scores[best][:, None]).sum(1)).sum())
        return total / questions if questions else None

    def dev_score(self) -> float | None:
        sizes = [len(batch) for batch in self.dev_batches()]
        return -float(np.average([float(self(b)) for b in self.dev_batches()], weights=sizes)) if sum(sizes) else None


def fit_second_stage(
    replay: Replay, first: FirstStage, key_table: KeyTable, settings: Settings, options: Options
) -> tuple[Reranking, dict]:
    weights = weights_of(first)

    def work(day: Day, candidates: Candidates) -> Shortlists:
        users = user_matrix(weights, candidates.features, candidates.topics, ids=[])
        best = _shortlist(day, candidates.morning, users, weights["contact"], settings.shortlist)
        lists = describe(day, candidates, best, key_table, replay.signals)
        return lists._replace(pairs=lists.pairs.astype(np.float16))

    lists = list(replay.each_day(work, "Counting features"))
    examples = sum(len(day.threads) for day in replay.days if not day.is_dev)
    task = Reranking(lists, examples, first, settings.units, replay.signals)
    if "second-stage" in settings.without:
        return task, {}
    return task, fit(task, with_enough_steps(settings, task.examples), options, "second-stage")


def describe(day: Day, candidates: Candidates, best: TopK, key_table: KeyTable, signals: Signals) -> Shortlists:
    """Count only the day's keys, for the people on its shortlists, with the kernel that scoring uses."""
    morning, channels = candidates.morning, len(signals.channels)
    listed = np.unique(best.users.clip(0))
    rows = np.where(best.users == NOBODY, NOBODY, np.searchsorted(listed, best.users)).astype(np.int32)
    tokens = padded(np.split(day.terms.indices, day.terms.indptr[1:-1]), 0, np.int32)
    asked = question_keys(tokens, day.context, day.askers, key_table, day.terms.shape[1], channels)
    wanted, renumbered = np.unique(asked.rows, return_inverse=True)
    counts = pack_counts(morning.counts(key_table.shares, listed, wanted))
    slots, volumes = np.arange(len(listed), dtype=np.int32), morning.volumes()[listed]
    slots.flags.writeable = volumes.flags.writeable = False  # As in scoring, so that the kernel is compiled once.
    tables = Tables.of(counts, slots, volumes, channels)
    pairs = pair_features(tables, asked._replace(rows=renumbered.astype(np.int32)), rows, best.scores)
    if signals.pair_features != (computed := pair_feature_names(signals.channels)):
        pairs = pairs[..., list(map(computed.index, signals.pair_features))]
    labels = np.take_along_axis(day.labels[:, morning.people[listed]].toarray(), rows, axis=1) * (rows != NOBODY)
    return Shortlists(pairs, candidates.features[listed], rows, day.context, labels)


def _shortlist(day: Day, morning: Morning, users: UserMatrix, contact: np.ndarray, size: int) -> TopK:
    events, parts = morning.events, []
    contacts = morning.contacts(day.askers) * contact
    askers = places_among(morning.people, events.asker_user[events.asker[day.threads]])
    for first in range(0, len(askers), _QUESTIONS_PER_PRODUCT):
        rows = slice(first, first + _QUESTIONS_PER_PRODUCT)
        scores = (day.encodings[rows] @ users.vectors.T) * users.scale + users.bias + contacts[rows].toarray()
        known = np.flatnonzero(askers[rows] >= 0)
        scores[known, askers[rows][known]] = -np.inf
        if scores.shape[1] < size:
            scores = np.pad(scores, ((0, 0), (0, size - scores.shape[1])), constant_values=-np.inf)
        parts.append(best_of(scores, size))
    return TopK.joined(parts)
