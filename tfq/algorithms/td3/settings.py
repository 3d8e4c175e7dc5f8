"""The settings of TD3."""

from tfq.config.fields import setting
from tfq.config.groups import ContinuousSettings, NoiseType
from tfq.config.types import Amount, Size


class TD3Settings(ContinuousSettings):
    noise_type: NoiseType = "normal"
    policy_delay: Size = setting(2, "The critics are updated this many times for each update of the actor.")
    target_policy_noise: Amount = setting(0.2, "Noise with this standard deviation smooths the action in a target.")
    target_noise_clip: Amount = setting(0.5, "The smoothing noise is clipped to this size.")
