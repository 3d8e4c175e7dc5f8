"""From a limits file to the limits of one policy."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfq.config.types import number
from tfq.config.yaml import Document, read_text
from tfq.policies.backends.rule_rows import numbers_of
from tfq.policies.limits import InputLimit, Limits
from tfq.spaces.actions import ActionSpec
from tfq.spaces.leaves import Leaf
from tfq.spaces.observations import MASK, ObservationSpec
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError, suggestion

GivenLimits = str | os.PathLike[str] | Mapping[str, Any]

_KEYS = ("inputs", "fallback")
_EXAMPLE = '`inputs: {"observation[1]": [280, 335]}` and `fallback: [297.0]`'
_INDEXED = re.compile(r"(.+?)((?:\s*\[\s*\d{1,9}(?:\s*,\s*\d{1,9})*\s*\])+)")


def read_limits(given: GivenLimits, spec: EnvSpec) -> Limits:
    if chosen := spec.observations.chosen:
        raise UsageError(
            f"--limits cannot be combined with choose_from, since no one item of {chosen.label} is always there to "
            "fall back on."
        )
    content, source = given, "limits"
    if isinstance(given, str | os.PathLike):
        document = Document(read_text(Path(given), "limits file"), source := os.fspath(given))
        content = document.value(document.root) if document.root else {}
    try:
        return _limits(content, spec)
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def _limits(content: Any, spec: EnvSpec) -> Limits:
    for key in content if isinstance(content, Mapping) else ():
        if key not in _KEYS:
            raise ValueError(f"the keys are inputs and fallback, and not {key!s:.80}.{suggestion(str(key), _KEYS)}")
    is_whole = isinstance(content, Mapping) and content.get("fallback") is not None
    if not (is_whole and isinstance(inputs := content.get("inputs"), Mapping) and inputs):
        raise ValueError(f"it needs both limits and an action, as in {_EXAMPLE}.")
    leaves = {name: leaf for leaf in spec.observations.leaves for name in (leaf.key or leaf.name, leaf.name)}
    limits = Limits(
        [_limit(str(key), ends, leaves) for key, ends in inputs.items()], _action(content["fallback"], spec.actions)
    )
    _require_room(limits, spec.observations)
    return limits


def _limit(key: str, ends: Any, leaves: Mapping[str, Leaf]) -> InputLimit:
    indexed = None if key in leaves else _INDEXED.fullmatch(key)
    if (leaf := leaves.get(name := indexed[1] if indexed else key)) is None:
        hint = suggestion(name, leaves) or f" Its inputs are {', '.join(leaves):.300}."
        raise ValueError(f"the policy has no input {name!r:.80}.{hint}")
    if leaf.categories or leaf.items or leaf.name == MASK or not all(leaf.shape):
        raise ValueError(f"{name} cannot have limits. They are for numbers, and not for a category, a mask or a list.")
    element = _element(key, [*map(int, re.findall(r"\d+", indexed[2]))], leaf.frame_shape) if indexed else None
    if not (isinstance(ends, list | tuple | np.ndarray) and len(ends) == 2):
        raise ValueError(
            f"{key} needs its lowest and highest value, as in [280, 335] or [0.5, null], not {ends!r:.80}."
        )
    try:
        low, high = (
            None if end is None or np.array_equal(end, open_end) else number(end)
            for end, open_end in zip(ends, (-math.inf, math.inf), strict=True)
        )
    except ValueError as error:
        raise ValueError(f"each limit of {key} {error}, or null.") from None
    return InputLimit(input=leaf.name, element=element, low=low, high=high)


def _element(key: str, indices: list[int], shape: tuple[int, ...]) -> int:
    """One index counts through all elements, row by row."""
    try:
        return int(np.ravel_multi_index(indices, shape if len(indices) > 1 else [math.prod(shape)]))
    except ValueError:
        raise ValueError(f"{key} lies outside that input, whose shape is {list(shape)}. Indices begin at 0.") from None


def _action(given: Any, actions: ActionSpec) -> list[float]:
    row = np.array([numbers_of(given, actions)], float)
    if np.isfinite(row).all():
        is_inside = actions.logged_choice(row)[1]
        # A fraction would be rounded where the space has only whole numbers.
        is_rounded = actions.box and (row[0, -actions.box.width :] % 1 != 0)[actions.box.is_whole].any()
        if is_inside.all() and not is_rounded:
            return row[0].tolist()
    raise ValueError(f"fallback must be a legal action of {actions.summary}, not {given!r:.200}.")


def _require_room(limits: Limits, spec: ObservationSpec) -> None:
    for leaf, ends in limits.by_leaf(spec).items():
        low, high = ends.low, ends.high
        if leaf.kind != "box" or leaf.dtype == "uint8":
            least, most = (0, 255) if leaf.kind == "box" else leaf.limits
            low, high = np.maximum(low, least), np.minimum(high, most)
        if (low > high).any():
            raise ValueError(f"no value of {leaf.name} lies within its limits. Give the lowest first.")
