"""The ranking by record on the topic. Its weights are fixed, since a history does not say who knew best."""

import numpy as np

from cqa_runtime.routing.state.morning import Morning
from cqa_runtime.store.model import Record

_TOPIC_GAIN = 8.0
_VOLUME_HALF_LIFE, _VOLUME_POWER = 300.0, 0.5
# Everyone who answered within the first span is around. After it, a score falls by 1 in each of the second.
_AROUND_DAYS, _FADING_DAYS = 30.0, 45.0


def record_of(morning: Morning, topic_lengths: np.ndarray) -> Record:
    """The first stage's scale and bias, for people whose topic vectors had these lengths."""
    volume = np.log1p(morning.total(morning.faded(_VOLUME_HALF_LIFE)))
    quiet = morning.latest_answers(1)[:, 0]
    # Measured from the community's latest answer, so that a pause of everyone's makes nobody look gone.
    absence = (quiet - quiet.min(initial=np.inf) - _AROUND_DAYS).clip(0) / _FADING_DAYS
    bias = _VOLUME_POWER * volume - absence
    return Record(scale=_TOPIC_GAIN * topic_lengths, bias=bias - np.logaddexp.reduce(bias))
