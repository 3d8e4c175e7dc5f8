"""Names, numbers and comments as C spells them. Whatever a user has named stays text."""

import json
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

TYPES = {
    "float32": "float",
    "float64": "double",
    "int64": "long long",
    "int32": "int",
    "uint8": "unsigned char",
    "bool": "unsigned char",
}

# The keywords of C and C++, and macros in lower case that compilers and common headers define.
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
    co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum errno explicit export extern false far float for friend goto i386 if
    imaginary inline int interface linux long math_errhandling mips mutable namespace near new noexcept noreturn not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
    signed sizeof small static static_assert static_cast stderr stdin stdout struct sun switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void
    volatile wchar_t while xor xor_eq
"""
_LONGEST_NAME = 48


class Names:
    """It hands out identifiers that differ from each other. They are in lower case, and so no macros."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*_KEYWORDS.split(), *reserved}
        self._counts: dict[str, int] = {}

    def take(self, wish: str) -> str:
        plain = unicodedata.normalize("NFKD", wish.casefold()).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[a-z0-9]+", plain))[:_LONGEST_NAME] or "value"
        name = stem = f"value_{stem}" if stem[0].isdigit() else stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def literals(numbers: np.ndarray) -> list[str]:
    """Each is the shortest that reads back as the same number."""
    if numbers.dtype.kind != "f":
        # A minus is an operator, and what follows it here would be too large.
        return [str(each) if each > -(2**63) else f"({each + 1} - 1)" for each in map(int, numbers.flat)]
    special, suffix = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}, "f" * (numbers.dtype == "float32")
    return [special.get(each, each + suffix) for each in numbers.ravel().astype(str).tolist()]


def commented(text: str) -> str:
    """Returns ASCII that can neither end a comment nor form a trigraph."""
    return re.sub(r"(?<=[*/?])(?=[*/?])", " ", json.dumps(text)[1:-1].replace('\\"', '"'))
