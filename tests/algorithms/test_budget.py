"""A limit on the cost of an episode."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, last_state, make_loop, rollout, run_loop, scalars_of, small
from problems import Market
from shapes import Relay

import tfq
from tfq.algorithms.common.lagrangian import COST_SCALE, Multiplier
from tfq.runs.resolve import resolve
from tfq.spaces.rollout import COST

LEARNING = {
    "ppo": {"steps": 20_000, "n_envs": 8, "n_steps": 21, "batch_size": 84, "n_epochs": 4, "learning_rate": "lin_0.01"},
    "sac": {"steps": 6000, "batch_size": 64, "gradient_steps": 4, "learning_rate": 0.005, "n_steps": 2},
}


def test_the_multiplier_follows_the_excess_over_the_limit():
    settings = resolve({"algo": "ppo", "env": "unnamed", "steps": 600, "n_envs": 1, "cost_limit": 4})
    multiplier = Multiplier(settings, settings.enforced_budget)
    played = replace(
        rollout([0] * 4, [6, 8, 0], real=[1, 1, 0]), info={"cost": np.array([[np.nan], [3], [3], [np.nan]])}
    )
    assert multiplier.observe(played, played, 0).extras[COST].ravel().tolist() == [3, 3, 0]
    # The excess is a half, and 2 of 600 steps have passed.
    assert multiplier.value == pytest.approx(0.3 * math.exp(30 * 0.5 * 2 / 600 + 0.5) - 0.3)
    assert multiplier.scheduled(2.0)[COST_SCALE] == pytest.approx(2 * math.sqrt(18 / 100))
    for _ in range(100):
        multiplier.observe(played, replace(played, info={"cost": np.zeros((4, 1))}), 0)
    assert multiplier.value == 0


def test_costs_are_summed_over_n_steps_as_rewards_are():
    class Even(Market):
        def step(self, action):
            observation, reward, *ends, _ = super().step(action)
            return observation, reward, *ends, {"wear": 2 * reward}

    loop = make_loop("sac", Even, cost_limit=1, cost_key="wear", n_steps=3, normalize=False, learning_starts=100)
    run_loop(loop, 64)
    batch = loop.memory.draw()
    np.testing.assert_allclose(batch.cost, 2 * batch.reward, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algo", LEARNING)
def test_it_earns_nearly_the_most_that_the_limit_allows(algo):
    settings = small(algo, gamma=0.5, xla=True, eval_freq=LEARNING[algo]["steps"] // 10, **LEARNING[algo])
    run = tfq.train(algo, "problems:Market", cost_limit=4, eval_episodes=30, **settings)
    result = tfq.evaluate(run, episodes=200, info="cost:sum")
    assert result.mean_return > 0.9 * Market.BEST
    assert result.info["cost:sum"] < 4.2
    assert {"train/cost_multiplier", "rollout/ep_cost_mean", "eval/mean_cost"} <= scalars_of(run.path).keys()
    assert json.loads((run.path / "run.json").read_text())["keeps_cost_limit"]
    assert cli("export", run.path, "--to=base").exit_code == 0
    refused = cli("export", run.path, "--to=base", "--env-kwarg=fee=0.1")
    assert (refused.exit_code, "above cost_limit=4. Nothing was published" in refused.stderr) == (1, True)


@pytest.mark.slow
def test_without_a_limit_it_spends_far_more():
    run = tfq.train("ppo", Market, **small("ppo", gamma=0.5, **LEARNING["ppo"] | {"steps": 3000}))
    assert tfq.evaluate(run, info="cost:sum").info["cost:sum"] > 15


UNKEPT = small("ppo", cost_limit=4, eval_freq=32, eval_episodes=2, env_kwargs={"fee": 1})


def test_a_limit_that_no_policy_keeps_fails_the_run_and_leaves_its_checkpoint_but_no_export():
    with pytest.raises(tfq.RunError, match="No policy of this run kept cost_limit=4, so none was exported"):
        tfq.train("ppo", "problems:Market", out="run", target_return=0, recurrent="gru", **UNKEPT)
    status = json.loads(Path("run/run.json").read_text())
    assert (status["status"], status["keeps_cost_limit"], status["checkpoint_step"] >= 64) == ("failed", False, True)
    for flags in ([], ["--steps=128"]):
        result = cli("resume", "run", *flags)
        assert (result.exit_code, "none was exported" in result.stderr, "Next" in result.output) == (1, True, False)
    assert (last_state("run")["step"] >= 128, Path("run/export").exists()) == (True, False)
    with pytest.raises(tfq.RunError, match="above cost_limit=4"):
        tfq.export("run", "base")


def test_a_seed_that_breaks_the_limit_fails_its_group(forked_workers):
    with pytest.raises(tfq.RunError, match=r"(?s)1 of 1 seeds failed.*none was exported"):
        tfq.train("ppo", "problems:Market", out="group", seeds=[0], **UNKEPT)
    assert (cli("resume", "group").exit_code, Path("group/seed_0/export").exists()) == (1, False)


@pytest.mark.parametrize(
    ("env", "cause"), [("Pendulum-v1", r"needs a finite number in info\['cost'\]"), (Relay, "combined with a team")]
)
def test_what_does_not_fit_is_refused(env, cause):
    with pytest.raises(tfq.TfqError, match=cause):
        tfq.train("ppo", env, **small("ppo", cost_limit=1))


@pytest.mark.parametrize(("last_reward", "charge"), [(-50, 2 * 9), (-3, 2 * 9), (-1, 0), (5, 0)])
def test_a_failure_costs_what_going_on_would_have_and_a_goal_does_not(last_reward, charge):
    settings = resolve({"algo": "ppo", "env": "unnamed", "n_envs": 1, "cost_limit": 100, "gamma": 0.9})
    multiplier = Multiplier(settings, settings.enforced_budget)
    played = rollout([0] * 8, [-1, -1, -1, 0, -1, last_reward, 0], [1, 1, 1, 0, 1, 1, 0], [0, 0, 0, 0, 0, 1, 0])
    played = replace(played, truncated=np.arange(7)[:, None] == 2, info={"cost": np.full((8, 1), 2.0)})
    observed = multiplier.observe(played, played, 0)
    np.testing.assert_allclose(observed.extras[COST].ravel(), [2, 2, 2, 0, 2, 2 + charge, 0])
    assert observed.summaries["rollout/ep_cost_mean"] == 5
