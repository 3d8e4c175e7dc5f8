"""The settings that several algorithms share."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, TypeGuard

from pydantic import Field, field_validator, model_validator

from tfq.config.limits import LONGEST_HORIZON, MOST, Product
from tfq.config.settings import Activation, Budget, Settings, because
from tfq.config.types import (
    Amount,
    Architecture,
    Count,
    Env,
    Fraction,
    Integer,
    Key,
    Number,
    Positive,
    Rate,
    Schedule,
    Size,
    Word,
)

NoiseType = Annotated[Literal["none", "normal", "ornstein-uhlenbeck", "pink"], Word]
Core = Annotated[Literal["none", "lstm", "gru"], Word]


class OverlapSettings(Settings):
    """For algorithms that can learn from steps which slightly older weights have played."""

    _before_the_key: ClassVar[dict[str, Any]] = {"overlap": False}

    overlap: bool = True

    @property
    def is_overlapping(self) -> bool:
        return self.overlap and not self.actors and "overlap" not in self.left_out

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.actors:
            yield from because("the actors play in processes of their own", "overlap")


class ReplaySettings(OverlapSettings):
    """For learning from a replay buffer."""

    most: ClassVar[dict[str, int]] = MOST | {"n_steps": LONGEST_HORIZON}

    batch_size: Size = 256
    buffer_size: Size = 1_000_000
    learning_starts: Count = 1_000
    train_freq: Size = 8
    gradient_steps: Integer = -1
    tau: Rate = 0.005
    target_update_interval: Size = 1
    n_steps: Size = 1
    actor_rows: Size = 32
    per_alpha: Amount = Field(default_factory=lambda given: 0.6 if given["actors"] else 0.0)
    per_beta: Fraction = 0.4
    per_epsilon: Positive = 1e-4
    initial_priority: Annotated[Literal["max", "td_error"], Word] = Field(
        default_factory=lambda given: "td_error" if given["actors"] else "max"
    )
    warmup_repeat_prob: Fraction = 0.0
    warmup_repeat_steps: Size = 20
    data_share: Annotated[Number, Field(gt=0, lt=1)] = 0.5

    @property
    def logged_in_a_batch(self) -> int:
        return min(max(round(self.data_share * self.batch_size), 1), self.batch_size - 1) if self.data else 0

    @property
    def held_until(self) -> int:
        return self.learning_starts + self.catch_up_steps

    @property
    def steps_per_block(self) -> int:
        return self.train_freq * self.n_envs

    @property
    def scores_new_steps(self) -> bool:
        return bool(self.per_alpha) and self.initial_priority == "td_error"

    @property
    def updates_per_block(self) -> int:
        return max(1, self.steps_per_block // -self.gradient_steps) if self.gradient_steps < 0 else self.gradient_steps

    @field_validator("train_freq", mode="before")
    @classmethod
    def _in_steps(cls, train_freq: object) -> object:
        if isinstance(train_freq, list):
            raise ValueError("counts steps in tfq, not episodes. Give a number of steps")
        return train_freq

    @field_validator("gradient_steps")
    @classmethod
    def _some_updates(cls, gradient_steps: int) -> int:
        if gradient_steps < 1 and gradient_steps not in (-1, -2):
            raise ValueError("must be at least 1, or -1 for one update per step, or -2 for one in two steps")
        return gradient_steps

    @model_validator(mode="after")
    def _room_for_a_step(self) -> Self:
        least = self.all_envs * (max(2, self.actor_rows) if self.actors else 2)
        if self.buffer_size < least:
            rule = "hold a segment from every actor" if self.actors else "be at least twice n_envs"
            raise ValueError(f"buffer_size must {rule}, so {least}, not {self.buffer_size}")
        if self.data and self.batch_size < 2:
            raise ValueError("batch_size must be at least 2, to hold a played step and a logged one")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if not self.actors:
            yield from because("actors is 0", "actor_rows")
        if not self.per_alpha:
            yield from because("per_alpha is 0", "per_beta per_epsilon initial_priority")
        if not self.data:
            yield from because("data is not set", "data_share")
        if self.init:
            yield from because("the warm-up plays the policy of init", "warmup_repeat_prob warmup_repeat_steps")
        if not self.warmup_repeat_prob:
            yield from because("warmup_repeat_prob is 0", "warmup_repeat_steps")
        if not self.learning_starts:
            yield from because("learning_starts is 0", "warmup_repeat_prob")

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if self.data and self.terminal_on_life_loss:
            yield "terminal_on_life_loss does not reach the logged steps, since a log holds no lives."
        first = (self.learning_starts // self.steps_per_block + 1) * self.steps_per_block
        if self.steps < first:
            yield (
                f"The policy will stay untrained: the run ends at step {self.steps:,}, and learning_starts and "
                f"train_freq put the first update at step {first:,}."
            )

    def products(self) -> Iterator[Product]:
        yield from super().products()
        yield Product("train_freq n_envs", "the number of steps between blocks of updates", 50_000_000)
        updates = "train_freq n_envs" if self.gradient_steps < 0 else "gradient_steps"
        meaning = f"the number of steps in a block with gradient_steps={self.gradient_steps}"
        yield Product(updates, meaning, MOST["gradient_steps"], "gradient_steps")
        most = 10**9 * max(1, -self.gradient_steps)
        yield Product(f"{updates} batch_size n_steps", "the number of steps read at once", most, "gradient_steps")


class RecallSettings(ReplaySettings):
    """For replay that can relabel goals, and draw sequences."""

    _before_the_key: ClassVar[dict[str, Any]] = {"her_follows_step": False}

    her: Annotated[Literal["none", "future", "final", "episode"], Word] = "none"
    n_sampled_goal: Size = 4
    her_follows_step: bool = True
    recurrent: Core = "none"
    recurrent_size: Size = 64
    sequence_length: Size = 16
    burn_in: Count = 8

    @property
    def scores_new_steps(self) -> bool:
        return super().scores_new_steps and self.recurrent == "none"

    @property
    def sequences(self) -> int:
        """In a batch."""
        return max(1, self.batch_size // self.sequence_length)

    @model_validator(mode="after")
    def _played_steps_only(self) -> Self:
        if self.data and self.recurrent != "none":
            raise ValueError("recurrent cannot be combined with data, since a log holds no recurrent states")
        if self.data and self.her != "none":
            raise ValueError("her cannot be combined with data, since logged steps are not relabelled")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.her == "none":
            yield from because("her is none", "n_sampled_goal her_follows_step")
        if self.recurrent == "none":
            yield from because("recurrent is none", "recurrent_size sequence_length burn_in")
        else:
            yield from because("a new sequence gets the highest priority", "initial_priority")


def relabels(settings: Settings) -> TypeGuard[RecallSettings]:
    return isinstance(settings, RecallSettings) and settings.her != "none"


def replays_sequences(settings: Settings) -> TypeGuard[RecallSettings]:
    return isinstance(settings, RecallSettings) and settings.recurrent != "none"


class ContinuousSettings(RecallSettings):
    """For an actor with twin critics."""

    towers: ClassVar[tuple[str, ...]] = ("pi", "qf")

    steps: Size = 50_000
    net_arch: Architecture = Field(default=[128, 128])
    learning_rate: Schedule = 1e-3
    n_critics: Annotated[Size, Field(le=2)] = 2
    noise_type: NoiseType = "none"
    noise_std: Amount = 0.1
    noise_std_final: Amount | None = None
    noise_beta: Annotated[Amount, Field(le=4)] = 1.0

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.noise_type == "none":
            yield from because("noise_type is none", "noise_std noise_std_final")
        if self.noise_type != "pink":
            yield from because("noise_type is not pink", "noise_beta")

    def for_actor(self, place: float) -> dict[str, Any]:
        factor, final = 2 ** (1 - 2 * place) if self.actors > 1 else 1, self.noise_std_final
        return {"noise_std": factor * self.noise_std, "noise_std_final": final and factor * final}


class RolloutSettings(Settings):
    """For learning from the latest rollout alone."""

    steps: Size = 300_000
    n_envs: Size = 8
    batch_size: Size | None = None
    n_steps: Size = 8

    @model_validator(mode="after")
    def _no_log(self) -> Self:
        if self.data:
            raise ValueError(
                f"{self.algo} learns from its own latest steps alone, so it takes no data. Train bc or iql on the log, "
                "and start from that run with --init"
            )
        return self

    def products(self) -> Iterator[Product]:
        yield from super().products()
        yield Product("n_steps n_envs actors", "the size of a rollout", 50_000_000)


class SmoothSettings(Settings):
    """For generalised state-dependent exploration."""

    use_sde: bool = False
    sde_sample_freq: Integer = -1

    @field_validator("sde_sample_freq")
    @classmethod
    def _some_steps(cls, steps: int) -> int:
        if steps < 1 and steps != -1:
            raise ValueError("must be at least 1, or -1 for once in each rollout or train_freq")
        return steps

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if not self.use_sde:
            yield from because("use_sde is off", "sde_sample_freq")


class BudgetSettings(Settings):
    """For a limit on the mean of an episode's costs."""

    cost_limit: Number | None = None
    cost_key: Key = "cost"

    @model_validator(mode="before")
    @classmethod
    def _more_episodes(cls, given: Any) -> Any:
        """The best policy lies at the limit, where a few episodes cannot tell on which side."""
        fields = cls.model_fields
        has_limit = given.get("cost_limit", fields["cost_limit"].default) is not None
        has_own_default = fields["eval_episodes"].default != Settings.model_fields["eval_episodes"].default
        return {"eval_episodes": 100} | given if has_limit and not has_own_default else given

    @model_validator(mode="after")
    def _played_costs_only(self) -> Self:
        if self.data and self.enforced_budget:
            raise ValueError("cost_limit cannot be combined with data, since a log holds no costs")
        return self

    @property
    def enforced_budget(self) -> Budget | None:
        if self.cost_limit is None or "cost_limit" in self.left_out:
            return None
        return Budget(self.cost_key, self.cost_limit)

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.cost_limit is None:
            yield from because("cost_limit is not set", "cost_key")

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if self.enforced_budget and not self.eval_freq:
            yield "With eval_freq=0 the last policy is exported, whether or not it keeps cost_limit."


class ActorCriticSettings(RolloutSettings, SmoothSettings, OverlapSettings):
    towers: ClassVar[tuple[str, ...]] = ("pi", "vf")
    first_values: ClassVar[tuple[str, ...]] = ("log_std_init",)

    activation: Activation = "tanh"
    max_grad_norm: Positive | None = 0.5
    gae_lambda: Fraction = 0.95
    ent_coef: Amount = 0.0
    vf_coef: Amount = 0.5
    normalize_advantage: bool = True
    scale_actions: bool = True
    log_std_init: Number = Field(
        default_factory=lambda given: -1.5 * given["use_sde"] - (1.5 if given["init"] else 0.5)
    )
    ortho_init: bool = True
    recurrent: Core = "none"
    recurrent_size: Size = 64
    recurrent_critic: bool = False
    sequence_length: Size = 16

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.recurrent == "none":
            yield from because("recurrent is none", "recurrent_size recurrent_critic sequence_length")

    def cautions_with_weights(self) -> Iterator[str]:
        yield from super().cautions_with_weights()
        if not self.ortho_init:
            yield "ortho_init has no effect, because the weights were taken as they are."


class LogSettings(Settings):
    """For learning from a log. A step is an update, and an environment only evaluates."""

    env: Env = ""
    steps: Size = 20_000
    catch_up_steps: Literal[0] = 0
    learning_rate: Schedule = "lin_1e-3"
    batch_size: Size = 256
    held_out: Annotated[Amount, Field(le=0.5)] = 0.1

    @property
    def subject(self) -> str:
        return os.path.basename(self.data or "")

    @property
    def held_out_share(self) -> float:
        return 0.0 if self.env else self.held_out

    @model_validator(mode="after")
    def _nothing_to_play(self) -> Self:
        if self.actors:
            raise ValueError(f"{self.algo} learns from a log, so it has no use for actors")
        if self.eval_env and not self.env:
            raise ValueError(f"{self.algo} only evaluates in an environment, so give eval_env as env")
        if self.eval_freq and not (self.env or self.held_out):
            raise ValueError("With held_out=0 and no env, nothing is left to evaluate on. Set eval_freq=0 too")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        yield from because(
            f"{self.algo} learns from a log", "n_envs vec_env max_episodes terminal_on_life_loss clone_steps"
        )
        if self.env:
            yield from because("the best policy is chosen by playing", "held_out")
        else:
            keys = "env_kwargs wrappers atari info_keys target_return eval_episodes eval_max_steps eval_env_kwargs"
            yield from because("there is no env", f"{keys} eval_share")


class CriticLogSettings(LogSettings):
    """For those that also learn values."""

    most: ClassVar[dict[str, int]] = MOST | {"n_steps": LONGEST_HORIZON}

    steps: Size = 80_000
    tau: Rate = 0.02
    return_weighting: Annotated[Amount, Field(le=10)] = 2.0
    n_steps: Size = 1
