"""The spaces of an environment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import gymnasium as gym

from tfq.spaces.actions import ActionSpec
from tfq.spaces.observations import MASK, MaskSource, ObservationSpec
from tfq.spaces.sequence_spaces import NO_LISTS, ListOptions
from tfq.spaces.stored import Json
from tfq.utils.errors import UnfitEnvironment, UsageError


@dataclass(frozen=True)
class EnvSpec:
    """Describes the observations and actions of an environment, or of a table with a columns file."""

    observations: ObservationSpec
    actions: ActionSpec
    is_table: bool = False
    agents: int = field(default=0, compare=False)  # that a team may have. A policy serves any number
    is_batched: bool = field(default=False, compare=False)  # of an open environment, so it is not stored

    @classmethod
    def of(
        cls,
        space: gym.Space,
        actions: ActionSpec,
        frames: int = 1,
        mask_source: MaskSource | None = None,
        options: ListOptions = NO_LISTS,
    ) -> Self:
        if options.choose_from and actions.space != "Discrete":
            raise UnfitEnvironment(f"choose_from needs a Discrete action, as an index. This one is a {actions.space}.")
        observations = ObservationSpec.of(space, frames, mask_source, sum(actions.sizes), options)
        return cls(replace(observations, parts=actions.parts) if mask_source else observations, actions)

    @property
    def is_flat(self) -> bool:
        """Without lists, and with an action that is one array."""
        return not (self.observations.lists or self.actions.parts)

    def with_lengths(self, lengths: Mapping[str, int]) -> Self:
        """With the named lists padded to other lengths, which an index into one follows."""
        observations = self.observations.with_lengths(lengths)
        if chosen := observations.chosen:
            return replace(self, observations=observations, actions=self.actions.with_options(chosen.length))
        return replace(self, observations=observations)

    def as_long_as(self, other: "EnvSpec") -> Self:
        """One policy chooses from a list of any length, and so among as many actions as the other has."""
        ours, theirs = self.observations.chosen, other.observations.chosen
        return self.with_lengths({ours.name: theirs.length}) if ours and theirs else self

    def has_spaces_of(self, other: "EnvSpec") -> bool:
        return self.observations == other.observations and self.actions.has_space_of(other.actions)

    def with_frames(self, frames: int) -> Self:
        leaves = (leaf if leaf.name == MASK else replace(leaf, frames=frames) for leaf in self.observations.leaves)
        return replace(self, observations=replace(self.observations, leaves=tuple(leaves)))

    def without(self, names: Collection[str]) -> Self:
        """Returns the spaces without the inputs of these names."""
        if not names:
            return self
        leaves = tuple(leaf for leaf in self.observations.leaves if leaf.name not in names)
        return replace(self, observations=replace(self.observations, leaves=leaves))

    def to_json(self) -> Json:
        spaces = {"observations": self.observations.to_json(), "actions": self.actions.to_json()}
        return spaces | {name: value for name in ("is_table", "agents") if (value := getattr(self, name))}

    @classmethod
    def from_json(cls, content: Json) -> Self:
        observations = ObservationSpec.from_json(content["observations"])
        return cls(
            observations,
            ActionSpec.from_json(content["actions"]),
            content.get("is_table", False),
            content.get("agents", 0),
        )


def require_same_spaces(
    ours: EnvSpec, offered: EnvSpec, owner: str = "The policy", other: str = "this environment"
) -> None:
    def inputs(spec: EnvSpec) -> dict[str, str]:
        return {
            leaf.name: f"{leaf.kind} of shape {list(leaf.shape)}"
            + (f" with sizes {list(leaf.sizes)} from {list(leaf.starts)}" if leaf.sizes else "")
            for leaf in spec.observations.leaves
        }

    wanted, given = inputs(ours), inputs(offered)
    for name in wanted | given:
        if wanted.get(name) != given.get(name):
            raise UsageError(
                f"{owner} observes {name!r} as {wanted.get(name, 'nothing')}, but {other} gives "
                f"{given.get(name, 'none')}. {_remedy(ours.observations, offered.observations)}"
            )
    if not ours.actions.has_space_of(offered.actions):
        raise UsageError(f"{owner} acts in {ours.actions.summary}, but {other} takes {offered.actions.summary}.")


def _remedy(ours: ObservationSpec, offered: ObservationSpec) -> str:
    if ours.options.choose_from and not offered.chosen:
        return f"It needs choose_from={ours.options.choose_from}."
    if ours.options.max_items and offered.options.max_items not in (None, ours.options.max_items):
        return f"It needs max_items={ours.options.max_items}."
    return "Check the environment, its arguments and its wrappers."
