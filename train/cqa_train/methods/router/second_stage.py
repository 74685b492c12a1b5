"""The second stage: a small network over counted features, trained on the first stage's shortlists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.backends.base import NOBODY
from cqa_runtime.routing.state.keys import KeyLayout
from cqa_runtime.store.manifest import Signals
from cqa_train.loop import Options, Task, fit
from cqa_train.methods.router.days import Day
from cqa_train.methods.router.settings import Settings
from cqa_train.methods.router.shortlists import Shortlists
from cqa_train.ranking import IMPOSSIBLE, listwise_loss, smooth_reciprocal_rank, standardiser, with_enough_steps

_POINTWISE_WEIGHT = 0.1
_RANK_WEIGHT, _RANK_SOFTNESS = 4.0, 0.15
_OUTPUT_SPREAD = 0.03
# Before training, a score is this mix, which suits histories of 50 to 200 threads.
_STARTING_WEIGHTS = {
    "word.count_300d": 0.4,
    "tag.share": 0.4,
    "theme.count_300d": 0.6,
    "theme.share": 0.4,
    "hour.count_300d": 0.3,
    "first_stage": 1.0,
}
# A wait changes mostly how much each feature counts, so then the linear unit is held back less than the others.
_LINEAR_STIFFNESS = 0.02
_QUESTIONS_SAMPLED = 4000
_OLDEST_WEIGHT = 0.25  # Next to the latest question's.
_LAST_PASS_RATE = 0.2  # As a share of the first epoch's.


class SecondStage(nn.Module):
    """One hidden layer, to which the pair, the person and the question's context each add their share."""

    centre: Tensor
    inverse_spread: Tensor
    floors: Tensor
    anchor: Tensor
    stiffness: Tensor

    def __init__(self, units: int, signals: Signals, has_waited: bool = False) -> None:
        """Until it is trained, it scores by the starting weights."""
        super().__init__()
        self.features = signals.second_stage_inputs(has_waited)
        self.register_buffer("centre", torch.zeros(len(self.features)))
        self.register_buffer("inverse_spread", torch.ones(len(self.features)))
        # Unit 0 is linear, so that someone busier than anyone in training still scores higher for it.
        self.register_buffer("floors", torch.zeros(units).index_fill(0, torch.tensor(0), -torch.inf))
        self.pair = nn.Linear(len(self.features), units, bias=False)
        self.person = nn.Linear(len(signals.person_features), units)
        self.context = nn.Parameter(torch.zeros(KeyLayout(signals.channels).context_keys, units))
        self.output = nn.Parameter(torch.zeros(units))
        self.register_buffer("anchor", torch.zeros(0), persistent=False)
        self.register_buffer("stiffness", torch.ones(()), persistent=False)
        self._reset_linear_unit()

    @torch.no_grad()
    def begin(self, sample: np.ndarray) -> None:
        """Prepare to learn from pair features like these. Its penalty draws it back to the starting weights."""
        self.centre, inverse_spread = standardiser(sample)
        # A starting weight must act even if its feature has not varied yet.
        is_needed = torch.tensor([name in _STARTING_WEIGHTS for name in self.features])
        self.inverse_spread = torch.where(is_needed & (inverse_spread == 0), 1, inverse_spread)
        self._reset_linear_unit()
        is_linear = torch.isinf(self.floors)[:, None]
        self.anchor = self._flat(self.pair.weight * is_linear, 0 * self.person.weight, self.context, self.output)
        self.output[1:].normal_(std=_OUTPUT_SPREAD)

    @torch.no_grad()
    def continue_from(self, trained: "SecondStage", sample: np.ndarray) -> None:
        """Start as a network that lacks the last of these features. Its penalty draws it back to that one."""
        shared = slice(len(trained.features))
        self.centre, self.inverse_spread = standardiser(sample)
        self.centre[shared], self.inverse_spread[shared] = trained.centre, trained.inverse_spread
        self.pair.weight.zero_()[:, shared] = trained.pair.weight
        self.person.load_state_dict(trained.person.state_dict())
        self.context.copy_(trained.context)
        self.output.copy_(trained.output)
        self.anchor = self._flat(self.pair.weight, self.person.weight, self.context, self.output)
        by_unit = torch.where(torch.isinf(self.floors), _LINEAR_STIFFNESS, 1.0)[:, None]
        layers = (by_unit.expand_as(layer.weight) for layer in (self.pair, self.person))
        self.stiffness = self._flat(*layers, torch.ones_like(self.context), torch.ones_like(self.output))

    def departure(self) -> Tensor:
        """How far it is from where it started."""
        moved = self._flat(self.pair.weight, self.person.weight, self.context, self.output) - self.anchor
        return (self.stiffness * moved.square()).sum()

    def forward(self, pairs: Tensor, people: Tensor, context: Tensor) -> Tensor:
        """[question, place] scores. `people` are standardised as in the first stage."""
        shared = (functional.embedding(context.clamp(min=0), self.context) * (context >= 0)[..., None]).sum(1)
        hidden = self.pair((pairs - self.centre) * self.inverse_spread) + self.person(people) + shared[:, None]
        return hidden.clamp(min=self.floors) @ self.output

    @torch.no_grad()
    def _reset_linear_unit(self) -> None:
        start = torch.tensor([_STARTING_WEIGHTS.get(name, 0.0) for name in self.features])
        self.pair.weight[0] = torch.where(start == 0, 0, start / self.inverse_spread)
        self.person.weight[0], self.person.bias[0] = 0, self.centre[self.features.index("first_stage")]
        self.output[0] = 1

    @staticmethod
    def _flat(*weights: Tensor) -> Tensor:
        return torch.cat([weight.flatten() for weight in weights])


class Reranking(Task):
    """The questions are in time order, and those after the first `examples` are dev.

    `prior` weighs the network's departure against all of them, so that a small history moves it less than a large one.
    """

    def __init__(self, network: SecondStage, lists: Shortlists, days: Sequence[Day], prior: float) -> None:
        super().__init__()
        self.network, self.questions = network, len(lists.rows)
        self.examples = sum(len(day.threads) for day in days if not day.is_dev)
        # A question that is open at several moments is several examples, but teaches no more than one.
        distinct = np.unique(np.concatenate([day.threads for day in days]))
        self._prior = prior * self.questions / len(distinct)
        recency = np.geomspace(_OLDEST_WEIGHT, 1, self.questions, dtype=np.float32)
        self.hold(**lists._asdict(), recency=recency / recency.mean())

    def sample(self) -> np.ndarray:
        """[pair, feature] from across the training questions."""
        some = slice(0, self.examples, 1 + self.examples // _QUESTIONS_SAMPLED)
        return self.get_buffer("pairs")[some][self.get_buffer("rows")[some] != NOBODY].numpy()

    def scores(self, batch: Tensor) -> Tensor:
        pairs, rows, context = (self.get_buffer(name)[batch] for name in ("pairs", "rows", "context"))
        scores = self.network(pairs.float(), self.get_buffer("people")[rows].float(), context)
        return scores.masked_fill(rows == NOBODY, IMPOSSIBLE)

    def forward(self, batch: Tensor) -> Tensor:
        """The pointwise term makes scores comparable from question to question, which sharing them under caps needs."""
        scores, labels = self.scores(batch), self.get_buffer("labels")[batch]
        pointwise = functional.binary_cross_entropy_with_logits(scores, (labels > 0).float(), reduction="none")
        losses = listwise_loss(scores, labels) + _POINTWISE_WEIGHT * pointwise.sum(1)
        losses = losses + _RANK_WEIGHT * (1 - smooth_reciprocal_rank(scores, labels == 1, _RANK_SOFTNESS))
        if not self.training:
            return losses.mean()
        return (
            losses * self.get_buffer("recency")[batch]
        ).mean() + self.network.departure() * self._prior / self.examples

    def batches_from(self, first: int) -> tuple[Tensor, ...]:
        return torch.arange(first, self.questions, device=self.get_buffer("labels").device).split(512)

    @torch.no_grad()
    def dev_mrr(self, questions: int) -> float | None:
        """Over that many questions, of which those whose best answerer missed the shortlist count as zero."""
        total = 0.0
        for batch in self.batches_from(self.examples):
            scores, best = self.scores(batch), self.get_buffer("labels")[batch] == 1
            total += float((1 / (scores[best.any(1)] >= scores[best][:, None]).sum(1)).sum())
        return total / questions if questions else None

    def dev_score(self) -> float | None:
        if self.examples == self.questions:
            return None
        losses = [float(self(batch)) * len(batch) for batch in self.batches_from(self.examples)]
        return -sum(losses) / (self.questions - self.examples)

    def learn(self, settings: Settings, options: Options, stage: str) -> dict[str, Any]:
        return fit(self, with_enough_steps(settings, self.examples), options, stage)

    def learn_dev_too(self, settings: Settings, options: Options, stage: str) -> None:
        """A last, gentle pass over everything, since dev is the part that is most like what will come."""
        self.examples = self.questions
        gentle = structs.replace(settings, epochs=1, learning_rate=settings.learning_rate * _LAST_PASS_RATE)
        self.learn(gentle, options, f"{stage}-with-dev")
