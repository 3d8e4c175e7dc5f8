"""Acting on a program's own observations. Each thread, asyncio task and forked worker plays its own episode."""

import logging
from functools import partial
from typing import Any

import numpy as np

from tfq.policies.actor import Actor, require_batchable
from tfq.policies.backends.base import Arrays, Backend, Decision, needs_spaces
from tfq.policies.batches import read_starts, split_batch
from tfq.policies.limits import FELL_BACK
from tfq.spaces.actions import for_env, random_action
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.propensities import epsilon_greedy
from tfq.utils.errors import RunError, UsageError
from tfq.utils.per_caller import PerCaller
from tfq.utils.processes import PerProcess, own_generator

log = logging.getLogger(__name__)


class _Caller:
    """Its actors are made at their first use. `act` and `act_batch` play separate episodes."""

    actor: Actor | None = None
    batch_actor: Actor | None = None
    fell_back = False

    def __init__(self, has_reset: bool = False) -> None:
        self.has_reset = self.has_begun = has_reset


class SharedActor:
    """It checks raw observations, hands them to the caller's own `Actor`, and gives actions in the user's terms."""

    def __init__(self, backend: Backend, seed: int | None = None) -> None:
        self.backend = backend
        self._random = PerProcess(partial(own_generator, seed))
        self._callers = PerCaller(_Caller)
        # Finding the caller takes as long as a simple rule, so callers share an actor that remembers nothing.
        stacks = backend.has_spaces and backend.spec.observations.stacked
        remembers = backend.has_hidden_state or backend.state_size or stacks
        self._common_actor = None if remembers else PerProcess(partial(_new_actor, backend, self._random))
        self._last_to_reset: _Caller | None = None
        self._was_reset = False
        self._has_acted = False
        self._has_warned = False

    @property
    def decision_id(self) -> str | None:
        """Without a log, a decision has no id."""
        return None

    @property
    def fell_back(self) -> bool:
        return self._callers.get().fell_back

    def note_fallback(self, decision: Decision) -> None:
        if FELL_BACK in decision.outputs:
            self._callers.get().fell_back = decision.fell_back

    def outcome(self, reward: float, terminated: bool, truncated: bool) -> None:
        raise UsageError("outcome is written to a log, so load the policy with log=.")

    def reset(self) -> None:
        if self.backend.has_hidden_state:
            # That state has one owner at a time, who is known by identity.
            caller = self._last_to_reset = self._callers.get()
            caller.has_reset = caller.has_begun = True
        else:
            self._callers.renew(partial(_Caller, has_reset=True))
        self._was_reset = True
        self.backend.reset()

    def act(self, observation: Any, mask: Any, stochastic: bool, epsilon: float) -> Any:
        require_epsilon(epsilon)
        backend = self.backend
        signature = backend.signature(stochastic)
        if epsilon:
            backend.require_free_actions("epsilon")
        if not backend.has_spaces:
            if epsilon:
                raise needs_spaces()
            if backend.has_hidden_state:
                self._require_own_state(self._callers.get())
            return backend.act_without_spaces(observation, mask)
        frame = self.read(observation, mask)
        actor = self.actor()
        decision = actor.decide(frame, observation, None, signature)
        own = decision.actions[0]
        self.note_fallback(decision)
        if not epsilon or backend.is_uniform or decision.fell_back:
            return self.for_caller(own)
        any_legal = partial(random_action, actor.spec.actions, frame.get(MASK), actor.random)
        action = epsilon_greedy(lambda: own, any_legal, epsilon, 1, actor.random)
        return self.for_caller(action)

    def act_batch(self, observations: Any, mask: Any, stochastic: bool, episode_start: Any) -> Any:
        backend = self.backend
        require_batchable(backend)
        signature = backend.signature(stochastic)
        if not backend.has_spaces:
            rows, masks = split_batch(observations, mask, masks_have_parts=False)
            read_starts(episode_start, len(rows))
            return np.array(list(map(backend.act_without_spaces, rows, masks)))
        self._require_fitting_mask(mask)
        actor = self.batch_actor()
        if episode_start is None and actor.history.is_needed:
            raise UsageError(
                "This policy remembers earlier steps, so it needs episode_start=: True where a row begins an episode, "
                "and False where it continues the same row of the last batch."
            )
        try:
            frames, raw = backend.read_batch(observations, mask)
        except RunError as error:
            raise UsageError(f"The observation does not fit the policy: {error}.") from None
        count = len(next(iter(frames.values())))
        starts = read_starts(episode_start, count)
        chosen: Any = []
        if count:
            decision = actor.decide_batch(frames, starts, raw, signature)
            chosen = decision.outputs.get("action", decision.actions)
        actions = actor.spec.actions
        return for_env(actions, self.served_actions(np.array(chosen, actions.dtype).reshape(count, *actions.shape)))

    def inspect(self, observation: Any, mask: Any) -> Arrays:
        backend = self.backend
        if not backend.has_spaces:
            return backend.inspect({})
        frame = self.read(observation, mask)
        history = self._actor_of(self._callers.get()).history
        outputs = backend.inspect(history.inputs_for({name: value[None] for name, value in frame.items()}))
        chosen = backend.spec.observations.chosen
        items = int(frame[chosen.count]) if chosen and chosen.count else None
        return {name: rows[0, :items] if rows.ndim > 1 else rows[0] for name, rows in outputs.items() if name != STATE}

    def close(self) -> None:
        self.backend.close()

    def read(self, observation: Any, mask: Any) -> Observation:
        """Returns one checked frame of the backend's inputs."""
        self._require_fitting_mask(mask)
        try:
            return self.backend.read(observation, mask)
        except RunError as error:
            is_pair = isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)
            hint = " env.reset() returns (observation, info): pass the first." if is_pair else ""
            raise UsageError(f"The observation does not fit the policy: {error}.{hint}") from None

    def actor(self) -> Actor:
        """Returns the caller's actor, which is about to take a step."""
        if self._common_actor:
            return self._common_actor.get()
        caller = self._callers.get()
        self._require_own_state(caller)
        actor = self._actor_of(caller)
        if actor.history.is_needed:
            self._require_own_reset(caller)
            self._warn_of_missing_reset(caller)
        return actor

    def batch_actor(self) -> Actor:
        """Returns the actor that plays the caller's batches."""
        caller = self._callers.get()
        caller.batch_actor = caller.batch_actor or _new_actor(self.backend, self._random)
        return caller.batch_actor

    def served_actions(self, actions: np.ndarray) -> np.ndarray:
        """Returns a batch with categories in place of their indices."""
        categories = self.backend.spec.actions.categories
        return categories.array[actions] if categories else actions

    def for_caller(self, action: Any) -> Any:
        """Turns an action as `CheckedEnv.step` takes it into one in the user's terms."""
        spec = self.backend.spec
        if not spec.is_table:
            return for_env(spec.actions, action)
        served = for_env(spec.actions, self.served_actions(np.array([action])))
        return {key: each.item(0) for key, each in served.items()} if spec.actions.parts else served.item(0)

    def _actor_of(self, caller: _Caller) -> Actor:
        caller.actor = caller.actor or _new_actor(self.backend, self._random)
        return caller.actor

    def _require_fitting_mask(self, mask: Any) -> None:
        source = self.backend.spec.observations.mask_source
        if mask is None and source in ("info", "method"):
            raise UsageError("This policy's environment has a mask of legal actions. Pass it as action_mask=.")
        if mask is not None and source is None:
            raise UsageError("This policy was made without a mask, so it cannot honour action_mask=.")

    def _require_own_state(self, caller: _Caller) -> None:
        if self.backend.has_hidden_state and caller.has_begun and caller is not self._last_to_reset:
            raise UsageError(
                f"{self.backend.name} keeps one state, and another thread or task has reset it during this episode. "
                "Load a rule of its own for each."
            )

    def _require_own_reset(self, caller: _Caller) -> None:
        """Another caller's reset does not reach this one, whose memory would run on from episode to episode."""
        if self._was_reset and not caller.has_reset:
            raise UsageError(
                "This policy remembers earlier steps, and reset was called in another thread, task or process than "
                "this act. Play each episode in one of them, from its reset on."
            )

    def _warn_of_missing_reset(self, caller: _Caller) -> None:
        """A program that hands one episode from thread to thread would otherwise lose its memory unseen."""
        if not caller.has_begun and self._has_acted and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Another thread, task or process has called act without reset, and begins an episode of its own. "
                "This policy remembers earlier steps, so play each episode in one of them, and call reset there."
            )
        caller.has_begun = True
        self._has_acted = True


def _new_actor(backend: Backend, random: PerProcess[np.random.Generator]) -> Actor:
    """Its observations come one frame at a time, and each call names its signature."""
    return Actor(backend, backend.spec, given_stacks=(), stochastic=False, random=random.get())


def require_epsilon(epsilon: float) -> None:
    if not 0 <= epsilon <= 1:
        raise UsageError(f"epsilon must be from 0 to 1, not {epsilon}.")
