"""The settings of PPO."""

from typing import ClassVar

from tfq.config.fields import setting
from tfq.config.groups import ActorCriticSettings, BudgetSettings
from tfq.config.limits import Product
from tfq.config.types import Positive, Schedule, Size


class PPOSettings(ActorCriticSettings, BudgetSettings):
    product_limits: ClassVar[tuple[Product, ...]] = (
        Product(("n_steps", "n_envs", "actors", "n_epochs"), "the number of samples from a rollout", 500_000_000),
    )

    learning_rate: Schedule = "lin_1e-3"
    batch_size: Size | None = 256
    n_steps: Size = 128
    n_epochs: Size = setting(10, "Each rollout is learned from this many times.", most=1_000)
    clip_range: Schedule = setting(
        0.2, "An update gains nothing from changing an action's probability by more than this share."
    )
    clip_range_vf: Schedule | None = setting(None, "If it is set, the change of a value is clipped to this.")
    target_kl: Positive | None = setting(
        None, "If it is set, a rollout's updates end early once the policy has moved too far, by this KL divergence."
    )
