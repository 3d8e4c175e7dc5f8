"""Refusing a run that would not fit in memory, before any of it is allocated."""

import itertools
import math

import numpy as np

from tfq.algorithms.algorithm import Algorithm
from tfq.config.settings import Settings
from tfq.core.actions import DiscreteActions
from tfq.core.naming import is_users_code
from tfq.core.room import available_bytes, require_room
from tfq.core.spec import EnvSpec
from tfq.data.memory import Need, RowSizes
from tfq.nn import attention
from tfq.nn.features import Features

# Online and target, two moments, a gradient, Keras's own, the copy for acting, the best and the one being saved.
_COPIES_OF_A_WEIGHT = 9


def require_memory(algorithm: Algorithm, settings: Settings, spec: EnvSpec, features: Features) -> None:
    """The figures are rough and on the low side: they leave out what encoders add."""
    leaves = spec.observations.leaves
    frame = sum(math.prod(leaf.frame_shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    observation = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    weights, columns = _network_size(settings, spec, features)
    needs = [
        Need(f"net_arch={settings.net_arch}, with {weights:,} weights,", 4.0 * weights * _COPIES_OF_A_WEIGHT),
        *algorithm.needs(settings, RowSizes(observation, frame, 8 * spec.actions.width + 7, columns)),
    ]
    spare = available_bytes() - sum(need.size for need in needs)
    remedies = {need.what: need.remedy(max(0.0, spare + need.size)) for need in needs}
    require_room({need.what: need.size for need in needs}, remedies)


def _network_size(settings: Settings, spec: EnvSpec, features: Features) -> tuple[int, int]:
    """The weights of the dense layers, and the numbers that one row passes through."""
    actions, parts = spec.actions, features.by_input.values()
    outputs = actions.width * (max(actions.sizes) if isinstance(actions, DiscreteActions) else 1)
    atoms = {"categorical": "n_atoms", "quantile": "n_quantiles"}.get(getattr(settings, "distributional", ""))
    outputs *= getattr(settings, atoms) if atoms else 1
    inputs = sum(math.prod(part.shape) for part in parts)
    inputs += sum(each.items.length * (each.width + 2 * attention.WIDTH) for each in features.by_list.values())
    is_own = is_users_code(settings.encoder)
    dense_inputs = 0 if is_own else sum(math.prod(part.shape) for part in parts if not part.is_image)
    weights, columns = 0, inputs + outputs
    if getattr(settings, "recurrent", "none") != "none":
        units = getattr(settings, "recurrent_size", 0)
        weights, columns, dense_inputs = 3 * units * (units + dense_inputs), columns + 4 * units, units
    for index, tower in enumerate(settings.towers or ("",)):
        widths = settings.widths(tower)
        weights += sum(map(math.prod, itertools.pairwise([dense_inputs, *widths, 1 if index else outputs])))
        columns += sum(widths) * (spec.observations.chosen.length if spec.observations.chosen and not index else 1)
    return weights, columns
