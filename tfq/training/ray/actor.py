"""What runs on a Ray worker for `--actors`: a copy of the learner that plays, and scores what it has played."""

import copy
import math
import pickle
from dataclasses import replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from tfq.algorithms.build import make_learner
from tfq.algorithms.common.variables import Variables
from tfq.config.settings import Settings
from tfq.envs.vector.sync import vectorise
from tfq.nn.runtime.backend import use_threads
from tfq.replay.batches import Horizon
from tfq.replay.memory import Segment
from tfq.replay.normalization import MomentsState
from tfq.replay.off_policy import errors_of
from tfq.replay.reward_scale import ValueUnits
from tfq.replay.ring import RingBuffer
from tfq.runs.state import SourceState
from tfq.spaces.rollout import CHOICE, TD_ERROR, Episode, Rollout
from tfq.training.sources import LocalSource
from tfq.training.updater import Scorer
from tfq.utils.seeding import Stream, integer_seed


class Order(TypedDict):
    """A plain dict, since a class from here would load TensorFlow on a worker before its GPUs are hidden."""

    rows: int
    step: int
    weights: np.ndarray
    normalizer: dict[str, MomentsState]
    reward_scale: float
    value_offset: NotRequired[float]
    networks: dict[str, np.ndarray]  # all that a TD error depends on, or nothing if none is wanted


class Reply(NamedTuple):
    rollout: Rollout
    episodes: list[Episode]
    state: SourceState  # from which another worker can go on


def actor_settings(settings: Settings, index: int) -> Settings:
    place = index / (settings.actors - 1) if settings.actors > 1 else 0.0
    own = {"seed": integer_seed(settings.seed, Stream.ACTORS, index), "device": "cpu"}
    return settings.model_copy(update=own | settings.for_actor(place))


class RemoteActor:
    def __init__(self, task: bytes, index: int, state: SourceState | None) -> None:
        use_threads(1)
        settings, recipe, spec = pickle.loads(task)
        self._settings: Any = actor_settings(settings, index)
        envs = vectorise(recipe, settings.n_envs, settings.vec_env)
        learner = make_learner(self._settings, spec)
        self._policy, self._variables, self._score = learner.policy, Variables(learner), Scorer(learner)
        self._source = LocalSource(self._settings, learner.policy, envs)
        if state:
            # Ray's arrays are read-only.
            self._source.restore(copy.deepcopy(state))

    def collect(self, order: Order) -> Reply:
        self._policy.set_weights(order["weights"])
        self._policy.normalizer.restore(order["normalizer"])
        self._source.collector.step = order["step"]
        rollout = self._source.collect(Segment(order["rows"]), math.inf)
        assert rollout
        if order["networks"]:
            self._variables.assign(order["networks"])
            rollout.extras[TD_ERROR] = self._td_errors(
                rollout, ValueUnits(order["reward_scale"], order.get("value_offset", 0.0))
            )
        return Reply(rollout, self._source.pop_episodes(), self._source.state())

    def _td_errors(self, rollout: Rollout, units: ValueUnits) -> np.ndarray:
        settings, errors = self._settings, np.zeros(rollout.real.shape, np.float32)
        buffer = RingBuffer(errors.size, rollout.real.shape[1])
        slots = buffer.add(replace(rollout, action=rollout.extras[CHOICE]))
        if len(slots):
            horizon = Horizon(settings.gamma, settings.n_steps)
            errors[rollout.real] = errors_of(buffer, slots, errors.size, horizon, units, self._score)
        return errors
