"""The largest environments that tfq takes. `docs/reference/environments.md` lists them."""

import numpy as np

from tfq.utils.errors import UnfitEnvironment

MOST_VALUES = 1_000_000
"""Of an action space, or a discrete observation, summed over its elements. Each value is a column of the network."""
MOST_NUMBERS = 2**24
"""In one array of an observation."""
MOST_ARRAYS = 2_000
MOST_ITEMS, USUAL_ITEMS = 4_096, 64
"""In a list: the highest `max_items`, and its default without `choose_from`."""
MOST_AGENTS = 1_024
MOST_ENVS = 65_536
MOST_FRAMES = 4_096
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def require_at_most(count: int, limit: int, what: str, unit: str, remedy: str) -> None:
    if count > limit:
        raise UnfitEnvironment(f"{what} has {count:,} {unit}, and the limit is {limit:,}. {remedy}")
