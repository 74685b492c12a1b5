"""From threads files to a back-test's report."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from cqa_runtime.store.model import Model
from cqa_runtime.support.console import counted, log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_train.corpus import Corpus
from cqa_train.devices import training_device
from cqa_train.evaluation import answer_baselines, answers, routers
from cqa_train.evaluation.baselines import GRID
from cqa_train.evaluation.protocol import Split, mornings, scorable, split_by_time
from cqa_train.evaluation.replay import deployed
from cqa_train.evaluation.report import Rank, Report
from cqa_train.evaluation.searches import sentence_vectors
from cqa_train.loop import Options
from cqa_train.methods import ANSWER_RANKERS, ROUTERS, load_method
from cqa_train.training import fit_run
from cqa_train.vectors.pretrained import choose_encoder

DEFAULT_CAPS = (10, 3, 1)


def evaluate(
    threads: PathLike | Iterable[PathLike],
    methods: Sequence[str] = (),
    *,
    until: datetime | None = None,
    dev_from: datetime | None = None,
    test_from: datetime | None = None,
    caps: Sequence[int] = DEFAULT_CAPS,
    settings: Mapping[str, Any] = {},
    device: str = "auto",
    seed: int = 0,
) -> tuple[Report, list[Rank]]:
    """Back-test on threads files. Returns the report, and each method's rank for each test question.

    Routers in `methods` join `router` and its baselines. Answer rankers are compared with one another and with
    theirs. A setting applies to each of the methods that has it.
    """
    ranks_answers = _ranks_answers(methods)
    if ranks_answers:
        to_train = [name for name in methods if name in ANSWER_RANKERS]
    else:
        to_train = ["router", *(name for name in methods if name in ROUTERS)]
    own_settings = _share_settings(settings, to_train)
    split = split_by_time(Corpus.read(threads, until), dev_from, test_from)
    if not ranks_answers and not scorable(mornings(split.test)):
        raise CqaError(
            "there is nothing to measure, as no test question's best answerer had answered on an earlier day; "
            "a back-test needs a longer history, in which the same people answer again"
        )
    past, runs = split.test.past(), {}
    with training_device(device) as target:
        for name, chosen in own_settings.items():
            log.info("Training %s on the %d threads before %s.", name, len(past.threads), split.test.start.date())
            runs[name] = fit_run(past, name, chosen, Options(target, seed))

    report: Report
    if ranks_answers:
        baselines = [name for name in answer_baselines.BASELINES if name in (*answer_baselines.ALWAYS, *methods)]
        report, ranks = answers.back_test(past.threads, split.test.questions(), runs, baselines, seed)
        report["test_from"] = split.test.start
    else:
        models = {name: deployed(run) for name, run in runs.items()}
        vectors = _baseline_vectors(split, runs["router"])
        report, ranks, _ = routers.back_test(split, models, caps, seed, vectors)
    if report["verdict"] and report["verdict"]["outcome"] == "too_small":
        log.warning("A test of %s is too small to tell the methods apart.", counted(report["questions"], "question"))
    return report, ranks


def _baseline_vectors(split: Split, router: Model) -> np.ndarray | None:
    """By the sentence encoder that the router learned from, if it had one."""
    manifest = router.manifest
    if not manifest.training["pretrained"]:
        return None
    encoder = choose_encoder(manifest.settings["pretrained"], split.test.past().threads)
    return sentence_vectors(split, encoder) if encoder else None


def _share_settings(settings: Mapping[str, Any], methods: Sequence[str]) -> dict[str, dict[str, Any]]:
    known = {name: load_method(name).Settings.__struct_fields__ for name in methods}
    if unknown := set(settings).difference(*known.values()):
        raise CqaError(f"none of the methods has the setting {min(unknown)}")
    return {name: {key: value for key, value in settings.items() if key in known[name]} for name in methods}


def _ranks_answers(methods: Sequence[str]) -> bool:
    for_answers, for_people = (*ANSWER_RANKERS, *answer_baselines.BASELINES), (*ROUTERS, *GRID)
    if unknown := set(methods).difference(for_answers, for_people):
        raise CqaError(f"there is no method named {min(unknown)!r}; choose from {', '.join(for_people + for_answers)}")
    if set(methods) & set(for_answers) and set(methods) & set(for_people):
        raise CqaError("routers rank people and answer rankers rank answers, so compare them in separate runs")
    return bool(set(methods) & set(for_answers))
