"""One agent's observations: flattened, checked, masked and stacked."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfq.envs.diagnostics.rounding import RoundingWatch
from tfq.envs.factory import EnvRecipe
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UnfitEnvironment

log = logging.getLogger(__name__)

# After how many observations their rounding is judged. Watching for longer would only cost time.
_VERDICTS = (24, 128, 2048)
_FLOAT32 = np.dtype(np.float32)
MASK_METHOD = "action_masks"
LATE_MASK = (
    f'info["{MASK}"] turned up, though the first reset() gave none, so the policy would take illegal actions. '
    f"Return it from every reset() and step(), or define {MASK_METHOD}()."
)


class Observer:
    """With `watches`, it warns of a late mask, and of features that float32 cannot carry. One copy is enough."""

    def __init__(
        self, spec: EnvSpec, recipe: EnvRecipe, watches: bool, ask_mask: Callable[[], Any] | None = None
    ) -> None:
        self._observations, self._picks, self._ask_mask = spec.observations, spec.actions.discrete, ask_mask
        self._is_strict, self._warns, self._awaits_mask = recipe.is_strict, watches, bool(self._picks)
        self._needs_final = recipe.needs_final
        self._rounding = RoundingWatch(self._observations) if watches else None
        self._previous: Observation | None = None
        self.raw: Any = None
        leaf, *others = self._observations.leaves
        is_plain = not (others or leaf.path or leaf.frames > 1) and leaf.dtype == "float32"
        self._plain_name, self._plain_shape = leaf.name, leaf.shape if is_plain else None

    def begin(self, raw: Any, info: Mapping[str, Any]) -> Observation:
        self._previous = None
        return self.see(raw, info, False, False)

    def see(self, raw: Any, info: Mapping[str, Any], terminated: bool, truncated: bool) -> Observation:
        self.raw = raw
        # Most observations are one array that only needs copying, and the general way costs as much as a fast step.
        is_plain = type(raw) is np.ndarray and raw.shape == self._plain_shape and raw.dtype is _FLOAT32
        if is_plain and not self._rounding and MASK not in info:
            return {self._plain_name: raw.copy()}
        spec = self._observations
        if raw is None:
            observation = self._missing_observation(terminated, truncated)
        elif spec.mask_source is not None:
            observation = self._with_mask(raw, info, terminated, terminated or truncated)
        else:
            if self._awaits_mask and info.get(MASK) is not None:
                self._note_late_mask()
            observation = spec.flatten(raw, None, terminated)
        if self._rounding and not terminated:
            self._watch(self._rounding, raw)
        if spec.stacked:
            observation = self._previous = spec.stack(self._previous, observation)
        return observation

    def _note_late_mask(self) -> None:
        if self._is_strict:
            raise UnfitEnvironment(LATE_MASK)
        self._awaits_mask = False
        if self._warns:
            log.warning(LATE_MASK)

    def _missing_observation(self, terminated: bool, truncated: bool) -> Observation:
        if not terminated:
            use = "A truncated episode is valued from its final observation, so return that" if truncated else ""
            raise RunError(f"the observation is None, which only a terminated step may give. {use}".rstrip(". "))
        if self._needs_final:
            raise RunError("the observation is None, and her needs the goal that a terminated step has achieved")
        return self._observations.placeholder()

    def _watch(self, watch: RoundingWatch, raw: Any) -> None:
        watch.see(raw)
        for finding in watch.findings() if watch.count in _VERDICTS else ():
            log.warning(finding)
        if watch.count == _VERDICTS[-1]:
            self._rounding = None

    def _with_mask(self, raw: Any, info: Mapping[str, Any], terminated: bool, final: bool) -> Observation:
        spec, picks, mask = self._observations, self._picks, None
        assert picks
        if spec.mask_source == "method" and self._ask_mask:
            mask = self._ask_mask()
        elif spec.mask_source == "info":
            mask = info.get(MASK)
        if mask is None and final and spec.mask_source != "observation":
            mask = [1] * sum(picks.sizes)
        observation = spec.flatten(raw, mask, terminated)
        if not picks.has_legal_option(observation[MASK]):
            if not final:
                raise RunError(f"{MASK!r} allows no action, though the episode goes on")
            chosen = spec.chosen
            observation[MASK][: observation[chosen.count] if chosen and chosen.count else None] = 1
        return observation
