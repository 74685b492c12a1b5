"""What one would write without cqa, given the same weights and tokeniser.

As a script: python -m benchmarks.peers NAME MODEL QUESTIONS OUT [BATCH]
"""

import json
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np

from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.text.tokeniser import question_words

EXACT = ("onnx+faiss", "onnx+numpy", "torch")
APPROXIMATE = ("onnx+hnsw", "onnx-int8+faiss")
K = 10
_CHUNK = 4096


class Peer:
    """Questions of like length are encoded together, so there is next to no padding."""

    def __init__(self, name, model, batch=64, device="cpu"):
        self.name, self.model, self.batch, self.device = name, Path(model), batch, device
        self.user_ids = msgspec.json.decode(self._file("user_ids-*").read_bytes())
        words = msgspec.json.decode(self._file("vocabulary-*").read_bytes())
        self.rows = dict(zip(words, range(len(words)), strict=True))
        self.users = np.load(self._file("users-*"), mmap_mode="r")
        self.encode, self.search = self._torch() if name == "torch" else (self._onnx(), self._search())

    def route(self, questions):
        tokens = [[self.rows.get(word, 1) for word in question_words(question, 50)] for question in questions]
        order = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        encodings = np.empty((len(tokens), self.users.shape[1]), np.float32)
        for first in range(0, len(order), self.batch):
            rows = order[first : first + self.batch]
            width = max(len(tokens[rows[-1]]), 1)
            encodings[rows] = self.encode(
                np.array([tokens[row] + [0] * (width - len(tokens[row])) for row in rows], np.int32)
            )
        scores, users = self.search(encodings, K)
        return [
            [{"user": self.user_ids[user], "score": score} for user, score in zip(*row, strict=True)]
            for row in zip(users.tolist(), scores.tolist(), strict=True)
        ]

    def score_file(self, questions, out):
        with Path(questions).open("rb") as lines, Path(out).open("wb") as stream:
            numbered = enumerate(lines, 1)
            while chunk := list(islice(numbered, _CHUNK)):
                results = self.route(
                    [SimpleNamespace(**{"body": None} | msgspec.json.decode(line)) for _, line in chunk]
                )
                records = [{"id": str(number), "experts": r} for (number, _), r in zip(chunk, results, strict=True)]
                stream.write(msgspec.json.Encoder().encode_lines(records))

    def _file(self, pattern):
        return next(self.model.glob(pattern))

    def _onnx(self):
        import onnxruntime

        graph = self._file("encoder-*.onnx")
        if "int8" in self.name:
            graph, exact = self.model.with_name(f"{self.model.name}-int8.onnx"), graph
            if not graph.exists():
                from onnxruntime.quantization import QuantType, quantize_dynamic

                quantize_dynamic(exact, graph, weight_type=QuantType.QUInt8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cpus()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(graph, options)
        return lambda tokens: session.run(None, {"tokens": tokens})[0]

    def _search(self):
        if "numpy" in self.name:
            return self._numpy_search
        import faiss

        if "hnsw" not in self.name:
            index = faiss.IndexFlatIP(self.users.shape[1])
            index.add(self.users)
            return index.search
        saved = self.model.with_name(f"{self.model.name}.hnsw")
        if not saved.exists():
            index = faiss.IndexHNSWFlat(self.users.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
            index.add(self.users)
            faiss.write_index(index, str(saved))
        index = faiss.read_index(str(saved))
        index.hnsw.efSearch = 128
        return index.search

    def _numpy_search(self, encodings, k):
        found = []
        for first in range(0, len(encodings), 4 * self.batch):
            scores = encodings[first : first + 4 * self.batch] @ self.users.T
            best = np.argpartition(scores, -k, axis=1)[:, -k:]
            best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)
            found.append((np.take_along_axis(scores, best, 1), best))
        return map(np.concatenate, zip(*found, strict=True))

    def _torch(self):
        import torch

        from cqa_runtime.networks.encoders import load_encoder
        from cqa_runtime.store import folder

        torch.set_grad_enabled(False)
        torch.set_num_threads(usable_cpus())
        encoder = load_encoder(folder.load(self.model)).to(self.device)
        users = torch.tensor(self.users, device=self.device)

        def search(encodings, k):
            parts = [
                torch.mm(part, users.T).topk(k)
                for part in torch.tensor(encodings, device=self.device).split(self.batch)
            ]
            return (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))

        return lambda tokens: encoder(torch.tensor(tokens, device=self.device)).cpu().numpy(), search


def faiss_router(model):
    """The router with ONNX Runtime and FAISS flat as its first stage. Scale and bias are folded into the index.

    Reading, writing and the second stage are cqa's own. Questions must have no asker.
    """
    import faiss

    from cqa_runtime import Router
    from cqa_runtime.backends.base import TopK
    from cqa_runtime.routing.second_stage.compiled import CompiledSecondStage

    router = Router(model, "onnx")
    router.second_stage = CompiledSecondStage(router.model)
    users, scale, bias = router.model.users.vectors, router.model.users.scale, router.model.users.bias
    index = faiss.IndexFlatIP(users.shape[1] + 1)
    index.add(np.hstack([users * scale[:, None], bias[:, None]]))

    def search(encodings, adjustments, barred, k):
        scores, rows = index.search(np.pad(encodings, ((0, 0), (0, 1)), constant_values=1), k)
        return TopK(rows.astype(np.int32), scores)

    router.backend.search = search
    return router


if __name__ == "__main__":
    Peer(*sys.argv[1:3], *map(json.loads, sys.argv[5:])).score_file(*sys.argv[3:5])
