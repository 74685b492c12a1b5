"""Random walks on a graph, and DeepWalk."""

from collections.abc import Iterable

import numpy as np

from cqa_train.vectors.files import Vectors
from cqa_train.vectors.skipgram import Sequences, skipgram


class Graph:
    """Undirected. An edge that is given twice is walked twice as often."""

    def __init__(self, nodes: int, edges: Iterable[tuple[int, int]]) -> None:
        ones, others = np.fromiter(edges, np.dtype((np.int64, 2))).T
        ones, others = ones[ones != others], others[ones != others]
        # A node with no edges leads to itself, so that its walks stay put.
        alone = np.setdiff1d(np.arange(nodes), np.append(ones, others))
        sources, targets = np.concatenate([ones, others, alone]), np.concatenate([others, ones, alone])
        self.neighbours = targets[np.argsort(sources, kind="stable")]
        self.degrees = np.bincount(sources, minlength=nodes)
        self.starts = np.cumsum(self.degrees) - self.degrees

    def walks(self, origins: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
        """[origin, step] nodes, beginning with the origin."""
        steps = [origins]
        for _ in range(length - 1):
            here = steps[-1]
            steps.append(self.neighbours[self.starts[here] + random.integers(self.degrees[here])])
        return np.stack(steps, axis=1)


def deepwalk(graph: Graph, names: list[str], size: int, rounds: int, length: int, seed: int) -> Vectors:
    """Skip-gram over `rounds` walks from every node."""
    random = np.random.default_rng([seed, len(names)])

    def one_round() -> Sequences:
        walks = graph.walks(random.permutation(len(names)), length, random)
        return Sequences(walks.ravel(), np.full(len(walks), length))

    return dict(zip(names, skipgram(one_round, rounds, len(names), size, seed), strict=True))
