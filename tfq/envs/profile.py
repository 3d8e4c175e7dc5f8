"""What a few played episodes show of a task. Settings are fitted to these traits, and never to its name."""

import math
from dataclasses import dataclass

from tfq.spaces.spec import EnvSpec

_MOST_IN_A_SMALL_TASK = 12
_FEWEST_IN_AN_IMAGE = 1_024
_USUAL_REACH = 100


@dataclass(frozen=True)
class TaskProfile:
    spec: EnvSpec
    horizon: int  # the time limit, or else the longest episode
    episodes_end: bool
    ends_for_good: bool  # the longest episodes all terminate on one step, so the horizon is part of the problem
    ends_early: bool  # some terminate before the horizon
    pays_at_end: bool  # the last reward of an episode that terminates outweighs the others
    needs_memory: bool  # the observation before the last says much about the next one
    action_scale: float  # below 1 if random actions do best in so small a share of their range, beside 0
    can_be_copied: bool
    step_seconds: float

    @property
    def inputs(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in self.spec.observations.leaves)

    @property
    def is_small(self) -> bool:
        """Whether a narrow network that learns fast is enough."""
        return self.inputs <= _MOST_IN_A_SMALL_TASK and self.spec.actions.width <= _MOST_IN_A_SMALL_TASK // 4

    @property
    def has_images(self) -> bool:
        leaves = self.spec.observations.leaves
        return any(len(leaf.frame_shape) > 1 and math.prod(leaf.frame_shape) >= _FEWEST_IN_AN_IMAGE for leaf in leaves)

    def discount(self, highest: float) -> float:
        """The user is scored on the undiscounted return, so a discount only serves to keep values finite and learnable.

        `highest` is what an algorithm can bear in a task that could go on for ever. There, values look past the time
        limit. If they looked much further than an episode lasts, going on would be mispriced against ending early.
        """
        if self.ends_for_good:
            return round(1 - 1 / max(50 * self.horizon, 1_000), 6)
        fewest = min(_USUAL_REACH, 2 * self.horizon) if self.ends_early else _USUAL_REACH
        return round(min(1 - 1 / max(self.horizon, fewest), highest if self.pays_at_end else 0.995), 4)

    def copies(self, steps: int, most: int) -> int:
        """Returns how many copies to play at once, so that each still finishes some tens of episodes."""
        if not self.can_be_copied:
            return 1
        most *= 4 if self.spec.is_batched else 1
        return power_of_two(min(steps / (30 * self.horizon), most / max(self.spec.agents, 1)), 1, most)


def power_of_two(value: float, least: int, most: int) -> int:
    """Returns the nearest one within the bounds."""
    return int(min(max(2 ** round(math.log2(max(value, 1))), least), most))
