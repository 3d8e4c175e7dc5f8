"""Checks inside the exported graph. TF Serving compares nothing with the signature, and an argmax over NaN is 0."""

from itertools import accumulate
from typing import Any

import numpy as np

from tfq.exporting.category_codes import codes_side_by_side
from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import tf
from tfq.policies.metadata import Description
from tfq.policies.signatures import IN_ROW, checks_of, shape_rule
from tfq.spaces.categories import REFUSED
from tfq.spaces.leaves import Leaf
from tfq.spaces.sequence_batches import with_list_mask
from tfq.spaces.sequences import ItemList

Inputs = dict[str, Array]

# In a line of shapes.
_ROWS, _END, _ITEMS = -1, -2, -3


def guarded(inputs: Inputs, description: Description) -> tuple[Inputs, Array | None]:
    """The inputs, with indices for categories, usable only after every check has passed, and which rows fall back.

    A failed check is an InvalidArgument, so a 400. Most cover all inputs at once, since TensorFlow takes more
    than linear time to load a graph with many.
    """
    spec, shapes = description.spec.observations, {name: shape for name, (shape, _) in description.inputs.items()}
    inputs = indexed(after(inputs, [_have_shapes(inputs, shapes, spec.along)]), description)
    inputs, fell_back = description.screened(inputs)
    inputs = spec.join(inputs, namespace(next(iter(inputs.values()))))
    inputs = after(inputs, [_all_of(*check) for check in checks_of(inputs, description)])
    return completed(inputs, description), fell_back


def completed(inputs: Inputs, description: Description) -> Inputs:
    return with_list_mask(description.spec.observations, inputs, namespace(next(iter(inputs.values()))))


def indexed(inputs: Inputs, description: Description) -> Inputs:
    result, by_dtype = dict(inputs), dict[str, list[Leaf]]()
    for leaf in description.spec.observations.leaves:
        if leaf.categories:
            by_dtype.setdefault(leaf.categories.dtype, []).append(leaf)
    for leaves in by_dtype.values():
        given = tf.stack([inputs[leaf.name] for leaf in leaves], -1)
        codes = codes_side_by_side(given, [leaf.categories for leaf in leaves])
        with tf.control_dependencies([_are_known(given, codes != REFUSED, leaves)]):
            codes = tf.reshape(codes, (-1, *leaves[0].shape, len(leaves)))
        result |= dict(zip((leaf.name for leaf in leaves), tf.unstack(codes, axis=-1), strict=True))
    return result


def _are_known(given: Array, is_known: Array, leaves: list[Leaf]) -> tf.Operation:
    # An empty batch has no first cell.
    cells = tf.concat([tf.reshape(given, [-1]), tf.zeros(1, given.dtype)], 0)
    first = _first(~tf.reshape(is_known, [-1]))
    name = tf.gather([leaf.name for leaf in leaves], first % len(leaves))
    where = _in_row(first // (len(leaves) * leaves[0].frames), tf.shape(given)[0])
    message = [name, " holds ", _as_text(cells[first]), ", which is none of its categories", where]
    return _require(is_known, tf.strings.join(message))


def _as_text(value: Array) -> Array:
    if value.dtype != tf.string:
        return tf.strings.as_string(value)
    text = tf.strings.unicode_transcode(tf.strings.substr(value, 0, 200), "UTF-8", "UTF-8")
    return tf.where(text == "", "a missing value", text)


def is_finite(x: Array, message: str) -> tf.Operation:
    is_sound = tf.reduce_all(tf.math.is_finite(x), list(range(1, x.shape.rank)))
    return _require(is_sound, message + _in_row(_first(~is_sound), tf.shape(x)[0]))


def after(tensors: Inputs, checks: list[tf.Operation]) -> Inputs:
    # Through one operation, since an edge from every check to every tensor would be quadratic in a Dict's keys.
    with tf.control_dependencies([tf.group(checks)]):
        return dict(zip(tensors, tf.identity_n(list(tensors.values())), strict=True))


def _all_of(is_sound: Array, widths: dict[str, int], fault: str) -> tf.Operation:
    """The message names the first row that is not sound, and its first such input."""
    row = _first(~tf.reduce_all(is_sound, 1))
    name = tf.gather(list(widths), _culprit(tf.reduce_all(is_sound[row : row + 1], 0), list(widths.values())))
    return _require(is_sound, tf.strings.join([name, f" {fault}", _in_row(row, tf.shape(is_sound)[0])]))


def _in_row(row: Array, rows: Array) -> Array:
    return tf.where(rows > 1, IN_ROW + tf.strings.as_string(row), "")


def _have_shapes(inputs: Inputs, shapes: dict[str, tuple[Any, ...]], along: dict[str, ItemList]) -> tf.Operation:
    """Compares all shapes in one line, with an end mark after each, so that a wrong rank is a difference too."""
    end, lengths = tf.constant([_END]), [len(shape) + 2 for shape in shapes.values()]
    line = [_ITEMS if size is None else size for shape in shapes.values() for size in (_ROWS, *shape, _END)]
    given: Inputs = {}
    for dtype in dict.fromkeys(inputs[name].dtype for name in shapes):
        names = [name for name in shapes if inputs[name].dtype == dtype]
        given.update(zip(names, tf.shape_n([inputs[name] for name in names]), strict=True))
    found = tf.concat([*(part for name in shapes for part in (given[name], end)), [_END] * len(line)], 0)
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
    """It is 0 if there is none, also in an empty batch."""
    return tf.argmax(tf.pad(tf.cast(flags, tf.int32), [[0, 1]]), output_type=tf.int32)


def _require(condition: Array, *message: str | Array) -> tf.Operation:
    return tf.raw_ops.Assert(
        condition=tf.reduce_all(condition), data=list(map(tf.convert_to_tensor, message)), summarize=8
    )
