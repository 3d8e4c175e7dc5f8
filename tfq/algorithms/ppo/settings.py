"""The settings of PPO. `docs/settings.md` says what each means."""

from collections.abc import Iterator

from tfq.config.groups import ActorCriticSettings, BudgetSettings
from tfq.config.limits import Product
from tfq.config.types import Positive, Schedule, Size


class PPOSettings(ActorCriticSettings, BudgetSettings):
    learning_rate: Schedule = "lin_1e-3"
    batch_size: Size | None = 256
    n_steps: Size = 128
    n_epochs: Size = 10
    clip_range: Schedule = 0.2
    clip_range_vf: Schedule | None = None
    target_kl: Positive | None = None

    def products(self) -> Iterator[Product]:
        yield from super().products()
        yield Product("n_steps n_envs actors n_epochs", "the number of samples from a rollout", 500_000_000)
