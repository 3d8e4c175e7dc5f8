"""Every output of every signature, from a graph session, against the live policy."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from tfq.exporting.servable import unservable_parts
from tfq.nn.distributions import factors, pick
from tfq.nn.network import Arrays
from tfq.nn.policy import Decision, Policy
from tfq.nn.runtime.backend import tf
from tfq.policies.backends.adapters import with_indices
from tfq.policies.backends.base import Model
from tfq.policies.backends.saved_model import SessionModel
from tfq.policies.limits import FELL_BACK
from tfq.policies.metadata import DESCRIBE, DESCRIBE_INPUT, GREEDY, INSPECT, SAMPLE, Description
from tfq.policies.signatures import details
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.actions import NEAR
from tfq.spaces.box import BoxFactor
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.propensities import exploring
from tfq.utils.errors import RunError, TfqError

_TOLERANCE = 1e-3


@contextmanager
def verifying() -> Iterator[None]:
    try:
        yield
    except TfqError as error:
        raise RunError(f"The export failed its verification, so nothing was published: {error}") from error


def verify(
    model: SessionModel, policy: Policy, units: ValueUnits, description: Description, inputs: Observation
) -> None:
    if parts := unservable_parts(model.meta_graph.graph_def):
        raise RunError(f"the graph holds {' and '.join(parts)}, which TF Serving cannot run.")
    described = model.run(DESCRIBE, {DESCRIBE_INPUT: np.zeros(2)})["description"]
    if described.tolist() != [description.to_text().encode()] * 2:
        raise RunError(f"in {DESCRIBE}, its description differs from the live policy's.")
    live = policy.assess(inputs)
    if live.state is not None:
        # A state of zeros would hide a fault in the recurrent weights.
        inputs = {name: np.concatenate([rows, live.state if name == STATE else rows]) for name, rows in inputs.items()}
        live = policy.assess(inputs)
    state = {} if live.state is None else {STATE: live.state}
    _compare(INSPECT, with_indices(model).run(INSPECT, inputs), details(live.distribution, live.value, units) | state)
    served, expected = _greedy(with_indices(model).run(GREEDY, inputs), policy, live)
    _compare(GREEDY, served, expected | state)
    if description.explore:
        served, expected = _explored(with_indices(model), inputs, description)
        _compare(SAMPLE, served, expected | state)
    elif policy.can_sample:
        # Once as it is, since the comparison runs a copy of the graph without its random operation.
        with_indices(model).run(SAMPLE, inputs)
        served, expected = _sampled(model, inputs, policy, live)
        _compare(SAMPLE, served, expected | state)


def _compare(signature: str, served: Arrays, expected: Arrays) -> None:
    served = dict(served)
    if np.any(served.pop(FELL_BACK, False)):
        raise RunError(f"in {signature}, it falls back within its limits.")
    if served.keys() != expected.keys():
        raise RunError(f"{signature} gives {', '.join(sorted(served))}, and not {', '.join(sorted(expected))}.")
    for name, rows in expected.items():
        allowed = _TOLERANCE * max(1.0, np.abs(rows).max()) + (rows.dtype.kind == "i")
        if served[name].shape != rows.shape or not np.abs(served[name] - rows).max() <= allowed:
            raise RunError(f"in {signature}, its {name} differs from the live policy's.")


def _greedy(served: Arrays, policy: Policy, live: Decision) -> tuple[Arrays, Arrays]:
    return _comparable(
        served, policy, live, live.distribution.greedy(), GREEDY, lambda factor, at: factor.preference(at)
    )


def _sampled(model: SessionModel, inputs: Observation, policy: Policy, live: Decision) -> tuple[Arrays, Arrays]:
    """Both sides get the same noise. An action alone would not tell its density once it is clipped or rounded."""
    noise, actions = _KnownNoise(), policy.spec.actions
    choice, log_prob = live.distribution.sample_with_log_prob(noise)
    with closing(SessionModel(model.folder, meta_graph=noise.put_into(model.meta_graph), cpu_only=True)) as pinned:
        served = with_indices(pinned).run(SAMPLE, inputs)
    if picks := actions.discrete:
        factor, drawn = factors(live.distribution, choice)[0]
        log_prob = log_prob - factor.log_prob(drawn) + factor.log_prob(_choice(picks, served["action"], SAMPLE))
    if box := actions.box:
        log_prob = log_prob - sum(np.log(half_range) for half_range in box.scaling.half_range if half_range > 0)

    def rate(factor: Any, choice: np.ndarray) -> np.ndarray:
        return factor.log_prob(choice) + pick(noise.added, choice).sum(1)

    served, expected = _comparable(served, policy, live, choice, SAMPLE, rate)
    return served, expected | {"log_prob": log_prob}


def _comparable(
    served: Arrays, policy: Policy, live: Decision, choice: np.ndarray, signature: str, rate: Callable[..., Any]
) -> tuple[Arrays, Arrays]:
    """Rounding may break a tie either way, so of a discrete action the test is that it rates as well as `choice`."""
    result, expected = dict(served), {}
    actions = policy.spec.actions
    for factor, at, (distribution, own) in zip(
        actions.factors, actions.columns, factors(live.distribution, choice), strict=True
    ):
        name = "continuous action" if at.start else "action"
        if isinstance(factor, DiscreteFactor):
            taken = _choice(factor, served["action"], signature)
            result[name], expected[name] = rate(distribution, taken), rate(distribution, own)
        elif isinstance(factor, BoxFactor):
            given, expected[name] = served["action"][:, at] if at.start else served["action"], factor.to_env(own, np)
            is_tie = np.array(factor.rounded or False) & (np.abs(given - expected[name]) == 1)
            result[name] = np.where(is_tie, expected[name], given) if factor.rounded else given
    return result, expected


def _explored(model: Model, inputs: Observation, description: Description) -> tuple[Arrays, Arrays]:
    """Whatever it draws has to be legal, and to come with its true chance."""
    actions, served, mask = description.spec.actions, model.run(SAMPLE, inputs), inputs.get(MASK)
    action, greedy = served["action"], model.run(GREEDY, inputs)["action"]
    if not (actions.contains(action) and actions.allows(actions.to_choice(action), mask).all()):
        raise RunError(f"in {SAMPLE}, its action is not legal.")
    expected = exploring(actions, greedy, mask, description.explore).log_prob(action)
    # Rounding may carry an action across the edge of what is near.
    inner, outer = (actions.near(greedy, NEAR + margin).log_prob(action) for margin in (-_TOLERANCE, _TOLERANCE))
    is_on_edge = np.isinf(inner) != np.isinf(outer)
    return served, {"action": action, "log_prob": np.where(is_on_edge, served["log_prob"], expected)}


def _choice(actions: DiscreteFactor, action: np.ndarray, signature: str) -> np.ndarray:
    choice = actions.to_choice(action.reshape(len(action), -1)[:, : actions.width]).astype(np.int64)
    if ((choice < 0) | (choice >= actions.sizes)).any():
        raise RunError(f"in {signature}, its action lies outside the action space.")
    return choice


class _KnownNoise:
    """The noise of one sample, which a graph can be made to repeat."""

    def __init__(self) -> None:
        self._drawn: dict[str, np.ndarray] = {}

    def normal(self, like: np.ndarray) -> np.ndarray:
        drawn = self._drawn["RandomStandardNormal"] = np.random.default_rng(0).standard_normal(like.shape, np.float32)
        return drawn

    def gumbel(self, like: np.ndarray) -> np.ndarray:
        drawn = self._drawn["RandomUniform"] = (
            np.random.default_rng(0).uniform(0.001, 0.999, like.shape).astype(np.float32)
        )
        self.added = -np.log(-np.log(drawn))
        return self.added

    def put_into(self, original: Any) -> Any:
        meta_graph = type(original).FromString(original.SerializeToString())
        # Preparing a signature takes most of a load.
        for name in set(meta_graph.signature_def) - {SAMPLE}:
            del meta_graph.signature_def[name]
        for function in meta_graph.graph_def.library.function:
            for node in function.node_def:
                if (drawn := self._drawn.get(node.op)) is not None:
                    node.op = "Const"
                    node.ClearField("input")
                    node.ClearField("attr")
                    node.attr["dtype"].type = tf.float32.as_datatype_enum
                    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(drawn))
        return meta_graph
