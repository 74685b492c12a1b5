"""Takes models through a period as a community would: an update, then the questions of that moment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cqa_runtime.jobs.updating import can_update, updated
from cqa_runtime.routing.preference import ANSWERERS, EXPERTS, Preference
from cqa_runtime.routing.router import Router
from cqa_runtime.store.model import ExpertModel, Model, RouterModel
from cqa_runtime.support.console import progress
from cqa_train.evaluation.protocol import Case, Moment, scorable
from cqa_train.evaluation.report import PREFERRING_EXPERTS
from cqa_train.evaluation.scoreboard import Candidates, Scoreboard
from cqa_train.methods import load_method
from cqa_train.tracing import encoder_graph


def deployed(run: Model) -> Model:
    """Ready to replay. Of the encoders, only a transformer cannot run on the CPU without its graph."""
    model: ExpertModel = load_method(run.manifest.method).deploy(run)
    return replace(model, encoder_graph=encoder_graph(model)) if model.manifest.encoder == "transformer" else model


def replayed(models: Mapping[str, Model], moments: Sequence[Moment]) -> Iterator[tuple[Moment, dict[str, Router]]]:
    """Each moment, with the routers as they then stand. Those that cannot be updated stay as they were trained."""
    routers = {name: Router(model, "cpu") for name, model in models.items()}
    updatable = [name for name, model in models.items() if can_update(model)]
    for moment in progress(moments, "Replaying"):
        for name in updatable:
            routers[name] = Router(updated(routers[name].model, moment.news, moment.now), "cpu")
        yield moment, routers


def record_routers(routers: Mapping[str, Router], moment: Moment, candidates: Candidates, board: Scoreboard) -> None:
    """A router that can prefer experts is also recorded doing so."""
    cases = scorable([moment])
    for name, router in routers.items():
        record_router(name, router, cases, candidates, board)
        if isinstance(router.model, RouterModel):
            record_router(name + PREFERRING_EXPERTS, router, cases, candidates, board, EXPERTS)


def record_router(
    name: str,
    router: Router,
    cases: Sequence[Case],
    candidates: Candidates,
    board: Scoreboard,
    prefer: Preference = ANSWERERS,
) -> None:
    """People whom the model does not know tie for last."""
    columns = np.array([candidates.columns[user] for user in router.users], np.int64)
    for chunk in candidates.chunks(cases):
        batch = router.batcher.batch([case.question for case in chunk.cases])
        scores = np.full(chunk.eligible.shape, -np.inf, np.float32)
        scores[:, columns] = router.rank(batch, max(len(columns), 1), prefer=prefer).by_user(len(columns))
        board.record(name, chunk, scores)
