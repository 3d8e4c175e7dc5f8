"""The random generators that copies of an environment may have in common."""

import copy
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.instances import layers_of


@contextmanager
def generators_kept(holders: Iterable[Any] = ()) -> Iterator[None]:
    """Puts back Python's and NumPy's generators, and those that are attributes of `holders`."""
    named = [
        (owner, name, value, copy.deepcopy(value))
        for owner in holders
        for name, value in list(vars(owner).items())
        if type(value) in (np.random.Generator, np.random.RandomState, random.Random)
    ]
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for owner, name, generator, before in named:
            if vars(owner).get(name) is not generator:
                setattr(owner, name, generator)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = before.bit_generator.state
            elif isinstance(generator, random.Random):
                generator.setstate(before.getstate())
            else:
                generator.set_state(before.get_state(legacy=False))


def holders_of_generators(env: gym.Env | None) -> list[Any]:
    """The environment's layers with their classes, modules and spaces, and every module that is the user's own."""
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    installed = (sys.prefix, sys.base_prefix)
    own = [module for module in modules if not (vars(module).get("__file__") or sys.prefix).startswith(installed)]
    return [*own, *(_holders_in(env) if env else ())]


def _holders_in(env: gym.Env) -> Iterator[Any]:
    for layer in layers_of(env):
        classes = type(layer).__mro__
        yield from (layer, *classes, *filter(None, (sys.modules.get(each.__module__) for each in classes)))
        for space in (layer.observation_space, layer.action_space):
            # A team has methods under these names.
            yield from _parts(space) if isinstance(space, gym.Space) else ()


def _parts(space: gym.Space) -> Iterator[gym.Space]:
    yield space
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for part in space.values() if isinstance(space, gym.spaces.Dict) else space:
            yield from _parts(part)
