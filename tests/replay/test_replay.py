import gymnasium as gym
import numpy as np
import pytest
from helpers import rollout
from hypothesis import given
from hypothesis import strategies as st
from toys import box

from tfq import Collector, ReplayBuffer, UsageError, make_envs
from tfq.replay.batches import Horizon, gather
from tfq.replay.ring import RingBuffer


def by_observation(buffer, beta=1.0):
    batch = buffer.sample(2000, beta)
    return batch, {int(value): index for index, value in enumerate(batch.observation["observation"])}


@pytest.mark.parametrize(("terminated", "target"), [(False, 4), (True, 2)])
def test_an_n_step_return_stops_at_either_ending(terminated, target):
    buffer = ReplayBuffer(100, gamma=0.5, n_steps=3)
    buffer.add(rollout([0, 1, 2, 10, 11], [1, 2, 999, 100], real=[1, 1, 0, 1], terminated=[0, terminated, 0, 0]))
    batch, index = by_observation(buffer)
    assert index.keys() == {0, 1, 10}
    assert batch.next_observation["observation"][index[0]] == 2
    assert batch.reward[index[0]] + batch.discount[index[0]] * 8 == target


@pytest.mark.parametrize("alpha", [0, 0.6])
@pytest.mark.parametrize("rows", [1, 4, 37])
def test_samples_never_straddle_the_cursor(rows, alpha):
    buffer = ReplayBuffer(10, 2, gamma=0.9, n_steps=3, alpha=alpha)
    for start in range(0, 37, rows):
        t = np.arange(start, min(start + rows, 37) + 1)
        buffer.add(rollout(t[:, None] + [0, 1000], np.ones((len(t) - 1, 2))))
        batch = buffer.sample(300)
        k = batch.next_observation["observation"] - batch.observation["observation"]
        assert set(k) <= {1, 2, 3}
        np.testing.assert_allclose(batch.discount, 0.9**k, rtol=1e-6)
        np.testing.assert_allclose(batch.reward, (1 - 0.9**k) / 0.1, rtol=1e-6)
    assert set(batch.observation["observation"]) == {1000 * env + t for env in (0, 1) for t in range(32, 37)}
    assert len(buffer) == 10


@pytest.mark.parametrize("capacity", [4, 1000])
def test_frequencies_and_weights(capacity):
    buffer = ReplayBuffer(capacity, alpha=1, epsilon=0)
    buffer.update_priorities(buffer.add(rollout(range(5), [0] * 4)), [1, 2, 3, 4])
    drawn = buffer.sample(100_000).observation["observation"]
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0.1, 0.2, 0.3, 0.4], atol=0.01)
    # One at a time, since scaling by a batch's largest weight would make every weight 1.
    weights = {int(batch.slot[0]): batch.weight[0] for batch in (buffer.sample(1, beta=0.5) for _ in range(200))}
    np.testing.assert_allclose([weights[slot] for slot in range(4)], [1, 0.7071, 0.5774, 0.5], atol=1e-4)


def test_a_new_step_gets_the_largest_priority_and_nan_is_refused():
    buffer = ReplayBuffer(8, alpha=0.5, epsilon=0)
    buffer.update_priorities(buffer.add(rollout([0, 1], [0])), [-4])
    buffer.add(rollout([1, 2], [0]))
    with pytest.raises(UsageError, match="NaN"):
        buffer.update_priorities([0, 1], [100, np.nan])
    assert buffer._ring.sampler.tree[:3].tolist() == [2, 2, 0]


@pytest.mark.parametrize("alpha", [0, 1])
def test_an_empty_buffer_says_so(alpha):
    with pytest.raises(UsageError, match=r"no step|Nothing"):
        ReplayBuffer(8, alpha=alpha).sample(1)


class Frames(gym.Env):
    observation_space, action_space = box(0, 255, (6,), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=6, dtype=np.uint8), {}

    def step(self, action):
        ending = self.np_random.random()
        return self.np_random.integers(256, size=6, dtype=np.uint8), 0.0, ending < 0.1, ending > 0.9, {}


@given(st.integers(1, 3), st.integers(2, 4), st.integers(4, 12), st.lists(st.integers(1, 15), min_size=1, max_size=6))
def test_frames_kept_once_give_the_bytes_of_a_naive_buffer(n_envs, frames, capacity_rows, segments):
    buffer, naive = ReplayBuffer(capacity_rows * n_envs, n_envs, stacked={"observation": frames}), {}
    collector = Collector(make_envs(Frames, n_envs, frame_stack=frames), lambda *_: {"action": np.zeros(n_envs, int)})
    for rows in segments:
        segment = collector.collect(rows)
        stacks = segment.observation["observation"]
        naive |= {
            a.tobytes(): b.tobytes() for a, b in zip(stacks[:-1][segment.real], stacks[1:][segment.real], strict=True)
        }
        buffer.add(segment)
        batch = buffer.sample(64)
        for stack, successor in zip(
            batch.observation["observation"], batch.next_observation["observation"], strict=True
        ):
            assert naive[stack.tobytes()] == successor.tobytes()
    assert buffer._ring.observation["observation"].shape[1:] == (6,)


def cliffwalk_updates(alpha, seed, n=10, gamma=0.9):
    """Schaul et al. 2016: every action sequence is played once, and only one of them is rewarded."""
    random = np.random.default_rng(seed)
    states, actions, rewards, terminated, real = [], [], [], [], []
    for sequence in random.permutation(2**n):
        for state in range(n):
            action = sequence >> state & 1
            right = action == state % 2
            states.append(state)
            actions.append(action)
            rewards.append(right and state == n - 1)
            terminated.append(not right or state == n - 1)
            real.append(True)
            if terminated[-1]:
                break
        for column in (states, actions, rewards, terminated, real):
            column.append(0)
    experience = rollout([*states, 0], rewards, real, terminated)
    experience.action = np.array(actions)[:, None]
    buffer = ReplayBuffer(len(rewards), gamma=gamma, alpha=alpha, epsilon=1e-4, seed=seed)
    buffer.add(experience)
    assert len(buffer) == 2046
    q, truth = random.normal(0, 0.1, (n, 2)), np.zeros((n, 2))
    truth[np.arange(n), np.arange(n) % 2] = gamma ** np.arange(n - 1, -1, -1)
    updates = 0
    while np.square(q - truth).mean() >= 1e-3:
        batch = buffer.sample(1)
        cell = batch.observation["observation"][0], batch.action[0]
        error = batch.reward[0] + batch.discount[0] * q[batch.next_observation["observation"][0]].max() - q[cell]
        q[cell] += error / 4
        if alpha:
            buffer.update_priorities(batch.slot, [error])
        updates += 1
    return updates


@pytest.mark.slow
def test_priorities_speed_up_the_blind_cliffwalk():
    uniform, prioritized = (np.median([cliffwalk_updates(alpha, seed) for seed in range(10)]) for alpha in (0, 0.6))
    assert uniform >= 4 * prioritized


def test_a_buffer_that_expected_fewer_rows_draws_the_same():
    buffers = [RingBuffer(60, 2, frames={"observation": 3}, expected_rows=rows) for rows in (None, 4)]
    collector = Collector(make_envs(Frames, 2, frame_stack=3), lambda *_: {"action": np.zeros(2, int)})
    for _ in range(20):
        segment = collector.collect(2)
        for buffer in buffers:
            buffer.add(segment)
        np.testing.assert_equal(*(gather(buffer, *buffer.draw(50, 1.0), Horizon(0.99, 2)) for buffer in buffers))
