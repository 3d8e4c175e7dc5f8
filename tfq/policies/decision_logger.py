"""`tfq.load(..., log=)`: acting, and writing each decision down with what came of it."""

import math
from collections import deque
from functools import partial
from multiprocessing.util import Finalize
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tfq.datasets.decisions.write import DecisionWriter, new_id, records
from tfq.policies.backends.request_ids import deciding
from tfq.policies.behaviour import proposed, require_known_chances, watched_for_noise, with_epsilon
from tfq.policies.policy import InferencePolicy
from tfq.policies.shared_actor import SharedActor, require_epsilon
from tfq.spaces.categories import plain_value
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.per_caller import PerCaller
from tfq.utils.processes import PerProcess

Line = dict[str, Any]
"""One decision, as its JSON has it."""
Lines = dict[str, Line]
"""Lines by their ids."""


class _PendingLines:
    """It holds one process's files, and its lines that wait for an outcome."""

    def __init__(self, folder: Path, spec: EnvSpec) -> None:
        self._writer = DecisionWriter(folder)
        self._spec = spec
        self.waiting: Lines = {}
        self.abandoned: deque[str] = deque()
        # Unlike that of weakref, it also runs when a worker of multiprocessing ends, and never in a forked child.
        self.finish = Finalize(self, _finish, (self._writer, spec, self.waiting), exitpriority=0)

    def write(self, decision_id: str | None, **outcome: float | bool) -> None:
        """It also writes the lines whose callers have ended, and so can give no outcome."""
        lines = [self.waiting.pop(each, None) for each in _drained(self.abandoned)]
        if decision_id and (own := self.waiting.pop(decision_id, None)):
            lines.append(own | outcome)
        self._writer.write(self._spec, [line for line in lines if line])


def _drained(ids: deque[str]) -> list[str]:
    """Takes all ids, while other threads may add to them and take from them."""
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


def _new_values(spec: EnvSpec, frame: Observation, observation: Any) -> Line:
    """The policy takes all values that training never saw for one, but the next training should tell them apart."""
    leaves = (leaf for leaf in spec.observations.leaves if leaf.categories)
    new = (leaf for leaf in leaves if frame[leaf.name] == leaf.categories.other_code)
    return {leaf.name: plain_value(leaf.pick(observation)) for leaf in new}


class _Episode:
    """One caller's place in the log."""

    def __init__(self, pending: PerProcess[_PendingLines]) -> None:
        self.id = new_id()
        self.step = 0
        self.decision_id: str | None = None
        self.has_reset = False  # whether its caller has ever called `reset`
        self.resets_before = 0  # by all callers, at its last decision
        self._abandoned = pending.get().abandoned

    def __del__(self) -> None:
        # It takes no lock and writes nothing, since this may run in the middle of a write.
        if self.decision_id:
            self._abandoned.append(self.decision_id)


class LoggingActor(SharedActor):
    """Each thread, asyncio task and forked worker has its own episode and its own last decision."""

    def __init__(self, policy: InferencePolicy, seed: int | None, folder: Path) -> None:
        if not policy.backend.has_spaces:
            raise UsageError("A log needs the spaces, which a rule does not have. Give them to tfq.load as env=.")
        policy, self._noise = watched_for_noise(policy)
        super().__init__(policy.backend, seed)
        self._version = policy.version if policy.description else policy.name
        self._pending = PerProcess(partial(_PendingLines, folder.absolute(), policy.spec))
        # A folder that cannot be written to is refused now, and not at the first decision.
        self._pending.get()
        self._places = PerCaller(partial(_Episode, self._pending))
        self._resets = 0
        self._is_closed = False

    @property
    def decision_id(self) -> str | None:
        return self._places.get().decision_id

    def reset(self) -> None:
        self._begin_episode().has_reset = True
        self._resets += 1

    def _begin_episode(self) -> _Episode:
        old = self._places.get()
        self._pending.get().write(old.decision_id)
        super().reset()
        new = self._places.renew()
        new.decision_id, new.has_reset = old.decision_id, old.has_reset
        return new

    def _require_own_episode(self) -> None:
        """Another caller's reset does not reach this one, so the log would join two of its episodes."""
        episode = self._places.get()
        if episode.step and not episode.has_reset and episode.resets_before != self._resets:
            raise UsageError(
                "This policy logs episodes, and reset was called in another thread or task than this act. Play each "
                "episode in one of them, from its reset on."
            )
        episode.resets_before = self._resets

    def act(self, observation: Any, mask: Any, stochastic: bool, epsilon: float) -> Any:
        if self._is_closed:
            raise UsageError("This policy has been closed. Load it again.")
        require_epsilon(epsilon)
        require_known_chances(self.backend, stochastic, epsilon)
        self._require_own_episode()
        frame = self.read(observation, mask)
        actor = self.actor()
        decision_id = new_id()
        with deciding(decision_id):
            proposal, decision = proposed(actor, frame, stochastic, observation)
        self.note_fallback(decision)
        if self.backend.is_uniform:
            epsilon = 1.0
        elif decision.fell_back:
            epsilon = 0.0
        action, probability = with_epsilon(proposal, actor.spec.actions, frame.get(MASK), epsilon, actor.random)
        is_known = epsilon == 1 or not (self._noise and self._noise.is_noisy)
        inputs = self._with_categories(decision.inputs)
        taken = self.served_actions(np.array(action)[None])
        (line,) = records(actor.spec, [decision_id], self._version, inputs, taken, [probability if is_known else None])
        line["inputs"] |= _new_values(actor.spec, frame, observation)
        self._await_outcome(line)
        return self.for_caller(action)

    def _with_categories(self, inputs: Observation) -> Observation:
        values = {leaf.name: leaf.categories.array for leaf in self.backend.spec.observations.leaves if leaf.categories}
        return {name: values[name][rows] if name in values else rows for name, rows in inputs.items() if name != STATE}

    def _await_outcome(self, line: Line) -> None:
        pending = self._pending.get()
        episode = self._places.get()
        pending.write(episode.decision_id)
        open_ends = {"reward": None, "terminated": False, "truncated": False}
        pending.waiting[line["id"]] = line | {"episode": episode.id, "step": episode.step} | open_ends
        episode.decision_id = line["id"]
        episode.step += 1

    def outcome(self, reward: float, terminated: bool, truncated: bool) -> None:
        pending = self._pending.get()
        last = self.decision_id
        if last not in pending.waiting:
            raise UsageError(
                "outcome belongs to the last act of the same thread or task, and there is none that lacks one. "
                "For a reward that arrives elsewhere, keep decision_id and give it in --outcomes."
            )
        if not (isinstance(reward, Real | np.bool_) and math.isfinite(reward)):
            raise UsageError(f"reward must be a finite number, not {reward!r:.80}.")
        pending.write(last, reward=float(reward), terminated=bool(terminated), truncated=bool(truncated))
        if terminated or truncated:
            self._begin_episode()

    def act_batch(self, observations: Any, mask: Any, stochastic: bool, episode_start: Any) -> NoReturn:
        raise UsageError("A policy with log= follows one episode at a time. Use act, or `tfq serve --decision-log`.")

    def close(self) -> None:
        self._is_closed = True
        self._pending.get().finish()
        super().close()
