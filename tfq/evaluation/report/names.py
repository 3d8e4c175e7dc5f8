"""What a report calls inputs and actions: the user's own names, or else those of the spaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tfq.policies.backends.rule_rows import UNKNOWN
from tfq.spaces.action_columns import components_of
from tfq.spaces.actions import ActionSpec
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.observation_columns import Column, columns_of
from tfq.spaces.observations import ObservationSpec
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.numbers import for_reading


class GivenNames(NamedTuple):
    """The names that `--input-names` and `--action-names` list."""

    inputs: Sequence[str] = ()
    actions: Sequence[str] = ()

    @classmethod
    def of(cls, inputs: str | Sequence[str], actions: str | Sequence[str]) -> Self:
        """Each may be one text with commas."""
        lists = (each.split(",") if each and isinstance(each, str) else each for each in (inputs, actions))
        return cls(*([name.strip() for name in each] for each in lists))


@dataclass(frozen=True)
class Names:
    actions: ActionSpec
    inputs: dict[str, str]  # by the names that the space gives
    components: list[str]
    options: list[Sequence[object]]  # of each component, where they have names

    @classmethod
    def of(cls, spec: EnvSpec, given: GivenNames, action: str = "action") -> Self:
        """The given names are those of a Discrete action's options, or of any other action's components."""
        actions = spec.actions
        inputs = [column.name for column in columns_of(spec.observations)]
        components = [
            each.name.removeprefix(".") if actions.parts else action + each.name for each in components_of(actions)
        ]
        options: list[Sequence[object]] = [
            actions.categories_at(each) if each < len(actions.sizes) else () for each in range(actions.width)
        ]
        if given.actions and actions.space == "Discrete" and actions.discrete:
            start = actions.discrete.starts[0]
            own = actions.categories or range(start, start + actions.sizes[0])
            options = [_in_place_of(own, given.actions, "--action-names")]
        else:
            components = _in_place_of(components, given.actions, "--action-names")
        renamed = dict(zip(inputs, _in_place_of(inputs, given.inputs, "--input-names"), strict=True))
        return cls(actions, renamed, components, options)

    def columns(self, observed: ObservationSpec) -> list[Column]:
        return [replace(each, name=self.inputs.get(each.name, each.name)) for each in columns_of(observed)]

    def option(self, component: int, index: int) -> str:
        """Names an option of a discrete component."""
        _, factor, place = components_of(self.actions)[component]
        assert isinstance(factor, DiscreteFactor)
        if index == UNKNOWN:
            return "an action that the log lacks"
        named = self.options[component]
        return str(named[index] if named else factor.starts[place] + index)

    def values(self, choice: np.ndarray) -> list[str]:
        """Writes each component of one choice."""
        amounts = self.actions.to_env(choice[None], np).ravel().tolist()
        picks = len(self.actions.sizes)
        return [
            self.option(component, int(choice[component])) if component < picks else for_reading(amount)
            for component, amount in enumerate(amounts)
        ]

    def action(self, choice: np.ndarray) -> str:
        """Writes one choice as a whole. A named option speaks for itself."""
        values = self.values(choice)
        if len(values) == 1 and self.options[0]:
            return values[0]
        return ", ".join(f"{name} = {value}" for name, value in zip(self.components, values, strict=True))


def _in_place_of(own: Sequence[object], given: Sequence[str], option: str) -> list[str]:
    if not given:
        return list(map(str, own))
    if len(given) != len(own) or len({*given} - {""}) < len(given):
        raise UsageError(
            f"{option} needs {len(own):,} different names with commas between them, one for each of "
            f"{', '.join(map(str, own)):.300}. It has {', '.join(map(repr, given)):.300}."
        )
    return list(given)
