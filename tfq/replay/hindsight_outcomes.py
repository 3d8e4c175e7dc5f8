"""What a step would have paid under another goal, and whether it would have ended its episode."""

from typing import NamedTuple, TypedDict

import numpy as np

from tfq.envs.goals import Goals
from tfq.utils.limits import LARGEST_FLOAT32

# Of the variance of what `step` adds. Where the goal's reward explains this much, `step` has rescaled that reward.
_EXPLAINED_BY_A_FACTOR = 0.8
_ROUNDING = 1e-5


class Steps(NamedTuple):
    """Some steps, with the goals and the outcomes that they were played with."""

    achieved: np.ndarray
    desired: np.ndarray
    next_desired: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    @property
    def keeps_goal(self) -> np.ndarray:
        return np.asarray((self.desired == self.next_desired).all(tuple(range(1, self.desired.ndim))))


class Evidence(TypedDict):
    """What the played steps show of `step`. A shortfall is how much less a goal pays than it does when it is met."""

    products: np.ndarray  # the sums of the pairwise products of 1, the goal's reward, and what `step` added to it
    least_shortfall_ending: float
    least_shortfall_going_on: float


class GoalOutcomes:
    def __init__(self, goals: Goals, follows_step: bool, clips_rewards: bool) -> None:
        self._goals = goals
        self._follows_step = follows_step
        self._clips = clips_rewards
        self.evidence = Evidence(
            products=np.zeros((3, 3)), least_shortfall_ending=LARGEST_FLOAT32, least_shortfall_going_on=LARGEST_FLOAT32
        )

    def learn_from(self, steps: Steps) -> None:
        """Takes each played step once."""
        steps = Steps._make(each[steps.keeps_goal] for each in steps)
        if not (self._follows_step and len(steps.reward)):
            return
        computed = self._rewards(steps.achieved, steps.desired)
        terms = np.stack([np.ones(len(computed)), computed, _beyond(steps.reward, computed)])
        evidence = self.evidence.copy()
        evidence["products"] = evidence["products"] + terms @ terms.T
        if not self._goals.can_terminate(steps.desired):
            shortfall = self._shortfall(steps.achieved, steps.desired)
            ending, going_on = shortfall[steps.terminated], shortfall[~steps.terminated]
            evidence["least_shortfall_ending"] = float(ending.min(initial=evidence["least_shortfall_ending"]))
            evidence["least_shortfall_going_on"] = float(going_on.min(initial=evidence["least_shortfall_going_on"]))
        self.evidence = evidence

    def rewards(self, steps: Steps, goals: np.ndarray) -> np.ndarray:
        rewards = self._rewards(steps.achieved, goals)
        if not self._follows_step:
            return rewards
        factor = self._factor
        added = _beyond(steps.reward, factor * self._rewards(steps.achieved, steps.desired))
        if (moved := ~steps.keeps_goal).any():
            # An environment may pay for the goal from before the step, or for the one that it shows afterwards.
            other = _beyond(
                steps.reward[moved], factor * self._rewards(steps.achieved[moved], steps.next_desired[moved])
            )
            added[moved] = np.where(np.abs(other) < np.abs(added[moved]), other, added[moved])
        rewards = factor * rewards + added
        return np.sign(rewards) if self._clips else rewards

    def terminations(self, steps: Steps, goals: np.ndarray) -> np.ndarray:
        """An ending that the old goal does not explain, such as a crash, ends the step under any goal."""
        is_inevitable, ended = steps.terminated.copy(), steps.terminated
        is_inevitable[ended] = ~self._ends(steps.achieved[ended], steps.desired[ended])
        return is_inevitable | self._ends(steps.achieved, goals)

    def _ends(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Without `compute_terminated`, a goal ends an episode if the steps that came nearest to theirs all did."""
        if not len(goals):
            return np.zeros(0, bool)
        if self._goals.can_terminate(goals):
            return self._goals.terminations(achieved, goals)
        going_on = self.evidence["least_shortfall_going_on"]
        if self.evidence["least_shortfall_ending"] < going_on:
            return self._shortfall(achieved, goals) < going_on
        return np.zeros(len(goals), bool)

    @property
    def _factor(self) -> float:
        """The factor by which `step` multiplies the goal's reward, as a wrapper may."""
        products = self.evidence["products"]
        means = products[0, 1:] / max(products[0, 0], 1)
        (of_goal, of_both), (_, of_added) = products[1:, 1:] - products[0, 0] * np.outer(means, means)
        both_vary = of_goal > 1e-9 * products[1, 1] and of_added > 1e-9 * products[2, 2]
        if both_vary and of_both**2 > _EXPLAINED_BY_A_FACTOR * of_goal * of_added and of_both > -of_goal:
            return float(1 + of_both / of_goal)
        return 1.0

    def _shortfall(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self._goals.rewards(goals, goals) - self._goals.rewards(achieved, goals)

    def _rewards(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        rewards = self._goals.rewards(achieved, goals)
        return np.sign(rewards) if self._clips else rewards


def _beyond(paid: np.ndarray, computed: np.ndarray) -> np.ndarray:
    """Stored goals are float32, so a reward that is computed from them again differs in its last digits."""
    added = paid - computed
    return np.where(np.abs(added) > _ROUNDING * np.abs(paid), added, 0)
