"""From defaults, a preset, a file and overrides to checked settings. Later wins."""

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from tfq import algorithms
from tfq.algorithms.conflicts import refuse_conflicts
from tfq.algorithms.custom import require_storable
from tfq.algorithms.registry import built_in, find
from tfq.config.fields import Values, declarations, inactive_keys
from tfq.config.groups import LogSettings
from tfq.config.layers import Given, Layer, layer_of, located, text_in
from tfq.config.limits import products_of
from tfq.config.read import File, read_file, translated
from tfq.config.settings import Settings
from tfq.config.yaml import Document, dump, read_text
from tfq.config.zoo import entries as zoo_entries
from tfq.config.zoo.keys import without_gaps
from tfq.envs.atari import is_atari
from tfq.envs.imports import import_callable, without_module
from tfq.runs.migrations.settings import FORMAT, migrate
from tfq.utils.errors import UsageError, suggestion
from tfq.utils.references import Named, is_placeholder, is_users_code

log = logging.getLogger(__name__)

AUTO = "auto"
_ATARI = Path(algorithms.__file__).with_name("atari.yaml")
_INCIDENTAL = ("seed", "checkpoint_freq", "threads", "device")
# A file with all of these was written by tfq, so a key that it lacks is newer than the file.
_IN_A_STORED_FILE = {"algo", "terminal_on_life_loss", "image_layout", "eval_env_kwargs", "max_episodes"}
_NAMES_ELSEWHERE = {"lr": "learning_rate", "total_timesteps": "steps", "timesteps": "steps", "num_envs": "n_envs"}


class Request(NamedTuple):
    """Settings, and the keys among them that the user has set, under tfq's names."""

    settings: Settings
    overridden: set[str]
    in_file: set[str]


class NoAlgorithm(UsageError):
    """No source names an algorithm. `values` holds what they do set, for a caller that can choose one."""

    values: Values


Fit = Callable[[Settings, Collection[str]], Values]
"""From plain settings, and the keys among them that the user has given, to values that suit the task."""


def resolve(overrides: Values, file: str | Path | None = None) -> Settings:
    return request_of(overrides, file).settings


def request_of(
    overrides: Values, file: str | Path | None, env_kwargs: Values | None = None, fit: Fit | None = None
) -> Request:
    """`env_kwargs` adds to the setting of that name, where the same key in `overrides` would replace it."""
    top = layer_of(overrides)
    content = read_file(Path(file), text_in(top, "env"), _every_key()) if file else File({}, False, None)
    written = content.written
    format = _format_of(content)
    is_stored = written.keys() >= _IN_A_STORED_FILE
    entry = zoo_entries.Entry(Path(file), written, top, built_in()) if file and content.is_zoo_entry else None
    in_file, on_top = translated(written), translated(top)
    given = in_file | on_top
    if entry:
        given.pop("model_class", None)
    algo, env = entry.algo if entry else text_in(given, "algo") or "", text_in(given, "env")
    algo = algo if is_users_code(algo) else algo.lower()
    if algo in ("", AUTO):
        raise _no_algorithm(given)
    needed = "data" if issubclass(find(algo).Settings, LogSettings) else "env"
    if needed not in given or (isinstance(value := given[needed].value, str | None) and not value):
        hint = " Without one, bandit, fqi, iql, cql and bc learn from data." * (needed == "env" and "data" in given)
        raise UsageError(f"No {needed} is set. Give --{needed}, or a settings file with the key {needed}.{hint}")
    kind, preset = find(algo).Settings, layer_of(entry.defaults) if entry else _preset(algo, env or "")
    if preset and not entry and "presets" in given and not _is_switched_on(given["presets"]):
        # Atari's protocol says what the task is, and is no tuning.
        preset = layer_of(_read(_ATARI)) if is_atari(env or "") else {}
    base = preset | layer_of({"algo": algo, "env": env or ""})
    if is_stored:
        migrated = _migrated(in_file, format, kind)
        # What the file's release did not have is like a default: nobody has chosen it.
        base |= {key: value for key, value in migrated.items() if key not in in_file}
        in_file = {key: value for key, value in migrated.items() if key in in_file}
        given = in_file | on_top
    # What `init` switches on is usual with it.
    base |= {key: given[key] for key in ("init",) if key in given}
    layer = base | without_gaps(given, kind.model_fields) | layer_of({"algo": algo})
    if _asks_for_every_evaluation([preset, in_file, on_top]):
        layer |= layer_of({"eval_share": None})
    settings = _validated(algo, layer, limited=layer)
    if entry:
        layer = layer_of(entry.dependent_defaults(settings)) | layer
    if env_kwargs:
        layer |= layer_of({"env_kwargs": settings.env_kwargs | dict(env_kwargs)})
    if fit and not (preset or entry or is_stored) and (plain := _validated(algo, layer, limited=layer)).fit_to_task:
        fitted = layer_of(fit(plain, given.keys()), "the settings that were fitted to the task")
        base = fitted | base
        layer = fitted | layer
    if "steps" in on_top and "stages" not in on_top:
        layer |= layer_of({"stages": None})
    # A file that tfq wrote has every key, whether or not anybody chose it.
    layer |= _resets(settings, on_top if is_stored else given)
    settings, usual = _validated(algo, layer, limited=layer), _validated(algo, base)
    if entry:
        entry.announce(settings)
    for key, reason in inactive_keys(settings).items():
        if key in given and getattr(settings, key) != getattr(usual, key):
            log.warning(f"{key} has no effect, because {reason}.")
    return Request(settings, set(on_top), set(in_file))


def _is_switched_on(switch: Given) -> bool:
    """What is no switch is refused later, with the other settings."""
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(switch.value)
    return True


def _no_algorithm(given: Layer) -> NoAlgorithm:
    error = NoAlgorithm(
        "No algo is set. Only `tfq train` chooses one by itself. Give --algo, or a settings file with the key algo."
    )
    error.values = {key: each.value for key, each in given.items() if key != "algo"}
    return error


def _resets(settings: Settings, chosen: Collection[str]) -> Layer:
    """A first value that the user has chosen wins over what `init` has learned. The run's file has to say so."""
    keys = [key for key in settings.first_values if key in chosen or key in settings.init_resets]
    return layer_of({"init_resets": keys}) if settings.init and "init_resets" not in chosen else {}


def _asks_for_every_evaluation(layers: list[Layer]) -> bool:
    """Whether `eval_freq` has been set later than `eval_share`."""
    last = next((layer for layer in reversed(layers) if layer.keys() & {"eval_freq", "eval_share"}), None)
    return last is not None and "eval_share" not in last


def read_stored(path: Path, own_algo: str | None = None) -> Settings:
    """A run's own settings. No preset and no limit applies, so a change to those cannot reach a stored run."""
    content = read_file(path, None, _every_key(), is_stored=True)
    format = _format_of(content)
    layer = translated(content.written)
    algo = text_in(layer, "algo") or ""
    if own_algo and is_placeholder(algo):
        algo = Named(algo, import_callable(own_algo))
        layer |= layer_of({"algo": algo})
    if not (algo in built_in() or is_users_code(algo)):
        raise UsageError(f"{path} names no known algo.")
    try:
        find(algo)
    except UsageError as error:
        raise UsageError(
            f"{path.parent} was trained by {algo}, which is needed to resume it or to export it anew. {error} "
            "An export that it has already can be loaded, scored and served without it."
        ) from None
    kind = find(algo).Settings
    return _validated(
        algo, without_gaps(_migrated(layer, format, kind, path.parent / "checkpoints"), kind.model_fields)
    )


def stored_values(path: Path) -> Values:
    """A run's settings unchecked, which imports nothing of the user's."""
    content = read_file(path, None, _every_key(), is_stored=True)
    return migrate(_values_of(translated(content.written)), _format_of(content), Settings)


def _format_of(file: File) -> int:
    version, place = file.format or Given(1, "")
    if version not in range(1, FORMAT + 1):
        raise UsageError(f"{place}: the file has format {version}, and this tfq reads up to {FORMAT}.")
    return int(version)


def _migrated(layer: Layer, format: int, kind: type[Settings], checkpoints: Path | None = None) -> Layer:
    values = migrate(_values_of(layer), format, kind, checkpoints)
    return {key: Given(value, layer[key].place if key in layer else "") for key, value in values.items()}


def _values_of(layer: Layer) -> Values:
    return {key: given.value for key, given in layer.items()}


def changed(settings: Settings, changes: Values, place: str = "") -> Settings:
    """A default that depends on a changed key follows it. Only the limits on changed keys apply."""
    kept = layer_of({key: value for key, value in settings if key in settings.model_fields_set})
    if changes.get("steps", settings.steps) != settings.steps:
        # The stages of a timed run end at its old last step. An extension follows its steps.
        kept.pop("stages", None)
    layer = kept | _resets(settings, changes) | layer_of(changes, place)
    return _validated(settings.algo, layer, limited=changes)


def differences(one: Iterable[tuple[str, Any]], other: Iterable[tuple[str, Any]]) -> list[str]:
    """The keys in which two runs differ, but for their seeds and how they are carried out."""
    theirs = dict(other)
    return [key for key, value in one if value != theirs.get(key) and key not in _INCIDENTAL]


def to_yaml(settings: Settings) -> str:
    return dump({"format": FORMAT, **dict(settings)})


def _every_key() -> set[str]:
    return {key for algorithm in built_in().values() for key in algorithm.Settings.model_fields}


def _preset(algo: str, env: str) -> Layer:
    presets = _read(path) if (path := find(algo).presets) else {}
    # A user's own id must not pick up the preset of a namesake, but an ALE game is one under any module.
    entry = (presets.get(without_module(env)) or presets.get("atari")) if is_atari(env) else presets.get(env)
    if entry and is_atari(env):
        entry = _read(_ATARI) | entry
    return layer_of(entry or {}, f"the preset for {env}")


def _read(path: Path) -> dict[str, Any]:
    document = Document(read_text(path), str(path))
    return document.value(document.root) if document.root else {}


def _validated(algo: str, layer: Layer, limited: Collection[str] = ()) -> Settings:
    """The keys in `limited` must keep their limits, alone and in products."""
    kind = find(algo).Settings
    declared = declarations(kind)
    for key in limited:
        limit = declared[key].limit if key in declared else None
        if limit and (excess := limit.excess(key, layer[key].value)):
            raise UsageError(located(layer[key].place, excess))
    try:
        settings = kind(**_values_of(layer))
    except ValidationError as error:
        problems = [problem for problem in error.errors() if problem["type"] != "default_factory_not_called"]
        raise UsageError("\n".join(_explain(algo, layer, problem) for problem in problems)) from None
    refuse_conflicts(settings)
    for product in products_of(kind):
        if excess := product.excess(settings, limited):
            raise UsageError(excess)
    if is_users_code(algo):
        require_storable(settings)
    return settings


def _explain(algo: str, layer: Layer, problem: ErrorDetails) -> str:
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if not problem["loc"]:
        return f"{cause}."
    key = str(problem["loc"][0])
    value, place = layer[key]
    if problem["type"] == "extra_forbidden":
        if owners := [name for name, each in built_in().items() if key in each.Settings.model_fields]:
            return located(place, f"{key} is a setting of {', '.join(owners)}, not of {algo}.")
        shown = key if key.isascii() else ascii(key)
        hint = (
            suggestion(_NAMES_ELSEWHERE.get(key, key), find(algo).Settings.model_fields) or " `tfq config` lists all."
        )
        return located(place, f"{shown} is not a setting that tfq supports.{hint}")
    if key == "columns" and isinstance(problem.get("ctx", {}).get("error"), UsageError):
        # It has named its own source and key, in whole sentences.
        return located(place, problem["msg"].removeprefix("Value error, "))
    if problem["type"].startswith("bool_"):
        cause = "must be a switch: true, false, on, off, yes or no"
    return located(place, f"{key} {cause}. It is {'empty' if value is None else repr(value)[:80]}.")
