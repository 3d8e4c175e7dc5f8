"""The Keras models: Q, dueling, actor-critic, actor and twin critics. Inputs and outputs are dicts."""

import math
from typing import Any, NamedTuple

import numpy as np

from tfq.config.groups import ActorCriticSettings
from tfq.nn.attention import Beside, ByItem, DuelingItems, Items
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
from tfq.nn.layers import (
    Columns,
    Dueling,
    Expectation,
    FromEnvUnits,
    LearnedConstant,
    StateDependentSpread,
    ValueOfChoice,
    ValueUnder,
    dense,
)
from tfq.nn.recurrent import RecurrentCore, recurrent_inputs
from tfq.nn.runtime.backend import keras
from tfq.nn.torso import Body
from tfq.spaces.actions import ActionSpec
from tfq.spaces.box import BoxFactor


class Head(NamedTuple):
    """Pairs a model on the inputs of a body with the distribution that its outputs stand for."""

    model: keras.Model
    distribution: type[Distribution]
    noisy_std: float = 0.0


def q_head(body: Body, dueling: bool, atoms: int = 0, support: np.ndarray | None = None) -> Head:
    """`atoms` are logits over `support`, or without one quantiles."""
    assert body.spec.actions.is_discrete
    (inputs, encoded, items, state), columns = body.encode_with_memory(), body.spec.actions.sizes[0] + dueling
    if items:
        x = _item_values(body, items, encoded, dueling, atoms)
    else:
        name = "value_and_advantages" if dueling else "q_values"
        x = dense(body.tower(encoded, "qf"), columns * (atoms or 1), name)
        x = keras.layers.Reshape((atoms, columns), name="by_atom")(x) if atoms else x
        x = Dueling(name="dueling")(x) if dueling else x
    outputs = {"q_values": Expectation(support, name="expectation")(x), "atoms": x} if atoms else {"q_values": x}
    return Head(keras.Model(inputs, outputs | state), ActionValues)


def _item_values(body: Body, items: Items, encoded: Symbol, dueling: bool, atoms: int) -> Symbol:
    x = dense(body.tower(Beside(name="candidates")(items.rows, encoded), "qf"), atoms or 1, "q_values")
    if dueling:
        value = dense(body.tower(encoded, "qf", prefix="vf"), atoms or 1, "state_value")
        x = DuelingItems(name="dueling")(value, x, items.present)
    return ByItem(bool(atoms), "by_item")(x)


def q_ensemble_head(body: Body, members: int) -> Head:
    """Dueling towers on one encoder. Their values are the `atoms`, and the policy follows their mean."""
    assert body.spec.actions.is_discrete
    (inputs, encoded), columns = body.encode(), body.spec.actions.sizes[0] + 1
    each = [dense(body.tower(encoded, "qf", f"q{index + 1}"), columns, f"q{index + 1}") for index in range(members)]
    x = keras.layers.Concatenate(name="members")(each) if members > 1 else each[0]
    x = Dueling(name="dueling")(keras.layers.Reshape((members, columns), name="by_member")(x))
    return Head(keras.Model(inputs, {"q_values": Expectation(None, name="mean")(x), "atoms": x}), ActionValues)


def actor_critic_head(body: Body, settings: ActorCriticSettings) -> Head:
    """The policy and the value share the encoder, and have a tower each. They share the core too, or have one each."""
    (inputs, x, items), outputs = body.encode_with_items(), {}
    for_value = x
    if settings.recurrent != "none":
        x, for_value, outputs["state"] = _cores(settings, inputs, x)
    # A small last layer makes the first policy nearly uniform (Andrychowicz et al. 2021).
    hidden_gain, policy_gain, value_gain = (math.sqrt(2), 0.01, 1.0) if settings.ortho_init else (None, None, None)
    spread = _Spread(settings.log_std_init, settings.scale_actions, settings.use_sde, settings.action_scale)
    outputs |= _policy_outputs(body, x, items, (hidden_gain, policy_gain), spread)
    for_value = body.for_critic(inputs, for_value)
    outputs["value"] = dense(body.tower(for_value, "vf", gain=hidden_gain), 1, "value", value_gain)
    return Head(keras.Model(inputs, outputs), _with_a_density(body.spec.actions))


def _with_a_density(actions: ActionSpec) -> type[Distribution]:
    """These give the exact density of what was done, so their actions are clipped and not squashed."""
    return Mixed if actions.is_mixed else Categorical if actions.is_discrete else Gaussian


def _cores(settings: ActorCriticSettings, inputs: dict[str, Symbol], x: Symbol) -> tuple[Symbol, Symbol, Symbol]:
    """What the policy gets, what the value gets, and the state of both side by side."""
    core = RecurrentCore(settings.recurrent, settings.recurrent_size, name="core")
    inputs |= recurrent_inputs(core.state_size * (1 + settings.recurrent_critic))
    if not settings.recurrent_critic:
        shared, state = core(x, inputs["state"], inputs["first"])
        return shared, shared, state
    halves = slice(core.state_size), slice(core.state_size, None)
    own, critics = (Columns(half, f"state_{index}")(inputs["state"]) for index, half in enumerate(halves))
    for_policy, own = core(x, own, inputs["first"])
    for_value, critics = RecurrentCore(settings.recurrent, settings.recurrent_size, name="value_core")(
        x, critics, inputs["first"]
    )
    return for_policy, for_value, keras.layers.Concatenate(name="states")([own, critics])


class _Spread(NamedTuple):
    log_std: float = -1.0
    scale_actions: bool = True
    follows_state: bool = False
    share: float = 1.0


def _policy_outputs(
    body: Body, x: Symbol, items: Items | None, gains: tuple[float | None, ...], spread: _Spread
) -> dict[str, Symbol]:
    (hidden_gain, gain), outputs = gains, {}
    hidden = body.tower(Beside(name="candidates")(items.rows, x) if items else x, "pi", gain=hidden_gain)
    if items:
        return {"logits": ByItem(False, "by_item")(dense(hidden, 1, "logits", gain))}
    if picks := body.spec.actions.discrete:
        outputs["logits"] = dense(hidden, sum(picks.sizes), "logits", gain)
    if box := body.spec.actions.box:
        outputs |= _gaussian(hidden, dense(hidden, box.width, "mean", gain), box, spread)
    return outputs


def _gaussian(hidden: Symbol, mean: Symbol, actions: BoxFactor, spread: _Spread) -> dict[str, Symbol]:
    log_std: Any = spread.log_std
    if not spread.scale_actions:
        centre, half_range = (np.asarray(part, np.float32) for part in actions.scaling[:2])
        # A component whose bounds are equal has no unit.
        half_range = np.where(half_range > 0, half_range, 1)
        mean, log_std = FromEnvUnits(centre, half_range, name="mean_as_choice")(mean), log_std - np.log(half_range)
    elif (share := spread.share) < 1:
        centre, unit = (1 - share) * actions.resting_choice, np.full(actions.width, 1 / share, np.float32)
        mean, log_std = FromEnvUnits(-centre * unit, unit, name="mean_in_focus")(mean), log_std + math.log(share)
    if spread.follows_state:
        return {"mean": mean} | _state_dependent(hidden, actions.width, log_std, moves_features=False)
    return {"mean": mean, "log_std": LearnedConstant(actions.width, log_std, name="log_std")(mean)}


def _state_dependent(hidden: Symbol, width: int, log_std: Any, moves_features: bool) -> dict[str, Symbol]:
    layer = StateDependentSpread((hidden.shape[-1] + 1, width), log_std, moves_features, "log_std")
    return dict(zip(("log_std", "loadings"), layer(hidden), strict=True))


def actor_head(
    body: Body, distribution: type[SquashedGaussian | Deterministic | Categorical], sde_log_std: float | None = None
) -> Head:
    inputs, encoded, items, outputs = body.encode_with_memory()
    if distribution is Categorical:
        return Head(
            keras.Model(inputs, outputs | _policy_outputs(body, encoded, items, (None, None), _Spread())), Categorical
        )
    hidden, width = body.tower(encoded, "pi"), body.spec.actions.width
    outputs |= {
        name: dense(hidden, width, name) for name in (distribution.outputs if sde_log_std is None else ["mean"])
    }
    if sde_log_std is not None:
        outputs |= _state_dependent(hidden, width, sde_log_std, moves_features=True)
    return Head(keras.Model(inputs, outputs), distribution)


def imitating_head(body: Body) -> Head:
    """A policy that has a likelihood for any logged action, those on a bound included."""
    inputs, encoded, items = body.encode_with_items()
    outputs = _policy_outputs(body, encoded, items, (None, None), _Spread())
    return Head(keras.Model(inputs, outputs), _with_a_density(body.spec.actions))


def value_model(body: Body, state_size: int = 0) -> keras.Model:
    """With `state_size`, it also takes a recurrent policy's state."""
    inputs, encoded = body.encode()
    encoded = body.for_critic(inputs, encoded)
    if state_size:
        inputs["state"] = keras.Input((state_size,), name="state")
        encoded = keras.layers.Concatenate(name="recalled")([encoded, inputs["state"]])
    return keras.Model(inputs, {"value": dense(body.tower(encoded, "vf"), 1, "value")})


def twin_critic_model(
    body: Body, critics: int, quantiles: int, prefix: str = "", averages: bool = False
) -> keras.Model:
    """With `averages`, the choice of a Discrete action may also be its probabilities."""
    (inputs, encoded, items, _), actions = body.encode_with_memory(), body.spec.actions
    encoded = body.for_critic(inputs, encoded)
    names = [f"{prefix}q{index + 1}" for index in range(critics)]
    if actions.is_discrete and averages:
        choice = inputs["choice"] = keras.Input((None,), name="choice")
        x = Beside(name="candidates")(items.rows, encoded) if items else encoded
        terms = [dense(body.tower(x, "qf", prefix=name), 1 if items else actions.sizes[0], name) for name in names]
        terms = [ByItem(False, f"by_item_{index}")(x) for index, x in enumerate(terms)] if items else terms
        values = [ValueUnder(name=f"chosen_{index}")(x, choice) for index, x in enumerate(terms)]
    elif actions.is_discrete:
        choice = inputs["choice"] = keras.Input((actions.width,), dtype="int64", name="choice")
        terms = [dense(body.tower(encoded, "qf", prefix=name), 1 + sum(actions.sizes), name) for name in names]
        values = [ValueOfChoice(actions.sizes, f"chosen_{index}")(x, choice) for index, x in enumerate(terms)]
    else:
        inputs["choice"] = keras.Input((actions.width,), name="choice")
        x = keras.layers.Concatenate(name="joined")([encoded, inputs["choice"]])
        values = [dense(body.tower(x, "qf", prefix=name), quantiles, name) for name in names]
    # A lone critic is its own twin, which leaves every minimum and mean over the two as it is.
    return keras.Model(inputs, {"q1": values[0], "q2": values[-1]})
