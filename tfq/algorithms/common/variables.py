"""Finding a learner's variables, and storing them by name."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfq.algorithms.learner import Learner
from tfq.nn.network import Network
from tfq.nn.optimizers import Optimizer
from tfq.nn.runtime.backend import tf
from tfq.utils.errors import UsageError


class Part:
    """A piece of a learner whose attributes are searched as the learner's own are."""


StoredVariables = dict[str, np.ndarray | dict[str, np.ndarray]]
"""Each variable by its path. A network's flat vector is split into its weights by name."""


class _Found(NamedTuple):
    variable: tf.Variable
    layout: Network | None  # which names the pieces of a flat vector
    is_optimizers: bool


class Variables:
    """Each has the path of the attributes that lead to it, such as `critics/target`. The acting network is `policy`.

    So renaming an attribute of a built-in learner needs a migration.
    """

    def __init__(self, learner: Learner) -> None:
        leaves = list(_walk({"policy": learner.policy.network}, ""))
        leaves += _walk(vars(learner), "")
        layouts = {id(each.weights): each for _, each in leaves if isinstance(each, Network)}
        self._found: dict[str, _Found] = {}
        self._ids: set[int] = set()
        for path, each in leaves:
            if isinstance(each, Network):
                self._add(path, _Found(each.weights, each, False))
            elif isinstance(each, Optimizer):
                for inner, variable in _walk(vars(each), f"{path}/"):
                    if variable is not each.weights:
                        layout = layouts.get(id(each.weights)) if variable.shape.rank else None
                        self._add(inner, _Found(variable, layout, True))
            else:
                self._add(path, _Found(each, layouts.get(id(each)), False))

    def _add(self, path: str, found: _Found) -> None:
        if id(found.variable) not in self._ids:
            self._ids.add(id(found.variable))
            self._found[path] = found

    def has(self, handle: tf.Tensor) -> bool:
        return any(each.variable.handle is handle for each in self._found.values())

    def values(self, optimizers: bool = True) -> dict[str, np.ndarray]:
        return {
            path: np.asarray(each.variable.numpy())
            for path, each in self._found.items()
            if optimizers or not each.is_optimizers
        }

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        for path, value in values.items():
            self._found[path].variable.assign(value)

    def networks(self) -> list[Network]:
        return [each.layout for each in self._found.values() if each.layout and each.variable is each.layout.weights]

    def copy_to_clones(self, network: Network) -> None:
        """Such as its target."""
        for each in self._found.values():
            if each.layout and each.layout.model is network.model and not each.is_optimizers:
                each.variable.assign(network.weights)

    def named(self, values: Mapping[str, np.ndarray]) -> StoredVariables:
        """Turns each flat vector into its weights by name, which is how they are stored."""
        return {
            path: layout.named(value) if (layout := self._found[path].layout) else value
            for path, value in values.items()
        }

    def joined(self, named: StoredVariables) -> dict[str, np.ndarray]:
        """Undoes `named`."""
        values = {}
        for path, stored in named.items():
            found = self._found.get(path)
            if found and found.layout and isinstance(stored, dict):
                values[path] = found.layout.joined(stored)
            elif found and not found.layout and not isinstance(stored, dict):
                values[path] = stored
            else:
                raise _changed(f"{path} is gone")
            if values[path].shape != found.variable.shape:
                raise _changed(f"{path} had the shape {list(values[path].shape)}")
        return values

    def state(self) -> StoredVariables:
        return self.named(self.values())

    def restore(self, state: StoredVariables) -> None:
        values = self.joined(state)
        for path in self._found.keys() - values.keys():
            raise _changed(f"{path} is new")
        self.assign(values)


def _changed(how: str) -> UsageError:
    return UsageError(f"The learner's variables have changed since this run was saved, so it cannot go on: {how}.")


def _walk(members: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in members.items():
        if isinstance(value, Network | Optimizer | tf.Variable):
            yield f"{prefix}{name}", value
        elif isinstance(value, Part | dict | list | tuple):
            inner = (
                vars(value) if isinstance(value, Part) else value if isinstance(value, dict) else dict(enumerate(value))
            )
            yield from _walk(inner, f"{prefix}{name}/")
