"""Refusing a run that would not fit in memory, before any of it is allocated."""

import itertools
import math

import numpy as np

from tfq.config.settings import OnPolicySettings, ReplaySettings, Settings
from tfq.core.actions import DiscreteActions
from tfq.core.naming import is_users_code
from tfq.core.room import available_bytes, require_room
from tfq.core.spec import EnvSpec
from tfq.nn.features import Features

# Online and target, two moments, a gradient, Keras's own, the copy for acting, the best and the one being saved.
_COPIES_OF_A_WEIGHT = 9
# Gathered, joined, packed and unpacked.
_COPIES_OF_A_BLOCK = 4
# Forward and backward, online and target.
_COPIES_OF_AN_ACTIVATION = 4


def require_memory(settings: Settings, spec: EnvSpec, features: Features) -> None:
    """The figures are rough and on the low side: they leave out what encoders add."""
    leaves = spec.observations.leaves
    frame = sum(math.prod(leaf.frame_shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    # Beside the observation: the choice, the reward and three flags.
    rest = 8 * spec.actions.width + 7
    observation = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    weights, columns = _network_size(settings, spec, features)
    activations = 4 * columns * _COPIES_OF_AN_ACTIVATION
    needs = {f"net_arch={settings.net_arch}, with {weights:,} weights,": 4.0 * weights * _COPIES_OF_A_WEIGHT}
    remedies = {}
    if isinstance(settings, ReplaySettings):
        updates = settings.steps_per_block if settings.gradient_steps == -1 else settings.gradient_steps
        sampled = updates * settings.batch_size * (2 * observation + rest)
        needs[f"batch_size={settings.batch_size}, with {columns:,} columns in the network,"] = (
            settings.batch_size * activations
        )
        block = f"A block of {updates:,} updates (gradient_steps) of batch_size={settings.batch_size}"
        needs[block] = sampled * _COPIES_OF_A_BLOCK
        remedies[block] = "Lower train_freq and gradient_steps together."
        needs[f"train_freq={settings.train_freq} with n_envs={settings.n_envs}"] = (
            2 * min(settings.steps_per_block, settings.steps) * (observation + rest)
        )
        # Every slot has a flag and perhaps a priority, but only the rows that the run can fill take their own memory.
        slot = 10 if settings.per_alpha else 1
        fitting = max(0.0, 0.8 * (available_bytes() - sum(needs.values())) / (frame + rest + slot))
        buffer = f"buffer_size={settings.buffer_size}"
        needs[buffer] = settings.buffer_size * slot + min(settings.buffer_size, settings.steps) * (frame + rest)
        remedies[buffer] = f"buffer_size={int(float(f'{fitting:.2g}'))} would fit." if fitting >= 100 else ""
    if isinstance(settings, OnPolicySettings):
        rows = settings.n_steps * settings.all_envs
        # The whole rollout passes forward at once, for its values.
        needs[f"A rollout of n_steps={settings.n_steps} from n_envs={settings.n_envs}"] = rows * (
            (observation + rest) * _COPIES_OF_A_BLOCK + 4 * columns
        )
        needs[f"batch_size={settings.batch_size}, with {columns:,} columns in the network,"] = (
            min(settings.batch_size or rows, rows) * activations
        )
    require_room(needs, remedies)


def _network_size(settings: Settings, spec: EnvSpec, features: Features) -> tuple[int, int]:
    """The weights of the dense layers, and the numbers that one row passes through."""
    actions, parts = spec.actions, features.by_input.values()
    outputs = actions.width * (max(actions.sizes) if isinstance(actions, DiscreteActions) else 1)
    atoms = {"categorical": "n_atoms", "quantile": "n_quantiles"}.get(getattr(settings, "distributional", ""))
    outputs *= getattr(settings, atoms) if atoms else 1
    inputs = sum(math.prod(part.shape) for part in parts)
    is_own = is_users_code(settings.encoder)
    dense_inputs = 0 if is_own else sum(math.prod(part.shape) for part in parts if not part.is_image)
    weights, columns = 0, inputs + outputs
    if getattr(settings, "recurrent", "none") != "none":
        units = getattr(settings, "recurrent_size", 0)
        weights, columns, dense_inputs = 3 * units * (units + dense_inputs), columns + 4 * units, units
    for index, tower in enumerate(settings.towers or ("",)):
        widths = settings.widths(tower)
        weights += sum(map(math.prod, itertools.pairwise([dense_inputs, *widths, 1 if index else outputs])))
        columns += sum(widths)
    return weights, columns
