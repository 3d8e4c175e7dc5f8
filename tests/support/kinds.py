"""A small run of every kind of policy, observation and action.

Whatever joins this table is trained on the defaults, resumed, and exported in every format by `test_kinds.py`.
"""

import numpy as np
import pandas as pd
from gymnasium import spaces
from helpers import on_defaults, small
from shapes import Queue, Workshop
from toys import Masked, Meters, Spaces, Spot, box

EVERY_LEAF = spaces.Dict(
    {
        "action": box(0, 9, (2,), np.int32),
        "valid": box(0, 1, (2,), bool),
        "pair": spaces.Tuple([spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), box(0, 1, (), np.float64)]),
        "ram": box(0, 255, (3,), np.uint8),
    }
)
TWO_LISTS = spaces.Tuple([spaces.Sequence(EVERY_LEAF), spaces.Sequence(spaces.Discrete(3), stack=True)])
COLUMNS = {
    "observation": {"Balance": "number"} | dict.fromkeys(["Plan", "Region", "Rate", "New"], "category"),
    "reward": "Margin",
}


def table(rows=120):
    random = np.random.default_rng(0)
    choices = {"Plan": ["basic", "größer"], "Region": [10, 20, 50], "Rate": [0.1, 0.25], "New": [True, False]}
    choices |= {"Offer": ["none", "month", "year"], "Price": [5, 9, 20]}
    columns = {name: random.choice(each, rows) for name, each in choices.items()}
    return pd.DataFrame(columns | {"Balance": random.normal(300, 50, rows), "Margin": random.random(rows)})


def every_leaf(actions):
    return Spaces(EVERY_LEAF, actions)


# The algorithm, the environment or the table's action, and settings.
KINDS = {
    "masked": ("dqn", Masked("info"), {"dueling": True}),
    "rainbow": ("dqn", Meters(), {"distributional": "categorical", "noisy": True, "normalize": True}),
    "pixels": ("dqn", Spot(), {"frame_stack": 2}),
    "impala": ("a2c", Spot((3, 12, 12), True, True), {"encoder": "impala"}),
    "lstm": ("ppo", Masked(), {"recurrent": "lstm", "recurrent_size": 4}),
    "gru": ("a2c", every_leaf(spaces.MultiDiscrete([2, 3], start=[5, -1])), {"recurrent": "gru", "recurrent_size": 4}),
    "bits": ("ppo", every_leaf(spaces.MultiBinary([2, 2])), {"frame_stack": 2, "layer_norm": True}),
    "unbounded": ("ppo", Spaces(None, box(0, np.inf, (2, 2), np.float64)), {"encoder": "toys:encoder"}),
    "whole": ("td3", every_leaf(box(0, 9, (2,), np.int32)), {"activation": "elu"}),
    "scalar": ("sac", Spaces(spaces.Discrete(5), box(0, 500, ())), {}),
    "mixed": ("ppo", Workshop(), {"recurrent": "gru", "recurrent_size": 4, "action_scale": 0.25}),
    "boxes": ("sac", Spaces(None, spaces.Tuple([box(0, 9, (), np.int32), spaces.Dict(push=box(-1, 2, (2,)))])), {}),
    "chosen": ("dqn", Queue(), {"choose_from": "jobs", "dueling": True, "distributional": "quantile"}),
    "chosen_masked": ("a2c", Queue(stack=True, masked=True), {"choose_from": "jobs", "layer_norm": True}),
    "padded": ("ppo", Queue(padded=True), {"choose_from": "jobs"}),
    "lists": ("td3", Spaces(TWO_LISTS, box(-1, 1, (2,))), {}),
    "remembering": ("dqn", Masked(), {"recurrent": "gru", "recurrent_size": 4, "burn_in": 2, "sequence_length": 4}),
    "two_cores": (
        "ppo",
        Workshop(),
        {"recurrent": "lstm", "recurrent_size": 4, "recurrent_critic": True, "use_sde": True},
    ),
    "discrete_sac": ("sac", Queue(), {"choose_from": "jobs"}),
    "crossq": ("sac", Spaces(None, box(-1, 1, (2,))), {"crossq": True, "use_sde": True}),
    "dropout": ("td3", Spaces(None, box(-1, 1, (2,))), {"encoder": "toys:encoder", "encoder_training": True}),
    "limited": (
        "ppo",
        Workshop(),
        {
            "action_rate_limit": 1,
            "action_history": 2,
            "action_change_cost": 0.1,
            "recurrent": "gru",
            "recurrent_size": 4,
        },
    ),
    "informed": (
        "sac",
        every_leaf(box(0, 9, (2,), np.int32)),
        {"critic_inputs": ["pair", "ram"], "action_rate_limit": 2, "action_delay": [0, 2], "frame_stack": 2},
    ),
    "rate_limited": ("td3", Spaces(None, box(-1, 1, (2,))), {"action_rate_limit": 0.5}),
    "searched": ("es", every_leaf(box(0, 9, (2,), np.int32)), {}),
    "text": ("iql", {"Offer": "category"}, {}),
    "numbered": ("cql", {"Price": "category"}, {}),
    "bandit": ("bandit", {"Offer": "category", "Price": [5, 20]}, {}),
    "fqi": ("fqi", {"Price": "category"}, {}),
    "priced": ("bc", {"Price": [5, 20]}, {}),
}


def arguments_of(kind):
    """For `tfq.train` and `tfq.start`."""
    algo, env, settings = KINDS[kind]
    if isinstance(env, dict):
        log = {"data": table(), "columns": COLUMNS | {"action": env}}
        return {"algo": algo, **log, **small(algo, steps=30, eval_freq=10, xla=True, **settings)}
    return {"algo": algo, "env": env, **on_defaults(algo, steps=180, **settings)}
