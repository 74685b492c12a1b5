"""Runs an answer ranker's network without torch: as its ONNX graph, or with the tuned CPU encoder."""

from collections.abc import Callable

import numpy as np

from cqa_runtime.answers.inputs import Inputs
from cqa_runtime.backends.sessions import open_session
from cqa_runtime.store.model import AnswerModel, ExpertModel

Network = Callable[[Inputs], np.ndarray]


def backends_for(model: AnswerModel) -> tuple[str, ...]:
    """Fastest first."""
    return ("cpu", "onnx") if model.manifest.method == "q-a-cnn" else ("onnx",)


def onnx_network(model: AnswerModel, threads: int) -> Network:
    session = open_session(model.ranker_graph, threads)
    return lambda inputs: session.run(None, inputs)[0]


def cpu_network(model: AnswerModel) -> Network:
    """Q-A-CNN is two of Q-USER-CNN's encoders, which share their word vectors."""
    from cqa_runtime.backends.cpu.encoders import CnnEncoder

    def encoder(side: str) -> CnnEncoder:
        weights = {name.removeprefix(side): array for name, array in model.ranker.items() if name.startswith(side)}
        weights["embedding.weight"] = model.ranker["questions.embedding.weight"]
        return CnnEncoder(
            ExpertModel(manifest=model.manifest, vocabulary=model.vocabulary, history=model.history, encoder=weights)
        )

    encode_questions, encode_answers = encoder("questions."), encoder("answers.")

    def cosines(inputs: Inputs) -> np.ndarray:
        questions = encode_questions(inputs["question_tokens"])[inputs["answer_thread"]]
        return np.vecdot(questions, encode_answers(inputs["answer_tokens"]))

    return cosines
