"""Every source is one kind of policy, which binds to an environment's spaces."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import tfq
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.evaluation.binding import bind
from tfq.policies.backends.base import Model
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import load_baseline
from tfq.spaces.observations import STATE

ENV = "CartPole-v1"


class Summing(Model):
    """Its state is the sum of all the newest frames, and it pushes to the side that this points to."""

    def __init__(self, spec):
        super().__init__(Description(spec, "summing", ENV, {}, [], False, 4, False))

    def run(self, signature, inputs):
        state = inputs[STATE] + inputs["observation"][:, -1]
        return {"action": (state[:, 2] > 0).astype(np.int64), STATE: state}


def lean(observation):
    return int(observation[2] > 0)


@pytest.fixture
def env():
    with closing(CheckedEnv(EnvRecipe(ENV))) as env:
        yield env


@pytest.mark.parametrize("frames", [1, 2, 3, 5])
def test_a_model_gets_its_own_stack_whatever_the_environment_stacks(env, frames):
    actor = InferencePolicy(Summing(env.spec.with_frames(3))).bind(env.spec.with_frames(frames))
    observations = env.spec.with_frames(frames).observations
    stack = None
    for value in (1, 2):
        stack = observations.stack(stack, {"observation": np.full(4, value, np.float32)})
        decision = actor.decide(stack)
    assert decision.inputs["observation"][0, :, 0].tolist() == [1, 1, 2]
    assert decision.outputs[STATE].tolist() == [[3] * 4]


def test_each_row_of_a_batch_is_an_episode_of_its_own(env):
    policy = InferencePolicy(Summing(env.spec.with_frames(3)))
    random = np.random.default_rng(0)
    frames = random.normal(size=(8, 5, 4)).astype(np.float32)
    starts = (random.random((8, 5)) < 0.3) | (np.arange(8) == 0)[:, None]
    together = policy.bind(env.spec)
    alone = [policy.bind(env.spec) for _ in range(5)]
    for rows, flags in zip(frames, starts, strict=True):
        batch = together.decide_batch({"observation": rows}, flags)
        for row, actor in enumerate(alone):
            if flags[row]:
                actor.reset()
            single = actor.decide({"observation": rows[row]})
            assert single.actions == [batch.actions[row]]
            for name in ("observation", STATE):
                np.testing.assert_array_equal(single.inputs[name][0], batch.inputs[name][row])


def test_baselines_act_on_batches_too(env):
    rows = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)

    def actions(source, seed=0):
        actor = bind(load_baseline(source), env, seed=seed)
        return actor.decide_batch({"observation": rows}, np.ones(50, bool), rows).actions

    assert actions(lean) == list(map(lean, rows))
    assert actions("random") == actions("random") != actions("random", seed=1)


def test_a_policy_refuses_other_spaces(env):
    with closing(CheckedEnv(EnvRecipe("Acrobot-v1"))) as other, pytest.raises(tfq.UsageError, match="observes"):
        InferencePolicy(Summing(env.spec.with_frames(3))).bind(other.spec)


def test_every_source_loads_as_one_public_class(tmp_path):
    observation, _ = gym.make(ENV).reset(seed=0)
    with tfq.load(lean, env=ENV, log=tmp_path / "log") as logging, tfq.load("random", env=ENV) as plain:
        for policy in (logging, plain):
            assert type(policy) is tfq.LoadedPolicy
            assert policy.act(observation) in (0, 1)
        logging.outcome(1.0)
        assert logging.decision_id
        assert plain.decision_id is None
        with pytest.raises(tfq.UsageError, match="log="):
            plain.outcome(1.0)
