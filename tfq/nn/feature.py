"""One array of an observation as a network sees it: scaled, normalised or one-hot."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from tfq.config.settings import Settings
from tfq.nn.runtime.arrays import Array, clip, namespace
from tfq.nn.runtime.compile import elementwise
from tfq.replay.normalization import Statistics
from tfq.spaces.leaves import Leaf
from tfq.utils.errors import UsageError

_MOST_CHANNELS = 16
_SMALLEST_SIDE = 8
_SMALLEST_DECLARED_SIDE = 5
_SMALLEST_GREY_SIDE = 20
_LARGEST_DEVIATION = 10.0


class Feature:
    """One leaf as the network sees it. Images become `[height, width, channels]`, with stacked frames as channels."""

    def __init__(self, leaf: Leaf, settings: Settings, columns: Sequence[Leaf] = ()) -> None:
        """`columns` are those of a table that the leaf joins."""
        self.leaf = leaf
        self.columns = columns or [leaf]
        self.is_image = _looks_like_image(leaf, settings) and settings.encoder != "mlp"
        self.is_pixels = _looks_like_image(leaf, settings) and leaf.dtype == "uint8"
        self.is_normalized = settings.normalize_pixels if self.is_pixels else settings.normalize and leaf.kind == "box"
        self.shape = leaf.shape
        if leaf.kind == "discrete":
            # One column for each value of each element: the element that it watches, and the value that lights it.
            sizes, starts = leaf.sizes * leaf.frames, leaf.starts * leaf.frames
            self._watched = np.repeat(np.arange(len(sizes)), sizes)
            self._lit_by = np.concatenate([start + np.arange(size) for size, start in zip(sizes, starts, strict=True)])
            self.shape = (sum(sizes),)
        elif self.is_image:
            self._frames = (leaf.frames, *leaf.frame_shape, 1)[:4]
            first = len(leaf.frame_shape) == 3 and _has_channels_first(leaf, settings.image_layout)
            self._order = (0, 3, 4, 1, 2) if first else (0, 2, 3, 1, 4)
            height, width, *channels = (self._frames[axis - 1] for axis in self._order[1:])
            self.shape = (height, width, math.prod(channels))
        elif not leaf.shape:
            self.shape = (1,)
        self._scaled_shape = (-1, *self.shape)
        self._is_ready = leaf.dtype == "float32" and bool(leaf.shape) and not (self.is_normalized or self.is_image)

    @property
    def labels(self) -> list[Hashable]:
        """For a table, what each number of the encoded vector stands for, so that a later network can find it."""
        return [
            (column.key, frame, value)
            for frame in range(self.leaf.frames)
            for column in self.columns
            for value in column.categories or ["number"]
        ]

    def __call__(self, raw: Array, statistics: Statistics) -> Array:
        return raw if self._is_ready else self._scaled(raw, statistics)

    def _watched_codes(self, raw: Array) -> Array:
        xp = namespace(raw)
        elements = xp.reshape(raw, (-1, math.prod(self.leaf.shape)))
        return elements if elements.shape[1] == 1 else xp.take(elements, self._watched)

    @elementwise
    def _scaled(self, raw: Array, statistics: Statistics) -> Array:
        xp = namespace(raw)
        if self.leaf.kind == "discrete":
            return xp.astype(self._watched_codes(raw) == self._lit_by, "float32")
        if self.is_normalized:
            mean, inverse_deviation, *origin = statistics[self.leaf.name]
            x = xp.astype(xp.astype(raw, "int64") - origin[0] if origin else raw, "float32")
            x = clip((x - mean) * inverse_deviation, -_LARGEST_DEVIATION, _LARGEST_DEVIATION)
        elif self.is_pixels:
            x = xp.astype(raw, "float32") * (1 / self.leaf.brightest)
        else:
            x = xp.astype(raw, "float32")
        if self.is_image:
            x = xp.transpose(xp.reshape(x, (-1, *self._frames)), self._order)
        return xp.reshape(x, self._scaled_shape)


def _looks_like_image(leaf: Leaf, settings: Settings) -> bool:
    sides = sorted(leaf.frame_shape)
    if len(sides) == 2:
        return leaf.dtype == "uint8" and sides[0] >= _SMALLEST_GREY_SIDE
    smallest = _SMALLEST_SIDE if settings.image_layout == "auto" else _SMALLEST_DECLARED_SIDE
    return leaf.kind != "discrete" and len(sides) == 3 and sides[1] >= smallest


def _has_channels_first(leaf: Leaf, layout: str) -> bool:
    if layout != "auto":
        return layout == "channels_first"
    first, middle, last = leaf.frame_shape
    if first <= _MOST_CHANNELS and first < min(middle, last):
        return True
    if last <= _MOST_CHANNELS and last < min(first, middle):
        return False
    raise UsageError(
        f"{leaf.label} has shape {leaf.frame_shape}, and it is not clear which axis holds the channels. "
        "Set image_layout to channels_first or channels_last, or set encoder=mlp if it is no image."
    )
