"""Logs of pure noise, and the ways in which a training log comes back."""

import numpy as np
import pandas as pd

WORLDS = ["numbers", "categories", "clicks", "few categories"]
OFFERS = np.array(["a", "b", "c"])


def noise(world, seed, rows=2000, gain=0.0):
    """With `gain`, the offer `a` pays that much more in the north, and `b` elsewhere."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"region": random.choice(["north", "south", "east"], rows)})
    if world == "numbers":
        table[[*"vwxyz"]] = random.normal(size=(rows, 5))
    else:
        table["plan"] = random.choice(list("pq" if world == "few categories" else "pqrstuvwxyz"), rows)
    table = table.assign(offer=random.choice(OFFERS, rows), p=1 / 3)
    mean = gain * (table.offer == np.where(table.region == "north", "a", "b"))
    is_binary = world in ("clicks", "few categories")
    return table.assign(r=1.0 * (random.random(rows) < 0.3 + mean / 2) if is_binary else random.normal(mean))


def joined_badly(table, times=5):
    return table.loc[table.index.repeat(times)].sample(frac=1, random_state=0)


def columns_of(table):
    kinds = {"region": "category", "plan": "category"} | dict.fromkeys("vwxyz", "number")
    observation = {name: kind for name, kind in kinds.items() if name in table}
    return {"observation": observation, "action": {"offer": "category"}, "reward": "r", "probability": "p"}


def _rescaled(table, random):
    numbers = [name for name in "vwxyz" if name in table]
    return table.assign(r=table.r * 5 + 3, **{name: table[name] * random.uniform(0.8, 1.25) for name in numbers})


# Each takes the training table, a new one, and a generator.
DISGUISES = {
    "same": lambda old, new, random: old,
    "reward times 5": lambda old, new, random: old.assign(r=old.r * 5),
    "other reward": lambda old, new, random: old.assign(r=1.0 * (old.r > 0.2) - 0.01 * (old.offer == "a")),
    "one region": lambda old, new, random: old[old.region == "north"],
    "shuffled": lambda old, new, random: old.sample(frac=1, random_state=random),
    "rounded": lambda old, new, random: old.round(dict.fromkeys("vwxyzr", 3)),
    "half old": lambda old, new, random: pd.concat([old[1000:], new[:1000]]),
    "a sample among new rows": lambda old, new, random: pd.concat([old, new]).sample(frac=0.5, random_state=random),
    "other units": lambda old, new, random: _rescaled(old, random),
    "a sample in other units": lambda old, new, random: _rescaled(old.sample(frac=0.5, random_state=random), random),
    "twice": lambda old, new, random: pd.concat([old, old]),
    "new": lambda old, new, random: new,
}
