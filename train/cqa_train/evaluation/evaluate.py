"""From threads files to a back-test's report."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_train.corpus import Corpus
from cqa_train.devices import training_device
from cqa_train.evaluation import answer_baselines, answers, routers
from cqa_train.evaluation.baselines import GRID
from cqa_train.evaluation.protocol import split_by_time
from cqa_train.evaluation.topics import fragile_topics
from cqa_train.loop import Options
from cqa_train.methods import ANSWER_RANKERS, ROUTERS, load_method
from cqa_train.training import fit_run

DEFAULT_CAPS = (10, 3, 1)


def evaluate(
    threads: Iterable[PathLike],
    methods: Sequence[str] = (),
    *,
    dev_from: datetime | None = None,
    test_from: datetime | None = None,
    caps: Sequence[int] = DEFAULT_CAPS,
    settings: Mapping[str, Any] = {},
    device: str = "auto",
    seed: int = 0,
) -> tuple[dict[str, Any], list[routers.Rank]]:
    """The report, and each method's rank of each test question's right user or answer.

    Routers join `router` and its baselines. Answer rankers are compared with one another and with theirs.
    A setting applies to each of the methods that has it.
    """
    ranks_answers = _ranks_answers(methods)
    trained = (
        [name for name in methods if name in ANSWER_RANKERS]
        if ranks_answers
        else ["router", *(m for m in methods if m in ROUTERS)]
    )
    fields = {name: load_method(name).Settings.__struct_fields__ for name in trained}
    if unknown := set(settings).difference(*fields.values()):
        raise CqaError(f"none of the methods has the setting {min(unknown)}")
    corpus = Corpus.read(threads)
    split = split_by_time(corpus, dev_from, test_from)
    past, runs = split.test.past(), {}
    with training_device(device) as target:
        for name, known in fields.items():
            log.info("Training %s on the %d threads before %s.", name, len(past.threads), split.test.start.date())
            runs[name] = fit_run(
                past, name, {key: settings[key] for key in known if key in settings}, Options(target, seed)
            )
    if ranks_answers:
        baselines = [name for name in answer_baselines.BASELINES if name in (*answer_baselines.ALWAYS, *methods)]
        report, ranks = answers.back_test(past.threads, split.test.questions(), runs, baselines, seed)
        return report | {"test_from": split.test.start}, ranks
    models = {name: load_method(name).deploy(run) for name, run in runs.items()}
    report, ranks = routers.back_test(split, models, caps, seed)
    return report | {"topics": fragile_topics(corpus.threads)}, ranks


def _ranks_answers(methods: Sequence[str]) -> bool:
    for_answers, for_people = (*ANSWER_RANKERS, *answer_baselines.BASELINES), (*ROUTERS, *GRID)
    if unknown := set(methods).difference(for_answers, for_people):
        raise CqaError(f"there is no method named {min(unknown)!r}; choose from {', '.join(for_people + for_answers)}")
    if set(methods) & set(for_answers) and set(methods) & set(for_people):
        raise CqaError("routers rank people and answer rankers rank answers, so compare them in separate runs")
    return bool(set(methods) & set(for_answers))
