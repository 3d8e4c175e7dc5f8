"""Noting what a policy does while it plays, in memory that does not grow with the episodes."""

import math
from array import array
from dataclasses import dataclass, field

import numpy as np

from tfq.evaluation.episodes import TimeStep
from tfq.evaluation.report.names import Names
from tfq.policies.actor import Actor
from tfq.policies.backends.base import Decision, Model
from tfq.policies.batches import row_pieces
from tfq.spaces.action_columns import bin_counts, binned
from tfq.spaces.observations import MASK, Observation

LONGEST_TRACE = 5000
MOST_COMPONENTS, PARTS = 8, 20
_MOST_CANDIDATES, _MOST_COLUMNS = 100, 200
_MOST_SITUATIONS, _MOST_SITUATION_NUMBERS = 1000, 2**22


@dataclass
class EpisodeTrace:
    """An episode, of which the first `LONGEST_TRACE` steps are told."""

    number: int
    total: float = 0.0
    length: int = 0
    ending: str = ""
    seen: dict[str, "array[float]"] = field(default_factory=dict)  # by the title of a column
    choices: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


class PolicyTrace:
    """It notes an actor's decisions and what follows them. A rival's trace keeps the episodes that `leader` tells."""

    def __init__(self, actor: Actor, names: Names, leader: "PolicyTrace | None" = None) -> None:
        self.backend = actor.backend
        self.spec = actor.spec
        self.names = names
        self.columns = names.columns(self.spec.observations)[:_MOST_COLUMNS]
        self.counts = [np.zeros(size, int) for size in bin_counts(self.spec.actions, PARTS)[:MOST_COMPONENTS]]
        self.situations: list[Observation] = []
        self.choices: list[np.ndarray] = []  # one for each situation
        self._wanted = {story.number for story in leader.stories().values()} if leader else None
        numbers = sum(math.prod(leaf.shape) for leaf in self.spec.observations.leaves)
        self._room = int(np.clip(_MOST_SITUATION_NUMBERS // numbers, 20, _MOST_SITUATIONS))
        self._decisions = 0
        self._random = np.random.default_rng(0)
        self._waiting: list[Observation] = []
        self._story = EpisodeTrace(0)
        self._stories: list[EpisodeTrace] = []
        self._totals: list[float] = []

    @property
    def _keeps_story(self) -> bool:
        return self._wanted is None or self._story.number in self._wanted

    def note(self, decision: Decision) -> None:
        inputs = {name: rows[0] for name, rows in decision.inputs.items()}
        actions = self.spec.actions
        choice = actions.to_choice(np.asarray(decision.actions[0]))
        for counts, part in zip(self.counts, binned(actions, choice, PARTS)[0], strict=False):
            counts[int(part)] += 1
        if self._wanted is None:
            self._keep_some(inputs, choice[0])
        if self._keeps_story and len(self._story.choices) < LONGEST_TRACE:
            self._story.choices.append(choice[0])
            self._waiting.append(inputs)
        if len(self._waiting) >= self._room:
            self._catch_up()

    def _keep_some(self, inputs: Observation, choice: np.ndarray) -> None:
        """A reservoir, in which every decision is as likely to be."""
        self._decisions += 1
        if len(self.situations) < self._room:
            self.situations.append(inputs)
            self.choices.append(choice)
        elif (place := self._random.integers(self._decisions)) < self._room:
            self.situations[place], self.choices[place] = inputs, choice

    def see(self, moment: TimeStep) -> None:
        if not moment.step:
            self._shelve()
            self._story = EpisodeTrace(self._story.number + 1)
            self._stories += [self._story] * self._keeps_story
            self._totals.append(0.0)
        story = self._story
        story.total = self._totals[-1] = story.total + moment.reward
        story.length = moment.step
        story.rewards += [moment.reward] * (len(story.rewards) < len(story.choices))
        story.ending = "terminated" if moment.terminated else "was cut off"

    def _shelve(self) -> None:
        """Keeps the first episodes, among which a typical one will be, and the best and the worst of the others."""
        self._catch_up()
        if later := self._stories[_MOST_CANDIDATES:]:
            extremes = {id(each): each for each in (pick(later, key=lambda story: story.total) for pick in (min, max))}
            self._stories[_MOST_CANDIDATES:] = extremes.values()

    def _catch_up(self) -> None:
        """Adds the inputs and values of the latest steps to their episode, which costs far less in batches."""
        waiting, self._waiting = self._waiting, []
        for rows in row_pieces(len(waiting), self.spec.observations.leaves) if waiting else ():
            inputs = as_batch([waiting[row] for row in rows])
            for column in self.columns:
                self._story.seen.setdefault(column.title, array("d")).extend(column.values(inputs).tolist())
            if isinstance(self.backend, Model) and self._wanted is None:
                shown = self.backend.inspect(inputs)
                if "q_values" in shown:
                    shown["value"] = np.where(inputs.get(MASK, 1) > 0, shown["q_values"], -np.inf).max(1)
                self._story.values += np.asarray(shown.get("value", [])).tolist()

    def story(self, number: int) -> EpisodeTrace:
        self._catch_up()
        return next(story for story in self._stories if story.number == number)

    def stories(self) -> dict[str, EpisodeTrace]:
        """Returns the episodes to tell, by their titles."""
        self._catch_up()
        best, worst = (pick(self._stories, key=lambda story: story.total) for pick in (max, min))
        others = [each for each in self._stories if each is not best and each is not worst]
        median = float(np.median(self._totals))
        typical = min(others or [best], key=lambda story: abs(story.total - median))
        if best.total == worst.total:
            return {"An episode": best}
        return (
            {"The best episode": best}
            | ({"A typical episode": typical} if others else {})
            | {"The worst episode": worst}
        )


def as_batch(rows: list[Observation]) -> Observation:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
