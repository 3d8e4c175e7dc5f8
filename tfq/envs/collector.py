"""Plays a policy in environments and cuts the experience into rollouts."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from tfq.envs.checked_env import Arrival, Steps, blamed
from tfq.envs.episodes import OpenEpisodes, OpenEpisodesState
from tfq.envs.infos import info_numbers
from tfq.envs.transforms import Transform, transformed
from tfq.envs.vector.sync import Envs
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import Episode, Rollout
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

Behaviour = Callable[[Observation, np.ndarray, int], dict[str, Any]]

_stretches = itertools.count()


class PendingRow(NamedTuple):
    observation: Observation
    info: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    reward: Sequence[float]
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    real: np.ndarray


class CollectorState(TypedDict):
    step: int
    observation: Observation
    info: dict[str, np.ndarray]
    first: np.ndarray
    final: list[int]
    open: OpenEpisodesState
    rows: dict[str, Any]  # each field of the pending rows, stacked
    decisions: NotRequired[np.ndarray]  # of each team, in its open episode


class RolloutCollector:
    """What training collects with. It can stop within a rollout, and be saved there. Arguments are `Collector`'s."""

    def __init__(
        self,
        envs: Envs,
        policy: Behaviour,
        *,
        transforms: Sequence[Transform] = (),
        info_keys: Sequence[str] = (),
        seed: int = 0,
        step: int = 0,
    ) -> None:
        self.step = step
        self._envs, self._policy = envs, policy
        self._transforms, self._info_keys = tuple(transforms), tuple(info_keys)
        self._action_shape = (envs.n_envs, *envs.spec.actions.shape)
        self._open = OpenEpisodes(envs.n_envs, seed, info_keys)
        self._finished: list[Episode] = []
        self._info: dict[str, np.ndarray] = {}
        self._acting_seconds = self._env_seconds = 0.0
        self._nobody, self._everybody = np.zeros(envs.n_envs, bool), np.ones(envs.n_envs, bool)
        self._nobody.flags.writeable = False
        self.reset()

    @property
    def is_between_rollouts(self) -> bool:
        return not self._rows

    def playing_observation(self) -> Observation | None:
        """Returns the present observation of an environment whose episode is open, if there is one."""
        playing = self._playing()
        return {name: rows[playing[0]] for name, rows in self._observation.items()} if playing else None

    def pop_episodes(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished

    def reset(self) -> None:
        """Drops the open episodes and the policy's state, and starts new episodes. The step count stays."""
        self._rows: list[PendingRow] = []
        self._positions = zip(itertools.repeat(next(_stretches)), itertools.count())
        self._final = list(range(self._envs.n_envs))
        self._open.begin(self._final)
        self._step_envs(np.zeros((self._envs.n_envs, *self._action_shape[1:])))
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def close(self) -> None:
        self._envs.close()

    def advance(
        self, rows: float = math.inf, until_step: float = math.inf, seconds: float = math.inf
    ) -> Rollout | None:
        """Collects up to a number of rows or a step. If time runs out first, the rows wait for the next call."""
        deadline = time.monotonic() + seconds
        while True:
            self._add_row()
            if len(self._rows) >= rows or self.step >= until_step:
                return self._cut()
            if time.monotonic() > deadline:
                return None

    def _add_row(self) -> None:
        observation, info, resetting = self._observation, self._info, self._final
        started = time.perf_counter()
        outputs = self._ask_policy(observation, self._first)
        decided = time.perf_counter()
        _, reward, terminated, truncated, infos = self._step_envs(outputs["action"])
        self._acting_seconds += decided - started
        self._env_seconds += time.perf_counter() - decided
        real = ~self._first if resetting else self._everybody
        self._rows.append(PendingRow(observation, info, outputs, reward, terminated, truncated, real))
        self.step += len(real) - len(resetting)
        self._open.record(outputs["action"], reward)
        if resetting:
            self._open.begin(resetting)
        if self._final:
            self._finished += self._open.finish(self._final, self.step, infos)

    def _latest(self) -> tuple[Observation, dict[str, np.ndarray]]:
        """The observation and the info of the next row."""
        return self._observation, self._info

    def _ask_policy(self, observation: Observation, first: np.ndarray) -> dict[str, np.ndarray]:
        returned = self._policy(observation, first, self.step)
        if not isinstance(returned, dict) or "action" not in returned:
            got = f"the keys {list(returned)}" if isinstance(returned, dict) else type(returned).__name__
            raise UsageError(f"The policy must return a dict with an 'action'. It returned {got}.")
        outputs = {name: np.array(value) for name, value in returned.items()}
        if outputs["action"].shape != self._action_shape:
            raise UsageError(f"The policy's 'action' has shape {outputs['action'].shape}, not {self._action_shape}.")
        return outputs

    def _step_envs(self, action: np.ndarray) -> Steps:
        seeds, self._first = {}, self._nobody
        if self._final:
            seeds, self._first = {index: self._open.draw_seed(index) for index in self._final}, self._nobody.copy()
            self._first[self._final] = True
        try:
            steps = observation, _, terminated, truncated, infos = self._envs.step(action, seeds)
            self._envs.spec.observations.require_finite(observation)
        except Exception as error:
            raise blamed(error, f"step {self.step + 1}") from error.__cause__
        self._observation = observation
        if self._info_keys:
            self._info = {key: info_numbers(infos, key) for key in self._info_keys}
        # The environments whose observation is now a final one.
        self._final = []
        if True in terminated or True in truncated:
            self._final = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        return steps

    def _cut(self) -> Rollout:
        observations, infos, outputs, *columns = zip(*self._rows, strict=True)
        self._rows, (last_observation, last_info) = [], self._latest()
        extras = _stacked(outputs)
        reward, terminated, truncated, real = map(np.array, columns)
        rollout = Rollout(
            observation=_stacked((*observations, last_observation)),
            action=extras.pop("action"),
            reward=reward.astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            real=real,
            extras=extras,
            info=_stacked((*infos, last_info)),
        )
        rollout = transformed(rollout, self._transforms)
        rollout.position = next(self._positions)
        return rollout

    def pop_seconds(self) -> dict[str, float]:
        seconds = {"environment": self._env_seconds, "acting": self._acting_seconds}
        self._acting_seconds = self._env_seconds = 0.0
        return seconds

    def state(self) -> CollectorState:
        columns = zip(PendingRow._fields, zip(*self._rows, strict=True), strict=False)
        return {
            "step": self.step,
            "observation": self._observation,
            "info": self._info,
            "first": self._first,
            "final": self._final,
            "open": self._open.state(),
            "rows": {name: _stacked(rows) if isinstance(rows[0], dict) else np.array(rows) for name, rows in columns},
        }

    def restore(self, state: CollectorState) -> None:
        self.step, self._observation, self._info = state["step"], state["observation"], state["info"]
        self._first, self._final = state["first"], state["final"]
        self._open.restore(state["open"])
        columns = state["rows"]
        self._rows = [
            PendingRow(**{name: _row_of(column, t) for name, column in columns.items()})
            for t in range(len(columns.get("real", ())))
        ]
        self.replay()

    def replay(self) -> None:
        """Brings the environments back to where their open episodes stand."""
        arrivals = self._envs.replay(self._open.replayable(self._playing()))
        lost = [index for index in self._playing() if not self._is_back(index, arrivals.get(index))]
        if lost:
            # The saved observation becomes a final one, so the learner bootstraps from it, as after any truncation.
            self._final = sorted(self._final + lost)
            log.warning(
                f"Replaying did not bring {len(lost)} of {self._envs.n_envs} environments back to the saved "
                "observation. Their open episodes are truncated, so this run differs from an uninterrupted one."
            )

    def _playing(self) -> list[int]:
        return sorted({*range(self._envs.n_envs)}.difference(self._final))

    def _is_back(self, index: int, arrival: Arrival | None) -> bool:
        if arrival is None:
            return False
        observation, total_reward = arrival
        same = all(np.array_equal(observation[name], saved[index]) for name, saved in self._observation.items())
        return same and total_reward == self._open.returns[index]


class Collector:
    """Collects rollouts that continue from one call to the next.

    `policy(observation, first, step)` gets a dict of `[B, ...]` arrays, a `[B]` flag that marks the first observation
    of an episode, and the number of steps so far. It returns a dict with `"action"`, and any other arrays that the
    rollout should keep. If the policy has a `reset` method, `Collector.reset` calls it.

    Args:
        envs: The environments, from `make_envs`.
        policy: The function that chooses the actions.
        transforms: Functions that change each rollout before it is returned.
        info_keys: The numbers from `info` to keep in each rollout.
        seed: The seed from which each episode gets its own.
        step: The count of steps to start from.
    """

    def __init__(
        self,
        envs: Envs,
        policy: Behaviour,
        *,
        transforms: Sequence[Transform] = (),
        info_keys: Sequence[str] = (),
        seed: int = 0,
        step: int = 0,
    ) -> None:
        self._collector = RolloutCollector(
            envs, policy, transforms=transforms, info_keys=info_keys, seed=seed, step=step
        )

    @property
    def step(self) -> int:
        """The number of steps so far."""
        return self._collector.step

    @step.setter
    def step(self, step: int) -> None:
        self._collector.step = step

    def collect(self, rows: int) -> Rollout:
        """Returns the next `rows` rows from every environment."""
        if rows < 1:
            raise UsageError(f"A rollout needs at least one row, not {rows}.")
        rollout = self._collector.advance(rows=rows)
        assert rollout is not None
        return rollout

    def pop_episodes(self) -> list[Episode]:
        """Returns the episodes that have finished since the last call."""
        return self._collector.pop_episodes()

    def reset(self) -> None:
        """Drops the open episodes and the policy's state, and starts new episodes. The step count stays."""
        self._collector.reset()

    def close(self) -> None:
        """Closes the environments."""
        self._collector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _stacked(rows: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _row_of(column: Any, t: int) -> Any:
    return {name: values[t] for name, values in column.items()} if isinstance(column, dict) else column[t]
