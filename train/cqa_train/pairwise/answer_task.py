"""Training on the answers within threads, which all three answer rankers do."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cqa_runtime.answers.inputs import Inputs
from cqa_runtime.posts.threads import Answer, Thread, named_answers
from cqa_train.loop import Task
from cqa_train.pairwise.pairs import ordered_pairs, padded, pair_accuracy, pair_hinge, spread, trim, votes_of

WHO = "answers"
_NO_ANSWER = -1


def all_answers(thread: Thread) -> list[Answer]:
    return [answer for _, answer in named_answers(thread)]


def answer_rows(threads: Sequence[Thread]) -> list[list[tuple[int, Answer]]]:
    """For each thread, the answers to learn from, each with its row among all the threads' answers."""
    groups, first = [], 0
    for thread in threads:
        answers = all_answers(thread)
        kept = set(map(id, spread(answers)))
        groups.append([(first + place, answer) for place, answer in enumerate(answers) if id(answer) in kept])
        first += len(answers)
    return groups


class AnswerTask(Task):
    """The hinge loss on each thread's vote-ordered pairs. Groups from `examples` on are dev."""

    rows: Tensor
    votes: Tensor

    def __init__(
        self,
        ranker: nn.Module,
        inputs: Inputs,
        groups: Sequence[Sequence[tuple[int, Answer]]],
        examples: int,
        margin: float,
        worth: Callable[[Answer], float] = votes_of,
    ) -> None:
        super().__init__()
        self.ranker, self.examples, self.margin = ranker, examples, margin
        self._names = list(inputs)
        rows = padded([[row for row, _ in group] for group in groups], _NO_ANSWER, np.int64)
        votes = padded([[worth(answer) for _, answer in group] for group in groups], np.nan)
        self.hold(**inputs, rows=rows, votes=votes)
        self.lengths = np.array([len(group) for group in groups[:examples]])
        self.pairs_per_thread = int(ordered_pairs(self.votes[:examples]).sum()) / examples

    def gather(self, batch: Tensor) -> tuple[dict[str, Tensor], int]:
        """The ranker's inputs for these groups, and how many answers each is padded to."""
        width = trim(self.rows[batch] != _NO_ANSWER).shape[1]
        rows = self.rows[batch, :width].clamp(min=0)  # Padding borrows the first answer, and its score is ignored.
        inputs = {}
        for name in self._names:
            if name == "answer_thread":
                values = torch.arange(rows.numel(), device=rows.device) // width
            elif name.startswith("answer"):
                values = self.get_buffer(name)[rows.flatten()]
            else:
                threads = self.get_buffer("answer_thread")[rows[:, 0]]
                values = self.get_buffer(name)[threads]
            inputs[name] = trim(values) if name.endswith("tokens") else values
        return inputs, width

    def run(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.ranker(**inputs)

    def scores(self, batch: Tensor) -> Tensor:
        inputs, width = self.gather(batch)
        return nn.functional.pad(self.run(inputs).view(-1, width), (0, self.rows.shape[1] - width))

    def forward(self, batch: Tensor) -> Tensor:
        return pair_hinge(self.scores(batch), self.votes[batch], self.margin).mean() / self.pairs_per_thread

    def dev_score(self) -> float | None:
        return pair_accuracy(self.scores, self.votes, self.examples)


def as_network(ranker: nn.Module) -> Callable[[Inputs], np.ndarray]:
    """The torch module, in the place of its ONNX graph."""

    @torch.no_grad()
    def network(inputs: Inputs) -> np.ndarray:
        return ranker(**{name: torch.from_numpy(array) for name, array in inputs.items()}).numpy()

    return network
