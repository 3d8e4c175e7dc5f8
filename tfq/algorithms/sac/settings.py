"""The settings of SAC. `docs/settings.md` says what each means."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from tfq.config.groups import BudgetSettings, ContinuousSettings, SmoothSettings
from tfq.config.limits import Product, pairs_of_atoms
from tfq.config.settings import because
from tfq.config.types import Count, Integer, Number, Rate, Schedule, Size, Temperature

# At 1, entropy would outweigh all that a given policy knows.
_AFTER_INIT = "auto_0.02"


def _is_long(given: dict[str, Any]) -> bool:
    """Beside `max_episodes`, `steps` is only a ceiling."""
    return given["steps"] > 100_000 and not given["max_episodes"]


def _warm_up(given: dict[str, Any]) -> int:
    return min(given["steps"] // 100, 5_000) if _is_long(given) else 1_000


def _first_temperature(given: dict[str, Any]) -> str:
    """From 1, Ant learns to end its episodes. From 0.1, actions overshoot to their bounds for thousands of steps."""
    return _AFTER_INIT if given["init"] else "auto_0.1" if _is_long(given) else "auto"


class SACSettings(ContinuousSettings, SmoothSettings, BudgetSettings):
    first_values: ClassVar[tuple[str, ...]] = ("log_std_init", "ent_coef")
    _before_the_key: ClassVar[dict[str, Any]] = {"policy_delay": 1, "spare_rare_features": False}

    # On a CPU a step is cheaper than an update. Longer returns and a faster target make up for fewer updates.
    gradient_steps: Integer = -2
    batch_size: Size = 128
    learning_starts: Count = Field(default_factory=_warm_up)
    n_steps: Size = 3
    tau: Rate = 0.01
    learning_rate: Schedule = "lin_1e-3"
    ent_coef: Temperature = Field(default_factory=_first_temperature)
    target_entropy: Number | None = None
    entropy_share: Annotated[Number, Field(gt=0, lt=1)] = 0.3
    log_std_init: Number = -3.0
    use_sde_at_warmup: bool = False
    crossq: bool = False
    policy_delay: Size = Field(
        default_factory=lambda given: 3 if given["crossq"] else 1 + (given["gradient_steps"] == -2)
    )
    n_quantiles: Size = 1
    top_quantiles_to_drop_per_net: Count = 2
    spare_rare_features: bool = True

    @property
    def spares_rare_features(self) -> bool:
        return self.spare_rare_features

    @model_validator(mode="after")
    def _some_quantiles_stay(self) -> Self:
        if 1 < self.n_quantiles <= self.top_quantiles_to_drop_per_net:
            raise ValueError(f"top_quantiles_to_drop_per_net must be below n_quantiles, which is {self.n_quantiles}")
        return self

    @model_validator(mode="after")
    def _parts_that_combine(self) -> Self:
        if self.crossq and self.recurrent != "none":
            raise ValueError("crossq cannot be combined with recurrent: its batch statistics need independent steps")
        if self.use_sde and self.noise_type == "pink":
            raise ValueError("use_sde cannot be combined with noise_type=pink, since both replace the policy's draws")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if not self.normalize and self.spares_rare_features:
            yield from because("normalize is off", "spare_rare_features")
        if self.n_quantiles == 1:
            yield from because("n_quantiles is 1", "top_quantiles_to_drop_per_net")
        if not isinstance(self.ent_coef, str):
            yield from because("ent_coef is fixed", "target_entropy entropy_share")
        if self.target_entropy is not None:
            yield from because("target_entropy is set", "entropy_share")
        if not self.use_sde:
            yield from because("use_sde is off", "log_std_init use_sde_at_warmup")
        elif self.use_sde_at_warmup:
            yield from because("use_sde_at_warmup is on", "warmup_repeat_prob warmup_repeat_steps")
        if self.noise_type == "pink":
            yield from because("pink noise has the policy's own deviation", "noise_std noise_std_final")
        if self.crossq and self.cost_limit is None:
            yield from because("crossq has no target networks", "tau target_update_interval")

    def products(self) -> Iterator[Product]:
        yield from super().products()
        yield pairs_of_atoms("n_quantiles")
