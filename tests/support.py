"""Helpers that the tests share."""

import json
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from cqa_runtime.store.history import History
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import ExpertModel, UserMatrix

SMALL_CNN = {"filters": 20, "word_dimensions": 16, "dimensions": 24, "learning_rate": 3e-3, "walks": 3}
SMALL_CNN |= {"epochs": 15, "patience": 15, "batch_size": 16}
PLAIN_ROUTER = {"pretrained": "none"}
QUICK_ROUTER = PLAIN_ROUTER | {"epochs": 1}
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


def traces(folder, *texts):
    """Those of the texts that are anywhere in the folder."""
    content = b"".join(file.read_bytes() for file in folder.iterdir())
    return [text for text in texts if text.encode() in content]


def users_of(routing):
    return [expert.user for expert in routing.experts]


def random_model(users=700, size=22, seed=0):
    """A CNN model with the whole formula in play, whose sizes fit no register evenly."""
    random = np.random.default_rng(seed)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    vectors, embedding = normal(users, size), normal(60, 9)
    embedding[0] = 0
    matrix = UserMatrix(
        ids=[f"u{number:05}" for number in range(users)],
        vectors=vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
        scale=3 * normal(users),
        bias=normal(users),
    )
    encoder = {"embedding.weight": embedding, "dense.weight": normal(size, 2 * 53) / 10, "dense.bias": normal(size)}
    for index, region in enumerate((2, 5)):
        encoder |= {f"filters.{index}.weight": normal(53, 9, region) / 3, f"filters.{index}.bias": normal(53)}
    vocabulary = ["<pad>", "<unknown>", *(f"w{number}" for number in range(2, 60))]
    manifest = Manifest(
        format="cqa-model", method="q-user-cnn", encoder="cnn", settings={"regions": [2, 5], "max_tokens": 50}
    )
    return ExpertModel(manifest=manifest, vocabulary=vocabulary, history=History(), encoder=encoder, users=matrix)


def encode_by_hand(model, words):
    """The paper's encoder for one question, in float64 and with no tricks."""
    rows = {word: row for row, word in enumerate(model.vocabulary)}
    tokens = [rows.get(word, 1) for word in words[:50]]
    vectors = model.encoder["embedding.weight"][tokens + [0] * (5 - len(tokens))].astype(float)
    pooled = []
    for index, region in enumerate((2, 5)):
        weight, bias = (model.encoder[f"filters.{index}.{name}"] for name in ("weight", "bias"))
        windows = [np.einsum("fdr,rd->f", weight, vectors[at : at + region]) for at in range(len(vectors) - region + 1)]
        pooled.append(np.maximum(np.array(windows) + bias, 0).max(axis=0))
    encoding = model.encoder["dense.weight"] @ np.concatenate(pooled) + model.encoder["dense.bias"]
    return encoding / np.linalg.norm(encoding)


def scores_by_hand(model, title):
    return model.users.scale * (model.users.vectors @ encode_by_hand(model, title.split())) + model.users.bias


def crowd_threads(count=3000, people=240, topics=8):
    """Each person has a topic and a time of day. Most answers come from those who match both, the rest from anyone.

    Nothing untrained reads the time of day, and half of each title's words are noise.
    """
    random, threads = np.random.default_rng(0), []
    topic_of, shift_of, keenness = (
        np.arange(people) % topics,
        random.integers(4, size=people),
        random.gamma(2, size=people),
    )
    for number in range(count):
        topic, hour = random.integers(topics), int(random.integers(24))
        words = [f"t{topic}w{word}" for word in random.integers(12, size=3)] + [
            f"n{w}" for w in random.integers(60, size=3)
        ]
        chances = keenness * (0.004 + (topic_of == topic) * (0.05 + (shift_of == hour // 6)))
        created = datetime(2024, 1, 1, hour, 30) + timedelta(days=number // 30)
        user = f"p{random.choice(people, p=chances / chances.sum())}"
        answers = [{"user": user, "created": (created + timedelta(minutes=20)).isoformat()}]
        threads.append(
            {"id": str(number), "title": " ".join(words), "created": created.isoformat(), "answers": answers}
        )
    return threads


def random_titles(count, seed=1):
    random = np.random.default_rng(seed)
    return [" ".join(f"w{word}" for word in random.integers(2, 70, random.integers(0, 60))) for _ in range(count)]
