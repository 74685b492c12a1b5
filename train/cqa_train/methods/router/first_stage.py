"""The first stage: the scoring formula, with a person's scale and bias learned from their activity."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.store.manifest import Signals
from cqa_train.loop import Options, Task, fit
from cqa_train.methods.router.days import FEWEST_TO_LEARN_FROM, Candidates, Day, Replay, places_among
from cqa_train.methods.router.settings import Settings
from cqa_train.ranking import IMPOSSIBLE, listwise_loss, standardiser, with_enough_steps

_UNITS = 32
# Among a few regulars some features hardly vary, and a newcomer must not then look extreme.
_LEAST_SPREAD = 0.15
# Over the whole training set, so that a small history moves the weights less than a large one.
_MIXING_PENALTY, _ACTIVITY_PENALTY = 20.0, 8.0
# The softmax takes the busiest people, and a sample of the rest that stands for all of them.
# A day with few questions takes half as many, since its cost is shared by fewer.
_BUSIEST, _SAMPLED, _FEW_QUESTIONS = 256, 192, 16
_MOST_DAYS = 1500
_QUESTIONS_PER_BLOCK = 32
_BUSYNESS = ("answers_30d", "answers_120d")
# It starts as "whoever answered most lately, on this topic", which a tiny history need not learn. Focus adds to
# someone's likeness to every question, so it is taken off again.
_STARTING_WEIGHTS = {"answers_10q": 0.3, "answers_60q": 0.15, "answers_120d": 0.55, "focus": -1.5, "rivals": -0.45}
# A few answers say less of someone's topics than many do. The gain rises with the log of the number of questions.
_GAIN_BY_QUESTIONS = {50: 3.3, 2000: 6.0}
_ANSWER_WEIGHT = 0.7  # At first, of what someone wrote in answer, next to the questions that they answered.


class FirstStage(nn.Module):
    centre: Tensor
    inverse_spread: Tensor
    gain: Tensor
    start: Tensor

    def __init__(self, dimensions: int, signals: Signals) -> None:
        super().__init__()
        features, self.answer_dimensions = signals.person_features, signals.answer_dimensions
        self.register_buffer("centre", torch.zeros(len(features)))
        self.register_buffer("inverse_spread", torch.ones(len(features)))
        self.register_buffer("gain", torch.tensor(6.0))
        self.hidden, self.output = nn.Linear(len(features), _UNITS), nn.Linear(_UNITS, 2)
        start = torch.tensor([_STARTING_WEIGHTS.get(name, 0.0) for name in features])
        self.register_buffer("start", start, persistent=False)
        self.direct = nn.Parameter(self.start.clone())
        self.mixing = nn.Parameter(torch.zeros(dimensions, dimensions + self.answer_dimensions))
        self.answer_weight = nn.Parameter(torch.tensor(_ANSWER_WEIGHT)) if self.answer_dimensions else 0.0
        self.contact = nn.Parameter(torch.tensor(1.0))
        nn.init.zeros_(self.output.weight)
        self.output.bias.data = torch.tensor([0.0, 1.0])

    def begin(self, sample: np.ndarray) -> None:
        """Prepare to learn from features like these. The starting weights keep their effect."""
        self.centre, inverse_spread = standardiser(sample, _LEAST_SPREAD)
        self.inverse_spread = torch.where((self.start != 0) & (inverse_spread == 0), 1, inverse_spread)
        self.start = torch.where(self.start == 0, 0, self.start / self.inverse_spread)
        self.direct.data = self.start.clone()

    def departure(self) -> Tensor:
        """A penalty on how far it is from where it started."""
        deep = sum(w.square().sum() for w in (self.hidden.weight, self.output.weight, 2 * (self.direct - self.start)))
        return _MIXING_PENALTY * self.mixing.square().sum() + _ACTIVITY_PENALTY * deep

    def standard(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.inverse_spread

    def person_terms(self, features: Tensor) -> tuple[Tensor, Tensor]:
        standard = self.standard(features)
        bias, sharpness = self.output(self.hidden(standard).relu()).unbind(-1)
        return bias + standard @ self.direct, functional.softplus(sharpness) * self.gain

    def forward(self, encodings: Tensor, topics: Tensor, features: Tensor, contacts: Tensor) -> Tensor:
        """[..., question, person] scores."""
        bias, scale = self.person_terms(features)
        meanings = encodings[..., len(self.mixing) - self.answer_dimensions :]
        plain = torch.cat([encodings, self.answer_weight * meanings], -1)
        similarity = (plain + encodings @ self.mixing / self.gain) @ topics.mT
        return similarity * scale.unsqueeze(-2) + bias.unsqueeze(-2) + self.contact * contacts


class _Block(NamedTuple):
    """Some of a day's questions with that morning's sample of people."""

    encodings: np.ndarray
    topics: np.ndarray
    features: np.ndarray
    contacts: np.ndarray
    offsets: np.ndarray  # The sampling correction, or IMPOSSIBLE for the asker and for padding.
    labels: np.ndarray


class _Shape(NamedTuple):
    questions: int
    busiest: int
    sampled: int
    people: int


class _Days(Task):
    """`blocks` are stacked, and those after the first `examples` are dev."""

    def __init__(self, network: FirstStage, blocks: _Block, examples: int) -> None:
        super().__init__()
        self.network, self.examples, self.blocks = network, examples, len(blocks.labels)
        self.hold(**blocks._asdict())
        self.weight_per_block = float(blocks.labels[:examples].sum(dtype=np.float32)) / examples

    def forward(self, batch: Tensor) -> Tensor:
        *inputs, offsets, labels = (self.get_buffer(name)[batch].float() for name in _Block._fields)
        loss = listwise_loss(self.network(*inputs) + offsets, labels).sum(1).mean() / self.weight_per_block
        return loss + self.network.departure() * (self.training / (self.weight_per_block * self.examples))

    def dev_score(self) -> float | None:
        dev = torch.arange(self.examples, self.blocks, device=self.network.gain.device)
        return -sum(float(self(part)) * len(part) for part in dev.split(16)) / len(dev) if len(dev) else None


def fit_first_stage(replay: Replay, days: list[Day], settings: Settings, options: Options) -> tuple[FirstStage, dict]:
    names = replay.signals.person_features
    network = FirstStage(replay.events.reading.term_vectors.shape[1], replay.signals)
    questions = max(sum(len(day.threads) for day in days), 1)
    network.gain.fill_(
        np.interp(np.log(questions), np.log(list(_GAIN_BY_QUESTIONS)), list(_GAIN_BY_QUESTIONS.values()))
    )
    if questions < FEWEST_TO_LEARN_FROM:
        return network, {}
    days = days[-_MOST_DAYS - sum(day.is_dev for day in days) :]
    height = int(min(_QUESTIONS_PER_BLOCK, np.percentile([len(day.threads) for day in days], 80)))
    busiest, sampled = (count // (2 if height < _FEW_QUESTIONS else 1) for count in (_BUSIEST, _SAMPLED))
    shape = _Shape(height, busiest, sampled, people=min(busiest + sampled, len(replay.events.users)))
    counts = [-(-len(day.threads) // height) for day in days]

    def work(day: Day, candidates: Candidates) -> list[_Block]:
        busyness = candidates.features[:, list(map(names.index, _BUSYNESS))].sum(axis=1)
        return _blocks(day, candidates, np.argsort(-busyness, kind="stable"), shape, options.seed)

    stacked = _stacked(chain.from_iterable(replay.each_day(days, work, "Replaying days")), sum(counts), network, shape)
    examples = sum(count for count, day in zip(counts, days, strict=True) if not day.is_dev)
    regulars = stacked.features[:examples:4, :busiest]
    network.begin(regulars[regulars.any(axis=2)])
    schedule = structs.replace(settings, batch_size=settings.days_per_batch, epochs=min(settings.epochs, 5))
    return network, fit(
        _Days(network, stacked, examples), with_enough_steps(schedule, examples), options, "first-stage"
    )


def _stacked(blocks: Iterable[_Block], count: int, network: FirstStage, shape: _Shape) -> _Block:
    """Each block is padded into its place as it comes, in half precision."""
    pairs = count, shape.questions, shape.people
    stacked = _Block(
        encodings=np.zeros((count, shape.questions, len(network.mixing)), np.float16),
        topics=np.zeros((count, shape.people, network.mixing.shape[1]), np.float16),
        features=np.zeros((count, shape.people, len(network.centre)), np.float16),
        contacts=np.zeros(pairs, np.float16),
        offsets=np.full(pairs, IMPOSSIBLE, np.float16),
        labels=np.zeros(pairs, np.float16),
    )
    for place, block in enumerate(blocks):
        for whole, part in zip(stacked, block, strict=True):
            whole[place, : part.shape[0], : part.shape[1]] = part
    return stacked


def _blocks(day: Day, candidates: Candidates, by_activity: np.ndarray, shape: _Shape, seed: int) -> list[_Block]:
    morning, topics, features = candidates
    events = morning.events
    labels, contacts = day.labels[:, morning.people], morning.contacts(day.askers)
    askers = places_among(morning.people, events.asker_user[events.asker[day.threads]])
    busiest, rest = np.split(by_activity, [shape.busiest])
    random, blocks = np.random.default_rng([seed, abs(int(day.number))]), []
    for rows in np.array_split(np.arange(len(askers)), -(-len(askers) // shape.questions)):
        own_labels = labels[rows]
        right = np.isin(rest, own_labels.indices)
        sample = np.concatenate([rest[right], random.permutation(rest[~right])])[: shape.sampled]
        people = np.concatenate([busiest, sample])
        offsets = np.zeros((len(rows), len(people)), np.float32)
        # Answerers are there for certain; each person drawn at random stands for several.
        if (drawn := len(sample) - right.sum()) > 0:
            offsets[:, -drawn:] = np.log((~right).sum() / drawn)
        offsets[askers[rows, None] == people] = IMPOSSIBLE
        blocks.append(
            _Block(
                encodings=day.encodings[rows],
                topics=topics[people],
                features=features[people],
                contacts=contacts[rows][:, people].toarray(),
                offsets=offsets,
                labels=own_labels[:, people].toarray(),
            )
        )
    return blocks
