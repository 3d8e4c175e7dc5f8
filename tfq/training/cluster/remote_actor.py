"""What runs on a Ray worker for `--actors`: a copy of the agent that plays, and scores what it has played."""

import copy
import math
import pickle
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfq.algorithms.registry import make_agent
from tfq.config.settings import ContinuousSettings, DQNSettings, ReplaySettings, Settings
from tfq.core.rollout import Episode, Rollout
from tfq.core.seeding import Stream, integer_seed
from tfq.data.buffer import ReplayBuffer
from tfq.envs.vector import vectorise
from tfq.nn.backend import use_threads
from tfq.training.actor import CHOICE
from tfq.training.priorities import TD_ERROR, Scorer
from tfq.training.source import LocalExperience


class Segment(NamedTuple):
    rollout: Rollout
    episodes: list[Episode]
    state: dict[str, Any]  # from which another worker can go on


def actor_settings(settings: Settings, index: int) -> Settings:
    """Each actor has its own seed, and its own place on a ladder from bold to careful (Horgan et al. 2018)."""
    place = index / (settings.actors - 1) if settings.actors > 1 else 0.0
    changes: dict[str, Any] = {"seed": integer_seed(settings.seed, Stream.ACTORS, index), "device": "cpu"}
    if isinstance(settings, DQNSettings):
        epsilon = settings.actor_epsilon ** (1 + 7 * place)
        changes |= {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}
    if isinstance(settings, ContinuousSettings) and settings.actors > 1:
        factor, final = 2 ** (1 - 2 * place), settings.noise_std_final
        changes |= {"noise_std": factor * settings.noise_std, "noise_std_final": final and factor * final}
    return settings.model_copy(update=changes)


def networks_of(variables: dict[str, Any]) -> list[Any]:
    """An agent's variables without its optimizers', which is all that a TD error depends on."""
    parts = [part for name, part in variables.items() if name != "optimizer"]
    return [each for part in parts for each in (networks_of(part) if isinstance(part, dict) else [part])]


class RemoteActor:
    def __init__(self, settings: Settings, task: bytes, state: dict[str, Any] | None) -> None:
        use_threads(1)
        recipe, spec = pickle.loads(task)
        envs = vectorise(recipe, settings.n_envs, settings.vec_env)
        self._agent: Any = make_agent(settings, spec)
        self._experience, self._settings = LocalExperience(settings, self._agent, envs), settings
        self._scorer: Scorer | None = None
        if state:
            # Ray's arrays are read-only.
            self._experience.restore(copy.deepcopy(state))

    def collect(self, order: dict[str, Any]) -> Segment:
        policy, experience = self._agent.policy, self._experience
        policy.set_weights(order["weights"])
        policy.normalizer.restore(order["normalizer"])
        experience.collector.step = order["step"]
        rollout = experience.advance({"rows": order["rows"]}, math.inf)
        assert rollout
        if order["networks"]:
            for variable, value in zip(networks_of(self._agent.variables), order["networks"], strict=True):
                variable.assign(value)
            rollout.extras[TD_ERROR] = self._td_errors(rollout, order["reward_scale"])
        return Segment(rollout, experience.pop_episodes(), experience.state())

    def _td_errors(self, rollout: Rollout, reward_scale: float) -> np.ndarray:
        settings, errors = self._settings, np.zeros(rollout.real.shape, np.float32)
        assert isinstance(settings, ReplaySettings)
        self._scorer = self._scorer or Scorer(self._agent.td_errors, self._agent.policy, errors.size)
        buffer = ReplayBuffer(errors.size, settings.n_envs, gamma=settings.gamma, n_steps=settings.n_steps)
        slots = buffer.add(replace(rollout, action=rollout.extras[CHOICE]))
        if len(slots):
            errors[rollout.real] = self._scorer(buffer, slots, reward_scale)
        return errors
