"""An ONNX or LiteRT file, in its own runtime, against the live policy."""

from typing import Any

import numpy as np

from tfq.exporting.probes import probes
from tfq.nn.distributions import KINDS, factors
from tfq.nn.policy import Decision, Policy
from tfq.policies.backends.portable import PortableModel
from tfq.policies.limits import FELL_BACK
from tfq.policies.metadata import VALID, Description
from tfq.policies.signatures import details
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.action_leaves import joined_outputs
from tfq.spaces.box import BoxFactor
from tfq.spaces.factor import Factor
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.utils.errors import RunError

# Of a continuous action's range, and of the values among which a discrete one is the highest.
_TOLERANCE = 1e-5
# For the outputs beside the action.
_LOOSE_TOLERANCE = 1e-3


def agreement(model: PortableModel, policy: Policy, units: ValueUnits, real: Observation) -> float:
    """The share of observations on which its action is the live policy's. Unless it is quantized, that must be all."""
    description, matches = model.description, []
    assert description.file
    state = None
    for inputs in probes(real, description):
        if policy.state_size:
            # Each batch goes on from the last, since a state of zeros would hide a fault in the recurrent weights.
            inputs[STATE] = policy.initial_state(len(next(iter(inputs.values())))) if state is None else state
        live = policy.decide(inputs, inputs.get(STATE), np.zeros(len(next(iter(inputs.values()))), bool))
        served, state = _run(model, inputs), live.state
        _require_legal(served, inputs, description)
        matches.append(_is_same(served["action"], policy, live))
        if not description.file.quantized:
            if not matches[-1].all():
                raise RunError(f"its action differs from the live policy's on {_share(~matches[-1])} of observations.")
            _require_close(served, inputs, policy, live, units, description)
    # A lone row takes other kernels, and is what a device sends.
    alone = _run(model, {name: rows[:1] for name, rows in inputs.items()})
    first = policy.decide({name: rows[:1] for name, rows in inputs.items()}, *_first_state(inputs))
    if not (alone[VALID].all() and (description.file.quantized or _is_same(alone["action"], policy, first).all())):
        raise RunError("for a single row, its action differs from the live policy's.")
    _require_refusals(model, inputs)
    _require_ignored_padding(model, inputs)
    return float(np.concatenate(matches).mean())


def _first_state(inputs: Observation) -> tuple[np.ndarray | None, np.ndarray]:
    return inputs[STATE][:1] if STATE in inputs else None, np.zeros(1, bool)


def _share(flags: np.ndarray) -> str:
    return f"{flags.mean():.0%}"


def _run(model: PortableModel, inputs: Observation) -> Observation:
    description = model.description
    coded = {leaf.name for leaf in description.spec.observations.leaves if leaf.categories}
    typed = {
        name: np.ascontiguousarray(inputs[name], "int64" if name in coded else dtype)
        for name, (_, dtype) in description.inputs.items()
    }
    return joined_outputs(description.spec.actions.parts, model.raw(typed))


def _require_legal(served: Observation, inputs: Observation, description: Description) -> None:
    actions = description.spec.actions
    if not served[VALID].all():
        raise RunError(f"its {VALID} is false for {_share(~served[VALID])} of legal observations.")
    if np.any(served.get(FELL_BACK, False)):
        raise RunError("it falls back within its limits.")
    if not (
        actions.contains(served["action"])
        and actions.allows(actions.to_choice(served["action"]), inputs.get(MASK)).all()
    ):
        raise RunError("its action is not legal.")


def _is_same(action: np.ndarray, policy: Policy, live: Decision) -> np.ndarray:
    theirs = factors(live.distribution, live.distribution.greedy())
    pairs = zip(policy.spec.actions.by_factor(action), theirs, strict=True)
    return np.all([_is_same_factor(*served, *expected) for served, expected in pairs], 0)


def _is_same_factor(factor: Factor, action: np.ndarray, distribution: Any, greedy: np.ndarray) -> Any:
    if not isinstance(factor, BoxFactor):
        if not hasattr(distribution, "preference"):
            return (factor.to_choice(action) == greedy).all(1)
        # Rounding may break a tie either way, so the test is that the served action is as good.
        best, taken = map(distribution.preference, (greedy, factor.to_choice(action)))
        return best - taken <= _TOLERANCE * np.maximum(1, np.abs(best))
    # Choices span 2. As bounds on the action, this also allows for a rounding to whole numbers that is a tie.
    margin = 2 * _TOLERANCE * (1 if factor.is_bounded else np.maximum(1, np.abs(greedy)))
    lowest, highest = (factor.to_env(each, np).reshape(action.shape) for each in (greedy - margin, greedy + margin))
    if action.dtype.kind == "f":
        lowest, highest = np.nextafter(lowest, -np.inf), np.nextafter(highest, np.inf)
    return ((action >= lowest) & (action <= highest)).all(1)


def _require_close(
    served: Observation,
    inputs: Observation,
    policy: Policy,
    live: Decision,
    units: ValueUnits,
    description: Description,
) -> None:
    pairs: dict[str, tuple[Any, Any]] = {STATE: (served[STATE], live.state)} if policy.state_size else {}
    if policy.kind in KINDS.values():
        rebuilt = policy.kind.of(served, inputs.get(MASK), description.spec.actions)
        expected = details(live.distribution, None, units)
        pairs |= {name: (rows, expected[name]) for name, rows in details(rebuilt, None, ValueUnits()).items()}
        pairs |= {"log_std": (served["log_std"], live.distribution.log_std)} if "log_std" in served else {}
    for name, (rows, wanted) in pairs.items():
        if not np.abs(rows - wanted).max() <= _LOOSE_TOLERANCE * max(1.0, np.abs(wanted).max()):
            raise RunError(f"its {name} differs from the live policy's.")


def _require_ignored_padding(model: PortableModel, inputs: Observation) -> None:
    for items, leaves in model.description.spec.observations.members.items():
        floats = [leaf.name for leaf in leaves if leaf.dtype == "float32"]
        if not floats:
            continue
        spoiled = {name: inputs[name].copy() for name in floats}
        for rows in spoiled.values():
            rows[~items.present(inputs, np.arange(rows.shape[1]))] = np.nan
        if not _run(model, inputs | spoiled)[VALID].all():
            raise RunError(f"it does not ignore NaN in the padding of {items.name}.")


def _require_refusals(model: PortableModel, inputs: Observation) -> None:
    """An optimiser that takes every number for finite would remove the checks."""
    description = model.description
    spec = description.spec.observations
    # Padding may hold anything, so the first row is given an item.
    inputs = inputs | {each.count: np.maximum(inputs[each.count], 1) for each in spec.lists if each.count}
    inputs |= {MASK: np.ones_like(inputs[MASK])} if spec.chosen else {}
    floats = [name for name, (_, dtype) in description.inputs.items() if dtype == "float32"]
    whole = [
        leaf.name
        for leaf in spec.leaves
        if leaf.kind != "box" and not leaf.categories and leaf.name in description.inputs
    ]
    with_gaps = [leaf.name for leaf in spec.leaves if leaf.may_lack]
    floats = [name for name in floats if name not in with_gaps]
    # Those fall back instead.
    limited = {each["input"] for each in description.limits.inputs} if description.limits else set()
    for names, bad in ((floats, np.float32("nan")), (with_gaps, np.float32("inf")), (whole, np.int64(-(2**62)))):
        if name := next((name for name in names if inputs[name].size and name not in limited), None):
            spoiled = inputs[name].astype(bad.dtype)
            spoiled[0] = bad
            if _run(model, inputs | {name: spoiled})[VALID].tolist() != [False] + [True] * (len(spoiled) - 1):
                raise RunError(f"its {VALID} does not single out a row whose {name} holds {bad}.")
