"""Collecting from teams. A rollout has a column for each seat of each environment, which is real while it acts."""

import time
from typing import Any

import numpy as np

from tfq.envs.collector import CollectorState, PendingRow, RolloutCollector
from tfq.envs.multi_agent import ACTED, ACTS, REWARD, TERMINATED, TRUNCATED, observed
from tfq.spaces.observations import Observation


class MultiAgentCollector(RolloutCollector):
    def reset(self) -> None:
        spec, n_envs = self._envs.spec, self._envs.n_envs
        self._joint_shape = (n_envs, spec.agents, *spec.actions.shape)
        self._action_shape = (n_envs * spec.agents, *spec.actions.shape)
        self._decisions = np.zeros(n_envs, int)
        super().reset()

    def _add_row(self) -> None:
        (observation, info), resetting, acts = self._latest(), self._final, self._observation[ACTS].copy()
        acts[resetting] = False
        started = time.perf_counter()
        outputs = self._ask_policy(observation, ~self._observation[ACTED].ravel())
        action, decided = outputs["action"].reshape(self._joint_shape), time.perf_counter()
        joint, reward, _, _, infos = self._step_envs(action)
        self._acting_seconds += decided - started
        self._env_seconds += time.perf_counter() - decided
        ends: Any = joint[TERMINATED].ravel(), joint[TRUNCATED].ravel()
        self._rows.append(
            PendingRow(
                observation, info, outputs, (joint[REWARD] * acts).ravel().tolist(), ends[0], ends[1], acts.ravel()
            )
        )
        self.step += int(acts.sum())
        self._decisions += acts.sum(1)
        self._decisions[resetting] = 0
        self._open.record(action, reward)
        if resetting:
            self._open.begin(resetting)
        if self._final:
            episodes, decisions = self._open.finish(self._final, self.step, infos), self._decisions[self._final]
            self._finished += [each._replace(length=int(n)) for each, n in zip(episodes, decisions, strict=True)]

    def _latest(self) -> tuple[Observation, dict[str, np.ndarray]]:
        by_column = {name: rows.reshape(-1, *rows.shape[2:]) for name, rows in observed(self._observation).items()}
        return by_column, {key: numbers.repeat(self._envs.spec.agents) for key, numbers in self._info.items()}

    def state(self) -> CollectorState:
        state = super().state()
        state["decisions"] = self._decisions.copy()
        return state

    def restore(self, state: CollectorState) -> None:
        self._decisions = state["decisions"]
        super().restore(state)
