"""The scenarios file: a grid of the ways in which a plant may differ from its simulator."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tfq.config.layers import Given, located
from tfq.config.plant import Delay, Noise, Ranges
from tfq.config.yaml import Document, read_text
from tfq.envs.factory import EnvRecipe
from tfq.envs.plant import Plant
from tfq.utils.errors import TfqError, UsageError, suggestion

ScenarioGrid = str | os.PathLike[str] | Mapping[str, Any]

MOST_SCENARIOS = 1_000
_KWARGS = "env_kwargs"
_ARGUMENT = f"{_KWARGS}."
_PLANT = {"randomize": Ranges, "observation_noise": Noise, "action_delay": Delay}


@dataclass(frozen=True)
class Scenario:
    """One cell of the grid, with a value for each key of the file."""

    settings: Mapping[str, Any]

    @property
    def kwargs(self) -> dict[str, Any]:
        return {key.removeprefix(_ARGUMENT): value for key, value in self.settings.items() if key not in _PLANT}

    def applied_to(self, recipe: EnvRecipe) -> EnvRecipe:
        """What training drew or added is left out, so that a scenario means the same for every policy."""
        plant = Plant(**{key: value for key, value in self.settings.items() if key in _PLANT})
        return replace(recipe, kwargs={**recipe.kwargs, **self.kwargs}, plant=plant)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except TfqError as error:
            error.args = (f"In the scenario {self}: {error}",)
            raise

    def __str__(self) -> str:
        return ", ".join(f"{short_key(key)}={value!r:.80}" for key, value in self.settings.items())


def short_key(key: str) -> str:
    return key.removeprefix(_ARGUMENT)


def read_scenarios(given: ScenarioGrid | None) -> list[Scenario]:
    """Returns every combination of the listed values, with the last key changing fastest."""
    if given is None:
        return []
    if not isinstance(given, str | os.PathLike | Mapping):
        raise UsageError(f"scenarios must be a YAML file or a dict, not a {type(given).__name__}.")
    source = "scenarios" if isinstance(given, Mapping) else os.fspath(given)
    axes: dict[str, list[Any]] = {}
    for key, (values, place) in _flattened(_entries(given)):
        if key not in _PLANT and not (key.startswith(_ARGUMENT) and short_key(key)):
            hint = suggestion(key, _PLANT) or f" For an argument of the environment, write {_ARGUMENT}{key}."
            raise UsageError(
                located(place, f"A scenario sets {', '.join(_PLANT)} or {_ARGUMENT}NAME, not {key}.{hint}")
            )
        try:
            if key in axes:
                raise ValueError("is given twice")
            axes[key] = _axis(key, values)
        except ValueError as error:
            raise UsageError(located(place, f"{key} {error}.")) from None
    if not axes:
        raise UsageError(f"{source} holds no scenarios. Write lines such as `action_delay: [0, 3]`.")
    if (count := math.prod(map(len, axes.values()))) > MOST_SCENARIOS:
        raise UsageError(f"{source} makes {count:,} scenarios, and the limit is {MOST_SCENARIOS:,}.")
    for name in itertools.chain(*axes.get("randomize", ())):
        if _ARGUMENT + name in axes:
            raise UsageError(f"{source} sets {name} in both randomize and {_KWARGS}. Keep one.")
    return [Scenario(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]


def _entries(given: ScenarioGrid) -> dict[str, Given]:
    if isinstance(given, Mapping):
        return {str(key): Given(value, "scenarios") for key, value in given.items()}
    document = Document(read_text(Path(given), "scenarios file"), os.fspath(given))
    return {
        str(key): Given(
            document.value(node) if key in _PLANT else document.untyped_value(node),
            document.place(key_node.start_mark.line),
        )
        for key, (key_node, node) in (document.entries(document.root) if document.root else {}).items()
    }


def _flattened(entries: Mapping[str, Given]) -> Iterator[tuple[str, Given]]:
    """The arguments may also be nested under `env_kwargs`, as a settings file has them."""
    for key, entry in entries.items():
        if key == _KWARGS and isinstance(entry.value, Mapping):
            yield from ((f"{_ARGUMENT}{name}", Given(each, entry.place)) for name, each in entry.value.items())
        else:
            yield key, entry


def _axis(key: str, given: Any) -> list[Any]:
    """Returns a key's checked values. One that is no list holds in every scenario."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    values = list(given) if isinstance(given, list | tuple | range) else [given]
    if given is None or not values:
        raise ValueError("needs a list of values, such as [0, 3]")
    if len(values) > MOST_SCENARIOS:
        raise ValueError(f"has {len(values):,} values, and the limit is {MOST_SCENARIOS:,}")
    values = list(map(get_args(_PLANT[key])[1].func if key in _PLANT else _plain, values))
    if len(set(texts := list(map(repr, values)))) < len(values):
        raise ValueError(f"lists {max(texts, key=texts.count):.80} twice. A fraction is written with a point")
    return values


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, float) else value.item() if isinstance(value, np.generic) else value
