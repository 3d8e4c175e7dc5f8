"""Whole blocks of updates, through tf.data and XLA, against the NumPy of `reference.py`."""

from collections import defaultdict
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import reference
from gymnasium.spaces import Discrete
from helpers import make_loop
from toys import box

from tfq.nn.runtime.backend import tf

STEPS, RATE, BATCH = 1000, 0.02, 16
WARM_BLOCKS, COMPARED_BLOCKS = 3, 4
TOLERANCE = 1e-4
DISCRETE, BOX = Discrete(3), box(-2, 2, (2,))
COMMON = {"net_arch": [5], "activation": "tanh", "gamma": 0.9, "batch_size": BATCH, "steps": STEPS, "seed": 0}
# With an odd number of updates, TD3's delay has to carry over from block to block.
REPLAY = {"gradient_steps": 5, "per_alpha": 0.7, "n_steps": 2, "tau": 0.1}


class Eventful(gym.Env):
    """Episodes end both ways, and observations and rewards are far enough from 1 that their scaling shows."""

    def __init__(self, actions):
        self.observation_space, self.action_space = box(shape=(3,)), actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        reward = 3 * self.hidden[0] * (np.sum(action) - 1) + self.np_random.normal()
        return self.observe(), float(reward), bool(self.np_random.random() < 0.15), self.t == 5, {}

    def observe(self):
        self.hidden = self.np_random.uniform(-1, 1, 3)
        return (self.hidden * [1, 5, 0.1] + [2, -7, 0]).astype(np.float32)


def widened(tree):
    return tf.nest.map_structure(lambda x: np.array(x, float if np.asarray(x).dtype.kind == "f" else None), tree)


class Recording:
    """A short run under XLA, with what went into each block and what came out."""

    def __init__(self, algo, actions, **changes):
        changes = COMMON | {"learning_rate": f"lin_{RATE}", "normalize": True, "normalize_reward": True} | changes
        self.loop = loop = make_loop(algo, partial(Eventful, actions), xla=True, **changes)
        self._draw, self._learn, self._update = loop.memory.draw, loop.updater.begin, loop.learner.update
        loop.memory.draw, loop.updater.begin, loop.learner.update = self.draw, self.learn, self.update
        self._compiled_normal = tf.function(self._normal, jit_compile=True, autograph=False)
        self.blocks = []
        for each in loop:
            if each.learned:
                self.blocks[-1].rollout = each.rollout
            if len(self.blocks) == WARM_BLOCKS + COMPARED_BLOCKS:
                break
        del self.blocks[:WARM_BLOCKS]

    def draw(self):
        drawn = self._draw()
        self.blocks[-1].drawn = widened(drawn)
        return drawn

    def learn(self, step):
        loop = self.loop
        block = SimpleNamespace(step=step, updates=loop.updater.updates, reward_scale=loop.memory.reward_scale.value)
        block.statistics = widened(loop.policy.normalizer.statistics["observation"])
        block.before = widened(loop.updater.variables.state())
        self.blocks.append(block)
        block.learned = loop.updater.finish(begun := self._learn(step))
        block.after = widened(loop.updater.variables.state())
        return begun

    def update(self, batch, clock):
        """XLA makes other random numbers from a seed than TensorFlow's kernels do, so a draw tells which ran."""
        done = self._update(batch, clock)
        return done._replace(metrics={**done.metrics, "witness": self._normal(clock.updates)[0, 0]})

    def _normal(self, counter):
        return self.loop.learner.noise(counter).normal(tf.zeros((BATCH, *BOX.shape)))

    def normal(self, counter):
        return widened(self._compiled_normal(tf.constant(counter, tf.int64)))

    def assert_xla_ran(self, block, witness):
        assert witness == pytest.approx(self.normal(block.updates)[0, 0], abs=1e-5)
        assert witness != pytest.approx(float(self._normal(tf.constant(block.updates, tf.int64))[0, 0]), abs=1e-5)

    def assert_agrees(self, kind, arguments):
        """`arguments(block)` are those of the reference's `learn`. Each block starts from tfq's own state."""
        cases = defaultdict(set)
        for block in self.blocks:
            assert block.reward_scale > 1
            rate = RATE * (1 - block.step / STEPS)
            expected = kind(self.loop.learner.settings, deepcopy(block.before), rate, block.reward_scale)
            expected.learn(*arguments(block))
            logs = dict(zip(block.learned.names, block.learned.metrics.T, strict=True))
            self.assert_xla_ran(block, logs.pop("witness")[0])
            assert block.learned.taken.all()
            assert_same_logs(
                logs | ({"errors": block.learned.errors} if block.learned.errors.size else {}), expected.logs
            )
            assert_same_changes(block.before, block.after, expected.state)
            for name, flags in expected.cases.items():
                cases[name].update(flags)
        assert [name for name, seen in cases.items() if seen != {True, False}] == [], "The data must go both ways."


def flat(value):
    return np.concatenate(tf.nest.flatten(value), axis=None)


def assert_same_logs(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        # Terms of about 1 can cancel in a mean, and leave their rounding behind.
        np.testing.assert_allclose(actual[name], values, rtol=TOLERANCE, atol=1e-5, err_msg=name)


def assert_same_changes(before, after, expected):
    """A weight dwarfs its change, so a tolerance that followed its value would hide a wrong step.

    The scale is the largest change in a whole network, since the steps of a single bias can cancel.
    """
    assert after.keys() == expected.keys()
    for path in before:
        start, end, wanted = (flat(state[path]) for state in (before, after, expected))
        if start.dtype.kind != "f":
            assert end == wanted, path
            continue
        assert start.all() and (wanted - start).all(), f"All of {path} must be in motion."
        rounding = 4 * np.finfo(np.float32).eps * np.abs(start)
        excess = np.abs(end - wanted) / (TOLERANCE * np.abs(wanted - start).max() + rounding)
        assert excess.max() <= 1, f"The change of {path} is off by {excess.max():.3g} times the tolerance."


def normalized(block, observation):
    mean, inverse_deviation = block.statistics
    return (observation["observation"] - mean) * inverse_deviation


def replayed(block, *pairs):
    """The block's batches. `pairs` name each target and its online network, which must not be alike."""
    for target, online in pairs:
        assert np.abs(flat(block.before[target]) - flat(block.before[online])).max() > 0.01
    drawn = block.drawn
    # Terminations, returns that were cut short, and full ones.
    np.testing.assert_allclose(np.unique(drawn.discount), [0, 0.9**2, 0.9], rtol=1e-6)
    assert drawn.weight.max() > 1.5 * drawn.weight.min()
    drawn = drawn._replace(
        observation=normalized(block, drawn.observation), next_observation=normalized(block, drawn.next_observation)
    )
    return [tf.nest.map_structure(lambda each, k=k: each[k], drawn) for k in range(len(drawn.reward))]


def rolled_out(block):
    """The ends of episodes are the environment's own flags, so the memory's discounts are under test as well."""
    drawn, played = block.drawn, block.rollout
    terminated, truncated, real = played.terminated, played.truncated, played.real
    assert (real & terminated)[:-1].any() and (real & truncated & ~terminated)[:-1].any()
    assert not real.all() and not drawn.picks.present.all()
    rollout = SimpleNamespace(action=drawn.choice, reward=drawn.reward, terminated=terminated, truncated=truncated)
    rollout.observation, rollout.real = normalized(block, drawn.observation), real
    return rollout, [index[present] for index, present in zip(*drawn.picks, strict=True)]


def test_dqn_agrees_with_the_reference():
    # One or two syncs fall due in each block. The usual epsilon is too small to show where it stands in Adam.
    changes = {"target_update_interval": 5, "adam_epsilon": 1e-3, "max_grad_norm": 0.15}
    run = Recording("dqn", DISCRETE, double=True, dueling=True, loss="huber", **REPLAY, **changes)
    run.assert_agrees(reference.DQN, lambda block: (replayed(block, ("target", "policy")), block.step))


@pytest.mark.parametrize("actions", [DISCRETE, BOX], ids=["categorical", "gaussian"])
def test_ppo_agrees_with_the_reference(actions):
    # Sixty rows leave the last minibatch padded.
    shape = {"n_envs": 3, "n_steps": 20, "n_epochs": 3}
    run = Recording(
        "ppo", actions, gae_lambda=0.8, clip_range=0.1, ent_coef=0.05, vf_coef=0.7, max_grad_norm=1, **shape
    )
    run.assert_agrees(reference.PPO, rolled_out)


def test_sac_agrees_with_the_reference():
    run = Recording("sac", BOX, ent_coef="auto_0.5", max_grad_norm=0.4, **REPLAY)
    run.assert_agrees(reference.SAC, lambda block: (replayed(block, ("critics/target", "critics/online")), run.normal))


def test_td3_agrees_with_the_reference():
    run = Recording("td3", BOX, target_policy_noise=0.5, target_noise_clip=0.6, max_grad_norm=0.3, **REPLAY)
    pairs = ("critics/target", "critics/online"), ("target_actor", "policy")
    run.assert_agrees(reference.TD3, lambda block: (replayed(block, *pairs), run.normal))
