"""What `tfq.load` gives for a rule or for `random`: the calls of a loaded policy, with no model behind them."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from tfq.envs.factory import EnvSource
from tfq.envs.turns import open_turn_based
from tfq.policies.batches import count_rows, mask_rows, read_starts, require_same_count, split_rows
from tfq.policies.rule import Baseline, random_action
from tfq.policies.rule_noise import NoiseWatch
from tfq.spaces.actions import discrete_side, for_env
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.sequence_spaces import NO_LISTS, ListOptions
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UsageError
from tfq.utils.per_caller import PerCaller
from tfq.utils.processes import PerProcess, own_generator


class _Episode:
    has_begun = False


class LoadedBaseline:
    """Without `env` it knows no spaces, so it cannot draw an action, and does not check a rule's."""

    def __init__(
        self, baseline: Baseline, env: EnvSource | None, seed: int | None, lists: ListOptions = NO_LISTS
    ) -> None:
        self._baseline = baseline
        self._env = env
        self._random = PerProcess(partial(own_generator, seed))
        self._episodes = PerCaller(_Episode)
        self._newest: _Episode | None = None
        self._spec: EnvSpec | None = None
        self._lists = lists
        if env is not None:
            with closing(open_turn_based(replace(baseline.recipe(env, {}, None), lists=lists))) as player:
                self._spec, self._space = player.spec, player.action_space
                baseline.meet(player)

    def __repr__(self) -> str:
        return f"<policy {self._baseline.name}>"

    def reset(self) -> None:
        """Call it at the start of each episode."""
        self._newest = self._episodes.get()
        self._newest.has_begun = True
        self._baseline.reset()

    def watch_for_noise(self) -> NoiseWatch | None:
        """From here on. `random` needs none."""
        self._baseline, watch = self._baseline.watched()
        return watch

    def inputs_of(self, observation: Any, action_mask: Any) -> Observation:
        """A checked copy, by the names of an export's inputs."""
        assert self._spec
        return _checked_inputs(self._spec, observation, action_mask)

    def _require_own_state(self) -> None:
        if (episode := self._episodes.get()).has_begun and episode is not self._newest:
            raise UsageError(
                f"{self._baseline.name} keeps one state, and another thread or task has reset it during this episode. "
                "Load a rule of its own for each."
            )

    def act(self, observation: Any, *, action_mask: Any = None, stochastic: bool = False, epsilon: float = 0.0) -> Any:
        """The rule's action, or with probability `epsilon` a random legal one."""
        action = self._act(observation, action_mask, stochastic, epsilon)
        return action if self._spec is None else for_env(self._spec.actions, action)

    def _act(self, observation: Any, action_mask: Any, stochastic: bool, epsilon: float = 0.0) -> Any:
        baseline, spec = self._baseline, self._spec
        if not 0 <= epsilon <= 1:
            raise UsageError(f"epsilon must be from 0 to 1, not {epsilon}.")
        if stochastic:
            baseline.require_can_sample()
        if baseline.has_state:
            self._require_own_state()
        if spec is None:
            if baseline.rule is None or epsilon:
                raise UsageError(
                    "A random or constant action needs the action space. Give the environment to tfq.load as env=."
                )
            if action_mask is None and isinstance(observation, Mapping):
                return baseline.ask(observation, observation.get(MASK))
            if action_mask is not None and not baseline.wants_mask:
                raise UsageError(f"{baseline.name} has no parameter {MASK}, so it cannot honour one.")
            return baseline.ask(observation, action_mask)
        mask = self.inputs_of(observation, action_mask).get(MASK)
        random = self._random.get()
        if baseline.rule is None:
            action = baseline.blind_action(spec.actions, mask, random)
        else:
            answer = baseline.ask(observation, spec.observations.mask_for_rule(mask))
            action = baseline.checked(answer, spec.actions, self._space, mask)
        if baseline.is_random:
            return action
        return random_action(spec.actions, mask, random) if epsilon and random.random() < epsilon else action

    def act_batch(
        self, observations: Any, *, action_mask: Any = None, stochastic: bool = False, episode_start: Any = None
    ) -> Any:
        """`act` for each row."""
        if self._baseline.has_state:
            raise UsageError(f"{self._baseline.name} has a reset method, so it plays one episode at a time. Use act.")
        rows = split_rows(observations, "observations")
        masks = [None] * len(rows)
        if action_mask is not None:
            masks = split_rows(action_mask, MASK) if self._spec and self._spec.actions.parts else mask_rows(action_mask)
        require_same_count({"observations": len(rows), MASK: count_rows(masks, MASK)})
        if episode_start is not None:
            read_starts(episode_start, len(rows))
        chosen = [self._act(row, mask, stochastic) for row, mask in zip(rows, masks, strict=True)]
        if self._spec is None:
            return np.array(chosen)
        actions = self._spec.actions
        return for_env(actions, np.array(chosen, actions.dtype).reshape(len(rows), *actions.shape))

    def inspect(self, observation: Any, *, action_mask: Any = None) -> NoReturn:
        raise UsageError(f"{self._baseline.name} has no network, so there is nothing to inspect.")

    def close(self) -> None:
        """It holds nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked_inputs(spec: EnvSpec, observation: Any, given: Any) -> Observation:
    source = spec.observations.mask_source
    if given is None and source in ("info", "method"):
        raise UsageError("This environment has a mask of legal actions. Pass it as action_mask=.")
    if given is not None and source is None:
        raise UsageError("This environment has no mask, so its policy cannot honour action_mask=.")
    try:
        inputs = spec.observations.flatten(observation, given)
    except RunError as error:
        raise UsageError(f"The observation does not fit the environment: {error}.") from None
    if MASK in inputs and (picks := discrete_side(spec.actions)) and not picks.has_legal_option(inputs[MASK]):
        raise UsageError(f"{MASK} allows no action.")
    return inputs
