"""The largest sizes that a new run may ask for. Past them lies a slip of the finger, and no memory or patience."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tfq.config.settings import DQNSettings, OnPolicySettings, PPOSettings, ReplaySettings, SACSettings, Settings
from tfq.config.values import number
from tfq.core.errors import UsageError
from tfq.core.limits import MOST_ENVS, MOST_FRAMES

MOST = {
    "n_envs": MOST_ENVS,
    "actors": 4_096,
    "threads": 1_024,
    "frame_stack": MOST_FRAMES,
    "eval_episodes": 100_000,
    "batch_size": 5_000_000,
    "n_steps": 1_000_000,
    "train_freq": 1_000_000,
    "gradient_steps": 1_000_000,
    "actor_rows": 100_000,
    "n_epochs": 1_000,
    "n_atoms": 2_048,
    "n_quantiles": 2_048,
    "recurrent_size": 8_192,
    "sequence_length": 1_000_000,
}
MOST_ENTRIES = {"wrappers": 100, "info_keys": 1_000}
LONGEST_HORIZON = 10_000
MOST_LAYERS, WIDEST_LAYER = 128, 16_384


def excess(kind: type[Settings], key: str, value: Any) -> str | None:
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
    if key in MOST and key in kind.model_fields:
        is_horizon = key == "n_steps" and issubclass(kind, ReplaySettings)
        return _past(key, _amount(value), LONGEST_HORIZON if is_horizon else MOST[key])
    return None


class _Product(NamedTuple):
    factors: str
    meaning: str
    most: int
    switch: str = ""  # a further key that brings the limit into force


def require_products(settings: Settings, keys: Collection[str]) -> None:
    """Checks the products that depend on one of `keys`."""
    for factors, meaning, most, switch in _products(settings):
        # `actors` is 0 for a run without any.
        sizes = [(key, size) for key in factors.split() if (size := getattr(settings, key)) > 1]
        names, total = " x ".join(key for key, _ in sizes), math.prod(size for _, size in sizes)
        if {*factors.split(), switch} & {*keys} and (message := _past(f"{names}, {meaning},", total, most)):
            raise UsageError(message)


def _products(settings: Settings) -> Iterator[_Product]:
    yield _Product("n_envs actors", "the number of environments", 1_000_000)
    if settings.vec_env == "subprocess":
        yield _Product("n_envs", "the number of processes with vec_env=subprocess", 1_024, "vec_env")
    if isinstance(settings, OnPolicySettings):
        yield _Product("n_steps n_envs actors", "the size of a rollout", 50_000_000)
    if isinstance(settings, PPOSettings):
        yield _Product("n_steps n_envs actors n_epochs", "the number of samples from a rollout", 500_000_000)
    if isinstance(settings, ReplaySettings):
        yield _Product("train_freq n_envs", "the number of steps between blocks of updates", 50_000_000)
        updates = "train_freq n_envs" if settings.gradient_steps == -1 else "gradient_steps"
        yield _Product(
            updates, "the number of updates with gradient_steps=-1", MOST["gradient_steps"], "gradient_steps"
        )
        yield _Product(f"{updates} batch_size n_steps", "the number of steps read at once", 10**9, "gradient_steps")
    if atoms := _atoms(settings):
        yield _Product(f"batch_size {atoms} {atoms}", "the number of terms in the loss", 10**9, "distributional")


def _atoms(settings: Settings) -> str | None:
    """The key that counts a distribution's atoms. Its loss pairs each with every other."""
    if isinstance(settings, DQNSettings):
        return {"categorical": "n_atoms", "quantile": "n_quantiles"}.get(settings.distributional)
    return "n_quantiles" if isinstance(settings, SACSettings) else None


def _past(what: str, size: float, most: int) -> str | None:
    return f"{what} is {size:,.15g}, and the limit is {most:,}." if size > most else None


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | tuple) else 0


def _amount(value: Any) -> float:
    try:
        return number(value)
    except ValueError:
        return 0
