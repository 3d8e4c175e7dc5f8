"""The settings of SAC."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from tfq.config.fields import Condition, Derived, Values, setting
from tfq.config.groups import BudgetSettings, ContinuousSettings, SmoothSettings
from tfq.config.limits import Product, pairs_of_atoms
from tfq.config.settings import SwitchedOff
from tfq.config.types import Count, Integer, Number, Rate, Schedule, Size, Temperature

# At 1, entropy would outweigh all that a given policy knows.
_AFTER_INIT = "auto_0.02"
_LONG_RUN = "in a run of over 100,000 steps without `max_episodes`"
_FIXED_TEMPERATURE = Condition("ent_coef is fixed", lambda settings: not isinstance(settings.ent_coef, str))


def _is_long(given: Values) -> bool:
    """Beside `max_episodes`, `steps` is only a ceiling."""
    return given["steps"] > 100_000 and not given["max_episodes"]


def _warm_up(given: Values) -> int:
    return min(given["steps"] // 100, 5_000) if _is_long(given) else 1_000


def _first_temperature(given: Values) -> str:
    """From 1, Ant learns to end its episodes. From 0.1, actions overshoot to their bounds for thousands of steps."""
    return _AFTER_INIT if given["init"] else "auto_0.1" if _is_long(given) else "auto"


class SACSettings(ContinuousSettings, SmoothSettings, BudgetSettings):
    first_values: ClassVar[tuple[str, ...]] = ("log_std_init", "ent_coef")
    product_limits: ClassVar[tuple[Product, ...]] = (pairs_of_atoms("n_quantiles"),)
    switches_off: ClassVar[SwitchedOff] = {
        ("warmup_repeat_prob", "warmup_repeat_steps"): Condition(
            "use_sde_at_warmup is on", lambda settings: settings.use_sde and settings.use_sde_at_warmup
        ),
        ("noise_std", "noise_std_final"): Condition(
            "pink noise has the policy's own deviation", lambda settings: settings.noise_type == "pink"
        ),
        ("tau", "target_update_interval"): Condition(
            "crossq without cost_limit has no target networks",
            lambda settings: settings.crossq and settings.cost_limit is None,
        ),
    }

    # On a CPU a step is cheaper than an update. Longer returns and a faster target make up for fewer updates.
    gradient_steps: Integer = -2
    batch_size: Size = 128
    learning_starts: Count = setting(Derived(f"1,000, or {_LONG_RUN} a hundredth of `steps` up to 5,000", _warm_up))
    n_steps: Size = 3
    tau: Rate = 0.01
    learning_rate: Schedule = "lin_1e-3"
    ent_coef: Temperature = setting(
        Derived(f"`auto`, or `auto_0.1` {_LONG_RUN}, or `{_AFTER_INIT}` with `init`", _first_temperature),
        "This is the temperature, the weight of the entropy bonus. A number fixes it. With `auto` it is learned "
        "from 1, and with `auto_0.1` from 0.1.",
    )
    target_entropy: Number | None = setting(
        None,
        "A learned temperature steers the policy's entropy towards this. If it is not set, that is minus the number "
        "of the action's components.",
        unless=_FIXED_TEMPERATURE,
    )
    entropy_share: Annotated[Number, Field(gt=0, lt=1)] = setting(
        0.3,
        "For a Discrete action, the target entropy is this share of the most that the mask allows.",
        unless=(_FIXED_TEMPERATURE, "target_entropy"),
    )
    log_std_init: Number = setting(
        -3.0, "This is the logarithm of the first standard deviation of each hidden unit's gSDE noise.", needs="use_sde"
    )
    use_sde_at_warmup: bool = setting(
        False, "Plays the policy with gSDE before `learning_starts` too, in place of random actions.", needs="use_sde"
    )
    crossq: bool = setting(False, "Turns on CrossQ, which has batch renormalisation in place of target networks.")
    policy_delay: Size = setting(
        Derived(
            "1, or 2 with `gradient_steps=-2`, or 3 with `crossq`",
            lambda given: 3 if given["crossq"] else 1 + (given["gradient_steps"] == -2),
        ),
        "The critics are updated this many times for each update of the actor.",
    )
    n_quantiles: Size = setting(
        1, "Each critic gives this many quantiles of the return. Above 1, the algorithm is TQC.", most=2_048
    )
    top_quantiles_to_drop_per_net: Count = setting(
        2,
        "A target leaves out this many of the highest quantiles for each critic, against overestimation.",
        unless=Condition("n_quantiles is 1", lambda settings: settings.n_quantiles == 1),
    )
    spare_rare_features: bool = setting(
        True,
        "Keeps `normalize` from blowing up a feature that seldom moves.",
        # A Zoo entry has both off, which is no cause for a warning.
        unless=Condition("normalize is off", lambda settings: settings.spare_rare_features and not settings.normalize),
    )

    @property
    def spares_rare_features(self) -> bool:
        return self.spare_rare_features

    @model_validator(mode="after")
    def _some_quantiles_stay(self) -> Self:
        if 1 < self.n_quantiles <= self.top_quantiles_to_drop_per_net:
            raise ValueError(f"top_quantiles_to_drop_per_net must be below n_quantiles, which is {self.n_quantiles}")
        return self
