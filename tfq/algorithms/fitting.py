"""What the algorithms share in fitting their settings to a task. `tools/suite.py` is the yardstick for these rules."""

from types import MappingProxyType
from typing import NamedTuple

from tfq.config.fields import Values
from tfq.envs.profile import TaskProfile, power_of_two

# What tfq itself spends on a step and on an update of a narrow network, on one core of an ordinary CPU.
STEP_SECONDS, UPDATE_SECONDS = 12e-6, 350e-6
_IMAGE_STEP_SECONDS = 1e-3
NOTHING: Values = MappingProxyType({})


class Fitted(NamedTuple):
    """Settings for a task, in groups. One that the user gives always wins."""

    learning: Values = NOTHING
    # These only make sense together, so if the user gives one of them, the rest keep their plain defaults.
    batches: Values = NOTHING
    # These decide what weights mean, so a run that starts from another keeps that one's.
    network: Values = NOTHING


class Effort(NamedTuple):
    """How long a run is. With `seconds`, `steps` is only a forecast."""

    steps: int
    seconds: float | None = None


def steps_within(seconds: float, task: TaskProfile, update_seconds_for_a_step: float) -> int:
    own = _IMAGE_STEP_SECONDS if task.has_images else STEP_SECONDS + update_seconds_for_a_step
    return max(1, int(seconds / (task.step_seconds + own)))


def replay_batches(task: TaskProfile, effort: Effort, updates: int, most_copies: int, batch_size: int) -> Values:
    """Spreads `updates` over the run, or with a time limit as many as fit into half of it.

    Where steps are cheap, fresh ones teach more than old ones replayed, and do not let noise be learned by heart.
    """
    if effort.seconds:
        updates = int(effort.seconds / 2 / UPDATE_SECONDS)
    n_envs = task.copies(effort.steps, most_copies)
    steps_for_an_update = power_of_two(effort.steps / updates, 1, 16)
    block = max(16 * steps_for_an_update, n_envs)
    return {
        "n_envs": n_envs,
        "train_freq": block // n_envs,
        "gradient_steps": block // steps_for_an_update,
        "batch_size": batch_size,
        "learning_starts": min(max(effort.steps // 100, 200), 5_000),
    }


def replay_steps_within(seconds: float, task: TaskProfile) -> int:
    """Half of the time goes to updates, but there is at most one for each step and at least one for 16."""
    updates = seconds / 2 / UPDATE_SECONDS
    ratio = min(max(updates / steps_within(seconds / 2, task, 0), 1 / 16), 1)
    return steps_within(seconds, task, ratio * UPDATE_SECONDS)
