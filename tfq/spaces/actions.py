"""An action as a tuple of factors, which are drawn independently and lie side by side in one row."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from tfq.spaces.action_leaves import ActionLeaves, summary_of, unflattened
from tfq.spaces.box import BoxFactor
from tfq.spaces.categories import NONE, Categories
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.factor import ActionDistribution, Factor, Random
from tfq.spaces.stored import Json, leaves_from_json, leaves_to_json, with_tuples, without_empty
from tfq.utils.arrays import NUMPY, Array

NEAR = 0.1
"""How far a continuous choice may lie from another, and still count as that. The bounds are 2 apart."""


@dataclass(frozen=True)
class ActionSpec:
    """An action space. All discrete components are its first factor, and those of all Boxes are its last.

    With one factor, an action has that factor's shape and dtype. With two, it is a row of floats, and so is a choice.
    """

    space: str  # the name of Gymnasium's class
    factors: tuple[Factor, ...]
    parts: ActionLeaves = ()  # of a Dict or Tuple

    @cached_property
    def discrete(self) -> DiscreteFactor | None:
        return next((each for each in self.factors if isinstance(each, DiscreteFactor)), None)

    @cached_property
    def box(self) -> BoxFactor | None:
        return next((each for each in self.factors if isinstance(each, BoxFactor)), None)

    @property
    def is_discrete(self) -> bool:
        """Whether every component is discrete."""
        return self.box is None

    @cached_property
    def is_mixed(self) -> bool:
        return len(self.factors) > 1

    @property
    def is_bounded(self) -> bool:
        return self.box is None or self.box.is_bounded

    @cached_property
    def has_floats(self) -> bool:
        """Whether the probability of an action is a density."""
        return self.box is not None and not self.box.is_whole.all()

    @property
    def is_rounded(self) -> bool:
        """Whether a Box has whole numbers, so that the density of a choice is not that of its action."""
        return self.box is not None and bool(self.box.is_whole.any())

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many options each discrete component has."""
        return self.discrete.sizes if self.discrete else ()

    @property
    def categories(self) -> Categories:
        return self.discrete.categories if self.discrete else NONE

    @cached_property
    def categories_by_output(self) -> dict[str, Categories]:
        """The categories of each output of an export that has any, in the order of the discrete components."""
        named = {part.name: part.categories for part in self.parts} or {"action": self.categories}
        return {name: categories for name, categories in named.items() if categories}

    def categories_at(self, component: int) -> Categories:
        """Returns those of one discrete component. Outside a table, it has none."""
        return [*self.categories_by_output.values()][component] if self.categories_by_output else NONE

    @cached_property
    def width(self) -> int:
        return sum(each.width for each in self.factors)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.width,) if self.is_mixed else self.factors[0].shape

    @cached_property
    def dtype(self) -> str:
        return "float64" if self.is_mixed else self.factors[0].dtype

    @property
    def served_dtype(self) -> str:
        return "float64" if self.is_mixed else self.factors[0].served_dtype

    @property
    def choice_dtype(self) -> str:
        return self.factors[-1].choice_dtype

    @property
    def summary(self) -> str:
        if self.categories:
            return f"{len(self.categories):,} categories, {self.categories}"
        if self.categories_by_output:
            bounds = f"; numbers {self.box.ranges}" if self.box else ""
            named = (f"{name}, {len(each):,} categories, {each}" for name, each in self.categories_by_output.items())
            return f"{summary_of(self.space, self.parts)}: {'; '.join(named):.400}{bounds}"
        first = self.factors[0]
        name = first.title if self.space == "Box" else summary_of(self.space, self.parts)
        if self.is_mixed:
            return f"{name}: " + ", and ".join(f"{each.title}, {each.ranges}" for each in self.factors)
        return f"{name}, {first.ranges}"

    def has_space_of(self, other: "ActionSpec") -> bool:
        if (self.space, self.parts, len(self.factors)) != (other.space, other.parts, len(other.factors)):
            return False
        return all(ours.has_space_of(theirs) for ours, theirs in zip(self.factors, other.factors, strict=True))

    def with_options(self, count: int, categories: Categories = NONE) -> Self:
        """Returns a Discrete action with another number of options."""
        assert self.discrete and self.width == 1
        return replace(self, factors=(replace(self.discrete, sizes=(count,), categories=categories),))

    @cached_property
    def columns(self) -> tuple[slice, ...]:
        """Where each factor lies in a row."""
        return tuple(slice(*ends) for ends in pairwise(accumulate((each.width for each in self.factors), initial=0)))

    def by_factor(self, batch: Array, xp: Any = NUMPY) -> Iterator[tuple[Factor, Array]]:
        """Yields each factor with its columns of some actions or choices."""
        rows = xp.reshape(batch, (-1, self.width))
        for factor, at in zip(self.factors, self.columns, strict=True):
            yield factor, rows[:, at] if self.is_mixed else rows

    def joined(self, actions: Sequence[Array], xp: Any = NUMPY) -> Array:
        """Returns whole actions from those of each factor."""
        if not self.is_mixed:
            return xp.reshape(actions[0], (-1, *self.shape))
        concat = np.hstack if isinstance(actions[0], np.ndarray) else xp.concat
        return concat([xp.astype(each, "float64") for each in actions])

    def _joined_choices(self, choices: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(choices, 1, dtype=self.choice_dtype) if self.is_mixed else choices[0]

    def to_factors(self, choice: Array, xp: Any) -> list[Array]:
        """Returns each factor's actions in their own dtype. LiteRT could not join them, since it lacks float64."""
        if not self.is_mixed:
            return [self.factors[0].to_env(choice, xp)]
        return [each.to_env(xp.astype(own, each.choice_dtype), xp) for each, own in self.by_factor(choice, xp)]

    def to_env(self, choice: Array, xp: Any) -> Array:
        return self.joined(self.to_factors(choice, xp), xp) if self.is_mixed else self.factors[0].to_env(choice, xp)

    def to_outputs(self, actions: Sequence[Array], xp: Any) -> dict[str, Array]:
        """Names each factor's actions as an export does: `action`, or one output for each leaf of a Dict or Tuple."""
        if not self.parts:
            return {"action": xp.reshape(actions[0], (-1, *self.shape))}
        outputs = {}
        for factor, at, own in zip(self.factors, self.columns, actions, strict=True):
            for leaf in (each for each in self.parts if at.start <= each.start < at.stop):
                values = xp.reshape(own[:, leaf.start - at.start : leaf.columns.stop - at.start], (-1, *leaf.shape))
                outputs[leaf.name] = xp.astype(values, "int64" if leaf.is_whole else factor.served_dtype)
        return outputs

    def to_choice(self, action: np.ndarray) -> np.ndarray:
        if not self.is_mixed:
            return self.factors[0].to_choice(action)
        return self._joined_choices([each.to_choice(own) for each, own in self.by_factor(action)])

    def logged_choice(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the choices of a table's floats, and whether each row lies in the space."""
        choices, flags = zip(*(each.logged_choice(own) for each, own in self.by_factor(action)), strict=True)
        return self._joined_choices(choices), np.logical_and.reduce(flags)

    def contains(self, action: np.ndarray) -> bool:
        return all(each.contains(own) for each, own in self.by_factor(action))

    def allows(self, choice: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Says for each row whether its mask allows its choice."""
        if mask is None or self.discrete is None:
            return np.ones(len(choice), bool)
        places = choice[:, : self.discrete.width].astype(int) + self.discrete.offsets
        return np.asarray(np.take_along_axis(mask, places, 1).all(1))

    def choices_at(self, points: np.ndarray) -> np.ndarray:
        """Maps points of the unit cube to choices."""
        return self._joined_choices([each.choices_at(own) for each, own in self.by_factor(points)])

    def random_choice(self, rows: int, mask: np.ndarray | None, random: Random) -> np.ndarray:
        """Draws uniformly from the legal choices."""
        return self._joined_choices([each.random_choice(rows, mask, random) for each in self.factors])

    def uniform(self, mask: Array | None, xp: Any = NUMPY, *, even: bool = False) -> ActionDistribution:
        """Returns the product of each factor's `uniform`."""
        return _Product(self, [each.uniform(mask, xp, even=even) for each in self.factors], xp)

    def near(self, centre: Array, reach: float = NEAR, xp: Any = NUMPY) -> ActionDistribution:
        """Returns the product of each factor's `near`, around the actions `centre`."""
        return _Product(self, [each.near(own, reach, xp) for each, own in self.by_factor(centre, xp)], xp)

    def to_json(self) -> Json:
        """A data set's fingerprint covers this text, so even the order of its keys is fixed."""
        parts = leaves_to_json(self.parts)
        if self.is_mixed:
            factors = {each.key: _factor_to_json(each, _JOINED_SPACES[each.key], []) for each in self.factors}
            return {"space": self.space, **factors, "parts": tuple(parts)}
        return _factor_to_json(self.factors[0], self.space, parts)

    @classmethod
    def from_json(cls, content: Json) -> Self:
        stored = [content[key] for key in _JOINED_SPACES] if "box" in content else [content]
        return cls(content["space"], tuple(map(_factor_from_json, stored)), leaves_from_json(content))


_JOINED_SPACES = {DiscreteFactor.key: "MultiDiscrete", BoxFactor.key: "Box"}


def _factor_to_json(factor: Factor, space: str, parts: list[Json]) -> Json:
    fields = asdict(factor)
    rounded = fields.pop("rounded", ())
    return without_empty({"space": space, **fields, "parts": tuple(parts), "rounded": rounded})


def _factor_from_json(content: Json) -> Factor:
    fields = {key: value for key, value in with_tuples(content).items() if key not in ("space", "parts")}
    return BoxFactor(**fields) if "low" in fields else DiscreteFactor(**fields)


class _Product:
    """Independent distributions, one for each factor."""

    def __init__(self, actions: ActionSpec, factors: list[ActionDistribution], xp: Any) -> None:
        self._actions, self._factors, self._xp = actions, factors, xp

    def sample(self, rows: Array, random: Random) -> Array:
        return self._actions.joined([each.sample(rows, random) for each in self._factors], self._xp)

    def log_prob(self, action: Array) -> Array:
        if not self._actions.is_mixed:
            return self._factors[0].log_prob(self._xp.reshape(action, (-1, self._actions.width)))
        pairs = zip(self._factors, self._actions.by_factor(action, self._xp), strict=True)
        return sum(each.log_prob(own) for each, (_, own) in pairs)


def for_env(actions: ActionSpec, action: Any) -> Any:
    """Turns one action as a `CheckedEnv` takes it, or a batch, into what `env.step` takes."""
    return unflattened(actions.parts, np.asarray(action)) if actions.parts else action


def for_step(actions: ActionSpec, batch: np.ndarray) -> Any:
    """Returns a batch of actions as a `CheckedEnv` takes each of them, in a copy that the environment may change."""
    if actions.space == "Discrete":
        return batch.tolist()
    typed = batch.astype(actions.dtype)
    # Indexing would turn an action without axes into a scalar, which a Box does not contain.
    return typed if actions.shape else [np.array(action) for action in typed]


def random_action(actions: ActionSpec, mask: np.ndarray | None, random: Random) -> Any:
    """Draws one legal action, as a `CheckedEnv` takes it."""
    choice = actions.random_choice(1, None if mask is None else mask[None], random)
    return for_step(actions, actions.to_env(choice, np))[0]
