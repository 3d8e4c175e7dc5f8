"""Every row of the table of conflicts refuses its two features together, and neither of them alone."""

from contextlib import closing

import gymnasium as gym
import pytest
from shapes import Queue, Relay

import tfq
from tfq.algorithms.conflicts import CONFLICTS, refuse_conflicts
from tfq.envs.factory import EnvRecipe
from tfq.envs.vector.sync import vectorise
from tfq.runs.resolve import resolve

# What brings each feature into a run. `spaces` is an environment, and the other keys that are no settings are flags.
FEATURES = {
    "data": {"data": "log.csv"},
    "recurrent": {"recurrent": "lstm"},
    "her": {"her": "future"},
    "cost_limit": {"cost_limit": 0},
    "actors": {"actors": 2},
    "terminal_on_life_loss": {"terminal_on_life_loss": True},
    "frame_stack": {"frame_stack": 2},
    "An encoder of your own": {"encoder": "toys:encoder"},
    "crossq": {"crossq": True},
    "use_sde": {"use_sde": True},
    "noise_type": {"noise_type": "normal"},
    "noise_type=pink": {"noise_type": "pink"},
    "n_quantiles": {"n_quantiles": 5},
    "left_to_algo": {"algo": "redeclared:Careful", "left_to_algo": ["overlap"]},
    "randomize": {"randomize": {"g": [9, 11]}},
    "observation_noise": {"observation_noise": 0.1},
    "action_delay": {"action_delay": 1},
    "action_rate_limit": {"action_rate_limit": 1},
    "action_change_cost": {"action_change_cost": 1},
    "action_history": {"action_history": 1},
    "critic_inputs": {"critic_inputs": ["truth"]},
    "an algorithm without a separate critic": {"algo": "dqn"},
    "choose_from": {"choose_from": "jobs"},
    "an action mask": {"spaces": "Taxi-v4"},
    "a built-in algorithm": {"algo": "ppo"},
    "an on-policy algorithm": {"algo": "ppo"},
    "an offline algorithm": {"algo": "iql", "data": "log.csv"},
    "a batched environment": {"spaces": lambda: gym.make_vec("Pendulum-v1")},
    "a team": {"spaces": Relay},
    "a list in the observation": {"spaces": Queue},
    "a Discrete action in SAC": {"spaces": "CartPole-v1"},
    "transforms": {"has_transforms": True},
}


def plan(spaces="Pendulum-v1", has_transforms=False, **given):
    settings = resolve({"algo": "sac", "env": "Other-v0", **given})
    with closing(vectorise(EnvRecipe(spaces), 1, "sync")) as envs:
        refuse_conflicts(settings, envs.spec, has_transforms=has_transforms)


@pytest.mark.parametrize("conflict", CONFLICTS, ids=lambda each: f"{each.one.name} and {each.other.name}")
def test_a_conflict_takes_both_features(conflict):
    one, other = FEATURES[conflict.one.name], FEATURES[conflict.other.name]
    plan(**one)
    plan(**other)
    with pytest.raises(tfq.UsageError) as refusal:
        plan(**one | other)
    assert str(refusal.value) == str(conflict)
