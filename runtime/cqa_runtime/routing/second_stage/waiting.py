"""What the second stage also reads of a person when a question has gone unanswered for a while."""

import numpy as np

WAIT_FEATURES = ("wait", "answered_since", "answers_since", "answered_just_before", "quiet_for", "answered_last_hour")
SHORTEST_WAIT, LONGEST_WAIT = 0.25 / 24, 3.0  # The days that training covers.
_HOUR = 1 / 24
_LONGEST_QUIET = 30.0


def wait_features(answer_ages: np.ndarray, waits: np.ndarray, question_ages: np.ndarray) -> np.ndarray:
    """[question, place, feature], from the [question, place, answer] ages of people's latest answers.

    All are in days, and ages are at the model's date. Someone who answered elsewhere since the question was asked is
    around, but may have passed it by.
    """
    waits, question_ages = waits[:, None], question_ages[:, None]
    since = np.count_nonzero(answer_ages < question_ages[..., None], axis=2)
    until_then = np.count_nonzero(answer_ages < question_ages[..., None] + 3 * _HOUR, axis=2)
    # A model is dated the midnight after its latest post, which may be later than the moment of routing.
    quiet = (answer_ages[..., 0] - (question_ages - waits).clip(0)).clip(0, _LONGEST_QUIET)
    features = {
        "wait": np.broadcast_to(np.log(waits.clip(SHORTEST_WAIT, LONGEST_WAIT)), since.shape),
        "answered_since": since > 0,
        "answers_since": np.log1p(since),
        "answered_just_before": until_then > since,
        "quiet_for": np.log(quiet + SHORTEST_WAIT),
        "answered_last_hour": np.exp2(-quiet / _HOUR),
    }
    return np.stack([features[name] for name in WAIT_FEATURES], axis=2, dtype=np.float32)
