"""The settings of every run. `tools/settings_reference.py` writes the reference page from their declarations."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from tfq.config.columns import ColumnsSetting
from tfq.config.fields import Condition, Conditions, Derived, setting
from tfq.config.limits import MOST_INFO_KEYS, Entries, Layers, Product
from tfq.config.plant import Amounts, Delay, Noise, Ranges, Rates
from tfq.config.redeclaring import keep_inherited_types, require_free_names
from tfq.config.types import (
    Algo,
    Amount,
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
from tfq.envs.plant import Plant
from tfq.spaces.action_memory import ActionMemory
from tfq.spaces.actions import ActionSpec
from tfq.spaces.sequence_spaces import ListOptions
from tfq.utils.limits import MOST_ARRAYS, MOST_ENVS, MOST_FRAMES, MOST_ITEMS
from tfq.utils.references import is_users_code

Activation = Annotated[Literal["relu", "tanh", "elu", "leaky_relu", "leaky_relu_0.01", "silu", "gelu"], Word]
SwitchedOff = Mapping[tuple[str, ...], Conditions]

STAGES = 20
_TOO_SHORT_FOR_XLA = 500

_NEEDS_EVERY_EVALUATION = Condition(
    "target_return or cost_limit needs every evaluation",
    lambda settings: settings.target_return is not None or settings.enforced_budget,
)
# New statistics would move the policy's inputs under it, and it would get worse before it got better.
_KEEPS_STATISTICS = Condition("the policy of init depends on its statistics", lambda settings: settings.init)


class Budget(NamedTuple):
    key: str  # in `info`
    limit: float

    @property
    def lack(self) -> str:
        return f"cost_limit needs a finite number in info[{self.key!r}] from every step. Give 0 where there is none."


class Settings(BaseModel):
    """A new key also needs a line in `tfq/runs/migrations/settings.py`, which says what older runs had."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    # The names under which `net_arch` may give each network its own widths.
    towers: ClassVar[tuple[str, ...]] = ()
    uses_rewards: ClassVar[bool] = True
    # The keys that give a first value to something learned, which the weights of `init` would otherwise bring along.
    first_values: ClassVar[tuple[str, ...]] = ()
    # A class adds these two to those of its bases. The first holds further conditions on keys that it inherits.
    switches_off: ClassVar[SwitchedOff] = {}
    product_limits: ClassVar[tuple[Product, ...]] = (
        Product(("n_envs", "actors"), "the number of environments", 1_000_000),
        Product(("n_envs",), "the number of processes", 1_024, when=("vec_env", "subprocess")),
    )

    # What is learned from.
    algo: Algo = setting(
        ...,
        "Names the algorithm: "
        "`dqn`, `a2c`, `ppo`, `sac`, `td3`, `es`, `bc`, `iql`, `cql`, `bandit`, `fqi`, or your own as "
        "`module:Class`.",
    )
    env: Env = setting(..., "Names the environment: a Gymnasium id, `module:Id-v0` or `module:factory`.")
    env_kwargs: Kwargs = setting({}, "These arguments are passed to the environment. `--env-kwarg` adds to them.")
    wrappers: Wrappers = setting(
        [],
        "These Gymnasium wrappers are put around the environment, innermost first. Each is `module:Class`, or "
        "`{module:Class: {argument: value}}`.",
        most=Entries(100),
    )
    frame_stack: Size = setting(1, "The policy sees this many of the latest observations at once.", most=MOST_FRAMES)
    max_items: Size | None = setting(
        None,
        "A list in the observation holds at most this many items. If it is not set, that is 64, or for the list of "
        "`choose_from` the size of the action space.",
        most=MOST_ITEMS,
    )
    choose_from: Key | None = setting(
        None, "Names the list in the observation from which a Discrete action picks one item by its index."
    )
    atari: bool = setting(False, "Applies the standard preprocessing of Atari games.")
    clip_rewards: bool = setting(False, "The learner sees only the sign of each reward.")
    terminal_on_life_loss: bool = setting(False, 'The learner sees a fall of `info["lives"]` as the end of an episode.')
    info_keys: Names = setting(
        [],
        "These numbers from each episode's last `info` are logged as `info/KEY` and `eval/KEY`. An entry such as "
        "`cost:sum` sums up the whole episode, in evaluations only.",
        most=Entries(MOST_INFO_KEYS),
    )
    n_envs: Size = setting(1, "This many copies of the environment step together.", most=MOST_ENVS)
    actors: Count = setting(
        0,
        "This many workers of a Ray cluster collect steps, each with `n_envs` environments. `--actors` sets it.",
        most=4_096,
    )
    vec_env: Annotated[Literal["auto", "sync", "subprocess", "native"], Word] = setting(
        "auto",
        "Says where the copies of the environment run. `sync` steps them in this process, and `subprocess` suits slow "
        "environments. `native` uses the id's own vector class, which takes no wrappers and, but for Atari, seldom "
        "resumes exactly. `auto` is `sync`, or `native` for Atari. A batched environment needs none of these.",
    )
    data: Data | None = setting(None, "Names logged data to learn from: a table, a folder of tables or a Minari set.")
    columns: ColumnsSetting = setting(
        None, "Says what the columns of `data` mean. A run keeps the content of the columns file, not its path."
    )
    outcomes: Data | None = setting(None, "Names the table that holds the rewards of a decision log.")
    missing_reward: Number | None = setting(
        None, "A logged decision that has no outcome gets this reward. If it is not set, such decisions are left out."
    )
    init: Source | None = setting(None, "Names the policy to start from: a run, an export, a server or a rule.")
    against: Source | None = setting(
        None, "Names a rival, such as your present rule, which the last message compares with.", needs="eval_freq"
    )

    # Where the other settings come from.
    presets: bool = setting(True, "Applies the tuned settings that tfq has for some well-known Gymnasium ids.")
    fit_to_task: bool = setting(
        True,
        "Where no preset applies, plays a few episodes first, and fits the settings that you have not given to the "
        "task. A run of under 5,000 steps keeps the plain defaults.",
    )

    # For a plant that differs from its simulator.
    randomize: Ranges = setting(
        {},
        "Each episode draws these arguments of the environment uniformly between two values, as in "
        "`{mass: [0.8, 1.2]}`. It holds in training and in the choice of the best policy, and not in `evaluate`.",
        most=Entries(1_000),
    )
    observation_noise: Noise = setting(
        None,
        "Gaussian noise with these deviations, in the inputs' own units, is added to each observation. For a Dict, it "
        "maps keys to deviations. It holds where `randomize` does.",
    )
    action_delay: Delay = setting(
        0,
        "An action takes effect this many steps late, and the episode's first holds until then. Each episode draws "
        "from a range such as `[0, 2]`. It holds where `randomize` does.",
    )
    action_rate_limit: Rates = setting(
        None,
        "From one step to the next, each component of a Box action changes by at most this, in its own units. The "
        "export keeps the limit too. An episode's first action is free.",
    )
    action_change_cost: Amounts = setting(
        0.0,
        "The learner pays this for each unit by which a component of the action changes, and for each switch to "
        "another option. No reported return includes it.",
    )
    action_history: Count = setting(
        0,
        "The policy also sees this many of its last actions, which its export remembers. With `action_rate_limit` or "
        "`action_change_cost`, it always sees the last one.",
        most=1_000,
    )
    critic_inputs: Names = setting(
        [],
        "Only the critics see these keys of a Dict observation, such as the simulator's true state. The export does "
        "without them.",
        most=Entries(MOST_ARRAYS),
    )

    # The course of the run.
    steps: Size = setting(
        100_000,
        "The run lasts this many environment steps, summed over the environments. A2C and PPO finish their last "
        "rollout. For an offline algorithm, it counts updates.",
    )
    stages: list[Count] | None = setting(
        None,
        f"A run with `--time` moves its schedules in {STAGES} stages, and tfq notes here the step at which each one "
        "ended. These counts repeat the run exactly, on any clock.",
        most=Entries(STAGES),
    )
    seed: Count = setting(0, "Decides every random draw, so that the same seed repeats the run.")
    target_return: Number | None = setting(
        None,
        "The run stops when an evaluation reaches this return. With evaluation off, it stops when the mean of the "
        "last 100 episodes does.",
    )
    max_episodes: Size | None = setting(
        None, "The run stops at the end of the segment of steps in which this many episodes are complete."
    )
    eval_freq: Count = setting(
        Derived("a twentieth of `steps`", lambda given: max(1, given["steps"] // 20)),
        "At least this many steps lie between two evaluations. 0 turns evaluation off.",
    )
    eval_share: Rate | None = setting(
        0.1,
        "An evaluation waits until it fits into this share of the run. Setting `eval_freq` later than this key unsets "
        "it, so that no evaluation is left out.",
        needs="eval_freq",
        unless=_NEEDS_EVERY_EVALUATION,
    )
    eval_episodes: Size = setting(
        10,
        "Each evaluation plays this many episodes without exploring. With `cost_limit`, the default is 100.",
        most=100_000,
        needs="eval_freq",
    )
    playoff_share: Amount = setting(
        0.1,
        "At the end, the best few policies play further episodes until one is clearly ahead, for at most this share "
        "of `steps`. The winner is exported.",
        needs="eval_freq",
    )
    eval_max_steps: Size | None = setting(
        None,
        "An evaluation episode is stopped after this many steps. If it is not set, an environment without a "
        "`TimeLimit` is stopped after 10,000.",
        needs="eval_freq",
    )
    eval_env: Env | None = setting(None, "Evaluations play this environment in place of `env`.", needs="eval_freq")
    eval_env_kwargs: Kwargs = setting(
        {}, "The environment of evaluations gets these further arguments.", needs="eval_freq"
    )
    checkpoint_freq: Count = setting(
        Derived("a fifth of `steps`, and at most 100,000", lambda given: min(max(given["steps"] // 5, 1), 100_000)),
        "This many steps lie between two checkpoints, and a slow run also saves every five minutes. With 0, a run "
        "saves only at its end and on a signal.",
    )
    clone_steps: Size = setting(
        10_000,
        "Where the weights of `init` do not fit, the new network imitates it for this many steps of play.",
        most=10_000_000,
        needs="init",
    )
    catch_up_steps: Count = setting(
        Derived(
            "with `init`, a twentieth of `steps`, and at most 5,000",
            lambda given: min(given["steps"] // 20, 5_000) if given["init"] else 0,
        ),
        "For this many steps the policy of `init` stays as it is, and only the critics learn.",
        needs="init",
    )
    init_resets: list[Literal["log_std_init", "noisy_std", "ent_coef"]] = setting(
        [],
        "The values of these settings win over what `init` has learned. tfq lists here the ones that you set.",
        needs="init",
    )
    left_to_algo: list[Literal["cost_limit", "overlap"]] = setting(
        [],
        "tfq does not apply these settings, and leaves them to your own algorithm. It lists here those that an "
        "algorithm declared again in a run from before tfq applied them, so that the run goes on as it began.",
    )
    threads: Count = setting(
        0,
        "Matrix work uses this many threads. 0 means all cores for images, two for large batches in wide networks, "
        "and otherwise one.",
        most=1_024,
    )
    device: Annotated[Literal["auto", "cpu", "gpu"], Word] = setting(
        "auto",
        "Says where the networks learn. `auto` takes a GPU if there is one. It may change when a run is resumed.",
    )
    xla: bool | None = setting(
        None,
        f"Compiles the updates with XLA. If it is not set, only a run of up to {_TOO_SHORT_FOR_XLA:,} steps does "
        "without, since it could not repay the compiling. Turn it off for an encoder that XLA cannot compile.",
    )
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Word] = setting(
        "auto",
        "With `bfloat16`, updates round the operands of convolutions, and of layers with at least 128 inputs and "
        "outputs. Weights, acting and exports stay float32. `auto` takes it where the CPU has it and the network is "
        "large enough to gain, but not for images.",
    )

    # The networks, and how they learn.
    net_arch: Architecture = setting(
        [64, 64],
        "Gives the widths of the hidden layers. A mapping gives each network its own: `pi` and `vf` for A2C and PPO, "
        "`pi` and `qf` for SAC and TD3, and all three for IQL.",
        most=Layers(128, 16_384),
    )
    activation: Activation = setting(
        "relu",
        "This function follows each hidden layer. `leaky_relu` has the slope 0.2. With `gelu`, acting goes through "
        "TensorFlow, which is slower.",
    )
    layer_norm: bool = setting(False, "Applies layer normalisation in each hidden layer.")
    encoder: Encoder = setting(
        "auto",
        "Names the network that turns an observation into a vector. `tiny`, `small`, `nature` and `impala` are "
        "convolutional networks for images, `mlp` flattens everything, and `auto` chooses by the observation.",
    )
    encoder_training: bool = setting(
        False,
        "Runs your own encoder in training mode during updates, as dropout and batch normalisation need.",
        unless=Condition("the encoder is not your own", lambda settings: not is_users_code(settings.encoder)),
    )
    image_layout: Annotated[Literal["auto", "channels_first", "channels_last"], Word] = setting(
        "auto",
        "Says which axis of an image holds its channels.",
        unless=Condition("encoder is mlp", lambda settings: settings.encoder == "mlp"),
    )
    normalize: bool = setting(True, "Standardises observations by running statistics, which ship in the export.")
    normalize_reward: bool = setting(
        Derived("the value of `normalize`", lambda given: given["normalize"]),
        "Scales the rewards for the learner. Reported returns stay in the environment's units.",
    )
    center_rewards: bool = setting(
        False,
        "Learns values relative to their mean, and also enlarges small rewards, so that no unit and no constant in "
        "the rewards matters. The best policy stays the same.",
        needs="normalize_reward",
    )
    forgetting: Amount = setting(
        0.0,
        "The running statistics of `normalize` and `center_rewards` weigh each step by its number to this power. "
        "Above 0, they forget the wild values that the first policies reach. An input forgets only while its "
        "statistics are over three times as wide as those of the latest 500 steps or so.",
        unless=_KEEPS_STATISTICS,
    )
    normalize_pixels: bool = setting(False, "Subtracts the running mean image from uint8 pixels.")
    ignore_outliers: bool = setting(
        True,
        "Keeps a value that is far from all others from distorting the normalisation, or what is learned from a "
        "log's rewards.",
    )
    gamma: Fraction = setting(
        0.99, "This is the discount factor: a reward counts this much for each step that it is away."
    )
    learning_rate: Schedule = setting(3e-4, "This is the size of the optimizer's steps.")
    max_grad_norm: Positive | None = setting(None, "A gradient whose global norm is larger is scaled down to this.")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        require_free_names(cls)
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
        """Names what the run learns from, for folders and messages."""
        return self.env

    def progress_at(self, step: int) -> float:
        """Returns how far the schedules have come, from 0 to 1. With `stages`, they stand in the middle of one."""
        return min(1.0, step / self.steps if self.stages is None else (bisect_left(self.stages, step) + 0.5) / STAGES)

    def scheduled_step(self, step: int) -> int | float:
        """Returns that progress as a share of `steps`, for a schedule that counts those."""
        return step if self.stages is None else self.progress_at(step) * self.steps

    def expected_steps(self, step: int) -> int:
        """Forecasts the last step. It goes only by the stages before `step`, so that a repeat forecasts the same."""
        if self.stages is None:
            return self.steps
        passed = bisect_left(self.stages, step)
        return max(step, 1, self.stages[passed - 1] * STAGES // passed if passed else 2 * STAGES * step)

    @property
    def held_until(self) -> int:
        """The step up to which the policy that a run starts from stays as it is."""
        return self.catch_up_steps

    @property
    def held_out_share(self) -> float:
        """This share of `data` is not learned from, and chooses the best policy."""
        return 0.0

    @property
    def last_info_keys(self) -> list[str]:
        """Those that training episodes report too. One such as `cost:sum` is for evaluations alone."""
        return [key for key in self.info_keys if key_and_summary(key)[0] == key]

    @property
    def enforced_forgetting(self) -> float:
        return 0.0 if _KEEPS_STATISTICS.holds(self) else self.forgetting

    @property
    def uses_xla(self) -> bool:
        return self.steps > _TOO_SHORT_FOR_XLA if self.xla is None else self.xla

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
        return None if _NEEDS_EVERY_EVALUATION.holds(self) else self.eval_share

    @property
    def list_options(self) -> ListOptions:
        return ListOptions(self.max_items, self.choose_from)

    @property
    def plant(self) -> Plant:
        return Plant(self.randomize, self.observation_noise, self.action_delay)

    def action_memory(self, actions: ActionSpec) -> ActionMemory | None:
        """Returns what the policy keeps of its own actions, if it keeps anything."""
        length = self.action_history or int(bool(self.action_rate_limit or self.action_change_cost))
        return ActionMemory(actions, length, self.action_rate_limit) if length else None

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

    def for_actor(self, place: float) -> dict[str, float | None]:
        """What differs for a remote actor, on a ladder from bold, at 0, to careful, at 1 (Horgan et al. 2018)."""
        return {}
