"""A Python object in the place of a name: text for `config.yaml`, which carries the object while the process lives."""

import functools
import io
import pickle
import sys
from types import ModuleType
from typing import Any, Generic, Self, TypeVar

import cloudpickle

T = TypeVar("T")


@functools.singledispatch
def reduction(value: Any) -> Any:
    """What `__reduce__` should have returned, for the kinds of object whose own loses something."""
    return NotImplemented


class _Writer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self._shared, self._places = shared, {id(each): place for place, each in enumerate(shared)}

    def persistent_id(self, value: Any) -> int | None:
        # Loading a notebook's class from a pickle would replace the methods of the original.
        if isinstance(value, type | ModuleType) and id(value) not in self._places:
            self._places[id(value)] = len(self._shared)
            self._shared.append(value)
        return self._places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        reduced = reduction(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


class _Reader(pickle.Unpickler):
    shared: list[Any]

    def persistent_load(self, place: int) -> Any:
        return self.shared[place]


class Snapshot:
    """An object as it is now. Unlike in a deep copy, a closure over one of its parts follows that part's copy."""

    def __init__(self, value: Any, *shared: Any) -> None:
        """Classes, modules and whatever is in `shared` are not copied."""
        file, self._shared = io.BytesIO(), list(shared)
        _Writer(file, self._shared).dump(value)
        self._content = file.getvalue()

    def copy(self) -> Any:
        reader = _Reader(io.BytesIO(self._content))
        reader.shared = self._shared
        return reader.load()


class Sealed(Generic[T]):
    """A value for a worker, where it is unpacked on first use. By then the user's modules have arrived."""

    _sent: bytes

    def __init__(self, value: T) -> None:
        self.value = value

    @functools.cached_property
    def value(self) -> T:
        return cloudpickle.loads(self._sent).copy()

    def __reduce__(self) -> tuple[Any, ...]:
        sent = vars(self).get("_sent") or cloudpickle.dumps(Snapshot(self.value))
        return object.__new__, (Sealed,), {"_sent": sent}


@reduction.register(Sealed)
def _open_inside(sealed: Sealed[Any]) -> tuple[Any, ...]:
    """The outer seal is enough, and two that hold one object then still do."""
    return Sealed, (sealed.value,)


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
    """Returns the object that it carries, or else itself."""
    return text.target if isinstance(text, Named) else text


def placeholder(label: str) -> str:
    return f"<{label}>"


def is_placeholder(text: Any) -> bool:
    return isinstance(text, str) and text.startswith("<") and text.endswith(">")


def is_users_code(text: str) -> bool:
    """Says whether it is for `import_callable`, and no word of tfq's such as `ppo` or `nature`."""
    return ":" in text or is_placeholder(text)


def reference_to(function: Any) -> str | None:
    """Returns the `module:name` under which another process would find `function`, if there is one."""
    module, name = getattr(function, "__module__", "__main__"), getattr(function, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    return None


def label_of(value: Any) -> str:
    if isinstance(value, functools.partial):
        return f"{label_of(value.func)} with arguments"
    return getattr(value, "__name__", f"{type(value).__name__} instance").strip("<>")
