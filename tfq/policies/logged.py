"""What `tfq.load(..., log=)` gives: a policy that writes each decision down, with what came of it."""

import math
from collections import deque
from functools import partial
from multiprocessing.util import Finalize
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from tfq.datasets.decisions.write import DecisionWriter, new_id, records
from tfq.policies.backends.request_ids import deciding
from tfq.policies.behaviour import NOTHING, certain, proposed, require_known_chances, with_epsilon
from tfq.policies.loaded_baseline import LoadedBaseline
from tfq.policies.policy import LoadedPolicy
from tfq.spaces.actions import for_env
from tfq.spaces.observations import MASK
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.per_caller import PerCaller
from tfq.utils.processes import PerProcess

Lines = dict[str, dict[str, Any]]
"""Of a decision log, by their ids."""


class _Ledger:
    """One process's files, and its lines that wait for an outcome."""

    def __init__(self, folder: Path, spec: EnvSpec) -> None:
        self._writer = DecisionWriter(folder)
        self._spec = spec
        self.waiting: Lines = {}
        self.abandoned: deque[str] = deque()
        # Unlike that of weakref, it also runs when a worker of multiprocessing ends, and never in a forked child.
        self.finish = Finalize(self, _finish, (self._writer, spec, self.waiting), exitpriority=0)

    def write(self, decision_id: str | None, **outcome: float | bool) -> None:
        """Also the lines whose callers have ended, and so can give no outcome."""
        lines = [self.waiting.pop(each, None) for each in _drained(self.abandoned)]
        if decision_id and (own := self.waiting.pop(decision_id, None)):
            lines.append(own | outcome)
        self._writer.write(self._spec, [line for line in lines if line])


def _drained(ids: deque[str]) -> list[str]:
    """While other threads may add to them, and take from them."""
    taken = []
    try:
        while True:
            taken.append(ids.popleft())
    except IndexError:
        return taken


def _finish(writer: DecisionWriter, spec: EnvSpec, waiting: Lines) -> None:
    lines = [waiting.pop(each, None) for each in list(waiting)]
    writer.write(spec, [line for line in lines if line])
    writer.close()


class _Episode:
    """One caller's place in the log."""

    def __init__(self, ledgers: PerProcess[_Ledger]) -> None:
        self.id = new_id()
        self.step = 0
        self.decision_id: str | None = None
        self._abandoned = ledgers.get().abandoned

    def __del__(self) -> None:
        # It takes no lock and writes nothing, since this may run in the middle of a write.
        if self.decision_id:
            self._abandoned.append(self.decision_id)


class LoggingPolicy:
    """Each thread, asyncio task and forked worker has its own episode and its own last decision."""

    def __init__(self, policy: LoadedPolicy | LoadedBaseline, folder: Path) -> None:
        try:
            if policy._spec is None:
                raise UsageError("A log needs the spaces, which a rule does not have. Give them to tfq.load as env=.")
            self._ledgers = PerProcess(partial(_Ledger, folder.absolute(), policy._spec))
            self._ledgers.get()
        except BaseException:
            policy.close()
            raise
        self._policy, self._spec = policy, policy._spec
        self._version = policy._baseline.name if isinstance(policy, LoadedBaseline) else policy._version
        self._noise = policy.watch_for_noise() if isinstance(policy, LoadedBaseline) else None
        self._episodes = PerCaller(partial(_Episode, self._ledgers))
        self._is_closed = False

    @property
    def decision_id(self) -> str | None:
        """Of the caller's last `act`, for an outcome that arrives later."""
        return self._episodes.get().decision_id

    def reset(self) -> None:
        """Call it at the start of each episode."""
        self._ledgers.get().write(last := self.decision_id)
        self._policy.reset()
        self._episodes.renew().decision_id = last

    def act(self, observation: Any, *, action_mask: Any = None, stochastic: bool = False, epsilon: float = 0.0) -> Any:
        """The greedy action, a sampled one, or with probability `epsilon` a random legal one."""
        if self._is_closed:
            raise UsageError("This policy has been closed. Load it again.")
        if not 0 <= epsilon <= 1:
            raise UsageError(f"epsilon must be from 0 to 1, not {epsilon}.")
        policy = self._policy
        random = policy._random.get()
        decision_id = new_id()
        if isinstance(policy, LoadedPolicy):
            require_known_chances(policy, stochastic, epsilon)
            inputs = policy._stacked(observation, action_mask)
            with deciding(decision_id):
                proposal = proposed(policy, inputs, stochastic, random)
            policy.episode.stack = inputs
        else:
            # Before the rule is asked, since it may write into what it gets.
            inputs = policy.inputs_of(observation, action_mask)
            proposal = certain(policy._act(observation, action_mask, stochastic))
            if policy._baseline.is_random:
                proposal, epsilon = NOTHING, 1.0
        action, probability = with_epsilon(proposal, self._spec.actions, inputs.get(MASK), epsilon, random)
        is_known = epsilon == 1 or not (self._noise and self._noise.is_noisy)
        rows = {name: value[None] for name, value in inputs.items()}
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
        (line,) = records(self._spec, [decision_id], self._version, rows, taken, [probability if is_known else None])
        self._await_outcome(line)
        return action

    def _await_outcome(self, line: dict[str, Any]) -> None:
        ledger, episode = self._ledgers.get(), self._episodes.get()
        ledger.write(episode.decision_id)
        open_ends = {"reward": None, "terminated": False, "truncated": False}
        ledger.waiting[line["id"]] = line | {"episode": episode.id, "step": episode.step} | open_ends
        episode.decision_id = line["id"]
        episode.step += 1

    def outcome(self, reward: float, terminated: bool = False, truncated: bool = False) -> None:
        """What followed the last action. After an episode's end, the next `act` begins another."""
        ledger, last = self._ledgers.get(), self.decision_id
        if last not in ledger.waiting:
            raise UsageError(
                "outcome belongs to the last act of the same thread or task, and there is none that lacks one. "
                "For a reward that arrives elsewhere, keep decision_id and give it in --outcomes."
            )
        if not (isinstance(reward, Real | np.bool_) and math.isfinite(reward)):
            raise UsageError(f"reward must be a finite number, not {reward!r:.80}.")
        ledger.write(last, reward=float(reward), terminated=bool(terminated), truncated=bool(truncated))
        if terminated or truncated:
            self.reset()

    def act_batch(self, observations: Any, **options: Any) -> NoReturn:
        raise UsageError("A policy with log= follows one episode at a time. Use act, or `tfq serve --decision-log`.")

    def inspect(self, observation: Any, *, action_mask: Any = None) -> dict[str, np.ndarray]:
        return self._policy.inspect(observation, action_mask=action_mask)

    def close(self) -> None:
        self._is_closed = True
        self._ledgers.get().finish()
        self._policy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
