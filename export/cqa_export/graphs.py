"""The shapes that a model's graphs take, and the graph of an answer ranker."""

import numpy as np
import torch

from cqa_runtime.answers.inputs import InputBuilder
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.routing.state.keys import MOST_TAGS
from cqa_runtime.routing.terms import MOST_REPEATED
from cqa_runtime.store.model import AnswerModel, ExpertModel
from cqa_train.methods import load_method
from cqa_train.tracing import trace


def token_lengths(model: ExpertModel) -> tuple[int, int]:
    """The fewest and the most columns that the encoder's input can have."""
    terms = model.manifest.settings["max_tokens"] + MOST_TAGS
    terms += MOST_REPEATED * (model.manifest.settings.get("title_weight", 1) - 1)
    if model.manifest.encoder == "transformer":
        return 2, 2 * max(terms, len(model.encoder["sentence.positions"]))
    return 1, terms


def ranker_graph(run: AnswerModel) -> bytes:
    answers = [Answer(user=None, text="one two three four five six seven")] * 3
    inputs = InputBuilder(run)([Thread(title="one two three four five six seven eight", answers=answers)] * 2)
    axes = {
        name: ["answers" if name.startswith("answer") else "threads", *([f"{name}_length"] if "tokens" in name else [])]
        for name in inputs
    }
    examples = {name: torch.from_numpy(np.array(array)) for name, array in inputs.items()}
    return trace(load_method(run.manifest.method).load_ranker(run), examples, axes, ["scores"])
