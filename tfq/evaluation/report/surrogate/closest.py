"""Choosing the surrogate that comes closest. It is a backend, so it is played and estimated like any policy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq.evaluation.report.names import Names
from tfq.evaluation.report.surrogate.base import Examples, Rule
from tfq.evaluation.report.surrogate.linear import linear_laws
from tfq.evaluation.report.surrogate.tree import trees
from tfq.evaluation.report.unknowable import Unknowable
from tfq.policies.backends.base import Decision
from tfq.policies.backends.baseline import Baseline, nearest_legal
from tfq.policies.policy import InferencePolicy
from tfq.spaces.actions import NEAR, ActionSpec, for_step
from tfq.spaces.observation_columns import Column
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.spec import EnvSpec

_FEWEST_DECISIONS, _MOST_COMPONENTS = 30, 16
_MOST_VALUES = 2**20
_HELD_OUT = 0.3
# A smaller rule is preferred while its distance from the policy is within this factor and this margin of the least.
_FACTOR, _MARGIN = 1.1, 0.002


class SurrogateBackend(Baseline):
    """It follows a rule. Where the mask forbids the rule's action, it takes the nearest legal one."""

    def __init__(self, rule: Rule, spec: EnvSpec) -> None:
        self._rule = rule
        self.take_spaces(spec, None)

    @property
    def name(self) -> str:
        return f"the {self._rule.kind}"

    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        actions = self.spec.actions
        return Decision(inputs, for_step(actions, actions.to_env(self.choices(inputs), np)), {})

    def greedy_choices(self, inputs: Observation, starts: np.ndarray) -> np.ndarray:
        return self.choices(inputs)

    def choices(self, inputs: Observation) -> np.ndarray:
        actions, choices, mask = self.spec.actions, self._rule.choices(inputs), inputs.get(MASK)
        for row in np.flatnonzero(~actions.allows(choices, mask)):
            choices[row] = nearest_legal(actions, choices[row], 1, inputs[MASK][row, None])[0]
        return choices


class Surrogate(NamedTuple):
    """A rule, and how it compares with the policy in `decisions` that it was not fitted to."""

    kind: str
    lines: list[str]
    agreement: float
    decisions: int
    policy: InferencePolicy


def closest_surrogate(
    spec: EnvSpec, names: Names, columns: list[Column], rows: Observation, choices: np.ndarray
) -> Surrogate:
    """Imitates the `choices` that a policy makes in `rows`."""
    actions = spec.actions
    if spec.observations.chosen:
        raise Unknowable("The action is a place in a list, which no small rule over whole lists can imitate.")
    if actions.width > _MOST_COMPONENTS:
        raise Unknowable(f"A rule for an action of over {_MOST_COMPONENTS} components would not be small.")
    if len(choices) < _FEWEST_DECISIONS or not columns:
        raise Unknowable(f"It takes an input and {_FEWEST_DECISIONS} decisions to find a rule and to test it.")
    order = np.random.default_rng(0).permutation(len(choices))
    held_out, fitted = np.split(order, [int(_HELD_OUT * len(order))])
    fitted = fitted[: _MOST_VALUES // len(columns)]
    examples = Examples(columns, np.array([each.values(rows)[fitted] for each in columns]), actions, choices[fitted])
    rules = sorted([*trees(examples), *linear_laws(examples)], key=lambda rule: rule.size)

    tested, wanted = {name: values[held_out] for name, values in rows.items()}, choices[held_out]
    answers = [SurrogateBackend(rule, spec).choices(tested) for rule in rules]
    distances = np.array([mean_distance(actions, each, wanted) for each in answers])
    best = int((distances <= _FACTOR * distances.min() + _MARGIN).argmax())
    # Two options of a discrete component lie further apart than this too.
    agreement = float((np.abs(answers[best] - wanted) <= NEAR).all(1).mean())
    rule = rules[best]
    policy = InferencePolicy(SurrogateBackend(rule, spec))
    return Surrogate(rule.kind, list(rule.lines(names)), agreement, len(held_out), policy)


def mean_distance(actions: ActionSpec, choices: np.ndarray, others: np.ndarray) -> float:
    """Returns the share of discrete choices that differ, or the mean gap as a share of the range, or their mean."""
    pairs = zip(actions.factors, actions.columns, strict=True)
    return float(np.mean([factor.distance(choices[:, at], others[:, at]).mean() for factor, at in pairs]))
