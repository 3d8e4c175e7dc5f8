"""From a settings file, or from overrides, to a layer of values under tfq's names."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml.nodes import MappingNode

from tfq.config.layers import Given, Layer, located
from tfq.config.yaml import UNTYPED, Document, read_text
from tfq.config.zoo import keys as zoo
from tfq.envs.atari import is_atari
from tfq.utils.errors import UsageError, suggestion

log = logging.getLogger(__name__)

# The Zoo cannot run an entry that lacks one of these, and tfq has other names for both.
_ZOO_KEYS = {"n_timesteps", "policy"}
FLAT_KEYS = _ZOO_KEYS | {"format", "policy_kwargs", "env_wrapper"}


class File(NamedTuple):
    written: Layer
    is_zoo_entry: bool
    format: Given | None


def read_file(path: Path, env: str | None, keys: set[str], is_stored: bool = False) -> File:
    """`keys` are those of all settings."""
    document = Document(read_text(path), str(path))
    if document.root is None:
        raise UsageError(f"{path} holds no settings.")
    entry, written = _entry_in_use(document, env, path, keys | FLAT_KEYS), {}
    for key, (key_node, node) in document.entries(entry).items():
        # A block that is only there for its anchor is a template, not a setting.
        if key in keys or not _is_template(node):
            value = document.untyped_value(node) if key in UNTYPED and not is_stored else document.value(node)
            written[str(key)] = Given(value, document.place(key_node.start_mark.line))
    version = written.pop("format", None)
    has_zoo_keys, is_flat = written.keys() >= _ZOO_KEYS, entry is document.root
    if has_zoo_keys and is_flat and not is_stored:
        log.warning(
            f"{path} is not keyed by environment, so what it leaves out comes from tfq's preset and defaults. "
            "For Stable-Baselines3's, put its lines under the environment's id, as the Zoo does."
        )
    return File(written, has_zoo_keys and not is_flat, version)


def _entry_in_use(document: Document, env: str | None, path: Path, flat_keys: set[str]) -> Any:
    """The whole file, unless it is keyed by environment, as RL Baselines3 Zoo's are."""
    assert document.root
    names = (env, env.rpartition(":")[2], "atari" if is_atari(env) else env, "default") if env else ()
    entries = document.entries(document.root, only=names)
    blocks = [key for key, (_, node) in entries.items() if isinstance(node, MappingNode)]
    if not blocks or any(key in flat_keys and (key != "atari" or key not in blocks) for key in entries):
        return document.root
    if env is None:
        raise UsageError(f"{path} is keyed by environment. Choose one with --env.")
    for name in names:
        if name in entries:
            return entries[name][1]
    raise UsageError(f"{path} has no entry for {env}.{suggestion(env, map(str, entries))}")


def _is_template(node: Any) -> bool:
    return isinstance(node, MappingNode) and bool(node.anchor)


def translated(written: Layer) -> Layer:
    """Gives each value under tfq's name for its key."""
    layer: Layer = {}
    written_as: dict[str, str] = {}
    for name, (value, place) in written.items():
        try:
            meanings = list(zoo.translate(name, value))
        except ValueError as error:
            raise UsageError(located(place, f"{name} {error}.")) from None
        for key, meaning in meanings:
            if key in layer and layer[key].value != meaning:
                raise UsageError(located(place, f"{name} and {written_as[key]} both set {key}. Keep one."))
            layer[key], written_as[key] = Given(meaning, place), name
    if "replay_buffer_class" in layer and zoo.names_hindsight(layer["replay_buffer_class"].value):
        layer.setdefault("her", Given("future", layer.pop("replay_buffer_class").place))
    return layer
