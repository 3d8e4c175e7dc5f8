"""`tfq.load(..., fallback=)`: a model whose rule acts wherever the export has fallen back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfq.policies.backends.base import Arrays, Decision, Model
from tfq.policies.backends.rule import Rule, RuleBackend
from tfq.policies.backends.rule_rows import numbers_of, raw_observations, read_answers
from tfq.policies.history import newest_frames
from tfq.policies.limits import FELL_BACK, with_fallback
from tfq.policies.metadata import INSPECT
from tfq.spaces.action_leaves import joined_outputs
from tfq.spaces.actions import for_step
from tfq.spaces.observations import MASK, Observation
from tfq.utils.errors import UsageError


class ModelWithFallback(Model):
    def __init__(self, model: Model, rule: str | Rule) -> None:
        if not (callable(rule) or (isinstance(rule, str) and ":" in rule)):
            raise UsageError(
                f"fallback must be a function of the observation, or its module:function, not {rule!r:.80}."
            )
        if model.description.limits is None:
            raise UsageError("This export has no limits, so it never falls back. Export it with --limits.")
        super().__init__(model.description)
        self._model = model
        self._usual = model.description.limits.fallback
        self._rule = RuleBackend(rule)
        self.has_hidden_state = self._rule.has_hidden_state

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Looking at the network must not move a rule on that remembers its steps."""
        outputs = self._model.run(signature, inputs)
        return outputs if signature == INSPECT else self._ruled(outputs, dict(inputs), ())

    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        outputs = self._ruled(self._model.run(signature, inputs), inputs, raw)
        return Decision(inputs, for_step(self.spec.actions, outputs["action"]) if "action" in outputs else (), outputs)

    def _ruled(self, outputs: Arrays, inputs: Observation, raw: Sequence[Any]) -> Arrays:
        if not (fell_back := outputs[FELL_BACK]).any():
            return outputs
        actions, rows = self.spec.actions, np.flatnonzero(fell_back)
        frames = newest_frames(self.spec.observations.stacked, {name: each[rows] for name, each in inputs.items()})
        action = np.tile(self._usual, (len(fell_back), 1))
        for row, (rebuilt, mask) in zip(rows.tolist(), raw_observations(self.spec, frames), strict=True):
            answer = self._rule.ask(raw[row] if len(raw) else rebuilt, mask)
            read_answers(self._rule.name, [answer], actions, inputs[MASK][[row]] if MASK in inputs else None)
            action[row] = numbers_of(answer, actions)
            if not actions.logged_choice(action[[row]])[1].all():
                raise UsageError(f"{self._rule.name} must return one of {actions.summary}, not {answer!r:.200}.")
        instead = joined_outputs(actions.parts, self.description.fallback_outputs(inputs, fell_back, action))
        return with_fallback(outputs, instead, fell_back)

    def reset(self) -> None:
        self._rule.reset()

    def close(self) -> None:
        self._model.close()
