"""The settings of A2C. `docs/settings.md` says what each means."""

from tfq.config.groups import ActorCriticSettings
from tfq.config.types import Positive, Schedule


class A2CSettings(ActorCriticSettings):
    learning_rate: Schedule = "lin_1e-3"
    normalize_advantage: bool = False
    rms_prop_eps: Positive = 1e-5
    rms_prop_tf_like: bool = False
