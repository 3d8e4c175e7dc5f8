import json
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import make_loop, run_loop
from tables import log_of, orders, saved
from toys import Counter, Masked

import tfq
from tfq.datasets.read import read_dataset
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.replay.batches import Horizon
from tfq.replay.offline import LogMemory, MixedMemory
from tfq.replay.transitions import Transitions
from tfq.runs.resolve import resolve
from tfq.utils.errors import UnfitData


def settings_of(algo="iql", **changes):
    return resolve({"algo": algo, "data": "any", **changes})


def test_transitions_have_known_returns_successors_and_stacks():
    """The first episode terminates, the second is cut off without a final observation, and the third with one."""
    table = "e,x,a,r,end\n" + "1,0,0,1,0\n1,1,1,2,0\n1,2,0,4,1\n" + "2,3,0,8,0\n2,4,0,16,0\n" + "3,5,1,32,0\n3,6,,,\n"
    roles = {"episode": "e", "observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r"}
    log = log_of(saved(table), **roles, terminated="end", order=None, probability=None)
    steps = Transitions(log, np.flatnonzero(log.real), Horizon(gamma=0.5, n_steps=2), frames=2)
    batch = steps.at(steps.rows)
    assert batch.observation["x"].tolist() == [[0, 0], [0, 1], [1, 2], [3, 3], [5, 5]]
    assert batch.reward.tolist() == [2, 4, 4, 8, 32]
    assert batch.discount.tolist() == [0.25, 0, 0, 0.5, 0.5]
    assert batch.next_observation["x"][[0, 3, 4]].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert batch.action[:, 0].tolist() == [0, 1, 0, 0, 1]


def test_whole_episodes_are_held_out_whatever_the_seed_and_are_never_drawn():
    log = log_of(saved(orders(100)))
    memory, other = (LogMemory(settings_of(seed=seed), log) for seed in (0, 1))
    assert memory.held_out.rows.tolist() == other.held_out.rows.tolist()
    assert np.bincount(np.bincount(log.episode_of(memory.held_out.rows), minlength=100)).tolist() == [
        90,
        0,
        0,
        0,
        0,
        10,
    ]
    assert set(memory.draw().observation["Balance"].flat) == set(log.observation["Balance"][memory.logged.rows])
    assert not len(LogMemory(settings_of(env="CartPole-v1"), log).held_out.rows)
    assert LogMemory(settings_of(), log_of(saved(orders(4)))).held_out.rows.tolist() == [18, 19]


def test_every_batch_of_a_mixed_memory_holds_its_share_of_logged_steps():
    env = lambda: gym.wrappers.TransformReward(Counter(), lambda reward: -reward)  # noqa: E731
    log = read_dataset(str(tfq.record("random", env, out="log.parquet", episodes=5).path), None, None)
    changes = {
        "batch_size": 8,
        "data_share": 0.25,
        "per_alpha": 0.6,
        "train_freq": 8,
        "gradient_steps": 3,
        "n_steps": 1,
    }
    memory = MixedMemory(settings_of("dqn", env="any", learning_starts=0, **changes), log.spec, log)
    (round_,) = run_loop(make_loop("dqn", Counter), 8)
    assert list(memory.add(round_.rollout, 8, None)) == [8]
    assert memory.draw().reward.tolist() == [[1] * 6 + [-1] * 2] * 3
    memory.feed_back(np.tile([1.0] * 6 + [1e6] * 2, (3, 1)))
    assert memory.buffer.sampler.largest < 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_data_set_is_the_log_that_was_recorded(data_format, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    env = Masked("info")
    ours = read_dataset(str(tfq.record("random", env, out="log.parquet", episodes=3).path), None, None)
    episodes = []
    for index in range(3):
        rows, steps = slice(6 * index, 6 * index + 6), slice(6 * index, 6 * index + 5)
        shelf = {"on hand": ours.observation["shelf.on_hand"][rows], "class": ours.observation["shelf.class"][rows]}
        episodes.append(
            minari.data_collector.EpisodeBuffer(
                observations={"shelf": shelf},
                actions=ours.choice[steps, 0].astype(np.int64),
                rewards=list(ours.reward[steps]),
                terminations=[False] * 5,
                truncations=[False] * 4 + [True],
                infos={"action_mask": ours.observation["action_mask"][rows]},
            )
        )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers("shop/masked-v0", episodes, data_format=data_format, **spaces)
    for name in ("shop/masked-v0", "minari/shop/masked-v0", "minari/shop/masked-v0/data"):
        assert read_dataset(name, None, None).fingerprint == ours.fingerprint
    with pytest.raises(tfq.UsageError, match="but this environment gives"):
        read_dataset("shop/masked-v0", None, CheckedEnv(EnvRecipe(Counter)).spec)
    metadata = Path("minari/shop/masked-v0/data/metadata.json")
    metadata.write_text(json.dumps({k: v for k, v in json.loads(metadata.read_text()).items() if k != "action_space"}))
    with pytest.raises(UnfitData, match="does not state its spaces"):
        read_dataset("shop/masked-v0", None, None)


@pytest.mark.parametrize(("length", "ratio"), [(1, 1), (51, np.e**2), (200, np.e**4)])
def test_better_episodes_weigh_more_unless_they_are_too_short_to_show_skill(length, ratio):
    rows = [
        [f"C{each}", step, each, "basic", "none", each, step == length - 1, 1]
        for each in (0, 1)
        for step in range(length)
    ]
    settings = resolve({"algo": "iql", "data": "log", "held_out": 0, "eval_freq": 0, "return_weighting": 2})
    batch = LogMemory(settings, log_of(saved(rows))).draw()
    worse, better = (np.unique(batch.weight[batch.observation["Balance"] == each]) for each in (0, 1))
    assert (better / worse, better + worse) == pytest.approx((ratio, 2))
