"""Asking an environment about goals that it was not given, by Gymnasium-Robotics' convention."""

from typing import Any

import numpy as np

from tfq.core.errors import RunError, UnfitEnvironment
from tfq.core.spec import EnvSpec
from tfq.envs.player import Player

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def require_goals(spec: EnvSpec) -> None:
    leaves = {leaf.name: leaf for leaf in spec.observations.seen if leaf.path == (leaf.name,)}
    if spec.agents:
        raise UnfitEnvironment("her cannot be combined with a team.")
    if not leaves.keys() >= {ACHIEVED, DESIRED}:
        raise UnfitEnvironment(f"her needs a Dict observation with one array each for {ACHIEVED} and {DESIRED}.")
    forms = [(leaves[name].kind, leaves[name].frame_shape, leaves[name].dtype) for name in (ACHIEVED, DESIRED)]
    if forms[0] != forms[1]:
        raise UnfitEnvironment(f"her needs {ACHIEVED} and {DESIRED} in one form. They are {forms[0]} and {forms[1]}.")


class Goals:
    """Each call takes many rows."""

    def __init__(self, player: Player) -> None:
        if not player.env.has_wrapper_attr("compute_reward"):
            raise UnfitEnvironment(f"her needs the environment's method compute_reward({ACHIEVED}, {DESIRED}, info).")
        self._player, self.can_terminate = player, player.env.has_wrapper_attr("compute_terminated")

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._ask("compute_reward", achieved, desired).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._ask("compute_terminated", achieved, desired).astype(bool)

    def _ask(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        rows = len(achieved)
        try:
            answer = self._call(method, achieved, desired)
        except Exception as error:
            error.add_note(f"For her, {method} gets goals with {rows:,} rows, and an empty info for each.")
            raise
        # Gymnasium-Robotics' own tasks answer with one False for all.
        if method == "compute_terminated" and np.ndim(answer) == 0 and not answer and not self._ever_ends(desired):
            return np.zeros(rows, bool)
        if (answers := np.asarray(answer)).size != rows or not np.isfinite(answers).all():
            raise RunError(
                f"For her, {method} must give one finite value for each row. For {rows:,} rows, it gave "
                f"{answer!r:.80}. Reduce along the last axis only, as in np.linalg.norm(x, axis=-1)."
            )
        return answers.reshape(rows)

    def _ever_ends(self, goals: np.ndarray) -> bool:
        """A lone False may also come from a reduction over all rows. That one changes where each goal is reached."""
        return bool(np.any(self._call("compute_terminated", goals, goals)))

    def _call(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> Any:
        with self._player.surroundings:
            return self._player.env.get_wrapper_attr(method)(achieved, desired, np.full(len(achieved), {}))
