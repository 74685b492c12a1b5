"""Says whether a method beats the simple ones, and what to do about it."""

from cqa_runtime.support.console import counted
from cqa_train.evaluation.report import Comparison, Measure, Outcome, Verdict

# With fewer questions, a bootstrap interval is too narrow to believe.
_FEWEST_QUESTIONS = 30
# A test that could miss a lead of this share of the baseline's figure cannot call the methods level.
_TELLING_LEAD = 0.1

_FINDINGS: dict[Outcome, str] = {
    "better": "{subject} beats the simple methods here: its {measure} is {ours:.3f}, against {theirs:.3f} for the "
    "best of them, {baseline}.",
    "level": "{subject} does about as well here as the best simple method, {baseline}: its {measure} is {ours:.3f}, "
    "against {theirs:.3f}.",
    "worse": "{subject} loses to the best simple method here: its {measure} is {ours:.3f}, against {theirs:.3f} for "
    "{baseline}.",
    "too_small": "This test is too small to tell whether {name} beats the simple methods. On {questions}, its "
    "{measure} is {ours:.3f}, against {theirs:.3f} for the best of them, {baseline}.",
}
_ADVICE: dict[Outcome, str] = {
    "better": "Use it: train it on your whole history.",
    "level": "You can use it, but expect no better choices than that simple method would make.",
    "worse": "Do not rely on it yet. Check that the history holds real questions and answers, with bots left out, "
    "and test again.",
    "too_small": "Treat its choices as suggestions for now. For a firmer result, import more history, or start the "
    "test earlier with --test-from.",
}


def verdict_on(method: str, comparison: Comparison, measure: Measure) -> Verdict:
    methods, baseline, questions = comparison["methods"], comparison["best_baseline"], comparison["questions"]
    lead, theirs = methods[method]["difference"][measure]["interval"], methods[baseline][measure]
    outcome: Outcome
    if questions < _FEWEST_QUESTIONS:
        outcome = "too_small"
    elif lead.low > 0:
        outcome = "better"
    elif lead.high < 0:
        outcome = "worse"
    else:
        outcome = "level" if (lead.high - lead.low) / 2 <= _TELLING_LEAD * theirs else "too_small"
    name = "the router" if method == "router" else f"the {method} model"
    finding = _FINDINGS[outcome].format(
        name=name,
        subject=name.capitalize(),
        measure="MRR" if measure == "mrr" else "Top-1",
        ours=methods[method][measure],
        theirs=theirs,
        baseline=baseline,
        questions=counted(questions, "question"),
    )
    return Verdict(method=method, outcome=outcome, finding=finding, advice=_ADVICE[outcome])
