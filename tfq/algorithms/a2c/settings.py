"""The settings of A2C."""

from tfq.config.fields import setting
from tfq.config.groups import ActorCriticSettings
from tfq.config.types import Positive, Schedule


class A2CSettings(ActorCriticSettings):
    learning_rate: Schedule = "lin_1e-3"
    normalize_advantage: bool = False
    rms_prop_eps: Positive = setting(1e-5, "The RMSprop optimizer adds this to its denominator.")
    rms_prop_tf_like: bool = setting(
        False, "Runs RMSprop as TensorFlow 1 did, with a mean square that starts at 1 and epsilon under the root."
    )
