"""The Keras models: Q, dueling, actor-critic, actor and twin critics. Inputs and outputs are dicts."""

import math
from typing import Any, NamedTuple

import numpy as np

from tfq.core.actions import BoxActions, DiscreteActions, MixedActions, box_side, discrete_side
from tfq.nn.attention import Beside, ByItem, DuelingItems, Items
from tfq.nn.backend import keras
from tfq.nn.body import Body
from tfq.nn.dense import dense
from tfq.nn.distributions import (
    ActionValues,
    Categorical,
    Deterministic,
    Distribution,
    Gaussian,
    Mixed,
    SquashedGaussian,
)
from tfq.nn.encoders import Symbol
from tfq.nn.layers import Dueling, Expectation, FromEnvUnits, LearnedConstant, ValueOfChoice
from tfq.nn.recurrent import RecurrentCore

# These give the exact density of what was done, so their actions are clipped and not squashed.
_WITH_A_DENSITY: dict[type, type[Distribution]] = {
    DiscreteActions: Categorical,
    BoxActions: Gaussian,
    MixedActions: Mixed,
}


class Head(NamedTuple):
    """A model on the inputs of a body, and the distribution that its outputs stand for."""

    model: keras.Model
    distribution: type[Distribution]
    noisy_std: float = 0.0


def q_head(body: Body, dueling: bool, atoms: int = 0, support: np.ndarray | None = None) -> Head:
    """`atoms` are logits over `support`, or without one quantiles."""
    assert isinstance(body.spec.actions, DiscreteActions)
    (inputs, encoded, items), columns = body._encode(), body.spec.actions.sizes[0] + dueling
    if items:
        x = _item_values(body, items, encoded, dueling, atoms)
    else:
        name = "value_and_advantages" if dueling else "q_values"
        x = dense(body.tower(encoded, "qf"), columns * (atoms or 1), name)
        x = keras.layers.Reshape((atoms, columns), name="by_atom")(x) if atoms else x
        x = Dueling(name="dueling")(x) if dueling else x
    outputs = {"q_values": Expectation(support, name="expectation")(x), "atoms": x} if atoms else {"q_values": x}
    return Head(keras.Model(inputs, outputs), ActionValues)


def _item_values(body: Body, items: Items, encoded: Symbol, dueling: bool, atoms: int) -> Symbol:
    x = dense(body.tower(Beside(name="candidates")(items.rows, encoded), "qf"), atoms or 1, "q_values")
    if dueling:
        value = dense(body.tower(encoded, "qf", prefix="vf"), atoms or 1, "state_value")
        x = DuelingItems(name="dueling")(value, x, items.present)
    return ByItem(bool(atoms), "by_item")(x)


def q_ensemble_head(body: Body, members: int) -> Head:
    """Dueling towers on one encoder. Their values are the `atoms`, and the policy follows their mean."""
    assert isinstance(body.spec.actions, DiscreteActions)
    (inputs, encoded), columns = body.encode(), body.spec.actions.sizes[0] + 1
    each = [dense(body.tower(encoded, "qf", f"q{index + 1}"), columns, f"q{index + 1}") for index in range(members)]
    x = keras.layers.Concatenate(name="members")(each) if members > 1 else each[0]
    x = Dueling(name="dueling")(keras.layers.Reshape((members, columns), name="by_member")(x))
    return Head(keras.Model(inputs, {"q_values": Expectation(None, name="mean")(x), "atoms": x}), ActionValues)


def actor_critic_head(
    body: Body, *, recurrent: str, recurrent_size: int, ortho_init: bool, log_std_init: float, scale_actions: bool
) -> Head:
    """The policy and the value share the encoder and the core, and have a tower each."""
    (inputs, x, items), outputs = body._encode(), {}
    if recurrent != "none":
        core = RecurrentCore(recurrent, recurrent_size, name="core")
        inputs["state"] = keras.Input((core.state_size,), name="state")
        inputs["first"] = keras.Input((None,), dtype="bool", name="first")
        x, outputs["state"] = core(x, inputs["state"], inputs["first"])
    # A small last layer makes the first policy nearly uniform (Andrychowicz et al. 2021).
    hidden_gain, policy_gain, value_gain = (math.sqrt(2), 0.01, 1.0) if ortho_init else (None, None, None)
    outputs |= _policy_outputs(body, x, items, (hidden_gain, policy_gain), log_std_init, scale_actions)
    outputs["value"] = dense(body.tower(x, "vf", gain=hidden_gain), 1, "value", value_gain)
    return Head(keras.Model(inputs, outputs), _WITH_A_DENSITY[type(body.spec.actions)])


def _policy_outputs(
    body: Body, x: Symbol, items: Items | None, gains: tuple[float | None, ...], log_std: float, scale_actions: bool
) -> dict[str, Symbol]:
    (hidden_gain, gain), outputs = gains, {}
    hidden = body.tower(Beside(name="candidates")(items.rows, x) if items else x, "pi", gain=hidden_gain)
    if items:
        return {"logits": ByItem(False, "by_item")(dense(hidden, 1, "logits", gain))}
    if picks := discrete_side(body.spec.actions):
        outputs["logits"] = dense(hidden, sum(picks.sizes), "logits", gain)
    if box := box_side(body.spec.actions):
        outputs |= _gaussian(dense(hidden, box.width, "mean", gain), box, log_std, scale_actions)
    return outputs


def _gaussian(mean: Symbol, actions: BoxActions, log_std: Any, scale_actions: bool) -> dict[str, Symbol]:
    if not scale_actions:
        centre, half_range = (np.asarray(part, np.float32) for part in actions.scaling[:2])
        # A component whose bounds are equal has no unit.
        half_range = np.where(half_range > 0, half_range, 1)
        mean, log_std = FromEnvUnits(centre, half_range, name="mean_as_choice")(mean), log_std - np.log(half_range)
    return {"mean": mean, "log_std": LearnedConstant(actions.width, log_std, name="log_std")(mean)}


def actor_head(body: Body, distribution: type[SquashedGaussian | Deterministic]) -> Head:
    inputs, encoded = body.encode()
    hidden = body.tower(encoded, "pi")
    outputs = {name: dense(hidden, body.spec.actions.width, name) for name in distribution.outputs}
    return Head(keras.Model(inputs, outputs), distribution)


def imitating_head(body: Body) -> Head:
    """A policy that has a likelihood for any logged action, those on a bound included."""
    inputs, encoded, items = body._encode()
    outputs = _policy_outputs(body, encoded, items, (None, None), -1.0, True)
    return Head(keras.Model(inputs, outputs), _WITH_A_DENSITY[type(body.spec.actions)])


def value_model(body: Body) -> keras.Model:
    inputs, encoded = body.encode()
    return keras.Model(inputs, {"value": dense(body.tower(encoded, "vf"), 1, "value")})


def twin_critic_model(body: Body, critics: int, quantiles: int) -> keras.Model:
    (inputs, encoded), actions, names = body.encode(), body.spec.actions, ("q1", "q2")[:critics]
    if isinstance(actions, DiscreteActions):
        choice = inputs["choice"] = keras.Input((actions.width,), dtype="int64", name="choice")
        terms = [dense(body.tower(encoded, "qf", prefix=name), 1 + sum(actions.sizes), name) for name in names]
        values = [ValueOfChoice(actions.sizes, f"chosen_{index}")(x, choice) for index, x in enumerate(terms)]
    else:
        inputs["choice"] = keras.Input((actions.width,), name="choice")
        x = keras.layers.Concatenate(name="joined")([encoded, inputs["choice"]])
        values = [dense(body.tower(x, "qf", prefix=name), quantiles, name) for name in names]
    # A lone critic is its own twin, which leaves every minimum and mean over the two as it is.
    return keras.Model(inputs, {"q1": values[0], "q2": values[-1]})
