"""On noisy data, it must be training that finds the better answer."""

import math
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pytest
import torch

from cqa_runtime import AnswerRanker, CqaError
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.store import folder
from cqa_train.corpus import Corpus
from cqa_train.evaluation.answers import answer_scores
from cqa_train.methods import load_method, q_user_cnn
from cqa_train.methods.answers import standing_logistic
from cqa_train.pairwise.answer_task import as_network
from cqa_train.training import fit_run
from cqa_train.vectors.pretrained import ENGLISH

PAST = 500
SMALL = {"word_dimensions": 16, "epochs": 5, "batch_size": 16}
SMALL_CNN = SMALL | {"regions": [1, 2], "filters": 16, "dimensions": 16, "learning_rate": 0.01, "dropout": 0.1}
SETTINGS = {
    "answers": SMALL | {"pretrained": "none"},
    "q-a-cnn": SMALL_CNN,
    "crmnl": SMALL | {"dimensions": 16, "walks": 6, "max_tokens": 8, "optimiser": "adam", "learning_rate": 0.01},
    "q-user-cnn": SMALL_CNN | {"walks": 2},
}


@cache
def noisy_threads():
    """Each thread has one answer by an expert on its topic, who mostly gets more votes and uses more sound words."""
    random, threads = np.random.default_rng(0), []

    def words(kind, count):
        return [f"{kind}{number}" for number in random.integers(6, size=count)]

    for number in range(PAST + 200):
        topic, other = random.choice(3, 2, replace=False)
        answers = [
            Answer(
                user=f"p{home}-{random.integers(5)}",
                user_handle=f"from{home}" if number < PAST else None,
                text=" ".join(words("noise", 3) + words("sound" if random.random() < chance else "vague", 3)),
                votes=round(random.normal(6 * chance, 2)),
            )
            for home, chance in random.permutation(np.array([(topic, 0.9), (other, 0.1)], object))
        ]
        title = " ".join(words(f"topic{topic}w", 3) + words("noise", 3))
        created = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)
        threads.append(Thread(id=str(number), title=title, asker=f"a{number % 40}", created=created, answers=answers))
    return threads


def corpus(count=PAST):
    return Corpus.of({thread.id: thread for thread in noisy_threads()[:count]})


def accuracy(run):
    threads = [thread for thread in noisy_threads()[PAST:] if thread.answers[0].votes != thread.answers[1].votes]
    if run.manifest.task == "answers":
        scores = answer_scores(run, threads)
    else:
        with torch.no_grad():
            rows = q_user_cnn.reference(run, run, threads)
        scores = [[row[run.users.ids.index(a.user)] for a in t.answers] for row, t in zip(rows, threads, strict=True)]
    first_won = [thread.answers[0].votes > thread.answers[1].votes for thread in threads]
    return np.mean([(first > second) == won for (first, second), won in zip(scores, first_won, strict=True)])


@pytest.mark.parametrize("method", SETTINGS)
def test_a_trained_network_beats_an_untrained_one(method, monkeypatch):
    trained = accuracy(fit_run(corpus(), method, SETTINGS[method]))
    monkeypatch.setattr(load_method(method), "fit", lambda task, *_: task.eval() and {})
    untrained = accuracy(fit_run(corpus(), method, SETTINGS[method]))
    assert trained > max(0.75, untrained + 0.1)


def test_the_standing_loss_runs_from_the_worst_answer_to_the_best():
    scores, votes = torch.tensor([[2.0, 0.0, -1.0, 9.0]]), torch.tensor([[7.0, 5.0, 3.0, math.nan]])
    expected = (math.log1p(math.exp(-2)) + math.log(2) + math.log1p(math.exp(-1))) / 3
    assert standing_logistic(scores, votes).item() == pytest.approx(expected)


def test_a_pretrained_ranker_records_its_encoder_and_knows_what_means_the_same(tmp_path):
    sayings = ["tax income", "bread flour", "salary", "oven", "car engine", "rain cloud"] * 2
    threads = {thread.id: thread for thread in noisy_threads()[:40]}
    threads |= {f"s{place}": Thread(title=saying) for place, saying in enumerate(sayings)}
    with folder.locked(tmp_path / "run", "cqa-run") as path:
        folder.save(fit_run(Corpus.of(threads), "answers", {"epochs": 1, "pretrained": ENGLISH}), path)
    run = folder.load(tmp_path / "run", "cqa-run")
    assert run.manifest.training["pretrained"]["name"] == ENGLISH
    assert len(run.manifest.training["pretrained"]["revision"]) == 40

    column = run.manifest.signals.answer_features.index("meaning_of_question")
    ranker = AnswerRanker(run, network=lambda inputs: inputs["answer_features"][:, column])
    answers = [Answer(id=word, user=None, text=word) for word in ("salary", "oven")]
    best = [ranker.rank(Thread(title=title, answers=answers)).answers[0].id for title in sayings[:2]]
    assert best == ["salary", "oven"]


def test_an_answer_has_its_own_handle_or_else_the_stored_one():
    run = fit_run(corpus(40), "answers", SETTINGS["answers"] | {"epochs": 1})
    network = as_network(load_method("answers").load_ranker(run))
    answers = [{"user": "p1-0"}, {"user": "p2-0", "user_handle": "renamed"}, {"user": "stranger"}, {"user": None}]
    ranked = AnswerRanker(run, network=network).rank({"title": "topic0w1", "answers": answers})
    assert {a.id: a.handle for a in ranked.answers} == {"1": "from1", "2": "renamed", "3": None, "4": None}
    assert run.manifest.training["pretrained"] is None
    with pytest.raises(CqaError, match="run on the onnx back end only"):
        AnswerRanker(run, backend="cuda")
