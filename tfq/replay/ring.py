"""A row storage that rollouts are written to round and round, and whose steps are drawn at random."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from tfq.datasets.storage import ACTION, REAL, REWARD, TERMINATED, RowStorage
from tfq.replay.samplers import PrioritizedSampler, SamplerState, UniformSampler
from tfq.spaces.rollout import Rollout
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream, generator

_CHUNK_BYTES = 2**24


class RingState(TypedDict):
    written: int
    random: Mapping[str, Any]
    sampler: SamplerState
    observation: dict[str, list[np.ndarray]]
    columns: dict[str, list[np.ndarray]]


class RingBuffer(RowStorage):
    """Keeps about the last `capacity` rows of consecutive rollouts, summed over environments.

    `alpha` above 0 turns on prioritized sampling. `extras` names those of a rollout that become columns too.
    `expected_rows` spares a run that cannot fill the ring its memory. More is added if it turns out to be needed.
    """

    def __init__(
        self,
        capacity: int,
        n_envs: int,
        *,
        alpha: float = 0.0,
        epsilon: float = 0.0,
        frames: Mapping[str, int] | None = None,
        extras: Sequence[str] = (),
        expected_rows: int | None = None,
        seed: int = 0,
    ) -> None:
        frames = dict(frames or {})
        # The newest observation has no step yet, and the oldest frames only complete the stacks of later ones.
        self._spare_rows = max(frames.values(), default=1)
        self._capacity_rows = capacity // n_envs
        size = (self._capacity_rows + self._spare_rows) * n_envs
        super().__init__(
            size, n_envs, observation={}, columns={}, continues=np.zeros(0, bool), frames=frames, dtypes={}
        )
        self._extras = extras
        self._written = 0
        self._next_position: tuple[int, int] | None = None
        self._allocated = min(size, expected_rows or size)
        self.random = generator(seed, Stream.MEMORY)
        self.sampler = PrioritizedSampler(size, alpha, epsilon) if alpha else UniformSampler(size)

    def __len__(self) -> int:
        """The number of steps that can be drawn."""
        return int(np.count_nonzero(self.sampler.ready))

    @property
    def _used(self) -> int:
        return min(self._written + self.n_envs, self.size)

    @property
    def span(self) -> tuple[int, int]:
        """Rows count from the run's start. The newest is the one at the cursor."""
        cursor = self._written // self.n_envs
        return max(0, cursor - self._capacity_rows), cursor

    def successors(self, slots: np.ndarray) -> np.ndarray:
        """Every step of a rollout has a successor, so this need not look."""
        return (slots + self.n_envs) % self.size

    def add(self, rollout: Rollout) -> np.ndarray:
        """Stores a rollout, and returns the slots of its real steps."""
        rows, n_envs = rollout.real.shape
        observation = {
            name: rows[:, :, -1] if name in self.frames else rows for name, rows in rollout.observation.items()
        }
        columns = {
            ACTION: rollout.action,
            REWARD: rollout.reward,
            TERMINATED: rollout.terminated,
            REAL: rollout.real,
            **{name: rollout.extras[name] for name in self._extras},
        }
        if not self.columns:
            self._hold(self._allocate(observation), self._allocate(columns))
        if rollout.position:
            if self._next_position not in (None, rollout.position):
                # The row at the cursor stays, as the final observation of episodes that were broken off.
                self._written += n_envs
            self._next_position = rollout.position[0], rollout.position[1] + 1
        if self._allocated < self.size:
            self._make_room(self._written + (rows + 1) * n_envs)
        kept = min(rows, self._capacity_rows)
        new, spare = kept * n_envs, self._spare_rows * n_envs
        slots = np.arange(self._written + rows * n_envs - new, self._written + rows * n_envs + spare) % self.size
        for name, values in observation.items():
            self._write(self.observation[name], values)
        for name, values in columns.items():
            self._write(self.columns[name], values)
        self._written += rows * n_envs
        # The row at the cursor holds a successor and no step, which ends n-step sums there like a final observation.
        self.columns[REAL][slots[new : new + n_envs]] = False
        ready = np.zeros(len(slots), bool)
        ready[:new] = rollout.real[-kept:].ravel()
        self.sampler.offer(slots, ready)
        return slots[ready]

    def draw(self, count: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns slots, with replacement, and their importance weights. The largest in the buffer is 1."""
        return self.sampler.draw(self.random, count, self._used, beta)

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        if not isinstance(self.sampler, PrioritizedSampler):
            raise UsageError("This buffer is uniform. Make it with alpha above 0 to use priorities.")
        if len(slots):
            self.sampler.update(slots, errors)

    def _hold(self, observation: dict[str, np.ndarray], columns: dict[str, np.ndarray]) -> None:
        self.observation = observation
        self.columns = columns
        # In a rollout, an episode goes on after exactly those rows that have a step.
        self.continues = columns.get(REAL, self.continues)

    def _allocate(self, examples: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: np.zeros((self._allocated, *rows.shape[2:]), rows.dtype) for name, rows in examples.items()}

    def _make_room(self, slots: int) -> None:
        # The last slot stays empty, to stand for the rest of the ring where a stack looks back from row 0.
        if slots < self._allocated:
            return
        self._allocated = min(self.size, 2 * slots)
        self._hold(
            {name: self._joined([ring]) for name, ring in self.observation.items()},
            {name: self._joined([ring]) for name, ring in self.columns.items()},
        )

    def _joined(self, chunks: list[np.ndarray]) -> np.ndarray:
        ring = np.zeros((self._allocated, *chunks[0].shape[1:]), chunks[0].dtype)
        start = 0
        while chunks:
            chunk = chunks.pop(0)
            ring[start : start + len(chunk)] = chunk
            start += len(chunk)
        return ring

    def _write(self, ring: np.ndarray, rows: np.ndarray) -> None:
        values = rows.reshape(-1, *rows.shape[2:])
        start = self._written % self.size
        if start + len(values) <= self.size:
            ring[start : start + len(values)] = values
        else:
            ring[np.arange(start, start + len(values))[-self.size :] % self.size] = values[-self.size :]

    def state(self) -> RingState:
        """Returns views in chunks, so that neither saving nor restoring needs a second copy of the buffer."""

        def chunks(ring: np.ndarray) -> list[np.ndarray]:
            return np.array_split(ring[: self._used], math.ceil(ring[: self._used].nbytes / _CHUNK_BYTES))

        return RingState(
            written=self._written,
            random=self.random.bit_generator.state,
            sampler=self.sampler.state(self._used),
            observation={name: chunks(ring) for name, ring in self.observation.items()},
            columns={name: chunks(ring) for name, ring in self.columns.items()},
        )

    def restore(self, state: RingState) -> None:
        self._written = state["written"]
        self.random.bit_generator.state = state["random"]
        self._allocated = max(self._allocated, min(self.size, self._used + 1))
        self.sampler.restore(state["sampler"])
        self._hold(
            {name: self._joined(chunks) for name, chunks in state["observation"].items()},
            {name: self._joined(chunks) for name, chunks in state["columns"].items()},
        )
