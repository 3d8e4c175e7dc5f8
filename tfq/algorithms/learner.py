"""What a learner is: networks, and one update of them. The loop compiles a block of updates into one call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from tfq.nn.distributions import Noise
from tfq.nn.noise import counted_noise
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.torso import Body
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream, integer_seed


class Clock(NamedTuple):
    """Says where the run stands, and holds the current value of each schedule."""

    step: Array  # of the environments
    updates: Array  # before this one
    progress: Array  # from 0 to 1
    scheduled: Mapping[str, Array]  # the present value of each setting that takes a schedule

    @property
    def learning_rate(self) -> Array:
        return self.scheduled["learning_rate"]


class Update(NamedTuple):
    """Holds what one update reports: `metrics` to log, `errors` for priorities, and `values` in the rewards' unit."""

    metrics: Mapping[str, Array]  # for TensorBoard
    errors: Array = ()  # for each sample, where the memory keeps priorities
    values: Mapping[str, Array] = {}  # metrics in the unit of the scaled rewards, to be shown in the environment's
    taken: Array = 1.0  # 0 for a skipped update, whose metrics do not count


class Minibatches(NamedTuple):
    """Holds a block's minibatches: how many `updates` there are, and the function `at` that returns each."""

    updates: int
    at: Callable[[Array], Any]
    metrics: Mapping[str, Array] = {}  # of the block as a whole


class Learner(ABC):
    """Holds the networks and the update of an algorithm.

    Its methods are traced once, so what changes must be in a variable. Those among its attributes are saved.
    """

    policy: Policy

    def __init__(self, settings: Any, spec: EnvSpec) -> None:
        self.settings, self.body = settings, Body(settings, spec)
        self._seed = integer_seed(settings.seed, Stream.UPDATES)

    def prepare(self, drawn: Any, clock: Clock) -> Minibatches:
        """Runs once for each block, on what the memory has drawn. Replay has one slice of it for each update."""
        if not isinstance(drawn, Batch):
            raise UsageError(f"{type(self).__name__} needs a method prepare, which turns a rollout into minibatches.")
        return Minibatches(drawn.reward.shape[0], lambda k: tf.nest.map_structure(lambda each: each[k], drawn))

    @abstractmethod
    def update(self, batch: Any, clock: Clock) -> Update:
        """Takes one gradient step on a minibatch, and returns what to log."""

    def td_errors(self, batch: Batch) -> Array:
        """Returns each sample's TD error without learning from it, for the first priorities of new steps."""
        raise UsageError(f"{type(self).__name__} has no method td_errors. Add it, or set initial_priority=max.")

    def noise(self, counter: Array) -> Noise:
        """Returns draws that depend on the run's seed and on `counter` alone, so that a resumed run repeats them."""
        return counted_noise(self._seed, counter)

    @property
    def is_held(self) -> bool:
        """Whether the run starts from a policy that has to wait for its critics."""
        return bool(self.settings.init and self.settings.catch_up_steps)

    def freedom(self, clock: Clock) -> Array:
        """How freely the policy may move: 0 while the critics catch up, and rising to 1 over as many steps again."""
        since = tf.cast(clock.step - self.settings.held_until, tf.float32)
        return tf.clip_by_value(since / self.settings.catch_up_steps, 0.0, 1.0)

    def _refuse_own(self, method: str, base: type, reason: str) -> None:
        if getattr(type(self), method) is not getattr(base, method):
            raise UsageError(f"The {method} of {type(self).__name__} would have no effect, because {reason}.")


class LogLearner(Learner):
    """It can be judged on steps that it has not learned from. Both methods get NumPy arrays."""

    imitates: ClassVar[bool] = False
    """Whether its best policy is the one with the least held-out error, and not with the best estimated return."""

    @abstractmethod
    def targets(self, batch: Batch) -> Array:
        """What it would now learn to predict."""

    @abstractmethod
    def held_out_errors(self, batch: Batch, targets: Array) -> Array:
        """For each sample. They may depend only on what a snapshot of the policy holds."""


def when(condition: Array | bool, action: Callable[[], Any]) -> None:
    """An `if` in the graph, for an action that only changes variables. `True` adds no branch."""

    def branch() -> None:
        action()

    if condition is True:
        action()
    else:
        tf.cond(condition, branch, lambda: None)


def every(interval: int, count: Array) -> Array | bool:
    return True if interval == 1 else count % interval == 0
