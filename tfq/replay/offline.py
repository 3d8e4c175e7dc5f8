"""A log as a memory: alone, or mixed into the batches of a replay buffer."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

import numpy as np

from tfq.config.groups import LogSettings, ReplaySettings, relabels
from tfq.config.settings import Settings
from tfq.datasets.dataset import Dataset
from tfq.datasets.splits import held_out_rows
from tfq.replay.batches import Batch, Horizon, for_learner, side_by_side
from tfq.replay.hindsight import Hindsight
from tfq.replay.hindsight_outcomes import GoalOutcomes
from tfq.replay.memory import Score, Segment
from tfq.replay.off_policy import ReplayMemory, ReplayState
from tfq.replay.reward_scale import RewardScale
from tfq.replay.transitions import Transitions
from tfq.spaces.rollout import Rollout
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UnfitData
from tfq.utils.seeding import Stream, generator

_STEPS_OF_A_TIMED_RUN = 2**10
_MOST_UPDATES_IN_A_BLOCK = 100
_MOST_BYTES_IN_A_BLOCK = 2**25
_STEPS_TO_SHOW_SKILL, _LARGEST_LOG_WEIGHT = 100, 4


class LogState(TypedDict):
    random: Mapping[str, Any]
    updates: int
    steps: int


class MixedState(ReplayState):
    logged: Mapping[str, Any]  # the state of the generator that draws from the data set


def transitions_of(settings: Settings, log: Dataset, is_used: np.ndarray) -> Transitions:
    return Transitions(
        log,
        np.flatnonzero(is_used),
        Horizon(settings.gamma, getattr(settings, "n_steps", 1)),
        frames=settings.frame_stack,
        clips_rewards=settings.clip_rewards,
        screens_rewards=settings.ignore_outliers and settings.uses_rewards,
        needs_final=relabels(settings),
    )


class LogMemory:
    """Its steps are updates. Each draws uniformly from the episodes that are not held out.

    A step's `weight` says how much its action is worth imitating. It must not reach values, which luck would inflate.
    """

    draws_ahead = True

    def __init__(self, settings: LogSettings, log: Dataset) -> None:
        self._settings = settings
        self._random = generator(settings.seed, Stream.MEMORY)
        is_held_out = held_out_rows(log, settings.held_out_share)
        self.logged = transitions_of(settings, log, log.real & ~is_held_out)
        self.held_out = transitions_of(settings, log, log.real & is_held_out)
        # All rewards are known, so small ones can be enlarged without drowning one that is yet to be found.
        self.reward_scale = RewardScale(settings.normalize_reward, 0.0, 1, least=0.0)
        self.reward_scale.add(self.logged.rewards[self.logged.rows])
        # A timed run has no last step that its blocks would have to divide.
        self._updates = self._block_for(settings.steps if settings.stages is None else _STEPS_OF_A_TIMED_RUN)
        self._weights = _episode_weights(self.logged, getattr(settings, "return_weighting", 0.0))

    def _block_for(self, steps: int) -> int:
        """Returns a divisor of the steps, so that the run ends on its last step."""
        row = 2 * self._settings.frame_stack * sum(rows[0].nbytes for rows in self.logged.log.observation.values())
        most = min(_MOST_UPDATES_IN_A_BLOCK, _MOST_BYTES_IN_A_BLOCK // (row * self._settings.batch_size))
        # A short run would otherwise get fewer evaluations than it asks for.
        return next(size for size in range(max(min(most, steps // 20), 1), 0, -1) if steps % size == 0)

    def segment(self, step: int) -> Segment:
        return Segment(until_step=step + self._updates)

    def add(self, rollout: Rollout, step: int, score: Score) -> Iterator[int]:
        yield step - self._updates

    def draw(self) -> Batch:
        size = self._settings.batch_size
        batch = self.logged.at(self.logged.draw(self._random, self._updates * size))
        batch = batch._replace(weight=self._weights[self.logged.log.episode_of(batch.slot)])
        return for_learner(batch, (self._updates, size), self.reward_scale.units)

    def feed_back(self, errors: np.ndarray) -> None:
        """It keeps no priorities."""

    def summaries(self) -> dict[str, float]:
        return {}

    def state(self) -> LogState:
        return {"random": self._random.bit_generator.state, "updates": self._updates, "steps": self._settings.steps}

    def restore(self, state: LogState) -> None:
        self._random.bit_generator.state = state["random"]
        is_extended = state["steps"] != self._settings.steps and self._settings.stages is None
        self._updates = math.gcd(state["updates"], self._settings.steps) if is_extended else state["updates"]


def _episode_weights(logged: Transitions, strength: float) -> np.ndarray:
    """Weighs episodes by their returns (Hong et al. 2023), with a mean of 1 over the steps that are learned from."""
    log = logged.log
    returns, steps = (
        log.sum_by_episode(logged.rewards),
        np.bincount(log.episode_of(logged.rows), minlength=log.episodes),
    )
    centred = returns - np.average(returns, weights=steps)
    spread = np.sqrt(np.average(np.square(centred), weights=steps)) or np.inf
    # The return of a short episode shows the luck of each action, and would favour gambles.
    strength *= min((steps[steps > 0].mean() - 1) / _STEPS_TO_SHOW_SKILL, 1)
    weights = np.exp((strength * centred / spread).clip(-_LARGEST_LOG_WEIGHT * 10, _LARGEST_LOG_WEIGHT))
    return (weights / np.average(weights, weights=steps)).astype(np.float32)


class MixedMemory(ReplayMemory):
    """Each batch ends on a fixed number of logged samples (Ball et al. 2023)."""

    def __init__(self, settings: ReplaySettings, spec: EnvSpec, log: Dataset) -> None:
        super().__init__(settings, spec)
        self.logged = transitions_of(settings, log, log.real)
        self._random = generator(settings.seed, Stream.LOGS, 1)
        self._logged_hindsight: Hindsight | None = None
        self._replayed -= min(max(round(settings.data_share * self._samples), 1), self._samples - 1)
        self.reward_scale.add(self.logged.rewards[self.logged.rows])

    def relabel_goals(self, outcomes: GoalOutcomes, strategy: str, n_sampled_goal: int) -> None:
        log = self.logged.log
        if lacking := np.count_nonzero(log.terminated & ~log.continues):
            raise UnfitData(
                f"her needs the goal that a terminated step has achieved, and {lacking:,} episodes of {log.name} end "
                "without it. Add a last row to each, with the final observation and no action."
            )
        super().relabel_goals(outcomes, strategy, n_sampled_goal)
        # Both share `outcomes`, since only the log may show what happens when a goal is reached.
        self._logged_hindsight = Hindsight(self.logged.storage, self._random, outcomes, strategy, n_sampled_goal)
        self._logged_hindsight.catch_up()

    def _draw_samples(self, updates: int) -> Batch:
        played = super()._draw_samples(updates)
        count = self._samples - self._replayed
        rows = self.logged.draw(self._random, updates * count)
        # Priorities make the weights of replayed steps small, which must not tip the balance.
        weight = self._weight.reshape(updates, -1).mean(1).repeat(count)
        logged = self._samples_at(self.logged.storage, self._logged_hindsight, rows, weight, updates)
        return side_by_side(played, logged)

    def state(self) -> MixedState:
        return MixedState(**super().state(), logged=self._random.bit_generator.state)

    def restore(self, state: MixedState) -> None:  # type: ignore[override]
        super().restore(state)
        self._random.bit_generator.state = state["logged"]
