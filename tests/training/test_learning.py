"""On noisy data with more people than the shortlist, training must be what finds the experts."""

import numpy as np

from cqa_runtime import Router
from cqa_runtime.store import folder
from cqa_train.corpus import Corpus
from cqa_train.methods.router import deploy, first_stage, second_stage
from cqa_train.training import fit_run
from support import crowd_threads, users_of


def mean_reciprocal_rank(model):
    threads = crowd_threads()[2400:]
    rankings = map(users_of, Router(model, "cpu").route_many([thread | {"answers": []} for thread in threads], 999))
    experts = (thread["answers"][0]["user"] for thread in threads)
    return np.mean([1 / (r.index(user) + 1) if user in r else 0 for r, user in zip(rankings, experts, strict=True)])


def test_a_trained_router_beats_an_untrained_one(crowd_home, monkeypatch):
    trained = folder.load(crowd_home / "model")
    assert len(trained.users.ids) > 2 * trained.manifest.shortlist
    for stage in (first_stage, second_stage):
        monkeypatch.setattr(stage, "fit", lambda task, *_: task.eval() and {})
    untrained = deploy(fit_run(Corpus.read([crowd_home / "threads.jsonl"]), "router", trained.manifest.settings))
    assert mean_reciprocal_rank(trained) > 1.2 * mean_reciprocal_rank(untrained)
