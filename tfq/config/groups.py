"""The settings that several algorithms share."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, TypeGuard

from pydantic import Field, field_validator, model_validator

from tfq.config.fields import Condition, Derived, setting
from tfq.config.limits import Product
from tfq.config.settings import Activation, Budget, Settings, SwitchedOff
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

_MOST_IN_A_BATCH = 5_000_000
_MOST_UPDATES = 1_000_000
_LONGEST_HORIZON = 10_000
_LONGEST_SEQUENCE = 1_000_000
_WIDEST_CORE = 8_192
_READ_AT_ONCE = ("train_freq", "n_envs", "batch_size", "n_steps")

# Several classes declare these keys, with one meaning.
_BATCH_SIZE = "Each update learns from this many samples."
_HORIZON = "A target adds up the rewards of this many steps before it relies on a learned value."
_TAU = "A target network moves by this share towards the network that learns."
_RECURRENT = "Gives the policy a memory of the episode so far, as an LSTM or a GRU."
_RECURRENT_SIZE = "The recurrent layer has this many units."


class OverlapSettings(Settings):
    """For algorithms that can learn from steps which slightly older weights have played."""

    overlap: bool = setting(
        True,
        "Learns on one thread while the next steps are collected on another. It is off for a Zoo entry.",
        unless=Condition("the actors play in processes of their own", lambda settings: settings.actors),
    )

    @property
    def is_overlapping(self) -> bool:
        return self.overlap and not self.actors and "overlap" not in self.left_to_algo


_WARM_UP_PLAYS_INIT = Condition("the warm-up plays the policy of init", lambda settings: settings.init)


class ReplaySettings(OverlapSettings):
    """For learning from a replay buffer."""

    product_limits: ClassVar[tuple[Product, ...]] = (
        Product(("train_freq", "n_envs"), "the number of steps between blocks of updates", 50_000_000),
        Product(("train_freq", "n_envs"), "the number of steps in a block", _MOST_UPDATES, ("gradient_steps", -1)),
        Product(("train_freq", "n_envs"), "the number of steps in a block", _MOST_UPDATES, ("gradient_steps", -2)),
        Product(_READ_AT_ONCE, "the number of steps read at once", 10**9, ("gradient_steps", -1)),
        Product(_READ_AT_ONCE, "twice the number of steps read at once", 2 * 10**9, ("gradient_steps", -2)),
        Product(("gradient_steps", "batch_size", "n_steps"), "the number of steps read at once", 10**9),
    )

    batch_size: Size = setting(256, _BATCH_SIZE, most=_MOST_IN_A_BATCH)
    buffer_size: Size = setting(1_000_000, "The replay buffer keeps this many steps, summed over the environments.")
    learning_starts: Count = setting(1_000, "This many steps are played at random before the first update.")
    train_freq: Size = setting(
        8, "Each environment makes this many steps between two blocks of updates.", most=1_000_000
    )
    gradient_steps: Integer = setting(
        -1,
        "A block has this many updates. -1 means one for each step collected, and -2 one for every two.",
        most=_MOST_UPDATES,
    )
    tau: Rate = setting(0.005, _TAU)
    target_update_interval: Size = setting(
        1,
        "The target networks move at this interval. It counts environment steps for DQN, critic updates for SAC, and "
        "actor updates for TD3.",
    )
    n_steps: Size = setting(1, _HORIZON, most=_LONGEST_HORIZON)
    actor_rows: Size = setting(
        32, "A remote actor sends this many steps of each environment at a time.", most=100_000, needs="actors"
    )
    per_alpha: Amount = setting(
        Derived("0, or 0.6 with `actors`", lambda given: 0.6 if given["actors"] else 0.0),
        "This is the exponent of the priorities in prioritized replay. 0 draws all steps alike, and 0.6 is usual.",
    )
    per_beta: Fraction = setting(
        0.4, "This is the first exponent of the importance weights, which correct for priorities.", needs="per_alpha"
    )
    per_epsilon: Positive = setting(
        1e-4, "This is added to each TD error, so that no step has the priority 0.", needs="per_alpha"
    )
    initial_priority: Annotated[Literal["max", "td_error"], Word] = setting(
        Derived("`max`, or `td_error` with `actors`", lambda given: "td_error" if given["actors"] else "max"),
        "A new step gets the highest priority so far, or one from its own TD error.",
        needs="per_alpha",
    )
    warmup_repeat_prob: Fraction = setting(
        0.0,
        "With this probability, a random action before `learning_starts` is held for several steps.",
        needs="learning_starts",
        unless=_WARM_UP_PLAYS_INIT,
    )
    warmup_repeat_steps: Size = setting(
        20, "A held action lasts this many steps in all.", needs="warmup_repeat_prob", unless=_WARM_UP_PLAYS_INIT
    )
    data_share: Annotated[Number, Field(gt=0, lt=1)] = setting(
        0.5, "This share of each batch comes from the log, and the rest from play.", needs="data"
    )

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


class RecallSettings(ReplaySettings):
    """For replay that can relabel goals, and draw sequences."""

    switches_off: ClassVar[SwitchedOff] = {
        ("initial_priority",): Condition(
            "recurrent replay gives a new sequence the highest priority", lambda settings: settings.recurrent != "none"
        )
    }

    her: Annotated[Literal["none", "future", "final", "episode"], Word] = setting(
        "none",
        "Turns on hindsight experience replay, which learns as if a goal that was reached had been the aim. That goal "
        "comes from a later step, from the final one, or from any step of the episode.",
    )
    n_sampled_goal: Size = setting(4, "A batch has this many relabelled steps for each other one.", needs="her")
    her_follows_step: bool = setting(
        True,
        "A relabelled step keeps what `step` did to the goal's reward, and ends as `step` would. If it is off, only "
        "`compute_reward` and `compute_terminated` count.",
        needs="her",
    )
    recurrent: Core = setting("none", _RECURRENT)
    recurrent_size: Size = setting(64, _RECURRENT_SIZE, most=_WIDEST_CORE, needs="recurrent")
    sequence_length: Size = setting(
        16, "A replayed sequence has this many steps that are learned from.", most=_LONGEST_SEQUENCE, needs="recurrent"
    )
    burn_in: Count = setting(
        8, "This many steps before a sequence only warm up the recurrent state.", most=10_000, needs="recurrent"
    )

    @property
    def scores_new_steps(self) -> bool:
        return super().scores_new_steps and self.recurrent == "none"

    @property
    def sequences(self) -> int:
        """A batch has this many sequences."""
        return max(1, self.batch_size // self.sequence_length)

    @model_validator(mode="after")
    def _room_for_two_sequences(self) -> Self:
        if self.data and self.recurrent != "none" and self.sequences < 2:
            least = 2 * self.sequence_length
            raise ValueError(f"batch_size must be at least {least}, to hold a played sequence and a logged one")
        return self


def relabels(settings: Settings) -> TypeGuard[RecallSettings]:
    return isinstance(settings, RecallSettings) and settings.her != "none"


def replays_sequences(settings: Settings) -> TypeGuard[RecallSettings]:
    return isinstance(settings, RecallSettings) and settings.recurrent != "none"


class ContinuousSettings(RecallSettings):
    """For an actor with twin critics."""

    towers: ClassVar[tuple[str, ...]] = ("pi", "qf")

    steps: Size = 50_000
    net_arch: Architecture = setting([128, 128])
    learning_rate: Schedule = 1e-3
    n_critics: Annotated[Size, Field(le=2)] = setting(
        2,
        "This many critics are learned, and the lowest value counts. TD3 with one critic, `policy_delay=1` and "
        "`target_noise_clip=0` is DDPG.",
    )
    noise_type: NoiseType = setting("none", "This kind of noise makes the actions explore during training.")
    noise_std: Amount = setting(0.1, "This is the standard deviation of the action noise.", needs="noise_type")
    noise_std_final: Amount | None = setting(
        None, "If it is set, the deviation of the action noise moves to this by the end of the run.", needs="noise_type"
    )
    noise_beta: Annotated[Amount, Field(le=4)] = setting(
        1.0,
        "This is the colour of pink noise: 0 is white, and higher values change more slowly.",
        unless=Condition("noise_type is not pink", lambda settings: settings.noise_type != "pink"),
    )

    def for_actor(self, place: float) -> dict[str, float | None]:
        factor = 2 ** (1 - 2 * place) if self.actors > 1 else 1
        final = self.noise_std_final
        return {"noise_std": factor * self.noise_std, "noise_std_final": final and factor * final}


class RolloutSettings(Settings):
    """For learning from the latest rollout alone."""

    product_limits: ClassVar[tuple[Product, ...]] = (
        Product(("n_steps", "n_envs", "actors"), "the size of a rollout", 50_000_000),
    )

    steps: Size = 300_000
    n_envs: Size = 8
    batch_size: Size | None = setting(
        None, f"{_BATCH_SIZE} If it is not set, that is the whole rollout.", most=_MOST_IN_A_BATCH
    )
    n_steps: Size = setting(8, "Each environment makes this many steps for a rollout.", most=1_000_000)


class SmoothSettings(Settings):
    """For generalised state-dependent exploration."""

    use_sde: bool = setting(
        False, "Explores with generalised state-dependent exploration (gSDE), whose actions are smooth in time."
    )
    sde_sample_freq: Integer = setting(
        -1,
        "gSDE draws new noise after this many steps. -1 means `n_steps`, or for SAC `train_freq`.",
        needs="use_sde",
    )

    @field_validator("sde_sample_freq")
    @classmethod
    def _some_steps(cls, steps: int) -> int:
        if steps < 1 and steps != -1:
            raise ValueError("must be at least 1, or -1 for once in each rollout or train_freq")
        return steps


class BudgetSettings(Settings):
    """For a limit on the mean of an episode's costs."""

    cost_limit: Number | None = setting(
        None, "Makes the run constrained: the costs of an episode may add up to at most this, on average."
    )
    cost_key: Key = setting(
        "cost",
        "Each step's `info` holds its cost under this key, and a table of `data` in this column.",
        needs="cost_limit",
    )
    charge_failures: bool = setting(
        True,
        "For the learner, an episode that fails early costs what going on would have, so that ending it saves nothing.",
        needs="cost_limit",
    )

    @model_validator(mode="before")
    @classmethod
    def _more_episodes(cls, given: Any) -> Any:
        """The best policy lies at the limit, where a few episodes cannot tell on which side."""
        fields = cls.model_fields
        has_limit = given.get("cost_limit", fields["cost_limit"].default) is not None
        has_own_default = fields["eval_episodes"].default != Settings.model_fields["eval_episodes"].default
        return {"eval_episodes": 100} | given if has_limit and not has_own_default else given

    @property
    def enforced_budget(self) -> Budget | None:
        if self.cost_limit is None or "cost_limit" in self.left_to_algo:
            return None
        return Budget(self.cost_key, self.cost_limit)

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if self.enforced_budget and not self.eval_freq:
            yield "With eval_freq=0 the last policy is exported, whether or not it keeps cost_limit."


class ActorCriticSettings(RolloutSettings, SmoothSettings, OverlapSettings):
    """For a policy that learns from rollouts with the help of a value function."""

    towers: ClassVar[tuple[str, ...]] = ("pi", "vf")
    first_values: ClassVar[tuple[str, ...]] = ("log_std_init",)

    activation: Activation = "tanh"
    max_grad_norm: Positive | None = 0.5
    gae_lambda: Fraction = setting(
        0.95,
        "This is the lambda of generalised advantage estimation: 0 trusts the learned value, and 1 the rewards that "
        "followed.",
    )
    ent_coef: Amount = setting(0.0, "This is the weight of the entropy bonus, which keeps the policy exploring.")
    vf_coef: Amount = setting(0.5, "This is the weight of the value function's loss.")
    normalize_advantage: bool = setting(True, "Standardises the advantages in each minibatch.")
    scale_actions: bool = setting(
        True,
        "The network gives continuous actions in half ranges around the centre of their bounds. If it is off, it "
        "gives them in the environment's units.",
    )
    action_scale: Rate = setting(
        1.0,
        "Shrinks those half ranges to this share, around the legal action nearest to 0. That suits bounds which lie "
        "far beyond all sensible actions. The policy can still reach them.",
        needs="scale_actions",
    )
    log_std_init: Number = setting(
        Derived(
            "-0.5, or -1.5 with `init`, and 1.5 less with `use_sde`",
            lambda given: -1.5 * given["use_sde"] - (1.5 if given["init"] else 0.5),
        ),
        "This is the logarithm of the first standard deviation of continuous actions, in the units of `scale_actions`.",
    )
    ortho_init: bool = setting(True, "Starts the layers with orthogonal weights.")
    recurrent: Core = setting("none", _RECURRENT)
    recurrent_size: Size = setting(64, _RECURRENT_SIZE, most=_WIDEST_CORE, needs="recurrent")
    recurrent_critic: bool = setting(False, "Gives the value function a recurrent layer of its own.", needs="recurrent")
    sequence_length: Size = setting(
        16,
        "A gradient flows back through this many steps of the recurrent layer.",
        most=_LONGEST_SEQUENCE,
        needs="recurrent",
    )

    def cautions_with_weights(self) -> Iterator[str]:
        yield from super().cautions_with_weights()
        if not self.ortho_init:
            yield "ortho_init has no effect, because the weights were taken as they are."


_OF_PLAYED_REWARDS = ("center_rewards", "forgetting", "fit_to_task")
_NO_ENV = Condition("there is no env", lambda settings: not settings.env)
_PLAYS = Condition("the best policy is chosen by playing env", lambda settings: settings.env)


class LogSettings(Settings):
    """For learning from a log. A step is an update, and an environment only evaluates."""

    switches_off: ClassVar[SwitchedOff] = {
        ("n_envs", "vec_env", "max_episodes", "terminal_on_life_loss", "clone_steps", *_OF_PLAYED_REWARDS): Condition(
            "the algorithm learns from a log", lambda settings: True
        ),
        ("env_kwargs", "wrappers", "atari", "info_keys", "target_return"): _NO_ENV,
        ("eval_episodes", "playoff_share", "eval_max_steps", "eval_env_kwargs", "eval_share"): _NO_ENV,
        ("randomize", "observation_noise", "action_delay"): _NO_ENV,
    }

    env: Env = ""
    steps: Size = 20_000
    catch_up_steps: Literal[0] = 0
    learning_rate: Schedule = "lin_1e-3"
    batch_size: Size = setting(256, _BATCH_SIZE, most=_MOST_IN_A_BATCH)
    held_out: Annotated[Amount, Field(le=0.5)] = setting(
        0.1,
        "This share of the log is not learned from, and chooses the best policy.",
        unless=_PLAYS,
    )
    competing_runs: Size = setting(
        1,
        "This many runs compete on the held-out part, as the candidates of the automatic choice do. Estimates from "
        "that part allow for the luck of the best.",
        needs="eval_freq",
        unless=_PLAYS,
    )
    patience: Count = setting(
        8,
        "The run stops when this many evaluations in a row have found no better policy. With 0, it never does.",
        needs="eval_freq",
        unless=_PLAYS,
    )

    @property
    def subject(self) -> str:
        return os.path.basename(self.data or "")

    @property
    def held_out_share(self) -> float:
        return 0.0 if self.env else self.held_out

    @model_validator(mode="after")
    def _something_to_evaluate_on(self) -> Self:
        if self.eval_env and not self.env:
            raise ValueError(f"{self.algo} only evaluates in an environment, so give eval_env as env")
        if self.eval_freq and not (self.env or self.held_out):
            raise ValueError("With held_out=0 and no env, nothing is left to evaluate on. Set eval_freq=0 too")
        return self


class CriticLogSettings(LogSettings):
    """For learning from a log with the help of learned values."""

    steps: Size = 80_000
    tau: Rate = setting(0.02, _TAU)
    return_weighting: Annotated[Amount, Field(le=10)] = setting(
        2.0, "The higher this is, the more the actions of the log's better episodes count. 0 counts all alike."
    )
    n_steps: Size = setting(1, _HORIZON, most=_LONGEST_HORIZON)
