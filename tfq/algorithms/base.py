"""What an algorithm is: the settings that it takes, and the parts that it gives the loop. No TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, TypedDict

from tfq.algorithms.common.exploration import Explorer, StateDependentSampling, WarmUp
from tfq.algorithms.fitting import Effort, Fitted, replay_steps_within, steps_within
from tfq.config import groups as families
from tfq.config import settings
from tfq.datasets.dataset import Dataset
from tfq.envs.profile import TaskProfile
from tfq.replay.memory import Memory, Need, RowSizes
from tfq.replay.off_policy import ReplayMemory
from tfq.replay.offline import LogMemory, MixedMemory
from tfq.replay.on_policy import RolloutMemory
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError

if TYPE_CHECKING:
    from tfq.algorithms.learner import Learner


class SearchRange(TypedDict):
    low: float
    high: float
    log: NotRequired[bool]
    linear: NotRequired[bool]


SearchSpace = dict[str, list[object] | SearchRange]
"""As in a space file: for each setting, a list of choices or a range."""


class Algorithm(ABC):
    """Found by its folder's name, or as `module:Class`. Each method's `settings` is an instance of `Settings`."""

    Settings: ClassVar[type[settings.Settings]]
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": {"low": 1e-4, "high": 5e-3, "log": True, "linear": True},
        "gamma": [0.95, 0.98, 0.99, 0.995, 0.999],
        "net_arch": [[64, 64], [128, 128], [256, 256]],
    }
    presets: ClassVar[Path | None] = None
    # Where lists of the built-in algorithms show it.
    rank: ClassVar[int] = 100
    # The length of a run whose settings are fitted to its task, if that is not the plain default.
    fitted_steps: ClassVar[int | None] = None
    # This many training episodes in a row get the same seed, and so the same luck.
    episodes_for_a_seed: ClassVar[int] = 1

    def fitted(self, settings: Any, task: TaskProfile, effort: Effort) -> Fitted:
        """Returns the settings that suit a task better than the plain defaults do."""
        learning = {"gamma": task.discount(0.999), "forgetting": 2.0}
        return Fitted(learning, network={"center_rewards": settings.normalize_reward})

    def steps_within(self, seconds: float, task: TaskProfile) -> int:
        """Forecasts the steps of a timed run. A wrong forecast costs some quality, and never time."""
        return steps_within(seconds, task, 0)

    def actor(self, settings: Any, policy: Any) -> Any:
        """Returns what acts during training, if that is not the policy with an explorer."""
        return None

    def refuses(self, spec: EnvSpec) -> str | None:
        """Returns what the algorithm needs and the environment lacks, or None."""
        return None

    def refuses_log(self, log: Dataset) -> str | None:
        """Says why it cannot learn from a log whose spaces it takes, or returns None."""
        return None

    def misfit(self, settings: Any, spec: EnvSpec) -> str | None:
        """Says what a setting needs of the spaces, if these lack it."""
        if isinstance(settings, families.SmoothSettings) and settings.use_sde and not spec.actions.box:
            return "use_sde needs a Box among the actions"
        return None

    @abstractmethod
    def learner(self, settings: Any, spec: EnvSpec) -> "Learner":
        """Returns a new learner."""

    @abstractmethod
    def memory(self, settings: Any, spec: EnvSpec) -> Memory: ...

    def memory_with(self, settings: Any, spec: EnvSpec, log: Dataset) -> LogMemory | MixedMemory:
        """For a run with `data`."""
        raise UsageError(f"{settings.algo} cannot learn from data.")

    def explorer(self, settings: Any, spec: EnvSpec) -> Explorer:
        """Returns what chooses the actions during training."""
        return Explorer()

    def warm_up(self, settings: Any, spec: EnvSpec) -> WarmUp | None:
        return None

    def needs(self, settings: Any, sizes: RowSizes) -> Iterator[Need]:
        """The bytes that its memory and its batches will take."""
        yield from ()


class ReplayAlgorithm(Algorithm):
    """Learns from a replay buffer, after a warm-up of random actions. Each update gets a `Batch`."""

    Settings: ClassVar[type[families.ReplaySettings]] = families.ReplaySettings

    def fitted(self, settings: Any, task: TaskProfile, effort: Effort) -> Fitted:
        fitted = super().fitted(settings, task, effort)
        # Values that build on one another bear less of a horizon than whole rollouts do.
        learning = {**fitted.learning, "gamma": task.discount(0.995)}
        if not task.has_images:
            learning |= {"buffer_size": min(max(effort.steps // 3, 50_000), 1_000_000), "warmup_repeat_prob": 0.3}
        return fitted._replace(learning=learning)

    def steps_within(self, seconds: float, task: TaskProfile) -> int:
        return replay_steps_within(seconds, task)

    def memory(self, settings: Any, spec: EnvSpec) -> Memory:
        return ReplayMemory(settings, spec)

    def memory_with(self, settings: Any, spec: EnvSpec, log: Dataset) -> MixedMemory:
        if type(self).memory is not ReplayAlgorithm.memory:
            raise UsageError(f"{settings.algo} has a memory of its own, into which data cannot be mixed.")
        return MixedMemory(settings, spec, log)

    def warm_up(self, settings: Any, spec: EnvSpec) -> WarmUp | None:
        repeats = settings.warmup_repeat_prob, settings.warmup_repeat_steps
        return WarmUp(spec.actions, settings.n_envs, settings.learning_starts, *repeats)

    def needs(self, settings: Any, sizes: RowSizes) -> Iterator[Need]:
        return ReplayMemory.needs(settings, sizes)


class RolloutAlgorithm(Algorithm):
    """Learns from each rollout in turn, `n_epochs` times if it has that setting. `prepare` gets a `Trajectory`."""

    Settings: ClassVar[type[families.RolloutSettings]] = families.RolloutSettings

    def memory(self, settings: Any, spec: EnvSpec) -> Memory:
        is_recurrent = getattr(settings, "recurrent", "none") != "none"
        return RolloutMemory(
            settings, getattr(settings, "n_epochs", 1), settings.sequence_length if is_recurrent else 1
        )

    def explorer(self, settings: Any, spec: EnvSpec) -> Explorer:
        if isinstance(settings, families.ActorCriticSettings) and settings.use_sde:
            return StateDependentSampling(max(settings.sde_sample_freq, 0) or settings.n_steps)
        return Explorer()

    def needs(self, settings: Any, sizes: RowSizes) -> Iterator[Need]:
        return RolloutMemory.needs(settings, sizes)


class LogAlgorithm(Algorithm):
    """Learns from a log alone. Each update gets a `Batch`, and its learner is a `LogLearner`."""

    Settings: ClassVar[type[families.LogSettings]] = families.LogSettings
    # Not `gamma`, which is part of the score.
    search_space: ClassVar[SearchSpace] = {key: Algorithm.search_space[key] for key in ("learning_rate", "net_arch")}

    def memory(self, settings: Any, spec: EnvSpec) -> Memory:
        raise UsageError(f"{settings.algo} needs data.")

    def memory_with(self, settings: Any, spec: EnvSpec, log: Dataset) -> LogMemory:
        return LogMemory(settings, log)

    def needs(self, settings: Any, sizes: RowSizes) -> Iterator[Need]:
        yield sizes.batch(settings.batch_size, settings.batch_size)
