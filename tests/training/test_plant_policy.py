"""A policy's last actions, its rate limit, the cost of changes, and inputs that only its critics see."""

import json

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_loop, run_loop, small
from reactor import Reactor, pi
from toys import box

import tfq
from tfq.algorithms.build import make_learner
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.nn.served_policy import as_served
from tfq.runs.resolve import resolve
from tfq.spaces.action_memory import LAST_ACTIONS, ActionMemory
from tfq.spaces.action_spaces import describe_actions

MIXED = gym.spaces.Dict(gear=gym.spaces.Discrete(3), push=box(0, 10, (1,)), units=box(0, 8, (1,), np.int32))


class Informed(gym.ObservationWrapper):
    """The reactor, with a key that only a simulator has."""

    def __init__(self, has_truth=True, **arguments):
        super().__init__(Reactor(**arguments))
        truth = {"a_truth": box(0, 2, (1,))} if has_truth else {}
        self.observation_space = gym.spaces.Dict(sensors=self.env.observation_space, **truth)

    def observation(self, sensors):
        whole = {"sensors": sensors, "a_truth": np.float32([self.env.heat_transfer])}
        return {key: whole[key] for key in self.observation_space}


def test_the_memory_holds_what_was_taken_and_the_limit_counts_from_there():
    memory = ActionMemory(describe_actions(MIXED), 2, [1.0, 2.9])
    kept, taken = memory.blank(1), []
    for wanted in ([2, 7.0, 0.3], [0, -1, -1], [0, 0.7, -1]):
        choice = memory.limited(before := kept, np.float32([wanted]))
        kept = memory.after(kept, choice)
        taken.append(memory.actions.to_env(choice, np)[0])
        if len(taken) == 2:
            np.testing.assert_allclose(kept[0], [1, 0, 0, 1, 1, 0.25, 1, 0, 0, 0.8, -0.25], atol=1e-5)
            np.testing.assert_allclose(memory.change(before, kept, [100, 10, 1]), [112], atol=1e-3)
    np.testing.assert_allclose(taken, [[2, 10, 5], [0, 9, 3], [0, 8.5, 1]], atol=1e-4)


def test_the_learner_pays_for_limited_changes_and_no_return_does():
    travels = []

    class Watched(Reactor):
        def step(self, action):
            observation, _, *ending, info = super().step(action)
            travels.append(info["travel"])
            return observation, 0.0, ending[0], self.steps == 10, info

    loop = make_loop("ppo", Watched, n_envs=1, action_rate_limit=2, action_change_cost=0.5, log_std_init=0)
    rounds = run_loop(loop, 40)
    rewards = np.concatenate([each.rollout.reward[each.rollout.real] for each in rounds if each.rollout])
    np.testing.assert_allclose(rewards, -0.5 * np.array(travels), atol=1e-4)
    assert 1.999 < max(travels) <= 2
    assert {episode.total_reward for each in rounds for episode in each.episodes} == {0}


@pytest.mark.parametrize(("algo", "changes"), [("ppo", {"recurrent": "gru"}), ("sac", {"cost_limit": 1})])
def test_only_the_critics_read_their_inputs(algo, changes):
    settings = resolve({"algo": algo, "env": "unnamed", **small(algo, critic_inputs=["a_truth"], **changes)})
    policy = make_learner(settings.model_copy(update={"normalize": False}), CheckedEnv(EnvRecipe(Informed)).spec).policy
    rows = {"sensors": np.ones((2, 3), np.float32), "a_truth": np.float32([[0], [1]])}
    decision = policy.assess(rows | ({"recurrent_state": policy.initial_state(2)} if policy.state_size else {}))
    np.testing.assert_array_equal(*decision.distribution.greedy())
    assert abs(decision.value[0] - decision.value[1]) > 1e-4
    assert [leaf.name for leaf in as_served(policy).spec.observations.leaves] == ["sensors"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    plant = {"action_rate_limit": 0.001, "action_history": 3, "critic_inputs": "a_truth", "action_delay": [0, 1]}
    settings = small("ppo", **plant, eval_freq=64, eval_episodes=1, ortho_init=False, learning_rate=0.015)
    return tfq.train("ppo", Informed, out=tmp_path_factory.mktemp("plant") / "run", **settings)


def test_the_export_asks_for_nothing_more_and_keeps_the_limit(run):
    told = json.loads((run.export_dir / "1/assets.extra/tfq.json").read_text())
    assert list(told["inputs"]) == ["sensors", "recurrent_state"]
    assert LAST_ACTIONS not in told["ranges"] and "a_truth" not in told["ranges"]
    readings = np.random.default_rng(0).normal([0.87, 325, 0.87], [0.05, 5, 0.05], (20, 3)).astype(np.float32)
    with tfq.load(run.path) as policy:
        actions = np.array([policy.act({"sensors": each})[0] for each in readings], float)
        assert 0.0008 < np.abs(np.diff(actions)).max() <= 0.001
        policy.reset()
        assert abs(policy.act({"sensors": readings[-1]})[0] - actions[-1]) > 0.01
    state, model = np.zeros((1, 4), np.float32), run.keras_model()
    for reading, action in zip(readings[:3], actions, strict=False):
        outputs = model({"sensors": reading[None], "recurrent_state": state})
        state = np.asarray(outputs["recurrent_state"])
        assert float(outputs["action"][0, 0]) == pytest.approx(action, abs=1e-4) and "value" not in outputs


def test_it_plays_with_and_without_the_critics_inputs(run):
    one, other = (tfq.evaluate(run, episodes=2, env_kwargs={"has_truth": each}) for each in (True, False))
    assert one.returns == other.returns


def test_nothing_else_may_choose_its_actions(run):
    for call, name in (
        (lambda: tfq.export(run, "base", explore=0.1), "--explore"),
        (lambda: tfq.record(run, out="log.csv", noise=0.1), "noise"),
        (lambda: tfq.record(run, out="log.csv", epsilon=0.1), "epsilon"),
        (lambda: tfq.evaluate(run, stochastic=True), "Sampling"),
    ):
        with pytest.raises(tfq.UsageError, match=f"{name} cannot be combined with .*action_rate_limit"):
            call()


@pytest.mark.slow
def test_a_run_and_a_rule_can_be_started_from(run):
    plant = {"action_rate_limit": 0.001, "action_history": 3}
    again = tfq.train("ppo", Informed, init=run, critic_inputs="a_truth", **small("ppo", **plant))
    # The limit is the unit of the network's outputs, so another one calls for a clone.
    freer = small("ppo", **plant | {"action_rate_limit": 1}, critic_inputs="a_truth", clone_steps=200)
    moved = tfq.train("ppo", Informed, init=run, **freer)
    cloned = tfq.train("ppo", Reactor, init=pi, clone_steps=200, **small("ppo", **plant))
    ways = [json.loads((each.path / "run.json").read_text())["parent"]["how"] for each in (again, moved, cloned)]
    assert ways == ["weights", "cloned", "cloned"]


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        ("CartPole-v1", {"action_rate_limit": 1}, "needs an action with a Box"),
        (Reactor, {"action_rate_limit": [1, 2]}, "has 2 numbers.*1 components"),
        (Reactor, {"action_rate_limit": 0}, "greater than 0"),
        (Informed, {"critic_inputs": ["truth"]}, "names 'truth'.*a_truth"),
        (Informed, {"critic_inputs": ["a_truth", "sensors"]}, "nothing to see"),
    ],
)
def test_what_does_not_fit_is_named(env, changes, message):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.train("ppo", env, **small("ppo", **changes))


def test_under_a_rate_limit_a_gaussian_lies_around_the_last_action_in_units_of_the_limit():
    memory = ActionMemory(describe_actions(box(0, 20, (1,))), 1, rate_limit=2.0)
    first_and_later = np.float32([[0, 0], [1, 0.5]])
    mean, log_std = memory.around_last(first_and_later, np.full((2, 1), -0.5), np.zeros((2, 1)))
    np.testing.assert_allclose(np.c_[mean, np.exp(log_std)], [[-0.5, 1], [0.4, 0.2]], rtol=1e-4)
