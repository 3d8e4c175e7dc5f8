"""Models of a policy that was learned from a table: with indices for its categories, and at an environment."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfq.policies.metadata import Description
from tfq.spaces.action_leaves import joined_outputs
from tfq.spaces.actions import DiscreteActions
from tfq.spaces.observations import STATE
from tfq.spaces.spec import EnvSpec
from tfq.spaces.table_mapping import Bridge

log = logging.getLogger(__name__)


class Model(Protocol):
    description: Description

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]: ...

    def close(self) -> None: ...


class Stored(Model, Protocol):
    """One from disk, with what a server asks of it."""

    folder: Path

    @property
    def signatures(self) -> Mapping[str, Any]:
        """The `SignatureDef` of each."""

    def input_dtypes(self, signature: str) -> dict[str, np.dtype]: ...

    def warm_up(self) -> None: ...


class Coded:
    """An export takes and gives categories as they stand. This takes and gives their indices, and one joined action."""

    def __init__(self, model: Model) -> None:
        self._model, self.description, self.close = model, model.description, model.close

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = joined_outputs(
            self.description.spec.actions.parts, self._model.run(signature, self.description.spoken(inputs))
        )
        if "action" in outputs and (categories := self.description.spec.actions.categories):
            outputs["action"] = categories.codes(outputs["action"], "The model's action")
        return outputs


def coded(model: Model) -> Model:
    return Coded(model) if model.description.spec.is_table or not model.description.spec.is_flat else model


class Bridged:
    """A coded model, as if it had been trained on an environment whose spaces its columns fit."""

    def __init__(self, model: Model, env: EnvSpec) -> None:
        self._model, self._bridge = model, Bridge(model.description.spec, env)
        self.description = replace(model.description, spec=env)
        for assumption in self._bridge.assumptions:
            log.warning(assumption)

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        state = {STATE: inputs[STATE]} if STATE in inputs else {}
        outputs = self._model.run(signature, self._bridge.observation_for_table(dict(inputs)) | state)
        if "action" in outputs:
            outputs["action"] = self._bridge.action_for_env(outputs["action"])
        for name, never_logged in (("probabilities", 0.0), ("q_values", -np.inf)):
            if name in outputs and isinstance(self.description.spec.actions, DiscreteActions):
                outputs[name] = self._bridge.by_action(outputs[name], never_logged)
        return outputs

    def close(self) -> None:
        """The model stays its owner's."""
