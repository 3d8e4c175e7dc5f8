"""Every setting, with its type and default. `docs/settings.md` says what each means."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tfq.config.values import (
    Algo,
    Amount,
    Architecture,
    Count,
    Encoder,
    Env,
    Fraction,
    Integer,
    Kwargs,
    Names,
    Number,
    Positive,
    Rate,
    Schedule,
    Size,
    Temperature,
    Word,
    Wrappers,
)

Activation = Annotated[Literal["relu", "tanh", "elu", "leaky_relu", "leaky_relu_0.01", "silu", "gelu"], Word]
NoiseType = Annotated[Literal["none", "normal", "ornstein-uhlenbeck"], Word]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    towers: ClassVar[tuple[str, ...]] = ()

    algo: Algo
    env: Env
    env_kwargs: Kwargs = {}
    wrappers: Wrappers = []
    frame_stack: Size = 1
    atari: bool = False
    clip_rewards: bool = False
    terminal_on_life_loss: bool = False
    info_keys: Names = []
    n_envs: Size = 1
    actors: Count = 0
    vec_env: Annotated[Literal["auto", "sync", "subprocess", "native"], Word] = "auto"

    steps: Size = 100_000
    seed: Count = 0
    target_return: Number | None = None
    max_episodes: Size | None = None
    eval_freq: Count = Field(default_factory=lambda given: max(1, given["steps"] // 20))
    eval_episodes: Size = 10
    eval_max_steps: Size | None = None
    eval_env: Env | None = None
    eval_env_kwargs: Kwargs = {}
    checkpoint_freq: Count = Field(default_factory=lambda given: min(max(given["steps"] // 5, 1), 100_000))
    threads: Count = 0
    device: Annotated[Literal["auto", "cpu", "gpu"], Word] = "auto"
    xla: bool = True

    net_arch: Architecture = [64, 64]
    activation: Activation = "relu"
    layer_norm: bool = False
    encoder: Encoder = "auto"
    image_layout: Annotated[Literal["auto", "channels_first", "channels_last"], Word] = "auto"
    normalize: bool = True
    normalize_reward: bool = Field(default_factory=lambda given: given["normalize"])
    normalize_pixels: bool = False
    gamma: Fraction = 0.99
    learning_rate: Schedule = 3e-4
    max_grad_norm: Positive | None = None

    @field_validator("net_arch")
    @classmethod
    def _known_towers(cls, net_arch: Architecture) -> Architecture:
        if isinstance(net_arch, dict) and (not cls.towers or set(net_arch) != set(cls.towers)):
            by_tower = f", or a mapping with the keys {' and '.join(cls.towers)}" if cls.towers else ""
            raise ValueError(f"must be a list of layer widths{by_tower}")
        return net_arch

    @property
    def all_envs(self) -> int:
        return self.n_envs * (self.actors or 1)

    def widths(self, tower: str) -> list[int]:
        return self.net_arch[tower] if isinstance(self.net_arch, dict) else self.net_arch

    def idle(self) -> Iterator[tuple[str, str]]:
        """The keys that another setting switches off, each with the reason."""
        if not self.eval_freq:
            yield from _because("eval_freq is 0", "eval_episodes eval_max_steps eval_env eval_env_kwargs")
        if self.encoder == "mlp":
            yield from _because("encoder is mlp", "image_layout")


def _because(reason: str, keys: str) -> Iterator[tuple[str, str]]:
    return ((key, reason) for key in keys.split())


class ReplaySettings(Settings):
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

    @property
    def steps_per_block(self) -> int:
        return self.train_freq * self.n_envs

    @property
    def scores_new_steps(self) -> bool:
        return bool(self.per_alpha) and self.initial_priority == "td_error"

    @property
    def first_update_step(self) -> int:
        return (self.learning_starts // self.steps_per_block + 1) * self.steps_per_block

    @field_validator("train_freq", mode="before")
    @classmethod
    def _in_steps(cls, train_freq: object) -> object:
        if isinstance(train_freq, list):
            raise ValueError("counts steps in tfq, not episodes. Give a number of steps")
        return train_freq

    @field_validator("gradient_steps")
    @classmethod
    def _some_updates(cls, gradient_steps: int) -> int:
        if gradient_steps < 1 and gradient_steps != -1:
            raise ValueError("must be at least 1, or -1 for one update per step")
        return gradient_steps

    @model_validator(mode="after")
    def _room_for_a_step(self) -> Self:
        least = self.all_envs * (max(2, self.actor_rows) if self.actors else 2)
        if self.buffer_size < least:
            rule = "hold a segment from every actor" if self.actors else "be at least twice n_envs"
            raise ValueError(f"buffer_size must {rule}, so {least}, not {self.buffer_size}")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if not self.actors:
            yield from _because("actors is 0", "actor_rows")
        if not self.per_alpha:
            yield from _because("per_alpha is 0", "per_beta per_epsilon initial_priority")
        if not self.warmup_repeat_prob:
            yield from _because("warmup_repeat_prob is 0", "warmup_repeat_steps")
        if not self.learning_starts:
            yield from _because("learning_starts is 0", "warmup_repeat_prob")


class DQNSettings(ReplaySettings):
    net_arch: Architecture = [128, 128]
    learning_rate: Schedule = "lin_1e-3"
    max_grad_norm: Positive | None = 10.0
    batch_size: Size = 128
    buffer_size: Size = 100_000
    train_freq: Size = 16
    gradient_steps: Integer = 8
    tau: Rate = 1.0
    target_update_interval: Size = 250
    n_steps: Size = 3
    double: bool = True
    dueling: bool = True
    loss: Annotated[Literal["huber", "mse"], Word] = "huber"
    adam_epsilon: Positive = 1e-8
    noisy: bool = False
    noisy_std: Positive = 0.5
    exploration_initial_eps: Fraction = Field(default_factory=lambda given: 0.0 if given["noisy"] else 1.0)
    exploration_final_eps: Fraction = Field(default_factory=lambda given: 0.0 if given["noisy"] else 0.05)
    exploration_fraction: Fraction = 0.2
    actor_epsilon: Fraction = Field(default_factory=lambda given: 0.0 if given["noisy"] else 0.4)
    distributional: Annotated[Literal["none", "categorical", "quantile"], Word] = "none"
    n_quantiles: Size = 32
    n_atoms: Size = 51
    v_max: Number = Field(default_factory=lambda given: 10.0 if given["clip_rewards"] else _horizon(given["gamma"]))
    v_min: Number = Field(default_factory=lambda given: -abs(given["v_max"]))

    @model_validator(mode="after")
    def _a_real_support(self) -> Self:
        if self.n_atoms < 2 or self.v_min >= self.v_max:
            raise ValueError("n_atoms must be at least 2, and v_min must be below v_max")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.actors:
            schedule = "exploration_initial_eps exploration_final_eps exploration_fraction"
            yield from _because("each actor has a fixed rate, from actor_epsilon", schedule)
        else:
            yield from _because("actors is 0", "actor_epsilon")
        if not self.noisy:
            yield from _because("noisy is off", "noisy_std")
        unused = {
            "none": "n_quantiles n_atoms v_min v_max",
            "categorical": "n_quantiles loss",
            "quantile": "n_atoms v_min v_max loss",
        }
        yield from _because(f"distributional is {self.distributional}", unused[self.distributional])


def _horizon(gamma: float) -> float:
    """The value of an endless reward of 1, which is the size that rewards are scaled to."""
    return round(1 / max(1 - gamma, 1e-3), 3)


class ContinuousSettings(ReplaySettings):
    towers: ClassVar[tuple[str, ...]] = ("pi", "qf")

    steps: Size = 50_000
    net_arch: Architecture = [128, 128]
    learning_rate: Schedule = 1e-3
    n_critics: Annotated[Size, Field(le=2)] = 2
    noise_type: NoiseType = "none"
    noise_std: Amount = 0.1
    noise_std_final: Amount | None = None

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.noise_type == "none":
            yield from _because("noise_type is none", "noise_std noise_std_final")


class SACSettings(ContinuousSettings):
    ent_coef: Temperature = "auto"
    target_entropy: Number | None = None
    n_quantiles: Size = 1
    top_quantiles_to_drop_per_net: Count = 2

    @model_validator(mode="after")
    def _some_quantiles_stay(self) -> Self:
        if 1 < self.n_quantiles <= self.top_quantiles_to_drop_per_net:
            raise ValueError(f"top_quantiles_to_drop_per_net must be below n_quantiles, which is {self.n_quantiles}")
        return self

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.n_quantiles == 1:
            yield from _because("n_quantiles is 1", "top_quantiles_to_drop_per_net")
        if not isinstance(self.ent_coef, str):
            yield from _because("ent_coef is fixed", "target_entropy")


class TD3Settings(ContinuousSettings):
    noise_type: NoiseType = "normal"
    policy_delay: Size = 2
    target_policy_noise: Amount = 0.2
    target_noise_clip: Amount = 0.5


class OnPolicySettings(Settings):
    towers: ClassVar[tuple[str, ...]] = ("pi", "vf")

    steps: Size = 300_000
    n_envs: Size = 8
    activation: Activation = "tanh"
    max_grad_norm: Positive | None = 0.5
    batch_size: Size | None = None
    n_steps: Size = 8
    gae_lambda: Fraction = 0.95
    ent_coef: Amount = 0.0
    vf_coef: Amount = 0.5
    normalize_advantage: bool = True
    scale_actions: bool = True
    log_std_init: Number = -0.5
    ortho_init: bool = True
    recurrent: Annotated[Literal["none", "lstm", "gru"], Word] = "none"
    recurrent_size: Size = 64
    sequence_length: Size = 16

    def idle(self) -> Iterator[tuple[str, str]]:
        yield from super().idle()
        if self.recurrent == "none":
            yield from _because("recurrent is none", "recurrent_size sequence_length")


class A2CSettings(OnPolicySettings):
    learning_rate: Schedule = "lin_1e-3"
    normalize_advantage: bool = False
    rms_prop_eps: Positive = 1e-5
    rms_prop_tf_like: bool = False


class PPOSettings(OnPolicySettings):
    learning_rate: Schedule = "lin_1e-3"
    batch_size: Size | None = 256
    n_steps: Size = 128
    n_epochs: Size = 10
    clip_range: Schedule = 0.2
    clip_range_vf: Schedule | None = None
    target_kl: Positive | None = None


ALGORITHMS: dict[str, type[Settings]] = {
    "dqn": DQNSettings,
    "a2c": A2CSettings,
    "ppo": PPOSettings,
    "sac": SACSettings,
    "td3": TD3Settings,
}
