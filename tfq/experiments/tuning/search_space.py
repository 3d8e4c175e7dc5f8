"""Search spaces: which settings a study varies, and over what."""

import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from tfq.algorithms.registry import find
from tfq.config.fields import inactive_keys
from tfq.config.settings import Settings
from tfq.config.types import Number, Size
from tfq.config.yaml import UNTYPED, Document, read_text
from tfq.runs.resolve import changed
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

_FORM = "must be a list of choices, or a range such as {low: 1e-4, high: 1e-2, log: true}"
# What a score is measured on, and with.
_FIXED = (
    *("algo", "env", "seed", "steps", "actors", "target_return", "max_episodes", "checkpoint_freq"),
    *("eval_freq", "eval_share", "eval_episodes", "eval_env", "eval_env_kwargs", "eval_max_steps"),
    *("cost_limit", "cost_key", "randomize", "observation_noise", "action_delay"),
)


@dataclass(frozen=True)
class Choices:
    values: list[Any]

    def examples(self) -> list[Any]:
        return self.values

    def suggest(self, trial: Any, key: str) -> Any:
        # Optuna stores only plain values, and a choice may be a list.
        by_label = {json.dumps(value): value for value in self.values}
        return by_label[trial.suggest_categorical(key, list(by_label))]


class _Bounds(BaseModel):
    model_config = ConfigDict(extra="forbid")

    low: Number
    high: Number
    log: bool = False
    linear: bool = False  # makes each number the start of a `lin_` schedule


@dataclass(frozen=True)
class Range:
    bounds: _Bounds
    is_whole: bool

    def examples(self) -> list[Any]:
        return [self._value(self.bounds.low), self._value(self.bounds.high)]

    def suggest(self, trial: Any, key: str) -> Any:
        low, high, log = self.bounds.low, self.bounds.high, self.bounds.log
        if self.is_whole:
            return trial.suggest_int(key, int(low), int(high), log=log)
        # Three digits are as many as a search can tell apart.
        return self._value(min(high, max(low, float(f"{trial.suggest_float(key, low, high, log=log):.3g}"))))

    def _value(self, number: float) -> Any:
        return f"lin_{number}" if self.bounds.linear else number


Space = dict[str, Choices | Range]


def built_in_space(settings: Settings, given: Collection[str]) -> Space:
    """Returns the algorithm's space, without the keys that the user has set or the settings switch off."""
    place, written = f"The search_space of {settings.algo}", find(settings.algo).search_space
    space = {key: _checked(key, each, settings, place) for key, each in written.items()}
    skipped = {*given, *inactive_keys(settings)}
    if getattr(settings, "noisy", False):
        skipped |= {"exploration_fraction", "exploration_final_eps"}
    return {key: each for key, each in space.items() if key not in skipped}


def read_space(path: Path, settings: Settings, given: Collection[str]) -> Space:
    document = Document(read_text(path), str(path))
    if document.root is None or not (space := _parse(document, document.root, settings)):
        raise UsageError(f"{path} names no setting to search.")
    if fixed := sorted(space.keys() & given):
        raise UsageError(f"{path} searches {fixed[0]}, which the command line also sets. Keep one.")
    for key in space.keys() & {"env_kwargs", "wrappers"}:
        log.warning(f"Evaluation gets {key} too, so a choice that raises the rewards wins without a better policy.")
    for key, reason in inactive_keys(settings).items():
        if key in space and all(
            key in inactive_keys(changed(settings, {other: value}))
            for other, each in space.items()
            for value in each.examples()
        ):
            raise UsageError(f"{path} searches {key}, which has no effect, because {reason}.")
    return space


def _parse(document: Document, mapping: Any, settings: Settings) -> Space:
    space: Space = {}
    for key, (key_node, node) in document.entries(mapping).items():
        written = document.untyped_value(node) if key in UNTYPED else document.value(node)
        space[str(key)] = _checked(str(key), written, settings, document.place(key_node.start_mark.line))
    return space


def _checked(key: str, written: Any, settings: Settings, place: str) -> Choices | Range:
    if key in _FIXED:
        raise UsageError(f"{place}: {key} cannot be searched, since trials are compared under one {key}.")
    dimension = _dimension(written, f"{place}: {key}", _is_whole(settings, key))
    for value in dimension.examples():
        changed(settings, {key: value}, place)
    return dimension


def _dimension(written: Any, what: str, is_whole: bool) -> Choices | Range:
    if isinstance(written, list) and written:
        try:
            json.dumps(written)
        except TypeError:
            raise UsageError(f"{what} has an object among its choices. Name it as module:name.") from None
        return Choices(written)
    try:
        bounds = _Bounds.model_validate(written)
    except ValidationError:
        raise UsageError(f"{what} {_FORM}. It is {written!r}.") from None
    if bounds.low > bounds.high or (bounds.log and bounds.low <= 0):
        raise UsageError(f"{what} needs low at most high, and with log a low above 0.")
    return Range(bounds, is_whole)


def _is_whole(settings: Settings, key: str) -> bool:
    field = type(settings).model_fields.get(key)
    return field is not None and field.annotation in (int, Size | None)


def describe(space: Mapping[str, Choices | Range]) -> dict[str, str]:
    return {
        key: repr(each.values if isinstance(each, Choices) else each.bounds.model_dump()) for key, each in space.items()
    }
