"""An environment that asks for one decision at a time. A team's agents take turns before each of its steps."""

from typing import Any

from tfq.envs.batched.envs import BatchedEnvs
from tfq.envs.batched.episodes import FirstOfBatch
from tfq.envs.checked_env import CheckedEnv, Outcome
from tfq.envs.constructor_errors import is_batched, is_team
from tfq.envs.factory import EnvRecipe
from tfq.envs.lifetime import OpenedEnv
from tfq.envs.multi_agent import ACTED, ACTS, MultiAgentEnv, observed
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import Turn


def open_copy(recipe: EnvRecipe, watches: bool = False) -> CheckedEnv:
    """Opens an environment for a collector, to which a team gives all its agents at once."""
    opened = OpenedEnv(recipe)
    if is_batched(opened.env):
        return FirstOfBatch(BatchedEnvs(recipe, opened))
    return (MultiAgentEnv if is_team(opened.env) else CheckedEnv)(recipe, watches, opened)


def open_turn_based(recipe: EnvRecipe, watches: bool = False) -> CheckedEnv:
    return as_turn_based(open_copy(recipe, watches))


def as_turn_based(copy: CheckedEnv) -> CheckedEnv:
    return TurnBasedEnv(copy) if isinstance(copy, MultiAgentEnv) else copy


class TurnBasedEnv(CheckedEnv):
    """The team's reward and info follow the last decision of a step. Returns are sums, and lengths count decisions."""

    def __init__(self, team: MultiAgentEnv) -> None:
        self.team, self.opened, self.env, self.surroundings = team, team.opened, team.env, team.surroundings
        self.spec, self.hazards, self.recipe, self.peers = team.spec, team.hazards, team.recipe, team.peers
        self.observation_space, self.action_space = team.observation_space, team.action_space

    def reset(self, seed: int) -> Outcome:
        return self._after(self.team.reset(seed))

    def step(self, action: Any) -> Outcome:
        self._decided[self._waiting.pop()] = action
        if self._waiting:
            return self._next(False), 0.0, False, False, {}
        # The rows of those that are absent are not read.
        return self._after(self.team.step([self._decided.get(seat, action) for seat in range(self.spec.agents)]))

    def _after(self, outcome: Outcome) -> Outcome:
        self.joint, self._decided = outcome[0], dict[int, Any]()
        seats = self.joint[ACTED if outcome[2] or outcome[3] else ACTS]
        self._waiting = seats.nonzero()[0].tolist()[::-1]
        return self._next(True), *outcome[1:]

    def _next(self, opens_step: bool) -> Observation:
        seat = self._waiting[-1]
        self.turn, self._observer = Turn(seat, not self.joint[ACTED][seat], opens_step), self.team.observers[seat]
        return {name: rows[seat, ...] for name, rows in observed(self.joint).items()}
