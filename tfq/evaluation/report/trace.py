"""Noting what a policy does while it plays, in memory that does not grow with the episodes."""

import math
from dataclasses import dataclass, field

import numpy as np

from tfq.evaluation.episodes import TimeStep
from tfq.policies.actor import Actor
from tfq.policies.backends.base import Decision, Model
from tfq.policies.batches import row_pieces
from tfq.spaces.action_columns import bin_counts, binned
from tfq.spaces.observations import MASK, Leaf, Observation
from tfq.spaces.sequences import ItemList
from tfq.spaces.spec import EnvSpec

LONGEST_TRACE = 5000
MOST_COMPONENTS, PARTS = 8, 20
_MOST_CANDIDATES, _MOST_COLUMNS, _MOST_ELEMENTS = 100, 200, 64
_MOST_SITUATIONS, _MOST_SITUATION_NUMBERS = 1000, 2**22


@dataclass(frozen=True)
class Column:
    """One number of an observation, or with no `element` a large array as a whole. In a list, it is every item's."""

    leaf: Leaf
    element: int | None
    items: ItemList | None = None

    @property
    def name(self) -> str:
        has_several = math.prod(self.leaf.item.frame_shape) > 1
        return self.leaf.key + f"[{':, ' * bool(self.items)}{self.element}]" * (
            self.element is not None and has_several
        )

    @property
    def is_mean(self) -> bool:
        return self.element is None or bool(self.items)

    def present(self, rows: Observation) -> np.ndarray:
        assert self.items
        return self.items.present(rows, np.arange(self.items.length))

    def value(self, observation: Observation) -> float:
        if self.items:
            values = observation[self.leaf.name].reshape(self.items.length, -1)[self.present(observation)]
            return float((values if self.element is None else values[:, self.element]).mean()) if values.size else 0.0
        frame = observation[self.leaf.name][-1] if self.leaf.frames > 1 else observation[self.leaf.name]
        return float(frame.mean() if self.element is None else frame.flat[self.element])


def columns_of(spec: EnvSpec) -> list[Column]:
    columns: list[Column] = []
    unshown = {MASK, *(each.count for each in spec.observations.lists)}
    for leaf in (each for each in spec.observations.leaves if each.name not in unshown):
        size, items = math.prod(leaf.item.frame_shape), spec.observations.along.get(leaf.name)
        columns += (
            [Column(leaf, index, items) for index in range(size)]
            if size <= _MOST_ELEMENTS
            else [Column(leaf, None, items)]
        )
    return columns[:_MOST_COLUMNS]


@dataclass
class EpisodeTrace:
    """An episode, of which the first `LONGEST_TRACE` steps are told."""

    number: int
    total: float = 0.0
    length: int = 0
    ending: str = ""
    seen: list[np.ndarray] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


class PolicyTrace:
    """It notes an actor's decisions and what follows them. Of a rival, only the actions are counted."""

    def __init__(self, actor: Actor, is_detailed: bool) -> None:
        self.backend = actor.backend
        self.spec = actor.spec
        self._is_detailed = is_detailed
        self.columns, actions = columns_of(self.spec), self.spec.actions
        self.counts = [np.zeros(size, int) for size in bin_counts(actions, PARTS)[:MOST_COMPONENTS]]
        self.situations: list[Observation] = []
        numbers = sum(math.prod(leaf.shape) for leaf in self.spec.observations.leaves)
        self._room, self._decisions = int(np.clip(_MOST_SITUATION_NUMBERS // numbers, 20, _MOST_SITUATIONS)), 0
        self._random, self._unvalued = np.random.default_rng(0), list[Observation]()
        self._story, self._stories = EpisodeTrace(0), list[EpisodeTrace]()

    def note(self, decision: Decision) -> None:
        inputs = {name: rows[0] for name, rows in decision.inputs.items()}
        action = decision.actions[0]
        actions = self.spec.actions
        parts = binned(actions, actions.to_choice(np.asarray(action)), PARTS)[0]
        for counts, part in zip(self.counts, parts, strict=False):
            counts[int(part)] += 1
        if self._is_detailed:
            self._keep_some(inputs)
            if len(self._story.actions) < LONGEST_TRACE:
                self._story.seen.append(np.array([column.value(inputs) for column in self.columns]))
                self._story.actions.append(np.ravel(action)[:MOST_COMPONENTS].copy())
                self._unvalued.append(inputs)
            if len(self._unvalued) >= self._room:
                self._value()

    def _keep_some(self, inputs: Observation) -> None:
        """A reservoir, in which every decision is as likely to be."""
        self._decisions += 1
        if len(self.situations) < self._room:
            self.situations.append(inputs)
        elif (place := self._random.integers(self._decisions)) < self._room:
            self.situations[place] = inputs

    def see(self, moment: TimeStep) -> None:
        if not moment.step:
            self._story = EpisodeTrace(self._story.number + 1)
        story = self._story
        story.total, story.length = story.total + moment.reward, moment.step
        story.rewards += [moment.reward] * (len(story.rewards) < len(story.actions))
        story.ending = "terminated" if moment.terminated else "was cut off"
        if not moment.step and self._is_detailed:
            self._shelve()
            self._stories.append(story)

    def _shelve(self) -> None:
        """Keeps the first episodes, among which a typical one will be, and the best and the worst of the others."""
        self._value()
        if later := self._stories[_MOST_CANDIDATES:]:
            extremes = {id(each): each for each in (pick(later, key=lambda story: story.total) for pick in (min, max))}
            self._stories[_MOST_CANDIDATES:] = extremes.values()

    def _value(self) -> None:
        waiting, self._unvalued = self._unvalued, []
        if isinstance(self.backend, Model):
            for rows in row_pieces(len(waiting), self.spec.observations.leaves):
                inputs = as_batch([waiting[row] for row in rows])
                shown = self.backend.inspect(inputs)
                if "q_values" in shown:
                    shown["value"] = np.where(inputs.get(MASK, 1) > 0, shown["q_values"], -np.inf).max(1)
                self._stories[-1].values += np.asarray(shown.get("value", [])).tolist()

    def stories(self, median: float) -> dict[str, EpisodeTrace]:
        self._value()
        best, worst = (pick(self._stories, key=lambda story: story.total) for pick in (max, min))
        others = [each for each in self._stories if each is not best and each is not worst]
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
