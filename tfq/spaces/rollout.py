"""The layout of experience: time-major rows, with a row for each episode's final observation."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

CHOICE = "choice"
"""Among the extras: the action as a network has it, which is an index from 0, or a number between -1 and 1."""
TD_ERROR = "td_error"
"""Among the extras: the errors that a remote actor has computed."""
COST = "cost"
"""Among the extras, and as a column of a storage: each step's cost, under a cost limit."""
WINDOW_STATE, WINDOW_FIRST, WINDOW_PICKS = "window state", "window first", "window picks"
"""Beside the inputs, whose names have no space, where an observation is a window of `[T * B]` rows: the recurrent
state before it, the `[T, B]` flags of episodes' starts, and the rows that the batch is about."""


@dataclass
class Rollout:
    """Holds T rows from B environments.

    Row t holds an observation and the step taken from it. The row after an episode's last step holds its final
    observation, and is not `real`: the environment resets there, and the row's action and reward mean nothing.
    So `observation[t + 1]` is the true successor of every real row.

    Attributes:
        observation: The arrays of the observations by name, each `[T + 1, B, ...]`.
        action: The actions, `[T, B, ...]`.
        reward: The rewards, `[T, B]`.
        terminated: Whether the step ended its episode for good, `[T, B]`.
        truncated: Whether the episode was cut off after the step, `[T, B]`.
        real: Whether the row is a step, and not a final observation, `[T, B]`.
        extras: What else the policy returned, by name, each `[T, B, ...]`.
        info: The numbers of `info_keys` by name, each `[T + 1, B]`, with NaN where the environment gave none.
        summaries: Numbers for TensorBoard, which a transform may add.
    """

    observation: dict[str, np.ndarray]
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    real: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    info: dict[str, np.ndarray] = field(default_factory=dict)
    summaries: dict[str, float] = field(default_factory=dict)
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
