"""The spaces of an environment."""

from dataclasses import dataclass
from typing import Any, Self

from tfq.core.actions import ActionSpec, actions_from_json, actions_to_json
from tfq.core.observations import ObservationSpec


@dataclass(frozen=True)
class EnvSpec:
    """What a policy has to know of an environment."""

    observations: ObservationSpec
    actions: ActionSpec

    def has_spaces_of(self, other: "EnvSpec") -> bool:
        return self.observations == other.observations and self.actions.has_space_of(other.actions)

    def to_json(self) -> dict[str, Any]:
        return {"observations": self.observations.to_json(), "actions": actions_to_json(self.actions)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls(ObservationSpec.from_json(content["observations"]), actions_from_json(content["actions"]))
