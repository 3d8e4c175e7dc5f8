"""The settings of TD3. `docs/settings.md` says what each means."""

from tfq.config.groups import ContinuousSettings, NoiseType
from tfq.config.types import Amount, Size


class TD3Settings(ContinuousSettings):
    noise_type: NoiseType = "normal"
    policy_delay: Size = 2
    target_policy_noise: Amount = 0.2
    target_noise_clip: Amount = 0.5
