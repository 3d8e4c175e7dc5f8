"""Any recipe as a player that asks for one decision at a time. A team's agents take turns before each of its steps."""

from typing import Any

from tfq.envs.checked_env import Outcome, Player
from tfq.envs.constructor_errors import is_team
from tfq.envs.factory import EnvRecipe
from tfq.envs.lifetime import Opened
from tfq.envs.multi_agent import ACTED, ACTS, Team, observed
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import Turn


def open_copy(recipe: EnvRecipe, watches: bool = False) -> Player:
    """For a collector, to which a team gives all its agents at once."""
    opened = Opened(recipe)
    return (Team if is_team(opened.env) else Player)(recipe, watches, opened)


def player_for(recipe: EnvRecipe, watches: bool = False) -> Player:
    return one_by_one(open_copy(recipe, watches))


def one_by_one(copy: Player) -> Player:
    return Turns(copy) if isinstance(copy, Team) else copy


class Turns(Player):
    """The team's reward and info follow the last decision of a step. Returns are sums, and lengths count decisions."""

    def __init__(self, team: Team) -> None:
        self.team, self._opened, self.env, self.surroundings = team, team._opened, team.env, team.surroundings
        self.spec, self.hazards = team.spec, team.hazards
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
