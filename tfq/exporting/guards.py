"""Checks inside the exported graph. TF Serving compares nothing with the signature, and an argmax over NaN is 0."""

from itertools import accumulate
from typing import Any

import numpy as np

from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import tf
from tfq.policies.metadata import Description
from tfq.policies.signatures import checks_of, shape_rule
from tfq.spaces.sequence_batches import with_list_mask
from tfq.spaces.sequences import ItemList

Inputs = dict[str, Array]

# In a line of shapes.
_ROWS, _END, _ITEMS = -1, -2, -3


def guarded(inputs: Inputs, description: Description) -> Inputs:
    """The inputs, with indices for categories, usable only after every check has passed.

    A failed check is an InvalidArgument, so a 400. Most cover all inputs at once, since TensorFlow takes more
    than linear time to load a graph with many.
    """
    shapes = {name: shape for name, (shape, _) in description.inputs.items()}
    inputs = indexed(after(inputs, [_have_shapes(inputs, shapes, description.spec.observations.along)]), description)
    inputs = after(inputs, [_all_of(*check) for check in checks_of(inputs, description)])
    return completed(inputs, description)


def completed(inputs: Inputs, description: Description) -> Inputs:
    return with_list_mask(description.spec.observations, inputs, namespace(next(iter(inputs.values()))))


def indexed(inputs: Inputs, description: Description) -> Inputs:
    """By comparing, since a lookup table would be a resource that every loader has to initialise."""
    result = dict(inputs)
    for leaf in description.spec.observations.leaves:
        if leaf.categories:
            given = tf.reshape(inputs[leaf.name], [-1])
            matches = given[:, None] == tf.constant(leaf.categories.array, given.dtype)
            is_known = tf.reduce_any(matches, 1)
            stranger = tf.strings.reduce_join(_as_text(tf.boolean_mask(given, ~is_known)[:1]))
            message = tf.strings.join([f"{leaf.name} holds ", stranger, ", which is none of its categories"])
            codes = tf.reshape(tf.argmax(matches, 1), (-1, *leaf.shape))
            result |= after({leaf.name: codes}, [_require(is_known, message)])
    return result


def _as_text(values: Array) -> Array:
    if values.dtype != tf.string:
        return tf.strings.as_string(values)
    return tf.strings.unicode_transcode(tf.strings.substr(values, 0, 200), "UTF-8", "UTF-8")


def is_finite(x: Array, message: str) -> tf.Operation:
    return _require(tf.math.is_finite(x), message)


def after(tensors: Inputs, checks: list[tf.Operation]) -> Inputs:
    # Through one operation, since an edge from every check to every tensor would be quadratic in a Dict's keys.
    with tf.control_dependencies([tf.group(checks)]):
        return {name: tf.identity(tensor) for name, tensor in tensors.items()}


def _all_of(is_sound: Array, widths: dict[str, int], fault: str) -> tf.Operation:
    """The message names the first input that is not sound."""
    by_column = tf.reduce_all(is_sound, 0)
    culprit = _culprit(by_column, list(widths.values()))
    return _require(by_column, tf.gather([f"{name} {fault}" for name in widths], culprit))


def _have_shapes(inputs: Inputs, shapes: dict[str, tuple[Any, ...]], along: dict[str, ItemList]) -> tf.Operation:
    """Compares all shapes in one line, with an end mark after each, so that a wrong rank is a difference too."""
    end, lengths = tf.constant([_END]), [len(shape) + 2 for shape in shapes.values()]
    line = [_ITEMS if size is None else size for shape in shapes.values() for size in (_ROWS, *shape, _END)]
    found = tf.concat([*(part for name in shapes for part in (tf.shape(inputs[name]), end)), [_END] * len(line)], 0)
    rows = tf.maximum(found[0], 0)
    wanted = tf.where(np.equal(line, _ROWS), rows, line)
    if along:
        # The first array of each list sets its length.
        places = {
            name: start + 1 for name, start in zip(shapes, accumulate([0, *lengths]), strict=False) if name in along
        }
        firsts = {along[name]: place for name, place in reversed(places.items())}
        sources = np.zeros(len(line), np.int32)
        sources[list(places.values())] = [firsts[along[name]] for name in places]
        wanted = tf.where(np.equal(line, _ITEMS), tf.maximum(tf.gather(found, sources), 1), wanted)
    is_same = found[: len(line)] == wanted
    culprit = _culprit(is_same, lengths)
    rest = found[tf.gather(np.cumsum([0, *lengths], dtype=np.int32), culprit) :]
    messages = [shape_rule(name, shape) for name, shape in shapes.items()]
    return _require(is_same, tf.gather(messages, culprit), rest[: _first(rest == _END)])


def _culprit(is_sound: Array, lengths: list[int]) -> Array:
    """Which of several stretches holds the first false value."""
    return tf.reduce_sum(tf.cast(_first(~is_sound) >= np.cumsum(lengths, dtype=np.int32), tf.int32))


def _first(flags: Array) -> Array:
    return tf.argmax(tf.cast(flags, tf.int32), output_type=tf.int32)


def _require(condition: Array, *message: str | Array) -> tf.Operation:
    return tf.raw_ops.Assert(
        condition=tf.reduce_all(condition), data=list(map(tf.convert_to_tensor, message)), summarize=8
    )
