"""A ring of time-major rows. Successors, n-step returns and frame stacks are built when sampling."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfq.replay.samplers import PrioritizedSampler, UniformSampler
from tfq.spaces.rollout import COST, Rollout
from tfq.utils.errors import UsageError
from tfq.utils.seeding import Stream, generator

_CHUNK_BYTES = 2**24


class Batch(NamedTuple):
    """Transitions. The target for `action` is `reward + discount * value(next_observation)`."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]
    weight: Any
    slot: Any


Outcomes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""The rewards and terminations of the steps in some slots."""


class Returns(NamedTuple):
    reward: np.ndarray
    discount: np.ndarray
    successors: np.ndarray
    cost: dict[str, np.ndarray]  # empty without a budget


class ReplayBuffer:
    """Keeps about the last `capacity` rows of consecutive rollouts, summed over environments.

    `alpha` above 0 turns on prioritized sampling. `stacked` names the observations whose first axis is a stack of
    frames, with the stack's size: each of their frames is kept once.
    """

    def __init__(
        self,
        capacity: int,
        n_envs: int = 1,
        *,
        gamma: float = 0.99,
        n_steps: int = 1,
        alpha: float = 0.0,
        epsilon: float = 1e-6,
        stacked: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> None:
        if min(n_envs, n_steps) < 1 or capacity < n_envs or min(alpha, epsilon) < 0 or not 0 <= gamma <= 1:
            raise UsageError(
                "Needed: capacity >= n_envs >= 1, n_steps >= 1, alpha >= 0, epsilon >= 0, 0 <= gamma <= 1."
            )
        self._n_envs, self._gamma, self._n_steps = n_envs, np.float32(gamma), n_steps
        self._stacked = dict(stacked or {})
        # The newest observation has no step yet, and the oldest frames only complete the stacks of later ones.
        self._spare_rows = max(self._stacked.values(), default=1)
        self._capacity_rows = capacity // n_envs
        # A slot is `row * n_envs + env`, so an environment's next row is `n_envs` slots on.
        self._size = (self._capacity_rows + self._spare_rows) * n_envs
        self._written = 0
        self._next_place: tuple[int, int] | None = None
        # How many slots have memory. A run that cannot fill the ring asks for fewer, and more are added if needed.
        self._allocated = self._size
        self._observation: dict[str, np.ndarray] = {}
        self._columns: dict[str, np.ndarray] = {}
        self._extras: list[str] = []  # the names of those that are kept
        self._random = generator(seed, Stream.MEMORY)
        self._sampler = PrioritizedSampler(self._size, alpha, epsilon) if alpha else UniformSampler(self._size)

    def __len__(self) -> int:
        """The number of steps that can be drawn."""
        return int(np.count_nonzero(self._sampler.ready))

    @property
    def _used(self) -> int:
        return min(self._written + self._n_envs, self._size)

    @property
    def _span(self) -> tuple[int, int]:
        """The oldest row whose step may be drawn, and the one at the cursor. Rows count from the run's start."""
        cursor = self._written // self._n_envs
        return max(0, cursor - self._capacity_rows), cursor

    def _rows_of(self, slots: np.ndarray) -> np.ndarray:
        cursor = self._written // self._n_envs
        return cursor - (cursor - slots // self._n_envs) % (self._size // self._n_envs)

    def _slots_at(self, rows: np.ndarray, beside: np.ndarray | int) -> np.ndarray:
        """In the environments of the slots `beside`."""
        return (rows * self._n_envs + beside % self._n_envs) % self._size

    def add(self, rollout: Rollout) -> np.ndarray:
        """Stores a rollout, and returns the slots of its real steps. One made by hand must follow the previous one."""
        rows, n_envs = rollout.real.shape
        if n_envs != self._n_envs:
            raise UsageError(f"The buffer was made for {self._n_envs} environments, and the rollout has {n_envs}.")
        observation = {
            name: rows[:, :, -1] if name in self._stacked else rows for name, rows in rollout.observation.items()
        }
        columns = {
            "action": rollout.action,
            "reward": rollout.reward,
            "terminated": rollout.terminated,
            "real": rollout.real,
            **{name: rollout.extras[name] for name in self._extras},
        }
        if not self._columns:
            self._observation, self._columns = self._allocate(observation), self._allocate(columns)
        if rollout._place:
            if self._next_place not in (None, rollout._place):
                # The row at the cursor stays, as the final observation of episodes that were broken off.
                self._written += n_envs
            self._next_place = rollout._place[0], rollout._place[1] + 1
        if self._allocated < self._size:
            self._make_room(self._written + (rows + 1) * n_envs)
        kept = min(rows, self._capacity_rows)
        new, spare = kept * n_envs, self._spare_rows * n_envs
        slots = np.arange(self._written + rows * n_envs - new, self._written + rows * n_envs + spare) % self._size
        for name, values in observation.items():
            self._write(self._observation[name], values)
        for name, values in columns.items():
            self._write(self._columns[name], values)
        self._written += rows * n_envs
        # The row at the cursor holds a successor and no step, which ends n-step sums there like a final observation.
        self._columns["real"][slots[new : new + n_envs]] = False
        ready = np.zeros(len(slots), bool)
        ready[:new] = rollout.real[-kept:].ravel()
        self._sampler.offer(slots, ready)
        return slots[ready]

    def _allocate(self, examples: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: np.zeros((self._allocated, *rows.shape[2:]), rows.dtype) for name, rows in examples.items()}

    def _expect(self, rows: int) -> None:
        """Before the first `add`: about how many rows will ever come."""
        self._allocated = min(self._size, rows)

    def _make_room(self, slots: int) -> None:
        # The last slot stays empty, to stand for the rest of the ring in `_history`.
        if slots < self._allocated:
            return
        self._allocated = min(self._size, 2 * slots)
        for rings in (self._observation, self._columns):
            rings.update({name: self._joined([ring]) for name, ring in rings.items()})

    def _joined(self, chunks: list[np.ndarray]) -> np.ndarray:
        ring, start = np.zeros((self._allocated, *chunks[0].shape[1:]), chunks[0].dtype), 0
        while chunks:
            chunk = chunks.pop(0)
            ring[start : start + len(chunk)] = chunk
            start += len(chunk)
        return ring

    def _write(self, ring: np.ndarray, rows: np.ndarray) -> None:
        values = rows.reshape(-1, *rows.shape[2:])
        start = self._written % self._size
        if start + len(values) <= self._size:
            ring[start : start + len(values)] = values
        else:
            ring[np.arange(start, start + len(values))[-self._size :] % self._size] = values[-self._size :]

    def sample(self, count: int, beta: float = 1.0) -> Batch:
        """Draws with replacement. Importance weights are scaled so that the buffer's largest is 1."""
        return self._gather(*self._draw(count, beta))

    def _draw(self, count: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        return self._sampler.draw(self._random, count, self._used, beta)

    def update_priorities(self, slots: ArrayLike, errors: ArrayLike) -> None:
        """Takes the TD errors of sampled steps. Call it before the next `add`, which may reuse their slots."""
        if not isinstance(self._sampler, PrioritizedSampler):
            raise UsageError("This buffer is uniform. Make it with alpha above 0 to use priorities.")
        slots, errors = np.array(slots).ravel(), np.ravel(errors)
        if slots.shape != errors.shape or not 0 <= slots.min(initial=0) <= slots.max(initial=0) < self._size:
            raise UsageError("Give one TD error for each slot of a sampled batch.")
        if len(slots):
            self._sampler.update(slots, errors)

    def _gather(self, slots: np.ndarray, weight: np.ndarray, outcomes: Outcomes | None = None) -> Batch:
        reward, discount, successors, cost = self._returns(slots, outcomes or self._outcomes)
        action = self._columns["action"].take(slots, 0)
        return Batch(self._observe(slots) | cost, action, reward, discount, self._observe(successors), weight, slots)

    def _outcomes(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._columns["reward"].take(slots), self._columns["terminated"].take(slots)

    def _returns(self, slots: np.ndarray, outcomes: Outcomes) -> Returns:
        (reward, terminated), real, costs = outcomes(slots), self._columns["real"], self._columns.get(COST)
        discount, cost = self._gamma * ~terminated, {} if costs is None else {COST: costs.take(slots)}
        successors = (slots + self._n_envs) % self._size
        for _ in range(self._n_steps - 1):
            goes_on = real.take(successors) & (discount > 0)
            later, terminated = outcomes(np.where(goes_on, successors, slots))
            reward += discount * np.where(goes_on, later, 0)
            if costs is not None:
                cost[COST] += discount * np.where(goes_on, costs.take(successors), 0)
            discount = np.where(goes_on, discount * self._gamma * ~terminated, discount)
            successors = (successors + self._n_envs * goes_on) % self._size
        return Returns(reward, discount, successors, cost)

    def _observe(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: ring.take(self._history(slots, self._stacked[name]) if name in self._stacked else slots, 0)
            for name, ring in self._observation.items()
        }

    def _history(self, slots: np.ndarray, frames: int) -> np.ndarray:
        """The slots of each stack, oldest first. It stops at an episode's first frame, which then repeats."""
        history = [slots]
        for _ in range(frames - 1):
            earlier = (history[0] - self._n_envs) % self._size
            history.insert(0, np.where(self._columns["real"].take(earlier, mode="clip"), earlier, history[0]))
        return np.stack(history, 1)

    def _state(self) -> dict[str, Any]:
        """Views in chunks, so that neither saving nor restoring needs a second copy of the buffer."""

        def chunks(ring: np.ndarray) -> list[np.ndarray]:
            return np.array_split(ring[: self._used], math.ceil(ring[: self._used].nbytes / _CHUNK_BYTES))

        return {
            "written": self._written,
            "random": self._random.bit_generator.state,
            "sampler": self._sampler.state(self._used),
            "observation": {name: chunks(ring) for name, ring in self._observation.items()},
            "columns": {name: chunks(ring) for name, ring in self._columns.items()},
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._written, self._random.bit_generator.state = state["written"], state["random"]
        self._allocated = max(self._allocated, min(self._size, self._used + 1))
        self._sampler.restore(state["sampler"])
        self._observation = {name: self._joined(chunks) for name, chunks in state["observation"].items()}
        self._columns = {name: self._joined(chunks) for name, chunks in state["columns"].items()}
