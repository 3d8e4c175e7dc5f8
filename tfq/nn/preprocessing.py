"""From raw observations to the float arrays that a network takes: scaled, normalised or one-hot."""

import logging
import math
from collections.abc import Mapping

import numpy as np

from tfq.config.settings import Settings
from tfq.nn.column_features import feature_of
from tfq.nn.feature import Feature
from tfq.nn.runtime.arrays import Array, namespace
from tfq.replay.normalization import ObservationNormalizer, Statistics
from tfq.spaces.observations import Leaf, Observation, ObservationSpec
from tfq.spaces.sequences import ItemList
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

_LARGEST_RAW = 2**24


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
        self.by_input = {
            f"feature_{index}": feature_of(leaf, spec.groups.get(leaf, [leaf]), settings)
            for index, leaf in enumerate(spec.joined.seen)
        }
        self._spec = spec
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
        observation = self._spec.join(observation)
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
            with_gaps={each.leaf.name for each in normalized if each.leaf.may_lack},
            join=self._spec.join,
            lists={part.leaf.name: each.items for each in self.by_list.values() for part in each.parts},
            spares_rare=spares_rare,
            ignores_outliers=ignores_outliers,
        )

    def __call__(self, observation: Observation | Mapping[str, Array], statistics: Statistics) -> dict[str, Array]:
        if self._spec.is_joined:
            observation = self._spec.join(observation, namespace(next(iter(observation.values()))))
        inputs = {name: feature(observation[feature.leaf.name], statistics) for name, feature in self.by_input.items()}
        for name, each in self.by_list.items():
            inputs[name], inputs[present_in(name)] = each(observation, statistics)
        return inputs
