"""Models in other terms than their export's: with indices for categories, and at an environment."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tfq.policies.backends.base import Arrays, Model
from tfq.spaces.action_leaves import joined_outputs, with_codes
from tfq.spaces.observations import STATE
from tfq.spaces.spec import EnvSpec
from tfq.spaces.table_mapping import TableMapping

log = logging.getLogger(__name__)


class IndexedModel(Model):
    """An export takes and gives categories as they stand. This takes and gives their indices, and one joined action."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.description)
        self._model = model

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        actions = self.spec.actions
        served = self._model.run(signature, self.description.served_inputs(inputs))
        outputs = joined_outputs(actions.parts, with_codes(actions.parts, served))
        if "action" in outputs and actions.categories:
            outputs["action"] = actions.categories.codes(outputs["action"], "The model's action")
        return outputs

    def close(self) -> None:
        self._model.close()


def with_indices(export: Model) -> Model:
    return IndexedModel(export) if export.spec.is_table or not export.spec.is_flat else export


class TableModelAtEnv(Model):
    """A model that was learned from a table, as if it had been trained on an environment that its columns fit."""

    def __init__(self, model: Model, env: EnvSpec) -> None:
        env = env.with_frames(model.description.frame_stack)
        super().__init__(replace(model.description, spec=env))
        self._model = model
        self._bridge = TableMapping(model.spec, env)
        for assumption in self._bridge.assumptions:
            log.warning(assumption)

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        state = {STATE: inputs[STATE]} if STATE in inputs else {}
        outputs = self._model.run(signature, self._bridge.observation_for_table(dict(inputs)) | state)
        if "action" in outputs:
            outputs["action"] = self._bridge.action_for_env(outputs["action"])
        for name, never_logged in (("probabilities", 0.0), ("q_values", -np.inf)):
            if name in outputs and self.spec.actions.is_discrete:
                outputs[name] = self._bridge.by_action(outputs[name], never_logged)
        return outputs
