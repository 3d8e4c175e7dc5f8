"""Asking an environment about goals that it was not given, by Gymnasium-Robotics' convention."""

from typing import Any

import numpy as np

from tfq.envs.checked_env import CheckedEnv
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UnfitEnvironment

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_MOST_PROBED = 1024


def require_goals(spec: EnvSpec) -> None:
    leaves = {leaf.name: leaf for leaf in spec.observations.seen if leaf.path == (leaf.name,)}
    if not leaves.keys() >= {ACHIEVED, DESIRED}:
        raise UnfitEnvironment(f"her needs a Dict observation with one array each for {ACHIEVED} and {DESIRED}.")
    forms = [(leaves[name].kind, leaves[name].frame_shape, leaves[name].dtype) for name in (ACHIEVED, DESIRED)]
    if forms[0] != forms[1]:
        raise UnfitEnvironment(f"her needs {ACHIEVED} and {DESIRED} in one form. They are {forms[0]} and {forms[1]}.")


class Goals:
    """Each call takes many rows. A method of the environment that takes only one is called for each."""

    def __init__(self, checked: CheckedEnv) -> None:
        if not checked.env.has_wrapper_attr("compute_reward"):
            raise UnfitEnvironment(f"her needs the environment's method compute_reward({ACHIEVED}, {DESIRED}, info).")
        self._checked = checked
        self._takes_many: dict[str, bool] = {}

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._ask("compute_reward", achieved, desired).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._ask("compute_terminated", achieved, desired).astype(bool)

    def can_terminate(self, goals: np.ndarray) -> bool:
        """Whether `compute_terminated` has anything to say about goals like these."""
        if not self._checked.env.has_wrapper_attr("compute_terminated"):
            return False
        # Gymnasium-Robotics' continuing tasks answer with one False, which is not worth a call for each row.
        return self._is_batched("compute_terminated", goals) or bool(self.terminations(goals[:1], goals[:1])[0])

    def _is_batched(self, method: str, goals: np.ndarray) -> bool:
        if method not in self._takes_many:
            # More rows than a goal has numbers, so that an answer along another axis cannot pass for one by row.
            probe = goals[np.arange(min(goals[0].size, _MOST_PROBED) + 2) % len(goals)]
            try:
                answer = self._call(method, probe, probe, np.full(len(probe), {}))
                self._takes_many[method] = np.size(answer) == len(probe)
            # Code for one row fails on many in all sorts of ways. A true fault shows again on a single row.
            except Exception:
                self._takes_many[method] = False
        return self._takes_many[method]

    def _ask(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if not (rows := len(achieved)):
            return np.zeros(0)
        try:
            if self._is_batched(method, desired):
                answer = self._call(method, achieved, desired, np.full(rows, {}))
            else:
                with self._checked.surroundings:
                    compute = self._checked.env.get_wrapper_attr(method)
                    answer = [compute(*pair, {}) for pair in zip(achieved, desired, strict=True)]
        except Exception as error:
            error.add_note(
                f"For her, {method} gets many goals at once, or else one at a time, and an empty info for each. "
                "Read that with info.get(key, 0): what it adds to a step's reward is kept."
            )
            raise
        if (answers := np.asarray(answer)).size != rows or not np.isfinite(answers).all():
            raise RunError(
                f"For her, {method} must give one finite value for each row. For {rows:,} rows, it gave "
                f"{answer!r:.80}. Reduce along the last axis, as in np.linalg.norm(x, axis=-1)."
            )
        return answers.reshape(rows)

    def _call(self, method: str, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> Any:
        with self._checked.surroundings:
            return self._checked.env.get_wrapper_attr(method)(achieved, desired, infos)
