"""PettingZoo's parallel environments, with one policy for all agents."""

from pathlib import Path

import numpy as np
import pytest
from helpers import cli, episodes_of, make_loop, run_loop, small
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.utils.conversions import turn_based_aec_to_parallel
from shapes import Relay, follow_cue

import tfq
from tfq.datasets.read import read_dataset


def test_each_seat_is_a_column_that_is_real_while_its_agent_acts():
    loop = make_loop("a2c", Relay, n_envs=1, n_steps=8, recurrent="gru", recurrent_size=2)
    (first,) = [each for each in run_loop(loop, 1) if each.rollout]
    rollout = first.rollout
    assert rollout.real.T.astype(int).tolist() == [
        [1, 1, 0, 1, 1, 1, 0, 1],
        [1, 1, 1, 1, 1, 0, 0, 1],
        [0, 1, 1, 1, 0, 0, 0, 0],
    ]
    assert np.argwhere(rollout.terminated).tolist() == [[1, 0], [3, 2], [5, 0]]
    assert np.argwhere(rollout.truncated).tolist() == [[4, 1]]
    # A successor is the same agent's, one step later, also where it is a final one.
    seen = rollout.observation["observation"]
    assert ((seen[1:] - seen[:-1])[rollout.real] == [0, 0, 1]).all()
    has_state = rollout.extras["recurrent_state"].any(-1)
    assert (has_state[1:] == rollout.real[:-1]).all()
    assert loop.step == Relay.DECISIONS + 2
    assert [(each.total_reward, each.length) for each in first.episodes] == [
        (rollout.reward[:6].sum(), Relay.DECISIONS)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "kwargs", "settings"),
    [
        ("dqn", {"masked": True}, {"steps": 1500, "gamma": 0.5, "n_steps": 2, "n_envs": 2, "gradient_steps": 12}),
        ("dqn", {"fades": True}, {"steps": 2000, "gamma": 0.5, "frame_stack": 5, "gradient_steps": 8}),
        ("a2c", {}, {"steps": 2000, "gamma": 0.5, "vec_env": "subprocess"}),
        (
            "ppo",
            {"fades": True},
            {"steps": 4000, "gamma": 0.5, "recurrent": "gru", "recurrent_size": 8, "batch_size": 48},
        ),
        ("sac", {"continuous": True}, {"steps": 1200, "gamma": 0.5, "gradient_steps": 8}),
    ],
)
def test_one_policy_learns_for_all(algo, kwargs, settings):
    run = tfq.train(algo, "shapes:Relay", env_kwargs=kwargs, **small(algo, learning_rate=0.01, **settings))
    assert {length for _, length in episodes_of(run.path)} == {str(Relay.DECISIONS)}
    assert sum(int(length) for _, length in episodes_of(run.path)) == pytest.approx(run.steps, abs=2 * Relay.DECISIONS)
    result = tfq.evaluate(run, against=run, report="page.html")
    assert (result.mean_return, result.mean_length, result.difference) == (Relay.DECISIONS, Relay.DECISIONS, 0)
    assert "A step here is one agent's decision" in Path("page.html").read_text()


def test_numbers_in_info_are_summed_over_agents():
    # Beside those that have acted, two agents report on the step at which they join.
    assert tfq.evaluate(follow_cue, Relay, info="cost:sum").info == {"cost:sum": Relay.DECISIONS + 2}


def test_each_stay_is_an_episode_of_a_table():
    recorded = tfq.record(follow_cue, Relay, out="log.parquet", episodes=3)
    log = read_dataset("log.parquet", None, None)
    assert recorded.returns == [Relay.DECISIONS] * 3
    assert log.sum_by_episode(log.reward).tolist() == [2, 5, 3, 3] * 3
    assert log.sum_by_episode(log.terminated).tolist() == [1, 0, 1, 1] * 3
    run = tfq.train("bc", Relay, data="log.parquet", **small("bc", steps=100, eval_freq=50, learning_rate=0.01))
    assert tfq.evaluate(run).mean_return == Relay.DECISIONS
    with pytest.raises(tfq.UsageError, match="cannot estimate a team's return"):
        tfq.evaluate(run, data="log.parquet")
    tfq.record(follow_cue, Relay, out="cut.parquet", episodes=1, max_steps=4)
    assert read_dataset("cut.parquet", None, None).has_action.sum() == 2


@pytest.mark.slow
def test_a_rule_is_cloned():
    run = tfq.train("ppo", Relay, **small("ppo", init=follow_cue, clone_steps=400, eval_freq=64))
    assert tfq.evaluate(run).mean_return == Relay.DECISIONS


def test_check_and_evaluate_agree_with_pettingzoo():
    checked = cli("check", "mpe2.simple_spread_v4:parallel_env")
    assert checked.exit_code == 0
    assert "up to 3 agents" in checked.output
    seeds, rewards = [], []

    def noted():
        env = simple_spread_v4.parallel_env()
        reset = env.reset
        env.reset = lambda seed=None, options=None: (seeds.append(seed), reset(seed))[1]
        return env

    result, env = tfq.evaluate(lambda observation: 1, noted, episodes=1), simple_spread_v4.parallel_env()
    env.reset(seeds[-1])
    while env.agents:
        rewards += env.step(dict.fromkeys(env.agents, 1))[1].values()
    assert (result.returns, result.lengths) == ([pytest.approx(sum(rewards))], [75])


class Lingering(Relay):
    def step(self, actions):
        result, self.agents = super().step(actions), list({*self.agents, *actions})
        return result


class Unpaid(Relay):
    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {}, *rest


class MaskedByMethod(Relay):
    def action_masks(self):
        return dict.fromkeys(self.agents, (1, 1, 0))


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (simple_adversary_v3.parallel_env, "differ in their observation spaces"),
        (simple_spread_v4.env, "turn-based"),
        (lambda: turn_based_aec_to_parallel(simple_spread_v4.env()), "turn-based"),
        (Lingering, "'ann' has ended, and must leave env.agents"),
        (MaskedByMethod, "is not read. Give each mask as"),
        (Unpaid, "for 'ann', rewards has no entry"),
    ],
)
def test_a_team_that_does_not_fit_is_refused_by_its_cause(env, cause):
    assert cause in str(tfq.check(env))
    with pytest.raises(tfq.TfqError, match=cause):
        tfq.train("ppo", env, **small("ppo"))


class PaidLate(Relay):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | ({} if self.agents else {"cy": 10.0}), *rest


def test_a_reward_that_follows_no_decision_is_warned_of(caplog):
    cause = "'cy' got a reward on a step in which it did not act"
    assert cause in str(tfq.check(PaidLate))
    assert "did not act" not in str(tfq.check(Relay))
    assert tfq.record(follow_cue, PaidLate, out="log.csv", episodes=2).returns == [Relay.DECISIONS + 10] * 2
    assert caplog.text.count(cause) == 1


def test_a_gymnasium_wrapper_is_refused():
    with pytest.raises(tfq.UsageError, match="A team needs one of PettingZoo's kind"):
        tfq.evaluate("random", Relay, wrappers=["gymnasium.wrappers:RecordEpisodeStatistics"])
