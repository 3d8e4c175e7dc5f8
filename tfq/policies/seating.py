"""Any source of `tfq.load` at one environment, whatever it was trained on."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from tfq.config.types import wrapper_list
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.evaluation.episodes import Plays
from tfq.policies.export_folder import format_of
from tfq.policies.loaded_baseline import LoadedBaseline
from tfq.policies.policy import LoadedPolicy
from tfq.policies.rule import Baseline, Seated, is_baseline
from tfq.policies.secrets import withheld_wrappers
from tfq.policies.sources import base_of
from tfq.spaces.actions import for_step
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import Turn
from tfq.spaces.spec import require_same_spaces
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)


def require_source(source: Any) -> None:
    """What can be told without loading a model."""
    if is_baseline(source):
        Baseline(source)
    elif isinstance(source, str) and "://" not in source and not format_of(Path(source)):
        base_of(Path(source))


def seated(policy: LoadedPolicy | LoadedBaseline, player: CheckedEnv) -> Plays:
    return _Restacked(policy, player) if isinstance(policy, LoadedPolicy) else Seated(policy._baseline, player, 0)


def rival_at(policy: LoadedPolicy | LoadedBaseline, name: str, player: CheckedEnv, recipe: EnvRecipe) -> Plays:
    """At an environment that was made for another policy. Rewards must be the same for both, so the wrappers are."""
    theirs = policy._description.wrappers if isinstance(policy, LoadedPolicy) else []
    if theirs and withheld_wrappers(theirs) != withheld_wrappers(wrapper_list(list(recipe.wrappers))):
        log.warning(f"{name} was trained with the wrappers {theirs}, and plays here with {list(recipe.wrappers)}.")
    try:
        return seated(policy, player)
    except UsageError as error:
        raise UsageError(f"{name} cannot play here. {error}") from None


class _Restacked:
    """A model may stack more frames than the player does, or fewer."""

    def __init__(self, policy: LoadedPolicy, player: CheckedEnv) -> None:
        self._spec, self._policy = player.spec, policy._at(player.spec)
        require_same_spaces(self._policy._spec, player.spec.with_frames(policy._description.frame_stack))
        self.reset()

    def reset(self) -> None:
        self._policy.reset()
        self._stacks: dict[int, Observation] = {}
        self._seat = 0

    def _turn_to(self, turn: Turn) -> None:
        self._policy._turn_to(turn)
        self._seat = turn.seat
        if turn.is_first:
            self._stacks.pop(turn.seat, None)

    def _act_on(self, stacked: Observation, stochastic: bool) -> Any:
        frame = stacked | {leaf.name: stacked[leaf.name][-1] for leaf in self._spec.observations.stacked}
        stack = self._stacks[self._seat] = self._policy._spec.observations.stack(self._stacks.get(self._seat), frame)
        return for_step(self._spec.actions, np.asarray(self._policy._act_on(stack, stochastic))[None])[0]
