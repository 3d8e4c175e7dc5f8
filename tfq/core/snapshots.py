"""Copies of a user's object, in this process or another. The pickles stay in memory."""

import functools
import io
import pickle
from types import ModuleType
from typing import Any, Generic, TypeVar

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
