"""Hindsight, sequences and costs, when a data set is mixed into the batches of a replay buffer."""

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, cli, small, without_export
from problems import Bits, Cue, Market
from shapes import Relay
from tables import saved

import tfq
from tfq.config.columns import columns_of
from tfq.datasets.read import read_dataset
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Horizon, gather
from tfq.replay.ring import RingBuffer
from tfq.replay.sequences import Window, as_rows, gather_sequences
from tfq.spaces.rollout import COST, WINDOW_FIRST, WINDOW_PICKS, Rollout
from tfq.training.launch import reopen
from tfq.utils.errors import UnfitData

RECURRENT = {"recurrent": "gru", "recurrent_size": 8, "sequence_length": 4, "burn_in": 3}
# So few steps of play show next to nothing. What it learns comes from the log.
FROM_THE_LOG = {"steps": 2, "train_freq": 2, "learning_starts": 0, "data_share": 0.95, "n_steps": 1, "xla": True}
COLUMNS = {"episode": "e", "observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r"}


def recorded(env, episodes=20, out="log.parquet", **options):
    return str(tfq.record("random", env, out=out, episodes=episodes, **options).path)


def first_block(algo, env, data, **changes):
    """What the memory draws after 16 steps of play, and the policy."""
    settings = small(algo, steps=16, learning_starts=100, normalize=False, normalize_reward=False, **changes)
    with tfq.start(algo, env, data=data, **settings) as training:
        list(training)
        return training._trainer.loop.memory.draw(), training._trainer.loop.policy


def test_a_data_set_and_a_ring_with_the_same_rows_give_the_same_transitions():
    log = read_dataset(recorded(Market, 3), None, None, cost_key="cost")
    steps = [array[:-1, None] for array in (log.choice, log.reward, log.terminated, log.terminated, log.real)]
    ring = RingBuffer(100, 1, frames={"observation": 3}, extras=[COST])
    stacks = log.observation["observation"][:, None, None]
    slots = ring.add(Rollout({"observation": stacks}, *steps, extras={COST: log.cost[:-1, None]}))
    assert slots.tolist() == np.flatnonzero(log.real).tolist()
    ours, theirs = (
        gather(each, slots, slots, Horizon(0.9, 4)) for each in (ring, log.storage(log.spec.with_frames(3)))
    )
    np.testing.assert_equal(ours, theirs)
    assert ours.cost[0] == pytest.approx(log.cost[:4] @ 0.9 ** np.arange(4))


def test_a_window_stops_at_the_ends_of_a_table_and_resets_between_episodes_without_a_final_row():
    table = "e,x,a,r,end\n1,0,0,1,0\n1,1,1,2,1\n2,2,0,4,0\n2,3,0,8,1\n"
    log = read_dataset(saved(table), columns_of(COLUMNS | {"terminated": "end"}), None)
    window = Window(burn_in=2, length=4, state_size=5)
    batch = as_rows(gather_sequences(log.storage(log.spec), np.array([[1]]), np.ones(1), Horizon(0.5, 2), window, None))
    assert batch.observation["x"].tolist() == [[0, 0, 1, 2, 3, 3]]
    assert batch.observation[WINDOW_FIRST][0, :5, 0].tolist() == [True, True, False, True, False]
    assert batch.observation[WINDOW_PICKS].tolist() == [[2, 3, 4, 2]]
    assert batch.weight.tolist() == [[1, 1, 1, 0]]
    assert batch.reward.tolist() == [[2, 8, 8, 2]]
    assert not batch.discount.any()


def test_a_logged_window_gives_the_values_that_acting_from_the_episodes_start_has():
    doubled = lambda: gym.wrappers.TransformReward(Cue(), lambda reward: reward + 2)  # noqa: E731
    changes = RECURRENT | {"recurrent": "lstm", "batch_size": 64, "data_share": 0.25, "n_steps": 1}
    block, policy = first_block("dqn", Cue, recorded(doubled), **changes)
    batch = tf.nest.map_structure(lambda each: each[0], block)
    assert ((batch.reward >= 2).reshape(4, 16) == (np.arange(16) >= 12)).all()
    replayed = policy.step(tf.nest.map_structure(tf.constant, batch.observation)).distribution.q_values.numpy()
    rows = batch.observation["observation"]
    for sample, pick in enumerate(batch.observation[WINDOW_PICKS]):
        state = policy.initial_state(1)
        for row in rows[pick - 16 * int(rows[pick, 1]) : pick + 1 : 16]:
            acted, _, state = policy.decide({"observation": row[None]}, state, np.zeros(1, bool))
        np.testing.assert_allclose(replayed[sample], acted.q_values[0], atol=1e-5)


def test_logged_steps_get_goals_that_their_episodes_reached_with_the_rewards_and_endings_of_those():
    block, _ = first_block("dqn", Bits, recorded(Bits), her="future", n_steps=1, batch_size=1000)
    goal, achieved = block.observation["desired_goal"][:, 500:], block.next_observation["achieved_goal"][:, 500:]
    is_met = (goal == achieved).all(-1)
    np.testing.assert_equal(block.reward[:, 500:], is_met - 1.0)
    np.testing.assert_equal(block.discount[:, 500:] == 0, is_met)
    assert 0.7 < (goal != 1).any(-1).mean() < 0.85
    assert is_met.mean() > 0.2


def test_hindsight_needs_the_final_observation_of_a_terminated_episode():
    table = pd.read_csv(recorded(lambda: Bits(2), out="log.csv"))
    table[table.action.notna()].to_csv("short.csv", index=False)
    with pytest.raises(UnfitData, match=r"her needs the goal .* episodes of .*short.csv end without it"):
        tfq.train("dqn", Bits(2), data="short.csv", **small("dqn", her="future"))


@pytest.mark.slow
def test_hindsight_learns_to_reach_any_goal_from_a_random_log():
    env = Bits(10, any_goal=True)
    settings = small("dqn", gradient_steps=100, batch_size=128, net_arch=[64, 64], learning_rate=0.003, gamma=0.8)
    settings |= FROM_THE_LOG | {"data": recorded(env, 100), "target_update_interval": 1, "steps": 30}
    rates = {}
    for her in ("future", "none"):
        with tfq.start("dqn", env, her=her, **settings) as training:
            list(training)
            rates[her] = tfq.evaluate(training.policy, env, episodes=50).success_rate
    assert rates["future"] > 0.9 > 0.5 > rates["none"]


@pytest.mark.slow
def test_a_recurrent_policy_learns_to_remember_from_a_random_log():
    settings = small("dqn", gradient_steps=600, batch_size=64, learning_rate=0.005)
    with tfq.start("dqn", Cue, data=recorded(Cue, 60), **settings | FROM_THE_LOG | RECURRENT) as training:
        list(training)
        assert tfq.evaluate(training.policy, Cue, episodes=40).mean_return == 1


def test_sequences_need_room_for_a_played_and_a_logged_one():
    with pytest.raises(tfq.UsageError, match="batch_size must be at least 8"):
        tfq.train("dqn", Cue, data="log.csv", **small("dqn", batch_size=7, **RECURRENT))


class Worn(Market):
    """Its cost has another name, and is twice its reward."""

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward, *ends, {"wear, total": 2 * reward}


@pytest.mark.parametrize(("out", "changes"), [("log.parquet", {}), ("log.csv", RECURRENT), ("log.jsonl", {})])
def test_recorded_costs_are_summed_over_n_steps_as_rewards_are(out, changes):
    data = recorded(Worn, 2, out, cost_key="wear, total")
    block, _ = first_block("sac", Worn, data, cost_limit=1, cost_key="wear, total", n_steps=3, **changes)
    assert block.reward.all()
    np.testing.assert_allclose(block.cost, 2 * block.reward, rtol=1e-5)


def test_a_recording_has_costs_only_where_the_environment_gives_them():
    assert cli("record", "random", "--env=problems:Market", "--episodes=1", "--out=log.csv").exit_code == 0
    table = pd.read_csv("log.csv")
    np.testing.assert_allclose(table["info.cost"], table["action[0]"] ** 2, rtol=1e-5)
    with pytest.raises(UnfitData, match=r"no column 'info.cost'. Record it again with --cost-key cost"):
        read_dataset(recorded(Worn, 1), None, None, cost_key="cost")
    refused = cli("record", "random", "--env=problems:Market", "--cost-key=wear", "--out=other.csv")
    assert "finite number in info['wear']" in refused.stderr
    with pytest.raises(tfq.UsageError, match="cost_key cannot be combined with a team"):
        recorded(Relay, out="team.csv", cost_key="cost")


def test_a_table_gives_its_costs_in_the_column_that_cost_key_names():
    def read(table, key="Wear"):
        return read_dataset(saved(table), columns_of(COLUMNS), None, cost_key=key)

    table = "e,x,a,r,Wear\n2,0,0,1,5\n1,1,1,2,6\n1,2,,,\n2,3,0,8,7\n"
    assert read(table).cost.tolist() == [6, 0, 5, 7]
    assert len({read(table).fingerprint, read(table.replace("7", "9")).fingerprint, read(table, None).fingerprint}) == 3
    with pytest.raises(UnfitData, match="row 5, column 'Wear': it is empty, though the row has an action"):
        read(table.replace("7", ""))
    with pytest.raises(UnfitData, match=r"cost_limit needs each step's cost, .* no column 'cost'"):
        read(table, "cost")


def test_the_outcomes_of_a_decision_log_give_its_costs():
    with tfq.load("random", env=Market, log="log") as policy:
        policy.act([1.0])
        outcomes = saved(f"id,reward,wear,terminated\n{policy.decision_id},1,3,true\n", "outcomes.csv")
    assert read_dataset("log", None, None, outcomes, cost_key="wear").cost.tolist() == [3]
    with pytest.raises(UnfitData, match="Give --outcomes: a table of id, reward and wear"):
        read_dataset("log", None, None, cost_key="wear")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_gives_its_costs_in_the_infos_of_the_steps(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.ones((3, 1), np.float32),
        actions=np.ones((2, 1), np.float32),
        rewards=[1.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={"cost": np.array([9.0, 2, 3])},
    )
    spaces = {"observation_space": Market.observation_space, "action_space": Market.action_space}
    minari.create_dataset_from_buffers("market-v0", [episode], **spaces)
    assert read_dataset("market-v0", None, None, cost_key="cost").cost.tolist() == [2, 3, 0]
    with pytest.raises(UnfitData, match="its infos have no 'wear'"):
        read_dataset("market-v0", None, None, cost_key="wear")


@pytest.mark.slow
def test_with_mostly_logged_steps_it_earns_nearly_the_most_that_the_limit_allows():
    settings = small("sac", steps=6000, batch_size=64, gradient_steps=4, learning_rate=0.005, n_steps=1, gamma=0.5)
    settings |= {"xla": True, "eval_freq": 600, "eval_episodes": 30, "data_share": 0.9}
    run = tfq.train("sac", Market, data=recorded(Market, 50), cost_limit=4, **settings)
    result = tfq.evaluate(run, Market, episodes=200, info="cost:sum")
    assert result.mean_return > 0.9 * Market.BEST
    assert result.info["cost:sum"] < 4.2


@pytest.mark.parametrize(
    ("algo", "env", "changes"),
    [
        ("dqn", "problems:Corridor", {"her": "future", "env_kwargs": {"penalty": 0.1, "factor": 3}, "n_steps": 2}),
        ("dqn", "problems:Bits", RECURRENT | {"her": "episode", "per_alpha": 0.5, "frame_stack": 2, "n_envs": 2}),
        ("sac", "problems:Market", {"cost_limit": 4, "n_steps": 2}),
    ],
)
def test_it_resumes_exactly(algo, env, changes):
    data = recorded(env, 5, env_kwargs=changes.get("env_kwargs"))
    settings = small(algo, data=data, steps=120, buffer_size=40, eval_freq=32, eval_episodes=1, **changes)
    without_export(tfq.start(algo, env, out="whole", **settings))
    with tfq.start(algo, env, out="parts", **settings) as training:
        assert next(report for report in training if report.step > 50).step < 120
    without_export(reopen("parts", None))
    assert_same_run("whole", "parts")
