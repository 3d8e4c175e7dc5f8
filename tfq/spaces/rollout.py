"""The layout of experience: time-major rows, with a row for each episode's final observation."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

CHOICE = "choice"
"""Among the extras: the action as a network has it, which is an index from 0, or a number between -1 and 1."""
TD_ERROR = "td_error"
"""Among the extras: the errors that a remote actor has computed."""
COST = "step cost"
"""Among the extras, under a budget. A learner gets it beside the observation's arrays, whose names have no space."""
WINDOW_STATE, WINDOW_FIRST, WINDOW_PICKS = "window state", "window first", "window picks"
"""In the same way, where an observation is a window of `[T * B]` rows: the recurrent state before it, the `[T, B]`
flags of episodes' starts, and the rows that the batch is about."""


@dataclass
class Rollout:
    """T rows from B environments.

    Row t holds an observation and the step taken from it. The row after an episode's last step holds its final
    observation, and is not `real`: the environment resets there, and the row's action and reward mean nothing.
    So `observation[t + 1]` is the true successor of every real row.
    """

    observation: dict[str, np.ndarray]  # [T + 1, B, ...], by input name
    action: np.ndarray  # [T, B, ...]
    reward: np.ndarray  # [T, B]
    terminated: np.ndarray  # [T, B]
    truncated: np.ndarray  # [T, B]
    real: np.ndarray  # [T, B]
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # [T, B, ...], the policy's other outputs
    info: dict[str, np.ndarray] = field(default_factory=dict)  # [T + 1, B], NaN where the environment gave none
    summaries: dict[str, float] = field(default_factory=dict)  # what transforms want shown in TensorBoard
    # Its stretch of unbroken play, and its number in that. From this, a buffer sees whether it follows the last one.
    position: tuple[int, int] | None = field(default=None, repr=False, compare=False)


class Episode(NamedTuple):
    """A finished episode, with its raw return."""

    total_reward: float
    length: int
    end_step: int
    info: dict[str, float]


class Turn(NamedTuple):
    """Whose decision is due, where a team plays one agent after another."""

    seat: int  # the agent's place among `possible_agents`
    is_first: bool  # since it has joined
    opens_step: bool  # the environment has moved since the last decision
