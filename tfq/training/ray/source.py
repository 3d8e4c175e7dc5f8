"""Experience from actors on a Ray cluster.

Every actor gets the same orders, and their segments are joined side by side, as if one collector had all their
environments. An order holds the weights, so what an actor plays never depends on how fast it or the learner is.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.envs.checked_env import blamed
from tfq.envs.factory import EnvRecipe
from tfq.envs.multi_agent import one_deciding
from tfq.envs.vector.sync import Envs
from tfq.replay.memory import Segment
from tfq.runs.state import SourceState
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import Episode, Rollout
from tfq.training.loop import Loop
from tfq.training.ray.actor import Order, Reply, actor_settings
from tfq.training.ray.cluster import Cluster
from tfq.training.ray.host import ActorHost
from tfq.utils.errors import RunError

log = logging.getLogger(__name__)

_MOST_DEATHS_IN_A_ROW = 3
_SECONDS_UNTIL_HINT = 120


@dataclass
class _Pending:
    order: Order
    replies: list[Any]


class RaySource:
    is_between_segments = True

    def __init__(self, settings: Settings, loop: Loop, recipe: EnvRecipe, envs: Envs, cluster: Cluster) -> None:
        self._settings, self._policy, self._variables = (
            settings.by_seat(envs.spec.agents),
            loop.policy,
            loop.updater.variables,
        )
        self._reward_scale, self._cluster, self._ray = loop.memory.reward_scale, cluster, cluster.ray
        # As bytes, since a worker can only unpickle it once the user's modules have arrived.
        self._task = cluster.ray.cloudpickle.dumps((settings, recipe, loop.policy.spec))
        explorer = find(settings.algo).explorer
        self._explorers = [explorer(actor_settings(settings, each), envs.spec) for each in range(settings.actors)]
        try:
            first = envs.step(np.zeros((1, *envs.spec.actions.shape)), {0: 0})[0]
        except Exception as error:
            raise blamed(error, "its first reset") from error.__cause__
        envs.close()
        self._observation: Observation = one_deciding({name: rows[0] for name, rows in first.items()})
        self.step, self._waited, self._silent_since = 0, 0.0, time.monotonic()
        self._episodes: list[Episode] = []
        self.pending: deque[_Pending] = deque()
        self._states: list[Any] = [None] * settings.actors
        self._deaths = [0] * settings.actors
        self._workers: list[Any] = []
        if cluster.cpus < settings.actors:
            log.warning(f"{settings.actors} actors share the cluster's {cluster.cpus:g} CPUs.")

    def collect(self, segment: Segment, seconds: float) -> Rollout | None:
        if not self._workers:
            self._workers = [None] * self._settings.actors
            for index in range(self._settings.actors):
                self._hire(index)
        self.send_orders(segment)
        started = time.monotonic()
        segments = self.receive(seconds)
        self._waited += time.monotonic() - started
        return self.join(segments) if segments else None

    def send_orders(self, segment: Segment) -> None:
        while len(self.pending) <= segment.lag:
            order = self._order(segment)
            shared = self._ray.put(order)
            self.pending.append(_Pending(order, [worker.collect.remote(shared) for worker in self._workers]))

    def _order(self, segment: Segment) -> Order:
        assert segment.rows
        return {
            "rows": segment.rows,
            "step": self.step + len(self.pending) * segment.rows * self._settings.all_envs,
            "weights": self._policy.weights.copy(),
            "normalizer": self._policy.normalizer.state(),
            "reward_scale": self._reward_scale.value,
            "value_offset": self._reward_scale.units.offset,
            "networks": self._variables.values(optimizers=False) if segment.is_scored else {},
        }

    def _hire(self, index: int) -> None:
        """Starts an actor where its last received segment ended, and repeats the orders since then."""
        cpus = min(1.0, int(100 * self._cluster.cpus / self._settings.actors) / 100)
        worker = self._workers[index] = (
            self._ray.remote(ActorHost)
            .options(num_cpus=cpus)
            .remote(self._cluster.code, self._task, index, self._states[index])
        )
        for pending in self.pending:
            pending.replies[index] = worker.collect.remote(pending.order)

    def receive(self, seconds: float) -> list[Reply] | None:
        replies, errors = self.pending[0].replies, self._ray.exceptions
        ready, waiting = self._ray.wait(replies, num_returns=len(replies), timeout=seconds)
        segments = []
        for index, reply in enumerate(replies):
            try:
                segments += [self._ray.get(reply)] if reply in ready else []
            except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
                self._replace(index, error)
        for failure in segments:
            if isinstance(failure, Exception):
                raise failure
        if waiting and not self.step and time.monotonic() - self._silent_since > _SECONDS_UNTIL_HINT:
            self._silent_since = time.monotonic()
            log.warning(f"{len(waiting)} actors have sent nothing yet. `ray status` shows whether CPUs are free.")
        return segments if len(segments) == len(replies) else None

    def _replace(self, index: int, error: Exception) -> None:
        self._deaths[index] += 1
        if self._deaths[index] == _MOST_DEATHS_IN_A_ROW:
            raise RunError(f"Actor {index} died {self._deaths[index]} times in a row at step {self.step:,}: {error}")
        log.warning(f"Actor {index} died at step {self.step:,}. A new one takes its place.")
        self._ray.kill(self._workers[index])
        self._hire(index)

    def join(self, segments: list[Reply]) -> Rollout:
        self.pending.popleft()
        self._states, self._deaths = [segment.state for segment in segments], [0] * len(segments)
        columns = (each.name for each in fields(Rollout) if each.name not in ("summaries", "position"))
        rollout = Rollout(
            **{name: _side_by_side([getattr(each.rollout, name) for each in segments]) for name in columns}
        )
        self.step += int(np.count_nonzero(rollout.real))
        self._episodes += [episode._replace(end_step=self.step) for each in segments for episode in each.episodes]
        for row, env in np.argwhere(rollout.real)[-1:]:
            self._observation = {name: rows[row, env].copy() for name, rows in rollout.observation.items()}
        return rollout

    def pop_episodes(self) -> list[Episode]:
        episodes, self._episodes = self._episodes, []
        return episodes

    def playing_observation(self) -> Observation:
        return self._observation

    def pop_seconds(self) -> dict[str, float]:
        waited, self._waited = self._waited, 0.0
        return {"waiting": waited}

    def summaries(self) -> dict[str, float]:
        each = [explorer.summaries(self.step) for explorer in self._explorers]
        return {tag: float(np.mean([scalars[tag] for scalars in each])) for tag in each[0]}

    def state(self) -> SourceState:
        named, by_path = self._policy.network.named, self._variables.named
        orders = [
            {**order, "weights": named(order["weights"]), "networks": by_path(order["networks"])}
            for order in (pending.order for pending in self.pending)
        ]
        return {"step": self.step, "actors": self._states, "orders": orders}

    def restore(self, state: SourceState) -> None:
        self.step, self._states = state["step"], state["actors"]
        joined, by_path = self._policy.network.joined, self._variables.joined
        orders = [
            order | {"weights": joined(order["weights"]), "networks": by_path(order["networks"])}
            for order in state["orders"]
        ]
        self.pending = deque(_Pending(order, [None] * len(self._states)) for order in orders)

    def close(self) -> None:
        for worker in filter(None, self._workers):
            self._ray.kill(worker)


def _side_by_side(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _side_by_side([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts, 1)
