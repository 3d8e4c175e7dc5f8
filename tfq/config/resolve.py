"""From defaults, a preset, a file and overrides to checked settings. Later wins."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from ruamel.yaml.nodes import MappingNode

from tfq.config import zoo
from tfq.config.settings import ALGORITHMS, Settings
from tfq.config.yaml_text import Document, dump, read_text
from tfq.envs.atari import is_atari
from tfq.envs.imports import without_module
from tfq.errors import UsageError, suggestion

log = logging.getLogger(__name__)

FORMAT = 1
_PRESETS = Path(__file__).with_name("presets.yaml")
_EVERY_KEY = {key for settings in ALGORITHMS.values() for key in settings.model_fields}
_FLAT_KEYS = _EVERY_KEY | {"format", "n_timesteps", "policy", "policy_kwargs", "env_wrapper"}
_INCIDENTAL = ("seed", "checkpoint_freq", "threads", "device")
_NAMES_ELSEWHERE = {"lr": "learning_rate", "total_timesteps": "steps", "timesteps": "steps", "num_envs": "n_envs"}


class Given(NamedTuple):
    value: Any
    place: str


Layer = dict[str, Given]


def resolve(
    overrides: Mapping[str, Any],
    file: str | Path | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Settings:
    """`env_kwargs` adds to the setting of that name, where the same key in `overrides` would replace it."""
    top = _translated((key, Given(value, "")) for key, value in overrides.items())
    given = (_read(Path(file), _text(top, "env")) if file else {}) | top
    algo, env = _text(given, "algo"), _text(given, "env")
    if not algo or not env:
        missing = "env" if algo else "algo"
        raise UsageError(f"No {missing} is set. Give --{missing}, or a settings file with the key {missing}.")
    algo = algo.lower()
    if algo not in ALGORITHMS:
        raise UsageError(f"Unknown algo {algo!r}. Choose from {', '.join(ALGORITHMS)}.")
    base = _preset(algo, env) | {"algo": Given(algo, ""), "env": Given(env, "")}
    layer = base | given | {"algo": Given(algo, "")}
    if algo == "sac" and "log_std_init" in layer:
        del layer["log_std_init"]
        log.warning("log_std_init has no effect, because SAC's deviation depends on the state.")
    settings = _validated(algo, layer)
    if env_kwargs:
        settings = _validated(algo, layer | {"env_kwargs": Given(settings.env_kwargs | dict(env_kwargs), "")})
    usual = _validated(algo, base)
    for key, reason in settings.idle():
        if key in given and getattr(settings, key) != getattr(usual, key):
            log.warning(f"{key} has no effect, because {reason}.")
    return settings


def read_stored(path: Path) -> Settings:
    """A run's own settings. No preset applies, so a change to the presets cannot reach a stored run."""
    layer = _read(path, None)
    if (algo := _text(layer, "algo")) not in ALGORITHMS:
        raise UsageError(f"{path} names no known algo.")
    return _validated(algo, layer)


def changed(settings: Settings, changes: Mapping[str, Any], place: str = "") -> Settings:
    """A default that depends on a changed key follows it."""
    kept = {key: Given(value, "") for key, value in settings if key in settings.model_fields_set}
    return _validated(settings.algo, kept | {key: Given(value, place) for key, value in changes.items()})


def differences(one: Settings, other: Settings) -> list[str]:
    """The keys in which two runs differ, but for their seeds and how they are carried out."""
    theirs = dict(other)
    return [key for key, value in one if value != theirs.get(key) and key not in _INCIDENTAL]


def own_keys(overrides: Mapping[str, Any]) -> set[str]:
    """The settings that `overrides` set, under tfq's names."""
    return set(_translated((key, Given(value, "")) for key, value in overrides.items()))


def to_yaml(settings: Settings) -> str:
    return dump({"format": FORMAT, **dict(settings)})


def _text(layer: Layer, key: str) -> str | None:
    if key not in layer:
        return None
    if not isinstance(layer[key].value, str):
        raise UsageError(_located(layer[key].place, f"{key} must be text, not {layer[key].value!r}."))
    return layer[key].value


def _preset(algo: str, env: str) -> Layer:
    presets = Document(read_text(_PRESETS), "presets")
    assert presets.root
    entries = presets.entries(presets.entries(presets.root)[algo][1])
    # A user's own id must not pick up the preset of a namesake, but an ALE game is one under any module.
    entry = (entries.get(without_module(env)) or entries.get("atari")) if is_atari(env) else entries.get(env)
    return (
        {key: Given(value, f"the preset for {env}") for key, value in presets.value(entry[1]).items()} if entry else {}
    )


def _read(path: Path, env: str | None) -> Layer:
    document = Document(read_text(path), str(path))
    if document.root is None:
        raise UsageError(f"{path} holds no settings.")
    entries = document.entries(_entry_in_use(document, env, path))
    # A block that is only there for its anchor is a template, not a setting.
    templates = {key for key, (_, node) in entries.items() if key not in _EVERY_KEY and _is_template(node)}
    layer = _translated(
        (str(key), Given(document.value(node), document.place(key_node.start_mark.line)))
        for key, (key_node, node) in entries.items()
        if key not in templates
    )
    version = layer.pop("format", Given(FORMAT, ""))
    if version.value not in range(1, FORMAT + 1):
        raise UsageError(f"{version.place}: the file has format {version.value}, and this tfq reads up to {FORMAT}.")
    return layer


def _entry_in_use(document: Document, env: str | None, path: Path) -> Any:
    """The whole file, unless it is keyed by environment, as RL Baselines3 Zoo's are."""
    assert document.root
    names = (env, env.rpartition(":")[2], "atari" if is_atari(env) else env, "default") if env else ()
    entries = document.entries(document.root, only=names)
    blocks = [key for key, (_, node) in entries.items() if isinstance(node, MappingNode)]
    if not blocks or any(key in _FLAT_KEYS and (key != "atari" or key not in blocks) for key in entries):
        return document.root
    if env is None:
        raise UsageError(f"{path} is keyed by environment. Choose one with --env.")
    for name in names:
        if name in entries:
            return entries[name][1]
    raise UsageError(f"{path} has no entry for {env}.{suggestion(env, map(str, entries))}")


def _is_template(node: Any) -> bool:
    return isinstance(node, MappingNode) and bool(node.anchor)


def _translated(entries: Iterable[tuple[str, Given]]) -> Layer:
    layer: Layer = {}
    written_as: dict[str, str] = {}
    for written, (value, place) in entries:
        try:
            meanings = list(zoo.translate(written, value))
        except ValueError as error:
            raise UsageError(_located(place, f"{written} {error}.")) from None
        for key, meaning in meanings:
            if key in layer and layer[key].value != meaning:
                raise UsageError(_located(place, f"{written} and {written_as[key]} both set {key}. Keep one."))
            layer[key], written_as[key] = Given(meaning, place), written
    return layer


def _validated(algo: str, layer: Layer) -> Settings:
    try:
        return ALGORITHMS[algo](**{key: given.value for key, given in layer.items()})
    except ValidationError as error:
        problems = [problem for problem in error.errors() if problem["type"] != "default_factory_not_called"]
        raise UsageError("\n".join(_explain(algo, layer, problem) for problem in problems)) from None


def _explain(algo: str, layer: Layer, problem: Mapping[str, Any]) -> str:
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if not problem["loc"]:
        return f"{cause}."
    key = problem["loc"][0]
    value, place = layer[key]
    if problem["type"] == "extra_forbidden":
        if owners := [name for name, settings in ALGORITHMS.items() if key in settings.model_fields]:
            return _located(place, f"{key} is a setting of {', '.join(owners)}, not of {algo}.")
        shown = key if key.isascii() else ascii(key)
        hint = suggestion(_NAMES_ELSEWHERE.get(key, key), ALGORITHMS[algo].model_fields) or " `tfq config` lists all."
        return _located(place, f"{shown} is not a setting that tfq supports.{hint}")
    if problem["type"].startswith("bool_"):
        cause = "must be a switch: true, false, on, off, yes or no"
    return _located(place, f"{key} {cause}. It is {'empty' if value is None else repr(value)[:80]}.")


def _located(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message
