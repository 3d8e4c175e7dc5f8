"""What `tfq.load(..., log=)` gives: a policy that writes each decision down, with what came of it."""

import math
import weakref
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from tfq.core.actions import for_env
from tfq.core.errors import UsageError
from tfq.core.observations import MASK
from tfq.data.logs.decision_writer import DecisionWriter, new_id, records
from tfq.evaluation.behaviour import NOTHING, certain, proposed, require_known_chances, with_epsilon
from tfq.evaluation.loaded_baseline import LoadedBaseline
from tfq.serving.loaded import LoadedPolicy


class LoggingPolicy:
    def __init__(self, policy: LoadedPolicy | LoadedBaseline, folder: Path) -> None:
        try:
            if policy._spec is None:
                raise UsageError("A log needs the spaces, which a rule does not have. Give them to tfq.load as env=.")
            self._writer = DecisionWriter(folder)
        except BaseException:
            policy.close()
            raise
        self._policy, self._spec = policy, policy._spec
        self._version = policy._baseline.name if isinstance(policy, LoadedBaseline) else policy._version
        self._waiting: list[dict[str, Any]] = []
        self._episode, self._step = new_id(), 0
        self.decision_id: str | None = None
        """Of the last `act`, for an outcome that arrives later."""
        # It also runs at the exit, if nobody has closed this.
        self._finish = weakref.finalize(self, _finish, self._writer, self._spec, self._waiting)

    def reset(self) -> None:
        """Call it at the start of each episode."""
        self._write()
        self._policy.reset()
        self._episode, self._step = new_id(), 0

    def act(self, observation: Any, *, action_mask: Any = None, stochastic: bool = False, epsilon: float = 0.0) -> Any:
        """The greedy action, a sampled one, or with probability `epsilon` a random legal one."""
        if not self._finish.alive:
            raise UsageError("This policy has been closed. Load it again.")
        if not 0 <= epsilon <= 1:
            raise UsageError(f"epsilon must be from 0 to 1, not {epsilon}.")
        policy, random = self._policy, self._policy._random
        if isinstance(policy, LoadedPolicy):
            require_known_chances(policy, stochastic, epsilon)
            inputs = policy._stacked(observation, action_mask)
            proposal, policy._stack = proposed(policy, inputs, stochastic, random), inputs
        else:
            proposal = certain(policy._act(observation, action_mask, stochastic))
            inputs = self._spec.observations.flatten(observation, action_mask)
            if policy._baseline.rule is None:
                proposal, epsilon = NOTHING, 1.0
        action, probability = with_epsilon(proposal, self._spec.actions, inputs.get(MASK), epsilon, random)
        self._write()
        self.decision_id, rows = new_id(), {name: value[None] for name, value in inputs.items()}
        taken = np.array(action)[None]
        if isinstance(policy, LoadedPolicy):
            rows |= {
                leaf.name: leaf.categories.array[rows[leaf.name]]
                for leaf in self._spec.observations.leaves
                if leaf.categories
            }
            action, taken = policy._for_caller(action), policy._as_logged(taken)
        else:
            action = for_env(self._spec.actions, action)
        (record,) = records(self._spec, [self.decision_id], self._version, rows, taken, [probability])
        open_ends = {"reward": None, "terminated": False, "truncated": False}
        self._waiting.append(record | {"episode": self._episode, "step": self._step} | open_ends)
        self._step += 1
        return action

    def outcome(self, reward: float, terminated: bool = False, truncated: bool = False) -> None:
        """What followed the last action. After an episode's end, the next `act` begins another."""
        if not self._waiting:
            raise UsageError("outcome belongs to the last act, and there is none that lacks one.")
        if not (isinstance(reward, Real | np.bool_) and math.isfinite(reward)):
            raise UsageError(f"reward must be a finite number, not {reward!r:.80}.")
        self._waiting[0] |= {"reward": float(reward), "terminated": bool(terminated), "truncated": bool(truncated)}
        self.reset() if terminated or truncated else self._write()

    def act_batch(self, observations: Any, **options: Any) -> NoReturn:
        raise UsageError("A policy with log= follows one episode at a time. Use act, or `tfq serve --decision-log`.")

    def inspect(self, observation: Any, *, action_mask: Any = None) -> dict[str, np.ndarray]:
        return self._policy.inspect(observation, action_mask=action_mask)

    def _write(self) -> None:
        self._writer.write(self._spec, self._waiting)
        self._waiting.clear()

    def close(self) -> None:
        self._finish()
        self._policy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _finish(writer: DecisionWriter, spec: Any, waiting: list[dict[str, Any]]) -> None:
    writer.write(spec, waiting)
    waiting.clear()
    writer.close()
