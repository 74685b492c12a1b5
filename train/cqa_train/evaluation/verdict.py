"""Says whether a method beats the simple ones, and what to do about it."""

from cqa_train.evaluation.report import Comparison, Measure, Outcome, Verdict

# With fewer questions, a bootstrap interval is too narrow to believe.
FEWEST_QUESTIONS = 30
# A test that could miss a lead of this share of the baseline's figure cannot call the methods level.
_TELLING_LEAD = 0.1

_FINDINGS: dict[Outcome, str] = {
    "better": "The {name} beats the simple methods here.",
    "level": "The {name} does about as well here as the best simple method.",
    "worse": "The {name} loses to the best simple method here.",
    "too_small": "This test is too small to tell whether the {name} beats the simple methods.",
}
_ADVICE: dict[Outcome, str] = {
    "better": "It is worth switching on.",
    "level": "You can use it, but expect no better choices than that method would make.",
    "worse": "Do not rely on it yet. Check that the history holds real questions and answers, with bots left out, "
    "and test again.",
    "too_small": "Treat its choices as suggestions for now. For a firmer result, import more history, or start the "
    "test earlier with --test-from.",
}


def verdict_on(method: str, comparison: Comparison, measure: Measure) -> Verdict:
    methods, baseline, questions = comparison["methods"], comparison["best_baseline"], comparison["questions"]
    lead, theirs = methods[method]["difference"][measure]["interval"], methods[baseline][measure]
    outcome: Outcome
    if questions < FEWEST_QUESTIONS:
        outcome = "too_small"
    elif lead.low > 0:
        outcome = "better"
    elif lead.high < 0:
        outcome = "worse"
    else:
        outcome = "level" if (lead.high - lead.low) / 2 <= _TELLING_LEAD * theirs else "too_small"
    finding = _FINDINGS[outcome].format(name=method if method == "router" else f"{method} model")
    return Verdict(method=method, outcome=outcome, finding=finding, advice=_ADVICE[outcome])
