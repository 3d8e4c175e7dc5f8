"""Checks inside the exported graph. TF Serving compares nothing with the signature, and an argmax over NaN is 0."""

from tfq.backend import tf
from tfq.envs.actions import DiscreteActions
from tfq.envs.observations import MASK
from tfq.maths.arrays import Array
from tfq.serving.description import Description

Inputs = dict[str, Array]


def guarded(inputs: Inputs, description: Description) -> Inputs:
    """The same inputs, usable only after every check has passed. A failed check is an InvalidArgument, so a 400."""
    rows = tf.concat([tf.shape(next(iter(inputs.values()))), [-1]], 0)[:1]
    inputs = after(
        inputs, [_has_shape(inputs[name], rows, shape, name) for name, (shape, _) in description.inputs.items()]
    )
    checks = [is_finite(x, f"{name} holds NaN or infinity") for name, x in inputs.items() if x.dtype.is_floating]
    for leaf in description.spec.observations.leaves:
        if leaf.kind != "box":
            x, (lowest, highest) = inputs[leaf.name], leaf.limits
            checks.append(_require((x >= lowest) & (x <= highest), f"{leaf.name} holds a value outside its space"))
    if MASK in inputs:
        assert isinstance(description.spec.actions, DiscreteActions)
        components = tf.split(inputs[MASK], description.spec.actions.sizes, 1)
        checks.append(_require([tf.reduce_any(part > 0, 1) for part in components], f"{MASK} allows no action"))
    return after(inputs, checks)


def is_finite(x: Array, message: str) -> tf.Operation:
    return _require(tf.math.is_finite(x), message)


def after(tensors: Inputs, checks: list[tf.Operation]) -> Inputs:
    # Through one operation, since an edge from every check to every tensor would be quadratic in a Dict's keys.
    with tf.control_dependencies([tf.group(checks)]):
        return {name: tf.identity(tensor) for name, tensor in tensors.items()}


def _has_shape(x: Array, rows: Array, shape: tuple[int, ...], name: str) -> tf.Operation:
    expected, found = tf.concat([rows, [*shape, -2]], 0), tf.shape(x)
    message = f"{name} must have shape {['rows', *shape]}, with the same rows in every input, not ".replace("'", "")
    # Padded to one length, so that a wrong rank fails this check and not the comparison itself.
    padded = tf.concat([found, [-2] * (len(shape) + 2)], 0)[: len(shape) + 2]
    return _require(padded == expected, message, found)


def _require(condition: Array, *message: str | Array) -> tf.Operation:
    return tf.raw_ops.Assert(
        condition=tf.reduce_all(condition), data=list(map(tf.convert_to_tensor, message)), summarize=8
    )
