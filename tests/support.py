"""Helpers that the tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from cqa_runtime.store.history import History
from cqa_runtime.store.model import Manifest, Model, array_parts

SMALL_CNN = {"filters": 20, "word_dimensions": 16, "dimensions": 24, "learning_rate": 3e-3, "walks": 3}
SMALL_CNN |= {"epochs": 15, "patience": 15, "batch_size": 16}
PLANTED = {
    "Why does my sourdough loaf stay flat?": "ryeowl",
    "What makes a mozzarella go rubbery?": "curdnerd",
    "My kimchi seems to go mushy": "brinemind",
    "Why does my cleaver rust overnight?": "edgecase",
    "Is it normal for marmalade to stay runny?": "jamjar",
}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(source):
    return [json.loads(line) for line in (source.read_text() if isinstance(source, Path) else source).splitlines()]


def executable(name):
    return str(Path(sys.executable).with_name(name))


def cli(name, *arguments, ok=True, **options):
    process = subprocess.run([executable(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert (process.returncode == 0) == ok, process.stderr
    assert "Traceback" not in process.stderr
    return process


def cli_without(modules, module, *arguments, **options):
    """Run a command as if some packages were not installed."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules!r})); from {module} import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, **options
    )


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.startswith(".")}


def users_of(routing):
    return [expert.user for expert in routing.experts]


def random_model(users=700, size=22, seed=0):
    """A CNN model with the whole formula in play, whose sizes fit no register evenly."""
    random = np.random.default_rng(seed)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    vectors, embedding = normal(users, size), normal(60, 9)
    embedding[0] = 0
    arrays = {
        "users": vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
        "scale": 3 * normal(users),
        "bias": normal(users),
        "encoder.embedding.weight": embedding,
        "encoder.dense.weight": normal(size, 2 * 53) / 10,
        "encoder.dense.bias": normal(size),
    }
    for index, region in enumerate((2, 5)):
        arrays |= {
            f"encoder.filters.{index}.weight": normal(53, 9, region) / 3,
            f"encoder.filters.{index}.bias": normal(53),
        }
    parts = {
        "vocabulary.json": ["<pad>", "<unknown>", *(f"w{number}" for number in range(2, 60))],
        "user_ids.json": [f"u{number:05}" for number in range(users)],
    }
    manifest = Manifest(
        format="cqa-model", method="q-user-cnn", encoder="cnn", settings={"regions": [2, 5], "max_tokens": 50}
    )
    return Model(manifest, array_parts(arrays) | parts).with_history(History())


def encode_by_hand(model, words):
    """The paper's encoder for one question, in float64 and with no tricks."""
    rows = {word: row for row, word in enumerate(model["vocabulary.json"])}
    tokens = [rows.get(word, 1) for word in words[:50]]
    vectors = model.array("encoder.embedding.weight")[tokens + [0] * (5 - len(tokens))].astype(float)
    pooled = []
    for index, region in enumerate((2, 5)):
        weight, bias = (model.array(f"encoder.filters.{index}.{name}") for name in ("weight", "bias"))
        windows = [np.einsum("fdr,rd->f", weight, vectors[at : at + region]) for at in range(len(vectors) - region + 1)]
        pooled.append(np.maximum(np.array(windows) + bias, 0).max(axis=0))
    encoding = model.array("encoder.dense.weight") @ np.concatenate(pooled) + model.array("encoder.dense.bias")
    return encoding / np.linalg.norm(encoding)


def scores_by_hand(model, title):
    return model.array("scale") * (model.array("users") @ encode_by_hand(model, title.split())) + model.array("bias")


def random_titles(count, seed=1):
    random = np.random.default_rng(seed)
    return [" ".join(f"w{word}" for word in random.integers(2, 70, random.integers(0, 60))) for _ in range(count)]
