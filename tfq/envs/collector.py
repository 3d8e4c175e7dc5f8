"""Plays a policy in environments and cuts the experience into rollouts."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from tfq.envs.checked_env import Arrival, Column, Steps, blamed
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
    reward: Column
    terminated: Column
    truncated: Column
    real: np.ndarray


class QueueState(TypedDict):
    rows: dict[str, Any]  # each field of the queued rows, stacked
    lengths: np.ndarray


class CollectorState(TypedDict):
    step: int
    observation: Observation
    info: dict[str, np.ndarray]
    first: np.ndarray
    final: list[int]
    open: OpenEpisodesState
    rows: dict[str, Any]  # each field of the pending rows, stacked
    decisions: NotRequired[np.ndarray]  # of each team, in its open episode
    queue: NotRequired[QueueState]  # of a batch whose copies restart at once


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
        episodes_for_a_seed: int = 1,
    ) -> None:
        self.step = step
        self._envs, self._policy = envs, policy
        self._transforms, self._info_keys = tuple(transforms), tuple(info_keys)
        self._action_shape = (envs.n_envs, *envs.spec.actions.shape)
        self._open = OpenEpisodes(envs.n_envs, seed, info_keys, episodes_for_a_seed)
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
        outputs, (_, reward, terminated, truncated, infos) = self._act_and_step()
        real = ~self._first if resetting else self._everybody
        self._rows.append(PendingRow(observation, info, outputs, reward, terminated, truncated, real))
        self.step += len(real) - len(resetting)
        self._open.record(outputs["action"], reward)
        if resetting:
            self._open.begin(resetting)
        if self._final:
            self._finished += self._open.finish(self._final, self.step, infos)

    def _act_and_step(self) -> tuple[dict[str, np.ndarray], Steps]:
        started = time.perf_counter()
        outputs = self._ask_policy(self._observation, self._first)
        decided = time.perf_counter()
        steps = self._step_envs(outputs["action"])
        self._acting_seconds += decided - started
        self._env_seconds += time.perf_counter() - decided
        return outputs, steps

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
            seeds, self._first = self._new_seeds(), self._nobody.copy()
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

    def _new_seeds(self) -> dict[int, int]:
        if not self._envs.spec.is_batched:
            return {index: self._open.draw_seed(index) for index in self._final}
        # A batch has one seed for all its copies, which it takes only when they all begin together.
        return dict.fromkeys(self._final, self._open.draw_seed(0) if len(self._final) == self._envs.n_envs else 0)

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
        if not lost:
            return
        cause = f"Replaying did not bring {len(lost)} of {self._envs.n_envs} environments back to the saved observation"
        if self._envs.spec.is_batched:
            lost = self._playing()
            cause = (
                "A batched environment resumes exactly only if all its copies began their episodes at one seeded reset"
            )
        # The saved observation becomes a final one, so the learner bootstraps from it, as after any truncation.
        self._final = sorted(self._final + lost)
        log.warning(f"{cause}. Their open episodes are truncated, so this run differs from an uninterrupted one.")

    def _playing(self) -> list[int]:
        return sorted({*range(self._envs.n_envs)}.difference(self._final))

    def _is_back(self, index: int, arrival: Arrival | None) -> bool:
        if arrival is None:
            return False
        observation, total_reward = arrival
        same = all(np.array_equal(observation[name], saved[index]) for name, saved in self._observation.items())
        return same and total_reward == self._open.returns[index]


def _stacked(rows: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _row_of(column: Any, t: int) -> Any:
    return {name: values[t] for name, values in column.items()} if isinstance(column, dict) else column[t]
