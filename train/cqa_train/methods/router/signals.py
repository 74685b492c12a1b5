"""Which of the named features and channels a new router reads."""

from cqa_runtime.routing.second_stage.base import pair_feature_names
from cqa_runtime.routing.state.features import PERSON_FEATURES
from cqa_runtime.routing.state.keys import channel_names
from cqa_runtime.store.manifest import Signals
from cqa_train.methods.router.settings import Settings

# The context channels and person features that make up each signal which a setting can leave out.
_CHANNELS = {"hours": ["hour", "answer_hour"], "weekday": ["weekday"], "style": ["style"], "asker": ["experience"]}
_FEATURES = {"quality": ["win_share", "recent_win_share", "wins_over_chance", "votes", "accepted_share"]}


def chosen_signals(settings: Settings) -> Signals:
    left_out = {name for signal in settings.without for name in _FEATURES.get(signal, [])}
    channels = channel_names(
        name for signal, names in _CHANNELS.items() if signal not in settings.without for name in names
    )
    return Signals(
        person_features=[name for name in PERSON_FEATURES if name not in left_out],
        channels=channels,
        pair_features=pair_feature_names(channels),
    )
