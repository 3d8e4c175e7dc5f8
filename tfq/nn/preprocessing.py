"""From raw observations to the float arrays that a network takes: scaled, normalised or one-hot."""

import logging
import math
from collections.abc import Mapping

import numpy as np

from tfq.config.settings import Settings
from tfq.nn.runtime.arrays import Array, clip, namespace
from tfq.nn.runtime.compile import elementwise
from tfq.replay.normalization import ObservationNormalizer, Statistics
from tfq.spaces.observations import Leaf, Observation, ObservationSpec
from tfq.spaces.sequences import ItemList
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

_MOST_CHANNELS = 16
_SMALLEST_SIDE = 8
_SMALLEST_DECLARED_SIDE = 5
_SMALLEST_GREY_SIDE = 20
_LARGEST_DEVIATION = 10.0
_LARGEST_RAW = 2**24


class Feature:
    """One leaf as the network sees it. Images become `[height, width, channels]`, with stacked frames as channels."""

    def __init__(self, leaf: Leaf, settings: Settings) -> None:
        self.leaf = leaf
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
        self._is_ready = leaf.dtype == "float32" and bool(leaf.shape) and not (self.is_normalized or self.is_image)

    def __call__(self, raw: Array, statistics: Statistics) -> Array:
        if self._is_ready:
            return raw
        return self._convert(raw, statistics)

    @elementwise
    def _convert(self, raw: Array, statistics: Statistics) -> Array:
        xp = namespace(raw)
        if self.leaf.kind == "discrete":
            elements = xp.reshape(raw, (-1, math.prod(self.leaf.shape)))
            return xp.astype(
                (elements if elements.shape[1] == 1 else xp.take(elements, self._watched)) == self._lit_by, "float32"
            )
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
        return xp.reshape(x, (-1, *self.shape))


class ListFeatures:
    """A list as `[rows, items, width]`, with zeros for its padding, and the flags of the places that hold an item."""

    def __init__(self, items: ItemList, leaves: list[Leaf], settings: Settings) -> None:
        flat = settings.model_copy(update={"encoder": "mlp"})
        self.items, self.parts = items, [Feature(leaf.item, flat) for leaf in leaves]
        self.width = sum(math.prod(part.shape) for part in self.parts)

    def __call__(self, observation: Mapping[str, Array], statistics: Statistics) -> tuple[Array, Array]:
        xp, columns = namespace(first := observation[self.parts[0].leaf.name]), []
        for part in self.parts:
            seen = part(xp.reshape(observation[part.leaf.name], (-1, *part.leaf.shape)), statistics)
            columns.append(xp.reshape(seen, (-1, xp.length(first, 1), math.prod(part.shape))))
        present = self.items.present(observation, xp.places(first, 1))
        return xp.where(xp.expand(present, -1), xp.concat(columns), np.float32(0)), xp.astype(present, "float32")


def present_in(name: str) -> str:
    return f"{name}_present"


class Features:
    def __init__(self, spec: ObservationSpec, settings: Settings) -> None:
        # Keras reserves some characters in names, and the network's own inputs must not clash with the user's keys.
        self.by_input = {f"feature_{index}": Feature(leaf, settings) for index, leaf in enumerate(spec.seen)}
        self.by_list = {
            f"list_{index}": ListFeatures(*each, settings) for index, each in enumerate(spec.members.items())
        }
        self._all = [*self.by_input.values(), *(part for each in self.by_list.values() for part in each.parts)]
        if spec.lists and settings.encoder not in ("auto", "mlp") and not self.has_images:
            raise UsageError(f"encoder={settings.encoder} is for images, and none lies outside the lists.")

    @property
    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        """Of one row of each of the network's inputs."""
        shapes: dict[str, tuple[int | None, ...]] = {name: feature.shape for name, feature in self.by_input.items()}
        for name, each in self.by_list.items():
            shapes |= {name: (None, each.width), present_in(name): (None,)}
        return shapes

    @property
    def has_images(self) -> bool:
        return any(feature.is_image for feature in self.by_input.values())

    @property
    def has_raw_numbers(self) -> bool:
        """Which nothing keeps within bounds."""
        return any(
            each.leaf.kind == "box" and each.leaf.dtype != "uint8" and not each.is_normalized for each in self._all
        )

    def warn_of_idle(self, settings: Settings) -> None:
        if settings.normalize_pixels and not any(feature.is_pixels for feature in self._all):
            log.warning("normalize_pixels has no effect, because the observation holds no uint8 image.")
        if settings.image_layout != "auto" and settings.encoder != "mlp" and not self.has_images:
            log.warning("image_layout has no effect, because the observation holds no image.")

    def warn_of_size(self, observation: Observation) -> None:
        for each in self._all:
            size = np.abs(observation[each.leaf.name], dtype=float).max(initial=0)
            if each.leaf.kind == "box" and not each.is_normalized and size > _LARGEST_RAW:
                log.warning(
                    f"normalize is off, and {each.leaf.label} reaches {size:.3g}. A network cannot learn from such "
                    "numbers, and float32 rounds their changes away. Set normalize=true."
                )

    def normalizer(self, spares_rare: bool = False, ignores_outliers: bool = False) -> ObservationNormalizer:
        normalized = [each for each in self._all if each.is_normalized]
        return ObservationNormalizer(
            {each.leaf.name: each.leaf.frame_shape if each.is_pixels else each.leaf.shape for each in normalized},
            pixels={each.leaf.name for each in normalized if each.is_pixels},
            whole={each.leaf.name for each in normalized if each.leaf.dtype == "int64"},
            lists={part.leaf.name: each.items for each in self.by_list.values() for part in each.parts},
            spares_rare=spares_rare,
            ignores_outliers=ignores_outliers,
        )

    def __call__(self, observation: Observation | Mapping[str, Array], statistics: Statistics) -> dict[str, Array]:
        inputs = {name: feature(observation[feature.leaf.name], statistics) for name, feature in self.by_input.items()}
        for name, each in self.by_list.items():
            inputs[name], inputs[present_in(name)] = each(observation, statistics)
        return inputs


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
