"""The settings of every run, with their types and defaults. `docs/settings.md` says what each means."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tfq.config.columns import ColumnsSetting
from tfq.config.limits import MOST, Product
from tfq.config.redeclaring import keep_inherited_types
from tfq.config.types import (
    Algo,
    Architecture,
    Count,
    Data,
    Encoder,
    Env,
    Fraction,
    Key,
    Kwargs,
    Names,
    Number,
    Positive,
    Rate,
    Schedule,
    Size,
    Source,
    Word,
    Wrappers,
)
from tfq.envs.episodes import key_and_summary
from tfq.spaces.sequence_spaces import ListOptions
from tfq.utils.references import is_users_code

Activation = Annotated[Literal["relu", "tanh", "elu", "leaky_relu", "leaky_relu_0.01", "silu", "gelu"], Word]


class Budget(NamedTuple):
    key: str  # in `info`
    limit: float

    @property
    def lack(self) -> str:
        return f"cost_limit needs a finite number in info[{self.key!r}] from every step. Give 0 where there is none."


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    towers: ClassVar[tuple[str, ...]] = ()
    most: ClassVar[dict[str, int]] = MOST
    uses_rewards: ClassVar[bool] = True
    # The keys that give a first value to something learned, which the weights of `init` would otherwise bring along.
    first_values: ClassVar[tuple[str, ...]] = ()
    # What a stored run had, if its settings are older than the key. Each class names its own keys.
    _before_the_key: ClassVar[dict[str, Any]] = {"eval_share": None, "ignore_outliers": False, "init_resets": []}
    _left_out: frozenset[str] = frozenset()

    algo: Algo
    env: Env
    env_kwargs: Kwargs = {}
    wrappers: Wrappers = []
    frame_stack: Size = 1
    max_items: Size | None = None
    choose_from: Key | None = None
    atari: bool = False
    clip_rewards: bool = False
    terminal_on_life_loss: bool = False
    info_keys: Names = []
    n_envs: Size = 1
    actors: Count = 0
    vec_env: Annotated[Literal["auto", "sync", "subprocess", "native"], Word] = "auto"
    data: Data | None = None
    columns: ColumnsSetting = None
    outcomes: Data | None = None
    missing_reward: Number | None = None
    init: Source | None = None

    steps: Size = 100_000
    seed: Count = 0
    target_return: Number | None = None
    max_episodes: Size | None = None
    eval_freq: Count = Field(default_factory=lambda given: max(1, given["steps"] // 20))
    eval_share: Rate | None = 0.1
    eval_episodes: Size = 10
    eval_max_steps: Size | None = None
    eval_env: Env | None = None
    eval_env_kwargs: Kwargs = {}
    checkpoint_freq: Count = Field(default_factory=lambda given: min(max(given["steps"] // 5, 1), 100_000))
    clone_steps: Size = 10_000
    catch_up_steps: Count = Field(default_factory=lambda given: min(given["steps"] // 20, 5_000) * bool(given["init"]))
    init_resets: list[Literal["log_std_init", "noisy_std", "ent_coef"]] = []
    threads: Count = 0
    device: Annotated[Literal["auto", "cpu", "gpu"], Word] = "auto"
    xla: bool = True

    net_arch: Architecture = [64, 64]
    activation: Activation = "relu"
    layer_norm: bool = False
    encoder: Encoder = "auto"
    encoder_training: bool = False
    image_layout: Annotated[Literal["auto", "channels_first", "channels_last"], Word] = "auto"
    normalize: bool = True
    normalize_reward: bool = Field(default_factory=lambda given: given["normalize"])
    normalize_pixels: bool = False
    ignore_outliers: bool = True
    gamma: Fraction = 0.99
    learning_rate: Schedule = 3e-4
    max_grad_norm: Positive | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        keep_inherited_types(cls)

    @field_validator("net_arch")
    @classmethod
    def _known_towers(cls, net_arch: Architecture) -> Architecture:
        if isinstance(net_arch, dict) and (not cls.towers or set(net_arch) != set(cls.towers)):
            by_tower = f", or a mapping with the keys {' and '.join(cls.towers)}" if cls.towers else ""
            raise ValueError(f"must be a list of layer widths{by_tower}")
        return net_arch

    @model_validator(mode="after")
    def _columns_of_something(self) -> Self:
        if self.columns and not self.data:
            raise ValueError("columns describes a table, so give that with --data")
        for key in ("outcomes", "missing_reward"):
            if getattr(self, key) is not None and not self.data:
                raise ValueError(f"{key} belongs to a decision log, so give that with --data")
        return self

    @model_validator(mode="after")
    def _resets_of_its_own(self) -> Self:
        if others := [key for key in self.init_resets if key not in self.first_values]:
            raise ValueError(f"init_resets names {others[0]}, which gives no first value to anything in {self.algo}")
        return self

    @property
    def subject(self) -> str:
        """What it learns from, for names and messages."""
        return self.env

    @property
    def held_until(self) -> int:
        """The step up to which the policy that a run starts from stays as it is."""
        return self.catch_up_steps

    @property
    def held_out_share(self) -> float:
        """Of `data`."""
        return 0.0

    @property
    def last_info_keys(self) -> list[str]:
        """Those that training episodes report too. One such as `cost:sum` is for evaluations alone."""
        return [key for key in self.info_keys if key_and_summary(key)[0] == key]

    @property
    def all_envs(self) -> int:
        return self.n_envs * (self.actors or 1)

    @property
    def enforced_budget(self) -> Budget | None:
        return None

    @property
    def spares_rare_features(self) -> bool:
        return False

    @property
    def is_overlapping(self) -> bool:
        return False

    @property
    def enforced_eval_share(self) -> float | None:
        """No evaluation is left out where it decides on the run's end or on its budget."""
        is_off = self.target_return is not None or self.enforced_budget
        return None if is_off else self.eval_share

    @classmethod
    def _in_older_runs(cls) -> dict[str, Any]:
        return {key: value for owner in cls.__mro__ for key, value in vars(owner).get("_before_the_key", {}).items()}

    def leaving_out(self, keys: Iterable[str]) -> Self:
        """For a stored run that was trained without what these keys add. They keep their values."""
        settings = self.model_copy()
        settings._left_out = frozenset(keys)
        return settings

    @property
    def left_out(self) -> frozenset[str]:
        return self._left_out

    @property
    def list_options(self) -> ListOptions:
        return ListOptions(self.max_items, self.choose_from)

    def by_seat(self, agents: int) -> Self:
        """To all that collects and remembers, each agent of a team is an environment of its own."""
        return self.model_copy(update={"n_envs": self.n_envs * agents}) if agents else self

    @classmethod
    def schedules(cls) -> list[str]:
        """The keys whose values may change with the run's progress."""
        hints = get_type_hints(cls, include_extras=True)
        return [key for key in cls.model_fields if hints[key] in (Schedule, Schedule | None)]

    def widths(self, tower: str) -> list[int]:
        return self.net_arch[tower] if isinstance(self.net_arch, dict) else self.net_arch

    def idle(self) -> Iterator[tuple[str, str]]:
        """The keys that another setting switches off, each with the reason."""
        if not self.eval_freq:
            yield from because("eval_freq is 0", "eval_share eval_episodes eval_max_steps eval_env eval_env_kwargs")
        elif self.target_return is not None or self.enforced_budget:
            yield from because("target_return and cost_limit need every evaluation", "eval_share")
        if not self.init:
            yield from because("init is not set", "clone_steps catch_up_steps init_resets")
        if not is_users_code(self.encoder):
            yield from because("the encoder is not your own", "encoder_training")
        if self.encoder == "mlp":
            yield from because("encoder is mlp", "image_layout")

    def cautions(self) -> Iterator[str]:
        """What a new run is warned of."""
        if not self.eval_freq and self.last_info_keys != self.info_keys:
            yield "With eval_freq=0, an entry of info_keys such as cost:sum has no effect: only evaluations sum up."
        if self.init and not self.eval_freq:
            yield "With eval_freq=0 the last policy is exported, even if it is worse than the one that init gives."

    def cautions_with_weights(self) -> Iterator[str]:
        """What it is warned of besides, once `init` turns out to have weights that fit."""
        if self.clone_steps != type(self).model_fields["clone_steps"].default:
            yield "clone_steps has no effect, because the weights were taken as they are."

    def products(self) -> Iterator[Product]:
        yield Product("n_envs actors", "the number of environments", 1_000_000)
        if self.vec_env == "subprocess":
            yield Product("n_envs", "the number of processes with vec_env=subprocess", 1_024, "vec_env")

    def for_actor(self, place: float) -> dict[str, Any]:
        """What differs for a remote actor, on a ladder from bold, at 0, to careful, at 1 (Horgan et al. 2018)."""
        return {}


def because(reason: str, keys: str) -> Iterator[tuple[str, str]]:
    return ((key, reason) for key in keys.split())
