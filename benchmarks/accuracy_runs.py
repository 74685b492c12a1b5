"""What each mode of the accuracy benchmark measures on one community."""

import json
import random
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import median
from typing import get_args
from unittest.mock import patch

import numpy as np

from benchmarks.common import command, remembered, run
from benchmarks.workloads import write_lines
from cqa_runtime.formats.text import numbered_lines
from cqa_runtime.routing.router import Router
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus
from cqa_train.evaluation import routers
from cqa_train.evaluation.baselines import baselines_for
from cqa_train.evaluation.evaluate import DEFAULT_CAPS
from cqa_train.evaluation.live_checks import ConfidenceCheck
from cqa_train.evaluation.page import render_page
from cqa_train.evaluation.protocol import after_waiting, mornings, scorable, split_by_time
from cqa_train.evaluation.replay import deployed, record_router, replayed
from cqa_train.evaluation.scoreboard import Candidates, Scoreboard
from cqa_train.evaluation.searches import sentence_vectors
from cqa_train.loop import Options
from cqa_train.methods.router.settings import Signal
from cqa_train.training import fit_run
from cqa_train.vectors import pretrained
from cqa_train.vectors.pretrained import default_encoder, open_encoder

COMMUNITIES = ("physics", "osm-help", "titanium", "onstartups", "v2ex", "urho3d")  # The slowest first.
SMALL_SIZES = {50: 80, 200: 20, 1000: 4}  # Threads in a sample, and samples per community.
STRETCH = 3  # Every other sample is drawn from a stretch of this many times its size, as a young community's would be.
SWAPPED_QUESTIONS = 300
CAKE = "How long should I bake a lemon sponge cake, and with how much butter and sugar?"


@dataclass
class Trial:
    data: Path
    work: Path
    community: str
    part: str
    settings: dict
    seed: int

    @property
    def path(self):
        return self.data / f"{self.community}.jsonl.gz"

    @property
    def folder(self):
        settings = (f"{name}={value}".replace("/", "_") for name, value in sorted(self.settings.items()))
        return self.work / ",".join([self.part, *settings, f"seed={self.seed}"]) / self.community

    @cached_property
    def whole(self):
        return split_by_time(Corpus.read([self.path]))

    @cached_property
    def split(self):
        """For dev, the history ends where test would start, and dev takes the place of test."""
        if self.part == "test":
            return self.whole
        return split_by_time(Corpus.of(self.whole.dev.threads, self.whole.test.start), test_from=self.whole.dev.start)

    def trained(self, corpus):
        return deployed(fit_run(corpus, "router", self.settings, Options(seed=self.seed)))

    def vectors(self):
        """The baseline's sentence vectors depend on no setting, so they are kept between runs."""
        path = self.work / "sentences" / f"{self.community}-{self.part}.npy"
        if not path.exists():
            encoder = open_encoder(default_encoder(self.split.test.past().threads))
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, sentence_vectors(self.split, encoder))
        return np.load(path)

    def texts_of(self, community):
        """A sample of the questions in a community's part, without askers or dates."""

        def sample():
            other = self if community == self.community else Trial(self.data, self.work, community, self.part, {}, 0)
            threads = random.Random(0).sample(other.split.test.questions(), SWAPPED_QUESTIONS)
            return [{"title": thread.title, "body": thread.body, "tags": thread.tags} for thread in threads]

        return remembered(self.work / "questions" / f"{community}-{self.part}.json", sample)


def back_test(trial):
    model = trial.trained(trial.split.test.past())
    report, ranks, after_wait = routers.back_test(
        trial.split, {"router": model}, DEFAULT_CAPS, trial.seed, trial.vectors()
    )
    trial.folder.mkdir(parents=True, exist_ok=True)
    (trial.folder / "report.html").write_text(render_page(report), encoding="utf-8")
    write_lines(trial.folder / "ranks.jsonl", (line._asdict() for line in ranks))
    write_lines(trial.folder / "ranks-after-waiting.jsonl", (line._asdict() for line in after_wait))
    return {**report, "off_topic": off_topic(trial, model)}


def quick(trial):
    """the router alone: its MRR, also after six hours, and its confidence"""
    period = trial.split.test
    models, candidates = {"router": trial.trained(period.past())}, Candidates(period)
    board, confidence = Scoreboard(), ConfidenceCheck()
    for day, current in replayed(models, mornings(period)):
        confidence.add(day.cases, list(current["router"].route_many([case.question for case in day.cases])))
        record_router("router", current["router"], scorable([day]), candidates, board)
    for moment, current in replayed(models, after_waiting(period)):
        record_router("after six hours", current["router"], moment.cases, candidates, board)
    return {"mrr": mean_reciprocal_ranks(board), "calibration": confidence.report()}


def small(trial):
    """the router against the baselines, on samples of 50, 200 and 1,000 threads"""
    threads = list(trial.split.test.threads.values())
    chance, results = random.Random(trial.seed), {size: [] for size in SMALL_SIZES}
    with each_text_encoded_once():
        for size, samples in SMALL_SIZES.items():
            for number in range(samples):
                first = chance.randrange(len(threads) - STRETCH * size)
                sample = chance.sample(threads[first : first + STRETCH * size] if number % 2 else threads, size)
                if split := testable_split(sample):
                    results[size].append(against_baselines(split, trial.trained(split.test.past())))
    return results


def testable_split(threads):
    try:
        split = split_by_time(Corpus.of({thread.id: thread for thread in threads}))
    except CqaError:  # They were all asked on a day or two.
        return None
    return split if scorable(mornings(split.test)) else None


@contextmanager
def each_text_encoded_once():
    """Most of a small history's training is spent on words that every sample has."""
    encode, known = pretrained.SentenceEncoder.encode, defaultdict(dict)

    def remembering(encoder, texts, limit=pretrained.MOST_PIECES):
        vectors = known[encoder.name, limit]
        new = [text for text in texts if text not in vectors]
        vectors.update(zip(new, encode(encoder, new, limit), strict=True))
        return np.array([vectors[text] for text in texts], np.float32).reshape(len(texts), encoder.size)

    with (
        patch.object(pretrained.SentenceEncoder, "encode", remembering),
        patch.object(pretrained, "open_encoder", cache(pretrained.open_encoder)),
    ):
        yield


def against_baselines(split, model):
    encoder = pretrained.choose_encoder(pretrained.AUTO, split.test.past().threads)
    on_dev, on_test = baselines_for(split, sentence_vectors(split, encoder))
    days, board = mornings(split.test), Scoreboard()
    for day, current in replayed({"router": model}, days):
        record_router("router", current["router"], scorable([day]), on_test.candidates, board)
    on_test.record(scorable(days), on_dev.tune(scorable(mornings(split.dev))), board)
    return mean_reciprocal_ranks(board)


def off_topic(trial, model=None):
    """no_record and confidence, on questions swapped between communities"""
    router = Router(model or trial.trained(trial.split.test.past()), "cpu")
    own = trial.texts_of(trial.community)
    others = [question for name in COMMUNITIES if name != trial.community for question in trial.texts_of(name)]
    kinds = {
        "its own": own,
        "its own, titles only": [question["title"] for question in own],
        "other communities'": others,
        "other communities', titles only": [question["title"] for question in others],
        'the title "a"': ["a"],
        "a cake recipe": [CAKE],
    }
    results = {}
    for kind, questions in kinds.items():
        routings = list(router.route_many(questions, top_k=1))
        results[kind] = {
            "no_record": sum(routing.no_record for routing in routings) / len(routings),
            "confidence": median(routing.experts[0].confidence for routing in routings),
        }
    return results


def ablation(trial):
    """dev MRR with each signal left out in turn"""
    past = trial.whole.test.past()
    corpus = Corpus(past.threads, past.date, len(trial.whole.dev.questions()))
    variants = {"everything": []} | {f"without {signal}": [signal] for signal in get_args(Signal)}
    results = {}
    for label, without in variants.items():
        fitted = fit_run(corpus, "router", trial.settings | {"without": without}, Options(seed=trial.seed))
        results[label] = fitted.manifest.training["dev_mrr"]
    return results


def costs(trial):
    """the time and memory of training, exporting and a day's update, as whole processes"""
    day, place = trial.split.test.start.date().isoformat(), trial.folder
    assignments = [word for name, value in trial.settings.items() for word in ("--set", f"{name}={json.dumps(value)}")]
    posted_that_day = (json.loads(line) for _, line in numbered_lines(trial.path) if f'"{day}T' in line)
    steps = {
        "Train": run(command("cqa-train"), trial.path, "--until", day, "--out", place / "run", *assignments),
        "Export": run(command("cqa-export"), place / "run", "--out", place / "model", "--force"),
    }
    news = write_lines(place / "day.jsonl", posted_that_day)
    steps["A day's update"] = run(command("cqa-update"), news, "--model", place / "model", "--until", f"{day}T23:59:59")
    return {label: f"{step.seconds:.1f} s, {step.megabytes:,.0f} MB" for label, step in steps.items()}


def mean_reciprocal_ranks(board):
    return {method: float(np.mean(1 / np.array(ranks))) for method, ranks in board.ranks.items()}


MODES = {
    "back-test": back_test,
    "quick": quick,
    "small": small,
    "off-topic": off_topic,
    "ablation": ablation,
    "costs": costs,
}
