"""A Python object in the place of a name: text for `config.yaml`, which carries the object while the process lives."""

import functools
import sys
from typing import Any, Self

from tfq.core.snapshots import Sealed


class Named(str):
    """`module:name` if that imports the object, and else a placeholder such as `<Scale>`. It compares as its text."""

    _sealed: Sealed[Any]

    def __new__(cls, text: str, target: Any) -> Self:
        self = super().__new__(cls, text)
        self._sealed = Sealed(target)
        return self

    @property
    def target(self) -> Any:
        return self._sealed.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (str(self), None), vars(self)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def named(value: Any) -> str:
    """Text stays as it is."""
    return value if isinstance(value, str) else Named(reference_to(value) or placeholder(label_of(value)), value)


def target_of(text: Any) -> Any:
    """The object that it carries, or else itself."""
    return text.target if isinstance(text, Named) else text


def placeholder(label: str) -> str:
    return f"<{label}>"


def is_placeholder(text: Any) -> bool:
    return isinstance(text, str) and text.startswith("<") and text.endswith(">")


def is_users_code(text: str) -> bool:
    """Whether it is for `import_callable`, and no word of tfq's such as `ppo` or `nature`."""
    return ":" in text or is_placeholder(text)


def reference_to(function: Any) -> str | None:
    """The `module:name` under which another process would find `function`, if there is one."""
    module, name = getattr(function, "__module__", "__main__"), getattr(function, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    return None


def label_of(value: Any) -> str:
    if isinstance(value, functools.partial):
        return f"{label_of(value.func)} with arguments"
    return getattr(value, "__name__", f"{type(value).__name__} instance").strip("<>")
