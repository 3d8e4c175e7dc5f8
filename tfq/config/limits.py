"""The largest sizes that a new run may ask for. Past them lies a slip of the finger, and no memory or patience."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from tfq.config.types import number
from tfq.utils.errors import UsageError
from tfq.utils.limits import MOST_ENVS, MOST_FRAMES, MOST_ITEMS

MOST = {
    "n_envs": MOST_ENVS,
    "actors": 4_096,
    "threads": 1_024,
    "frame_stack": MOST_FRAMES,
    "max_items": MOST_ITEMS,
    "eval_episodes": 100_000,
    "batch_size": 5_000_000,
    "n_steps": 1_000_000,
    "train_freq": 1_000_000,
    "gradient_steps": 1_000_000,
    "actor_rows": 100_000,
    "clone_steps": 10_000_000,
    "n_epochs": 1_000,
    "n_atoms": 2_048,
    "n_quantiles": 2_048,
    "recurrent_size": 8_192,
    "sequence_length": 1_000_000,
    "burn_in": 10_000,
}
MOST_ENTRIES = {"wrappers": 100, "info_keys": 1_000}
LONGEST_HORIZON = 10_000
MOST_LAYERS, WIDEST_LAYER = 128, 16_384


def excess(kind: Any, key: str, value: Any) -> str | None:
    """Says so if a value, as it was given, is past its limit. One that makes no sense is left to the settings."""
    if key == "net_arch":
        towers = [each for each in (value.values() if isinstance(value, dict) else [value]) if _length(each)]
        widest = max((_amount(width) for tower in towers for width in tower), default=0)
        depth = max(map(len, towers), default=0)
        return _past("net_arch's number of layers", depth, MOST_LAYERS) or _past(
            "net_arch's widest layer", widest, WIDEST_LAYER
        )
    if key in MOST_ENTRIES:
        return _past(f"The number of {key}", _length(value), MOST_ENTRIES[key])
    if key in kind.most and key in kind.model_fields:
        return _past(key, _amount(value), kind.most[key])
    return None


class Product(NamedTuple):
    factors: str
    meaning: str
    most: int
    switch: str = ""  # a further key that brings the limit into force


def require_products(settings: Any, keys: Collection[str]) -> None:
    """Checks the products that depend on one of `keys`."""
    for factors, meaning, most, switch in settings.products():
        # `actors` is 0 for a run without any.
        sizes = [(key, size) for key in factors.split() if (size := getattr(settings, key)) > 1]
        names, total = " x ".join(key for key, _ in sizes), math.prod(size for _, size in sizes)
        if {*factors.split(), switch} & {*keys} and (message := _past(f"{names}, {meaning},", total, most)):
            raise UsageError(message)


def pairs_of_atoms(key: str) -> Product:
    """`key` counts a distribution's atoms. Its loss pairs each with every other."""
    return Product(f"batch_size {key} {key}", "the number of terms in the loss", 10**9, "distributional")


def _past(what: str, size: float, most: int) -> str | None:
    return f"{what} is {size:,.15g}, and the limit is {most:,}." if size > most else None


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | tuple) else 0


def _amount(value: Any) -> float:
    try:
        return number(value)
    except ValueError:
        return 0
