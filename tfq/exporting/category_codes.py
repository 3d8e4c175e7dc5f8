"""From categories as they stand to their indices, inside a graph. A value that a column refuses becomes `REFUSED`.

Both ways search sorted constants. A lookup table would be a resource that every loader has to initialise, and comparing
with each category would take a large one too long.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.spaces.categories import Categories, numpy_dtype


def codes_side_by_side(given: Array, columns: Sequence[Categories]) -> Array:
    """For a SavedModel, which codes all columns of one dtype at once. They lie along the last axis."""
    values = np.array(sorted({value for each in columns for value in each.lookup}), numpy_dtype(columns[0].dtype))
    with tf.init_scope():
        keys = _keys(tf.constant(values, given.dtype)).numpy()
    values, keys = values[keys.argsort()], np.sort(keys)
    places = {value: place for place, value in enumerate(values.tolist())}
    # Each pair of a column and one of its values has a number, under which its code is found.
    firsts = np.arange(len(columns)) * len(values)
    pairs = (
        (first + places[value], code)
        for first, each in zip(firsts, columns, strict=True)
        for value, code in each.lookup.items()
    )
    numbers, codes = np.array(sorted(pairs), np.int64).T
    place = _place_among(keys, _keys(given))
    pair = _place_among(numbers, number := place + firsts)
    is_known = (tf.gather(tf.constant(values, given.dtype), place) == given) & (tf.gather(numbers, pair) == number)
    found = tf.where(is_known, tf.gather(codes, pair), np.array([each.other_code for each in columns], np.int64))
    if not given.dtype.is_floating:
        return found
    return tf.where(tf.math.is_nan(given), np.array([each.missing_code for each in columns], np.int64), found)


def _keys(values: Array) -> Array:
    """Numbers that can be sorted. Two texts of 100,000 share a hash once in a billion tables."""
    if values.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(values, 2**63 - 1)
    return values if values.dtype.is_floating else tf.cast(values, tf.int64)


def _place_among(ordered: np.ndarray, wanted: Array) -> Array:
    places = tf.searchsorted(ordered, tf.reshape(wanted, [-1]), out_type=tf.int64)
    return tf.reshape(tf.minimum(places, len(ordered) - 1), tf.shape(wanted))


def codes_by_bisection(given: Array, categories: Categories) -> Array:
    """For one column of numbers or switches, in operations that every portable format has."""
    dtype = "float64" if categories.dtype == "float64" else "int64"
    given, values = tf.cast(given, dtype), np.array(categories.known, dtype)
    steps = [2**power for power in reversed(range(math.ceil(math.log2(len(values)))))]
    padded = tf.constant(np.pad(values, (0, 2 ** len(steps) - len(values)), "edge"))
    place: Array = 0
    for step in steps:
        place += step * tf.cast(tf.gather(padded, place + step) <= given, tf.int32)
    is_known = tf.cast(tf.gather(padded, place) == given, tf.int32)
    codes = is_known * (tf.minimum(place, len(values) - 1) - categories.other_code) + categories.other_code
    if dtype == "float64":
        is_number = tf.cast(given <= math.inf, tf.int32)
        codes = is_number * (codes - categories.missing_code) + categories.missing_code
    return tf.cast(codes, tf.int64)
