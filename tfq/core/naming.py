"""A Python object in the place of a name: text for `config.yaml`, which carries the object while the process lives."""

import functools
import sys
from typing import Any, Self

import cloudpickle

from tfq.core.snapshots import Snapshot


class Named(str):
    """`module:name` if that imports the object, and else a placeholder such as `<Scale>`. It compares as its text."""

    _sent: bytes

    def __new__(cls, text: str, target: Any) -> Self:
        self = super().__new__(cls, text)
        self.target = target
        return self

    @functools.cached_property
    def target(self) -> Any:
        """In a worker, it is unpacked on first use. By then the user's modules have arrived."""
        return cloudpickle.loads(self._sent).copy()

    def __reduce__(self) -> tuple[Any, ...]:
        sent = vars(self).get("_sent") or cloudpickle.dumps(Snapshot(self.target))
        return _received, (str(self), sent)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _received(text: str, sent: bytes) -> Named:
    self = str.__new__(Named, text)
    self._sent = sent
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
