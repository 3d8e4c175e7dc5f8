"""The leaves of a Dict or Tuple space: where each lies, and what it is called."""

import copy
import keyword
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from tfq.utils.errors import UnfitEnvironment

Path = tuple[str | int, ...]


def walk(space: spaces.Space, path: Path = (), owner: str = "observation") -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            if not isinstance(key, str | int):
                raise UnfitEnvironment(f"The {owner} has the key {key!r}. A key must be text or a Python int.")
            yield from walk(part, (*path, key), owner)
    else:
        yield path, space


def follow(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def dotted(path: Path) -> str:
    return ".".join(map(str, path if path and isinstance(path[0], str) else ("observation", *path)))


def take_name(path: Path, taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", dotted(path))
    if not name[:1].isalpha():
        name = f"input_{name}"
    # TensorFlow refuses Python's keywords, and treats names alike that differ only in case or in `.` and `_`.
    while keyword.iskeyword(name) or name == "self" or name.lower().replace(".", "_") in taken:
        name += "_"
    taken.add(name.lower().replace(".", "_"))
    return name


def nested(values: Mapping[Path, Any], tuples: set[Path] | None = None, at: Path = ()) -> Any:
    """`tuples` are the paths at which a Tuple lies. Without them, keys that count from 0 make one."""
    if () in values:
        return values[()]
    parts: dict[str | int, dict[Path, Any]] = {}
    for (key, *rest), value in values.items():
        parts.setdefault(key, {})[tuple(rest)] = value
    result = {key: nested(part, tuples, (*at, key)) for key, part in parts.items()}
    is_tuple = list(result) == list(range(len(result))) if tuples is None else at in tuples
    return tuple(result.values()) if is_tuple else result


def copied(value: Any) -> Any:
    """With containers and arrays of its own. Anything else that a caller has put among them is shared."""
    if isinstance(value, dict):
        own = copy.copy(value)
        own.update({key: copied(each) for key, each in value.items()})
        return own
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(copied, value))
    return copy.copy(value) if hasattr(value, "__array__") else value
