"""The formats of a checkpoint. A reader may have asked for some parts only, so a step takes those that are there."""

from collections.abc import Callable, Mapping
from typing import Any

Tree = dict[str, Any]
"""A checkpoint's content, whose keys depend on its format."""

# Format 1 standardised each input without an origin, and its weights were trained for that arithmetic.
_MOMENTS_IN_1 = {"origin": None, "epsilon": 1e-8}


def _from_1(state: Tree) -> Tree:
    """Its weights stay flat vectors, since only a learner can name their pieces. See `flat_weights.py`."""
    loop: Tree = {"ranges": None, "learned_from": None, **state.get("loop", {})}
    holders = [state.get("last"), state.get("selection", {}).get("best"), *loop.get("orders", ())]
    for holder in filter(None, holders):
        holder["normalizer"] = {name: _MOMENTS_IN_1 | moments for name, moments in holder["normalizer"].items()}
    if "selection" in state:
        state["selection"].setdefault("history", [])
    return state | {"loop": loop}


def _from_2(state: Tree) -> Tree:
    """Format 3 lists the logged rows that its policy has learned from, where 2 had only the marks of `learned_from`.

    Its replay buffer keeps costs in the column `cost`. A run on a log no longer follows the errors of its policies, so
    their history, which had three columns, is dropped.
    """
    if (selection := state.get("selection")) and any(len(row) == 3 for row in selection["history"]):
        selection["history"] = []
    columns = state
    for key in ("loop", "memory", "buffer", "columns"):
        # A user's own memory may have stored anything.
        columns = columns[key] if isinstance(columns.get(key), dict) else {}
    if "step cost" in columns:
        columns["cost"] = columns.pop("step cost")
    return state | {"loop": {"learned_rows": None, **state.get("loop", {})}}


_STEPS: Mapping[int, Callable[[Tree], Tree]] = {1: _from_1, 2: _from_2}
FORMAT = max(_STEPS) + 1


def migrate(state: Tree, format: int) -> Tree:
    for version in range(format, FORMAT):
        state = _STEPS[version](state) | {"format": version + 1}
    return state
