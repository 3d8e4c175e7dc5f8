"""The kinds of limit on what a new run may ask for. Past one lies a slip of the finger, and no memory or patience."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from tfq.config.types import number

MOST_INFO_KEYS = 1_000


class Limit(Protocol):
    """The limit of one setting. Its `str` is what the reference prints."""

    def excess(self, key: str, value: object) -> str | None:
        """Says so if a value, as it was given, is past the limit. One that makes no sense is left to its type."""


@dataclass(frozen=True)
class AtMost:
    most: int

    def excess(self, key: str, value: object) -> str | None:
        return _past(key, _amount(value), self.most)

    def __str__(self) -> str:
        return f"{self.most:,}"


@dataclass(frozen=True)
class Entries:
    most: int

    def excess(self, key: str, value: object) -> str | None:
        return _past(f"The number of {key}", _length(value), self.most)

    def __str__(self) -> str:
        return f"{self.most:,} entries"


@dataclass(frozen=True)
class Layers:
    depth: int
    width: int

    def excess(self, key: str, value: Any) -> str | None:
        towers = [each for each in (value.values() if isinstance(value, dict) else [value]) if _length(each)]
        widest = max((_amount(width) for tower in towers for width in tower), default=0)
        too_deep = _past(f"{key}'s number of layers", max(map(len, towers), default=0), self.depth)
        return too_deep or _past(f"{key}'s widest layer", widest, self.width)

    def __str__(self) -> str:
        return f"{self.depth:,} layers of {self.width:,} units, in each tower"


@dataclass(frozen=True)
class Product:
    """A limit on the product of several settings. With `when`, it binds only while that key has that value."""

    factors: tuple[str, ...]
    meaning: str
    most: int
    when: tuple[str, object] | None = None

    def excess(self, settings: BaseModel, changed: Collection[str]) -> str | None:
        """Only a product that depends on one of the `changed` keys is checked."""
        keys = set(self.factors)
        meaning = self.meaning
        if self.when:
            switch, value = self.when
            if getattr(settings, switch) != value:
                return None
            keys.add(switch)
            meaning += f" with {switch}={value}"
        if keys.isdisjoint(changed):
            return None
        # `actors` is 0 for a run without any, and `gradient_steps` may be negative.
        factors = [key for key in self.factors if getattr(settings, key) > 1]
        total = math.prod(getattr(settings, key) for key in factors)
        return _past(f"{' x '.join(factors)}, {meaning},", total, self.most)


def pairs_of_atoms(key: str, when: tuple[str, object] | None = None) -> Product:
    """`key` counts a distribution's atoms. Its loss pairs each with every other."""
    return Product(("batch_size", key, key), "the number of terms in the loss", 10**9, when)


def products_of(kind: type[BaseModel]) -> list[Product]:
    """Gathers the `product_limits` of a class of settings and of its bases."""
    return [product for owner in reversed(kind.__mro__) for product in vars(owner).get("product_limits", ())]


def _past(what: str, size: float, most: int) -> str | None:
    return f"{what} is {size:,.15g}, and the limit is {most:,}." if size > most else None


def _length(value: object) -> int:
    return len(value) if isinstance(value, list | tuple) else 0


def _amount(value: object) -> float:
    try:
        return number(value)
    except ValueError:
        return 0
