"""Which of the named features and channels a new router reads."""

from cqa_runtime.routing.second_stage.base import pair_feature_names
from cqa_runtime.routing.second_stage.precedent_features import FRESH_PRECEDENT_FEATURES, IN_ANSWERS, PRECEDENT_FEATURES
from cqa_runtime.routing.second_stage.waiting import WAIT_FEATURES
from cqa_runtime.routing.state.features import PERSON_FEATURES
from cqa_runtime.routing.state.keys import channel_names
from cqa_runtime.store.manifest import Signals
from cqa_train.methods.router.settings import Settings

# The context channels that make up each signal which a setting can leave out.
_CHANNELS = {"hours": ["hour", "answer_hour"], "weekday": ["weekday"], "style": ["opening"]}
# These add nothing, and are computed only for stored models that read them.
_RETIRED_FEATURES = ("win_share", "recent_win_share", "wins_over_chance", "votes", "accepted_share")
# It would jump as a theme with next to no weight joins a question's nearest, so back ends could disagree.
_UNSTEADY = "theme.strongest"


def chosen_signals(settings: Settings, answer_dimensions: int) -> Signals:
    context = [name for signal, names in _CHANNELS.items() if signal not in settings.without for name in names]
    channels = channel_names(context, has_themes="themes" not in settings.without)
    precedents = [] if "precedents" in settings.without else PRECEDENT_FEATURES
    precedents = [name for name in precedents if answer_dimensions or name not in IN_ANSWERS]
    always = [name for name in precedents if name in FRESH_PRECEDENT_FEATURES and settings.encoder == "transformer"]
    return Signals(
        person_features=[name for name in PERSON_FEATURES if name not in _RETIRED_FEATURES],
        channels=channels,
        pair_features=[name for name in pair_feature_names(channels) if name != _UNSTEADY] + always,
        wait_features=[*WAIT_FEATURES, *(name for name in precedents if name not in always)],
        answer_dimensions=answer_dimensions,
    )
