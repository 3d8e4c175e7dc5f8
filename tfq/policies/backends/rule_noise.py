"""Whether a rule adds noise of its own, in which case nobody knows the probability of its actions."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfq.policies.backends.rule_state import RuleState, shared_generators
from tfq.spaces.paths import copied

log = logging.getLogger(__name__)

WATCHED_DECISIONS = 1000
_DRAWS_BEYOND_CHANCE = 10


class NoiseWatch:
    """Stands in for a rule, and gives its first answer.

    A rule is noisy if a call draws from a generator, or if it answers one input in two ways. It is asked twice only
    after a call that has changed nothing in it, since a second call would advance a controller's integral.
    """

    def __init__(self, rule: Callable[..., Any], name: str) -> None:
        self.rule: Callable[..., Any] = rule.rule if isinstance(rule, NoiseWatch) else rule
        self.is_noisy = False
        self._name = name
        self._decisions = 0
        self._shared_draws = 0

    @property
    def is_watching(self) -> bool:
        return not self.is_noisy and self._decisions < WATCHED_DECISIONS

    def __call__(self, observation: Any, **mask: Any) -> Any:
        if not self.is_watching:
            return self.rule(observation, **mask)
        self._decisions += 1
        question = copied((observation, mask))
        before = RuleState(self.rule)
        shared = shared_generators()
        answer = copied(self.rule(observation, **mask))
        self._shared_draws = self._shared_draws + 1 if shared != shared_generators() else 0
        after = RuleState(self.rule)
        # Another thread may have drawn from the shared generators meanwhile, but hardly in every call.
        has_drawn = self._shared_draws >= (1 if threading.active_count() == 1 else _DRAWS_BEYOND_CHANCE)
        is_unchanged = after.is_whole and after.values == before.values
        # To make a generator at the first call is not yet to draw from it.
        has_drawn |= len(after.generators) == len(before.generators) and after.generators != before.generators
        if has_drawn:
            self._note_noise("draws random numbers")
        elif is_unchanged and not self._repeats(answer, *question) and RuleState(self.rule).values == after.values:
            self._note_noise("answers one input in two ways")
        return answer

    def _repeats(self, answer: Any, observation: Any, mask: dict[str, Any]) -> bool:
        try:
            return _is_same(answer, self.rule(observation, **mask))
        # Nobody asked for this call, so its failure is only another answer.
        except Exception:
            return False

    def _note_noise(self, sign: str) -> None:
        self.is_noisy = True
        log.warning(
            f"{self._name} {sign}, so the probabilities of its actions are unknown, and none is written. "
            "For a log that can judge other policies, take the noise out of the rule and explore with epsilon."
        )


def _is_same(one: Any, other: Any) -> bool:
    """But for the last digits, which a sum on several threads may change."""
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key]) for key in one)
    if isinstance(one, tuple | list):
        return all(_is_same(*pair) for pair in zip(one, other, strict=True))
    if np.asarray(one).dtype.kind == "f":
        return np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True)
    return np.array_equal(one, other)
