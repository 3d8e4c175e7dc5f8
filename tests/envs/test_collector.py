import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from toys import Counter, Faulty, Masked, TwoLives

from tfq import Collector, ReplayBuffer, RunError, UsageError, make_envs
from tfq.envs.transforms import clip_rewards, end_at_life_loss


def idle(observation, first, step):
    return {"action": np.zeros(len(first), int)}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("vec_env", ["sync", "subprocess", "native"])
def test_only_true_transitions_are_learned_from(vec_env, in_place):
    buffer = ReplayBuffer(100, 2)
    with Collector(
        make_envs("toys:Counter-v0", 2, vec_env=vec_env, env_kwargs={"in_place": in_place}), idle
    ) as collector:
        for rows in (1, 2, 5, 4):
            buffer.add(collector.collect(rows))
    batch = buffer.sample(500)
    pairs = zip(batch.observation["observation"][:, 0], batch.next_observation["observation"][:, 0], strict=True)
    assert set(pairs) == {(0, 1), (1, 2), (2, 3)}
    assert [episode[:2] for episode in collector.pop_episodes()] == [(3, 3)] * 6
    assert collector.step == 18
    assert not multiprocessing.active_children()


def test_subprocesses_play_the_same_episodes_and_seeds_share_none():
    def starts(seed, vec_env):
        with Collector(make_envs("CartPole-v1", 3, vec_env=vec_env), idle, seed=seed) as collector:
            return collector.collect(40).observation["observation"].reshape(-1, 4).tolist()

    first = starts(0, "sync")
    assert first == starts(0, "subprocess")
    assert len(set(map(tuple, first + starts(1, "sync")))) == 2 * len(first)


def test_extras_transforms_the_step_counter_and_reset():
    class Policy:
        def reset(self):
            self.calls = 0

        def __call__(self, observation, first, step):
            self.calls += 1
            return idle(observation, first, step) | {"calls": [self.calls], "step": [step], "first": first}

    transforms = [lambda r: replace(r, reward=r.reward + 1), lambda r: replace(r, reward=r.reward * 10)]
    collector = Collector(make_envs(Counter), Policy(), transforms=transforms, step=100)
    rollout = collector.collect(6)
    assert rollout.extras["step"].ravel().tolist() == [100, 101, 102, 103, 103, 104]
    assert rollout.extras["first"].ravel().tolist() == [True, False, False, False, True, False]
    assert set(rollout.reward[rollout.real]) == {20}
    assert collector.pop_episodes()[0][:3] == (3, 3, 103)
    collector.reset()
    rollout = collector.collect(1)
    assert (rollout.extras["calls"].item(), rollout.observation["observation"][0].item(), collector.step) == (1, 0, 106)


@pytest.mark.parametrize("returned", [None, {"value": [0]}, {"action": [0, 0]}])
def test_a_policy_without_a_fitting_action_is_refused(returned):
    with pytest.raises(UsageError, match="'action'"):
        Collector(make_envs(Counter), lambda *_: returned).collect(1)


def test_lives_and_clipping_are_for_the_learner_only():
    collector = Collector(make_envs(TwoLives), idle, transforms=[end_at_life_loss, clip_rewards], info_keys=["lives"])
    rollout = collector.collect(3)
    assert rollout.reward[rollout.real].tolist() == [1, 1]
    assert rollout.terminated.ravel().tolist() == [True, True, False]
    assert [episode.total_reward for episode in collector.pop_episodes()] == [12]


@pytest.mark.parametrize(
    ("fault", "vec_env", "message"),
    [
        ("nan", "sync", "'observation' holds NaN"),
        ("shape", "sync", r"'observation' has shape \(2,\)"),
        ("reward", "sync", "the reward is nan"),
        ("old", "sync", "old gym API"),
        ("raise", "subprocess", r"toys\.py.*ZeroDivisionError: the toy broke"),
        ("exit", "subprocess", "died with exit code 7"),
    ],
)
def test_a_fault_names_its_step_and_cause(fault, vec_env, message):
    collector = Collector(make_envs(Faulty, vec_env=vec_env, env_kwargs={"fault": fault}), idle)
    with pytest.raises(RunError, match=f"(?s)at step 5: .*{message}"):
        collector.collect(10)
    assert not multiprocessing.active_children()


def test_the_users_exception_stays_theirs():
    with pytest.raises(ZeroDivisionError, match="at step 5"):
        Collector(make_envs(lambda: Faulty("raise")), idle).collect(10)


def test_a_mask_with_nothing_legal_is_an_error_before_the_end():
    class Stuck(Masked):
        def observe(self):
            observation, info = super().observe()
            self.mask[:] = 0
            return observation, info

    with pytest.raises(RunError, match="allows no action"):
        Collector(make_envs(Stuck), idle)


def test_rows_wait_when_time_runs_out():
    collector = Collector(make_envs(Counter), idle)
    assert collector._collector.advance(rows=3, seconds=-1) is None
    assert collector._collector.advance(rows=3).observation["observation"].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("alpha", [0, 0.6])
@pytest.mark.parametrize("gap", ["reset", "another collector", "a rollout left out"])
def test_a_break_in_play_makes_no_false_transition(gap, alpha):
    def collector():
        return Collector(make_envs(Counter, 2, env_kwargs={"length": 99}), idle, transforms=[clip_rewards])

    buffer, playing = ReplayBuffer(20, 2, n_steps=2, gamma=1, alpha=alpha), collector()
    for _ in range(5):
        buffer.add(replace(playing.collect(3), summaries={}))
        if gap == "reset":
            playing.reset()
        elif gap == "another collector":
            playing = collector()
        else:
            playing.collect(3)
        batch = buffer.sample(200)
        moved = batch.next_observation["observation"][:, 0] - batch.observation["observation"][:, 0]
        assert set(zip(moved, batch.reward, strict=True)) == {(1, 1), (2, 2)}
