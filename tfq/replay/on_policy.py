"""The latest rollout as a memory, and the order in which its rows are learned from."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tfq.config.groups import RolloutSettings
from tfq.replay.memory import COPIES_OF_A_BLOCK, Need, RowSizes, Score, Segment
from tfq.replay.reward_scale import CenteredRewardScale, RewardScale
from tfq.spaces.observations import STATE, Observation
from tfq.spaces.rollout import CHOICE, COST, Rollout
from tfq.utils.seeding import Stream, generator


class Picks(NamedTuple):
    """A minibatch as `[length, sequences]` indices into the flattened rollout. Without recurrence, length is 1."""

    index: Any
    present: Any  # false where a short sequence or the last minibatch is padded


class Trajectory(NamedTuple):
    """Holds a rollout as a learner gets it: T rows from B environments, with scaled rewards."""

    observation: Observation  # [T + 1, B, ...]
    choice: Any  # [T, B, width]
    reward: Any  # [T, B]
    discount: Any  # [T, B], which is gamma, or 0 on termination
    real: Any  # [T, B], false on the row of a final observation
    state: Any  # [B, size], the recurrent state before row 0, or ()
    picks: Picks  # one for each update
    cost: Any = ()  # [T, B], under a cost limit


class RolloutState(TypedDict):
    random: Mapping[str, Any]


class RolloutMemory:
    draws_ahead = True

    def __init__(self, settings: RolloutSettings, epochs: int, sequence_length: int) -> None:
        self._settings, self._epochs = settings, epochs
        self._random = generator(settings.seed, Stream.MEMORY)
        self.reward_scale = RewardScale(settings.normalize_reward, settings.gamma, settings.all_envs)
        if settings.center_rewards and settings.normalize_reward:
            self.reward_scale = CenteredRewardScale(settings.gamma, settings.all_envs, settings.enforced_forgetting)
        rows, n_envs = settings.n_steps, settings.all_envs
        batch_size = min(settings.batch_size or rows * n_envs, rows * n_envs)
        length = min(sequence_length, rows, batch_size)
        # Every sequence of the rollout, as [sequences, length], with -1 beyond its end.
        index = np.full((math.ceil(rows / length) * length, n_envs), -1, np.int32)
        index[:rows] = np.arange(rows * n_envs).reshape(rows, n_envs)
        self._sequences = index.reshape(-1, length, n_envs).transpose(0, 2, 1).reshape(-1, length)
        self._per_batch = len(self._sequences) if batch_size == rows * n_envs else batch_size // length

    def segment(self, step: int) -> Segment:
        return Segment(self._settings.n_steps)

    def add(self, rollout: Rollout, step: int, score: Score) -> Iterator[int]:
        self.reward_scale.observe(rollout)
        self._rollout = rollout
        if real_steps := int(np.count_nonzero(rollout.real)):
            # Schedules are read at the rollout's start, or a decaying rate would waste the last rollout.
            yield step - real_steps

    def draw(self) -> Trajectory:
        rollout, real = self._rollout, self._rollout.real
        # A masked loss is not enough: junk in an unused row can overflow, and 0 times infinity is NaN.
        unused = np.zeros((len(real) + 1, real.shape[1]), bool)
        unused[1:] = real & rollout.terminated
        unused[:-1] &= ~real
        unused[-1] = False
        discount = np.float32(self._settings.gamma) * ~rollout.terminated
        return Trajectory(
            observation={name: _zeroed(rows, unused) for name, rows in rollout.observation.items()},
            choice=_zeroed(rollout.extras[CHOICE], ~real),
            reward=self.reward_scale.units.for_learner(rollout.reward, discount),
            discount=discount,
            real=real,
            state=rollout.extras[STATE][0] if STATE in rollout.extras else (),
            picks=self._shuffled(),
            cost=rollout.extras.get(COST, ()),
        )

    def _shuffled(self) -> Picks:
        count, length = self._sequences.shape
        index = np.full((self._epochs, math.ceil(count / self._per_batch) * self._per_batch, length), -1, np.int32)
        for epoch in index:
            epoch[:count] = (
                self._sequences if count == self._per_batch else self._sequences[self._random.permutation(count)]
            )
        index = index.reshape(-1, self._per_batch, length).transpose(0, 2, 1)
        return Picks(np.maximum(index, 0), index >= 0)

    def feed_back(self, errors: np.ndarray) -> None:
        """A rollout is used once, so it keeps no priorities."""

    def summaries(self) -> dict[str, float]:
        return {}

    def state(self) -> RolloutState:
        return {"random": self._random.bit_generator.state}

    def restore(self, state: RolloutState) -> None:
        self._random.bit_generator.state = state["random"]

    @staticmethod
    def needs(settings: RolloutSettings, sizes: RowSizes) -> Iterator[Need]:
        rows = settings.n_steps * settings.all_envs
        # The whole rollout passes forward at once, for its values.
        row = (sizes.observation + sizes.rest) * COPIES_OF_A_BLOCK + 4 * sizes.columns
        yield Need(f"A rollout of n_steps={settings.n_steps} from n_envs={settings.n_envs}", rows * row)
        yield sizes.batch(settings.batch_size, min(settings.batch_size or rows, rows))


def _zeroed(rows: np.ndarray, where: np.ndarray) -> np.ndarray:
    cleaned = rows.copy()
    cleaned[where] = 0
    return cleaned
