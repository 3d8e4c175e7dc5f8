"""The one training loop: collect a segment, remember it, learn from a block, hand the priorities back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq.agents import make_agent
from tfq.agents.actor import Actor
from tfq.agents.replay_memory import ReplayMemory
from tfq.agents.rollout_memory import RolloutMemory
from tfq.backend import tf
from tfq.config.settings import OnPolicySettings, ReplaySettings, Settings
from tfq.envs.collector import Collector
from tfq.envs.observations import Observation
from tfq.envs.rollout import Episode, Rollout
from tfq.envs.transforms import LIVES, Transform, clip_rewards, end_at_life_loss
from tfq.envs.vector import Envs
from tfq.errors import RunError
from tfq.learner import Learned, Learner

# A slow environment must not hold up the logs, the progress bar or a signal until its rollout is full.
_SECONDS_BETWEEN_ROUNDS = 0.25


class Round(NamedTuple):
    episodes: list[Episode]
    rollout: Rollout | None  # None while a segment is still being collected
    learned: Learned | None


class Loop:
    def __init__(self, settings: Settings, envs: Envs, transforms: Sequence[Transform] = ()) -> None:
        self.agent = make_agent(settings, envs.spec)
        self.policy = self.agent.policy
        self.actor = Actor(self.policy, self.agent.explorer(), settings)
        self.memory = _make_memory(settings, self.agent)
        self.learner = Learner(self.agent, self.memory.draw)
        info_keys = settings.info_keys
        if settings.clip_rewards:
            transforms = [clip_rewards, *transforms]
        if settings.terminal_on_life_loss:
            transforms, info_keys = [end_at_life_loss, *transforms], [*info_keys, LIVES]
        self.collector = Collector(envs, self.actor, transforms=transforms, info_keys=info_keys, seed=settings.seed)

    @property
    def step(self) -> int:
        return self.collector.step

    @property
    def is_between_segments(self) -> bool:
        return not self.collector._rows

    def playing_observation(self) -> Observation | None:
        """What an environment shows right now, unless all of them have just ended."""
        playing = self.collector._playing()
        return {name: rows[playing[0]] for name, rows in self.collector._observation.items()} if playing else None

    def __iter__(self) -> Iterator[Round]:
        """Never ends. The state can be saved between any two rounds."""
        while True:
            rollout = self.collector._advance(**self.memory.segment(self.step), seconds=_SECONDS_BETWEEN_ROUNDS)
            learned = self._learn_from(rollout) if rollout else None
            yield Round(self.collector.pop_episodes(), rollout, learned)

    def _learn_from(self, rollout: Rollout) -> Learned | None:
        # The learner should see observations as the actor did, so the statistics move afterwards.
        # Only the first segment goes ahead, since there are no statistics yet.
        normalizer, learned = self.policy.normalizer, None
        if was_blank := normalizer.is_blank:
            normalizer.observe(rollout)
        if self.memory.add(rollout, self.step):
            learned = self.learner.learn()
            self._require_finite(learned)
            self.memory.feed_back(learned.errors)
        if not was_blank:
            normalizer.observe(rollout)
        return learned

    def _require_finite(self, learned: Learned) -> None:
        if np.isfinite(learned.metrics).all() and np.isfinite(self.policy.weights).all():
            return
        broken = [
            name for name, values in zip(learned.names, learned.metrics.T, strict=True) if not np.isfinite(values).all()
        ]
        raise RunError(
            f"Training diverged at step {self.step}: NaN or infinity in {', '.join(broken) or 'the weights'}. "
            "Try a lower learning_rate, or normalize=true."
        )

    def snapshot(self) -> dict[str, Any]:
        """What an export needs of the policy as it is now."""
        return {**self.policy.snapshot(), "reward_scale": self.memory.reward_scale.value, "step": self.step}

    def state(self) -> dict[str, Any]:
        return {
            "agent": tf.nest.map_structure(lambda variable: np.asarray(variable.numpy()), self.agent.variables),
            "actor": self.actor.state(),
            "memory": self.memory.state(),
            "reward_scale": self.memory.reward_scale.state(),
            "collector": self.collector._state(),
        }

    def restore(self, state: dict[str, Any], snapshot: dict[str, Any]) -> None:
        tf.nest.map_structure(lambda variable, value: variable.assign(value), self.agent.variables, state["agent"])
        self.policy.load(snapshot)
        self.actor.restore(state["actor"])
        self.memory.restore(state["memory"])
        self.memory.reward_scale.restore(state["reward_scale"])
        self.collector._restore(state["collector"])


def _make_memory(settings: Settings, agent: Any) -> ReplayMemory | RolloutMemory:
    if isinstance(settings, ReplaySettings):
        return ReplayMemory(settings, agent.policy, agent.td_errors)
    assert isinstance(settings, OnPolicySettings)
    return RolloutMemory(settings, agent.policy, epochs=getattr(settings, "n_epochs", 1))
