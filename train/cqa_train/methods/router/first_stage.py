"""The first stage: the scoring formula, with a person's scale and bias learned from their activity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.support.errors import CqaError
from cqa_train.loop import Options, Task, fit
from cqa_train.methods.router.days import Candidates, Day, Replay, places_among
from cqa_train.methods.router.settings import Settings
from cqa_train.ranking import IMPOSSIBLE, listwise_loss, standardiser, with_enough_steps

_UNITS = 32
# Among a few regulars some features hardly vary, and a newcomer must not then look extreme.
_LEAST_SPREAD = 0.15
# Over the whole training set, so that a small history moves the weights less than a large one.
_MIXING_PENALTY, _ACTIVITY_PENALTY = 20.0, 8.0
# The softmax takes the busiest people, and a sample of the rest that stands for all of them.
_BUSIEST, _SAMPLED = 256, 192
_QUESTIONS_PER_BLOCK = 32
_BUSYNESS = ("answers_30d", "answers_120d")
# It starts as "whoever answered most lately, on this topic", which a tiny history need not learn.
_STARTING_WEIGHTS = dict.fromkeys(("answers_3d", "answers_10d", "answers_30d", "answers_120d"), 0.25)


class FirstStage(nn.Module):
    centre: Tensor
    inverse_spread: Tensor
    gain: Tensor
    start: Tensor

    def __init__(self, dimensions: int, features: Sequence[str]) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(len(features)))
        self.register_buffer("inverse_spread", torch.ones(len(features)))
        self.register_buffer("gain", torch.tensor(6.0))
        self.hidden, self.output = nn.Linear(len(features), _UNITS), nn.Linear(_UNITS, 2)
        start = torch.tensor([_STARTING_WEIGHTS.get(name, 0.0) for name in features])
        self.register_buffer("start", start, persistent=False)
        self.direct = nn.Parameter(self.start.clone())
        self.mixing = nn.Parameter(torch.zeros(dimensions, dimensions))
        self.contact = nn.Parameter(torch.tensor(1.0))
        nn.init.zeros_(self.output.weight)
        self.output.bias.data = torch.tensor([0.0, 1.0])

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
        similarity = (encodings + encodings @ self.mixing / self.gain) @ topics.mT
        return similarity * scale.unsqueeze(-2) + bias.unsqueeze(-2) + self.contact * contacts


class _Block(NamedTuple):
    """Some of a day's questions with that morning's sample of people, padded to a fixed shape."""

    encodings: np.ndarray
    topics: np.ndarray
    features: np.ndarray
    contacts: np.ndarray
    offsets: np.ndarray  # The sampling correction, or IMPOSSIBLE for the asker and for padding.
    labels: np.ndarray


class _Days(Task):
    def __init__(self, train: list[_Block], dev: list[_Block], features: Sequence[str]) -> None:
        super().__init__()
        self.network = FirstStage(train[0].topics.shape[1], features)
        self.examples, self.blocks = len(train), len(train) + len(dev)
        self.hold(**{name: np.stack([getattr(b, name) for b in train + dev]) for name in _Block._fields})
        busiest = np.concatenate([block.features[:_BUSIEST][block.features[:_BUSIEST].any(1)] for block in train[::4]])
        self.network.centre, self.network.inverse_spread = standardiser(busiest, _LEAST_SPREAD)
        self.weight_per_block = float(np.mean([block.labels.sum(dtype=np.float32) for block in train]))

    def forward(self, batch: Tensor) -> Tensor:
        *inputs, offsets, labels = (self.get_buffer(name)[batch].float() for name in _Block._fields)
        loss = listwise_loss(self.network(*inputs) + offsets, labels).sum(1).mean() / self.weight_per_block
        return loss + self.network.departure() * (self.training / (self.weight_per_block * self.examples))

    def dev_score(self) -> float | None:
        dev = torch.arange(self.examples, self.blocks, device=self.network.gain.device)
        return -sum(float(self(part)) * len(part) for part in dev.split(16)) / len(dev) if len(dev) else None


def fit_first_stage(replay: Replay, settings: Settings, options: Options) -> tuple[FirstStage, dict]:
    events, days, names = replay.events, replay.days, replay.signals.person_features
    height = int(min(_QUESTIONS_PER_BLOCK, np.percentile([len(day.threads) for day in days] or [1], 80)))
    width = min(_BUSIEST + _SAMPLED, len(events.users))
    train: list[_Block] = []
    dev: list[_Block] = []

    def work(day: Day, candidates: Candidates) -> list[_Block]:
        busyness = candidates.features[:, list(map(names.index, _BUSYNESS))].sum(axis=1)
        return _blocks(day, candidates, np.argsort(-busyness, kind="stable"), (height, width), options.seed)

    for day, blocks in zip(days, replay.each_day(work, "Replaying days"), strict=True):
        (dev if day.is_dev else train).extend(blocks)
    if not train:
        raise CqaError("nobody answers again on a later day, so the router needs a longer history to learn from")
    task = _Days(train, dev, names)
    del train[:], dev[:]
    schedule = structs.replace(settings, batch_size=settings.days_per_batch, epochs=min(settings.epochs, 5))
    return task.network, fit(task, with_enough_steps(schedule, task.examples), options, "first-stage")


def _blocks(
    day: Day, candidates: Candidates, by_activity: np.ndarray, shape: tuple[int, int], seed: int
) -> list[_Block]:
    morning, topics, features = candidates
    events, (height, width) = morning.events, shape
    labels = day.labels[:, morning.people]
    answered = np.flatnonzero(np.diff(labels.indptr))
    if not len(answered):
        return []
    contacts = morning.contacts(day.askers)
    busiest, rest = by_activity[:_BUSIEST], by_activity[_BUSIEST:]
    random, blocks = np.random.default_rng([seed, abs(int(day.number))]), []
    for rows in np.array_split(answered, -(-len(answered) // height)):
        right = np.isin(rest, labels[rows].indices)
        sample = np.concatenate([rest[right], random.permutation(rest[~right])])[:_SAMPLED]
        people = np.concatenate([busiest, sample])
        offsets = np.zeros((len(rows), len(people)), np.float32)
        # Answerers are there for certain; each person drawn at random stands for several.
        if (drawn := len(sample) - right.sum()) > 0:
            offsets[:, -drawn:] = np.log((~right).sum() / drawn)
        askers = places_among(morning.people, events.asker_user[events.asker[day.threads[rows]]])
        offsets[askers[:, None] == people] = IMPOSSIBLE
        below, beside = (0, height - len(rows)), (0, width - len(people))
        block = _Block(
            np.pad(day.encodings[rows], (below, (0, 0))),
            np.pad(topics[people], (beside, (0, 0))),
            np.pad(features[people], (beside, (0, 0))),
            np.pad(contacts[rows][:, people].toarray(), (below, beside)),
            np.pad(offsets, (below, beside), constant_values=IMPOSSIBLE),
            np.pad(labels[rows][:, people].toarray(), (below, beside)),
        )
        blocks.append(_Block(*(array.astype(np.float16) for array in block)))
    return blocks
