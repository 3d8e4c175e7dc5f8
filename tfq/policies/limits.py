"""The inputs that an export may act on, and what it answers outside them. It runs in a graph and on NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from tfq.nn.distributions import Categorical
from tfq.nn.runtime.arrays import Array, namespace
from tfq.spaces.action_memory import ActionMemory
from tfq.spaces.actions import ActionSpec
from tfq.spaces.box import BoxFactor
from tfq.spaces.leaves import Leaf
from tfq.spaces.observations import MASK, STATE, Observation, ObservationSpec
from tfq.utils.limits import LARGEST_FLOAT32

FELL_BACK = "fell_back"
LARGEST_WHOLE = 2**62


class InputLimit(TypedDict):
    input: str
    element: int | None  # counted through one frame, row by row. None stands for all
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Limits:
    inputs: Sequence[InputLimit]
    fallback: Sequence[float]  # the action as one row of numbers, with an index for a category

    def by_leaf(self, spec: ObservationSpec) -> dict[Leaf, "Ends"]:
        leaves, found = {leaf.name: leaf for leaf in spec.leaves}, dict[Leaf, Ends]()
        for limit in self.inputs:
            leaf = leaves[limit["input"]]
            if leaf not in found:
                found[leaf] = Ends(leaf)
            found[leaf].narrow(limit)
        return found

    def screened(self, inputs: Observation, spec: ObservationSpec) -> tuple[Observation, Array]:
        """Returns inputs that the network can take, and whether each row falls back.

        A reading outside its limits may be NaN or huge, so a harmless one takes its place.
        """
        result, faults = dict(inputs), []
        for leaf, ends in self.by_leaf(spec).items():
            xp = namespace(x := inputs[leaf.name])
            is_inside = ends.contain(x)
            # Without a negation, which TensorFlow would fold into the comparison, and so let NaN pass.
            faults.append(xp.reshape(1 - xp.astype(is_inside, "float32"), (-1, int(np.prod(leaf.shape)))))
            if leaf.dtype == "float32":
                result[leaf.name] = xp.where(is_inside, x, ends.clip(np.zeros(leaf.frame_shape, np.float32)))
        return result, xp.max(xp.concat(faults)) > 0

    def clipped(self, inputs: Observation, spec: ObservationSpec) -> Observation:
        """Returns the nearest inputs within the limits."""
        return inputs | {leaf.name: ends.clip(inputs[leaf.name]) for leaf, ends in self.by_leaf(spec).items()}


class Ends:
    """The lowest and highest value of each element of one input's frame."""

    def __init__(self, leaf: Leaf) -> None:
        self._dtype = "float32" if leaf.dtype == "float32" else "int64"
        self._most = LARGEST_FLOAT32 if leaf.dtype == "float32" else LARGEST_WHOLE
        self.low = np.full(leaf.frame_shape, -self._most, self._dtype)
        self.high = np.full(leaf.frame_shape, self._most, self._dtype)
        self.is_free = np.ones(leaf.frame_shape, bool)

    def narrow(self, limit: InputLimit) -> None:
        """Floats are rounded as a reading is, so that one at the limit lies within it."""
        at = slice(None) if limit["element"] is None else limit["element"]
        self.is_free.flat[at] = False
        for ends, end, tighter, inwards in (
            (self.low, limit["low"], np.maximum, np.ceil),
            (self.high, limit["high"], np.minimum, np.floor),
        ):
            if end is not None:
                end = min(max(end, -self._most), self._most)
                ends.flat[at] = tighter(ends.flat[at], end if self._dtype == "float32" else int(inwards(end)))

    def contain(self, x: Array) -> Array:
        """NaN lies within no limits."""
        x = namespace(x).astype(x, self._dtype)
        return (x >= self.low) & (x <= self.high) | self.is_free

    def clip(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.contain(x), x, np.nan_to_num(x).clip(self.low, self.high)).astype(x.dtype)


def fallback_outputs(
    action: np.ndarray, inputs: Observation, fell_back: Array, actions: ActionSpec, memory: ActionMemory | None
) -> dict[str, Array]:
    """Returns what an export answers in the place of its own outputs. `action` has one row for all, or one for each.

    The action keeps the mask and the rate limit. A recurrent core skips the step, and the last actions move on.
    """
    xp = namespace(fell_back)
    zeros = xp.zeros_like(xp.astype(fell_back, "float32"))[:, None]
    wanted = actions.to_choice(action).astype(np.float32)
    choice, outputs = zeros + wanted, {"log_prob": zeros[:, 0]}
    if picks := actions.discrete:
        options = np.concatenate([np.arange(size, dtype=np.float32) for size in picks.sizes])
        component = np.repeat(np.arange(picks.width), picks.sizes)
        if MASK in inputs:
            nearness = zeros - np.abs(options - wanted[:, component])
            legal = xp.astype(Categorical(nearness, picks.sizes, inputs[MASK]).greedy(), "float32")
            choice = xp.concat([legal, choice[:, picks.width :]]) if actions.box else legal
        outputs["probabilities"] = xp.astype(xp.take(choice, component) == options, "float32")
    if STATE in inputs:
        outputs[STATE] = inputs[STATE]
    if memory:
        core, last = inputs[STATE][:, : -memory.size], inputs[STATE][:, -memory.size :]
        choice = memory.limited(last, choice, xp)
        outputs[STATE] = xp.concat([core] * bool(core.shape[1]) + [memory.after(last, choice, xp)])
    factors = actions.to_factors(xp.astype(choice, actions.choice_dtype), xp)
    if isinstance(box := actions.box, BoxFactor) and not box.is_whole.all():
        # The way through a choice would turn 297.3 into 297.29999.
        exact = action[:, -box.width :].clip(*np.transpose(box.limits)).astype(box.scaling.centre.dtype)
        is_exact = (choice[:, -box.width :] == wanted[:, -box.width :]) & ~box.is_whole
        amounts = xp.where(is_exact, exact, xp.reshape(factors[-1], (-1, box.width)))
        factors[-1] = xp.reshape(amounts, (-1, *box.shape))
    return outputs | actions.to_outputs(factors, xp)


def with_fallback(outputs: Mapping[str, Array], instead: Mapping[str, Array], fell_back: Array) -> dict[str, Array]:
    """Returns the outputs with those of `instead` in the rows that fall back, and with that flag."""
    xp, merged = namespace(fell_back), dict(outputs)
    for name in (each for each in outputs if each in instead):
        flags = xp.reshape(fell_back, (-1, *[1] * (len(outputs[name].shape) - 1)))
        merged[name] = xp.where(flags, instead[name], outputs[name])
    return merged | {FELL_BACK: fell_back}
