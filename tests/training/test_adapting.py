"""`init` where the settings, the values or the spaces are not those of the old run."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from helpers import assert_same_run, last_state, small, without_export
from toys import box

import tfq
from tfq.nn.runtime.backend import keras
from tfq.runs.resolve import changed, resolve
from tfq.training.launch import reopen


class Gauges(gym.Env):
    """`level` lies between `low` and `high`. Whatever the `order` of its keys, it shows the same values."""

    def __init__(self, low=0.0, high=1.0, order=1, bounds=None, has_list=False):
        parts = [("level", box(-1e4, 1e4, (2,))), ("kind", spaces.Discrete(3)), ("count", spaces.Box(0, 999, (), int))]
        parts += [("items", spaces.Sequence(box(-1e4, 1e4, (2,))))] * has_list
        self.observation_space = spaces.Dict(parts[::order])
        self.action_space = box(*bounds, (2,)) if bounds else spaces.Discrete(3)
        self.low, self.high, self.has_list = low, high, has_list

    def observe(self):
        random = self.np_random
        level, item = np.float32(random.uniform([self.low, 0], [self.high, 1], (2, 2)))
        count = np.array(random.integers(100 * self.low, 100 * self.high + 1))
        return {"level": level, "kind": random.integers(3), "count": count} | (
            {"items": (item,)} if self.has_list else {}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), float(np.sum(action)), self.steps == 5, False, {}


def parent_of(run):
    return json.loads(Path(run, "run.json").read_text())["parent"]


def answers(training, env):
    """What the policy does on some of the environment's observations, with its values and spread."""
    policy = training._trainer.loop.policy
    frames = [policy.spec.observations.flatten(env.reset(seed=seed)[0]) for seed in range(20)]
    inputs = {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
    distribution, value, _ = policy.assess(inputs | {"recurrent_state": policy.initial_state(20)})
    found = {name: getattr(distribution, name, None) for name in ("q_values", "logits")} | {"value": value}
    if hasattr(distribution, "mean"):
        centre, half_range, *_ = policy.spec.actions.box.scaling
        found |= {"mean": centre + half_range * distribution.mean, "spread": half_range * np.exp(distribution.log_std)}
    return {name: np.array(each) for name, each in found.items() if each is not None}


def old_answers(algo, old, new, **settings):
    with tfq.start(algo, old, out="old", **small(algo, **settings)) as training:
        list(training)
        return answers(training, new)


def assert_same_answers(found, expected):
    assert found.keys() == expected.keys() != set()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("algo", "before", "env", "settings"),
    [
        ("dqn", (3, 3), {}, {"noisy": True}),
        ("dqn", (0, 1), {"has_list": True}, {"max_items": 2}),
        ("ppo", (0, 1), {}, {"recurrent": "gru", "recurrent_size": 4, "recurrent_critic": True}),
        ("sac", (0, 1), {"bounds": (-1, 1)}, {"crossq": True}),
        ("sac", (3, 3), {"bounds": (-1, 1)}, {"crossq": True}),
    ],
)
def test_new_statistics_and_another_order_of_keys_leave_the_answers_as_they_were(algo, before, env, settings):
    new = Gauges(1, 2, order=-1, **env)
    expected = old_answers(algo, Gauges(*before, **env), new, steps=400, **settings)
    with tfq.start(algo, new, init="old", out="new", **small(algo, steps=2000, **settings)) as training:
        assert parent_of("new")["how"] == "weights"
        assert_same_answers(answers(training, new), expected)
        loop = training._trainer.loop
        loop._take_on(loop._first_change)
        assert loop.policy.normalizer.statistics["level"][0] == pytest.approx([1.5, 0.5], abs=0.1)
        assert loop.policy.normalizer.statistics["count"][1] == pytest.approx(1 / 29, rel=0.2)
        assert_same_answers(answers(training, new), expected)


def test_a_run_that_is_stopped_before_its_new_statistics_apply_resumes_exactly():
    without_export(tfq.start("dqn", Gauges(), out="old", **small("dqn")))
    env, settings = Gauges(5, 9, order=-1), small("dqn", init="old", eval_freq=32, eval_episodes=1)
    without_export(tfq.start("dqn", env, out="whole", **settings))
    with tfq.start("dqn", env, out="parts", **settings) as training:
        next(training)
    without_export(reopen("parts", None, env))
    assert_same_run("whole", "parts")
    assert last_state("parts")["last"]["normalizer"]["level"]["mean"][0] == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize("settings", [{}, {"scale_actions": False}, {"use_sde": True}])
def test_other_bounds_leave_the_actions_and_their_spread_as_they_were(settings):
    new = Gauges(bounds=(-10, 30))
    expected = old_answers("ppo", Gauges(bounds=(0, 4)), new, **settings)
    with tfq.start("ppo", new, init="old", out="new", **small("ppo", **settings)) as training:
        assert_same_answers(answers(training, new), expected)


def test_a_tanh_policy_is_cloned_into_wider_bounds_and_narrower_ones_are_named():
    tfq.train("td3", Gauges(bounds=(0, 4)), out="old", **small("td3"))
    settings = small("td3", init="old", clone_steps=400, eval_freq=64, eval_episodes=2)
    with tfq.start("td3", Gauges(bounds=(-10, 30)), out="new", **settings) as training:
        assert next(training).scalars["eval/mean_reward"] == pytest.approx(parent_of("new")["mean_return"], abs=4)
    with pytest.raises(tfq.UsageError, match=r"acts in Box \[2\], 0 to 4, 0 to 4, but .* 1 to 2"):
        tfq.start("td3", Gauges(bounds=(1, 2)), **settings)


def by_name():
    inputs = {name: keras.Input((width,), name=name) for name, width in (("level", 2), ("kind", 3), ("count", 1))}
    return keras.Model(inputs, keras.layers.Dense(4)(keras.layers.Concatenate()(list(inputs.values()))))


def test_a_users_encoder_takes_the_keys_in_any_order_and_the_run_starts_as_the_old_one():
    new = Gauges(1, 2, order=-1)
    expected = old_answers("dqn", Gauges(), new, encoder="test_adapting:by_name")
    with tfq.start("dqn", new, init="old", **small("dqn", encoder="test_adapting:by_name")) as training:
        assert_same_answers(answers(training, new), expected)


@pytest.mark.parametrize(
    ("algo", "key", "values", "settings", "path"),
    [
        ("ppo", "log_std_init", (-1, -1.5), {}, "log_std/"),
        ("sac", "log_std_init", (-1, -3), {"use_sde": True}, "log_std/"),
        ("dqn", "noisy_std", (0.1, 0.5), {"noisy": True}, "_noise"),
        ("sac", "ent_coef", ("auto_0.5", "auto_0.02"), {}, "temperature/log"),
    ],
)
def test_a_first_value_that_is_set_wins_over_what_was_learned_even_if_it_is_the_default(
    algo, key, values, settings, path
):
    def variables(**given):
        with tfq.start(algo, env, **small(algo, **settings, **given)) as training:
            state = training._trainer.loop.updater.variables.state()
        flat = state["policy"] | {"temperature/log": state.get("temperature/log")}
        return {name: value for name, value in flat.items() if path in name}

    env = Gauges(bounds=None if algo == "dqn" else (-1, 1))
    without_export(tfq.start(algo, env, out="old", **small(algo, **settings)))
    learned = last_state("old")["loop"]["learner"]
    inherited = variables(init="old")
    assert inherited
    np.testing.assert_equal(inherited, {name: (learned | learned["policy"])[name] for name in inherited})
    for value in values:
        np.testing.assert_equal(variables(init="old", **{key: value}), variables(**{key: value}))


def test_the_keys_that_were_set_are_stored_and_a_stored_file_sets_none_of_its_own():
    without_export(tfq.start("ppo", "Pendulum-v1", out="old", **small("ppo")))
    file = Path("old/config.yaml")
    assert resolve({"init": "old"}, file).init_resets == []
    assert resolve({"init": "old", "log_std_init": -1}, file).init_resets == ["log_std_init"]
    assert changed(resolve({"init": "old"}, file), {"log_std_init": -1}).init_resets == ["log_std_init"]
    Path("edited.yaml").write_text(file.read_text().replace("log_std_init: -0.5", "log_std_init: -2"))
    with tfq.start(config="edited.yaml", init="old") as training:
        weights = training._trainer.loop.policy.snapshot()["weights"]
    assert [value.tolist() for name, value in weights.items() if name.startswith("log_std/")] == [[-2]]
    with pytest.raises(tfq.UsageError, match="init_resets names noisy_std"):
        resolve({"init": "old", "init_resets": ["noisy_std"]}, file)


def table(low, high, seed=0, unit=1.0):
    """The best action depends on both columns, unless `x` is constant."""
    random = np.random.default_rng(seed)
    share, y, action = random.random(2000), random.random(2000), random.integers(2, size=2000)
    best = ((share > 0.5) & (high > low)) ^ (y > 0.5)
    rows = {"x": low + (high - low) * share, "y": y, "action": action, "reward": unit * (action == best)}
    return rows | {"best": best * 1, "price": 10 + 5 * y + random.normal(0, 0.5, 2000).clip(-2, 2)}


def on_table(algo, rows, order="xy", action=None, **settings):
    action = action or {"best" if algo == "bc" else "action": "category"}
    columns = {"observation": dict.fromkeys(order, "number"), "action": action, "reward": "reward"}
    return tfq.start(algo, data=pa.table(rows), columns=columns, **settings)


def choices(training, rows):
    inputs = {name: np.float32(rows[name]) for name in "xy"}
    return training._trainer.loop.policy.assess(inputs).distribution.greedy()[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("before", [(7, 7), (0, 100)])
def test_a_column_that_was_constant_or_has_moved_far_is_learned_from_a_start_that_is_the_old_policy(before):
    new, settings = table(1000, 2000, seed=1), {"steps": 1000, "eval_freq": 500}
    with on_table("bc", table(*before), out="old", **settings | {"eval_freq": 0}) as training:
        list(training)
        expected = choices(training, new)
    with on_table("bc", new, "yx", init="old", **settings) as training:
        np.testing.assert_equal(choices(training, new), expected)
        list(training)
        assert (choices(training, new) == new["best"]).mean() > 0.97 > 0.6 > (expected == new["best"]).mean()


def test_a_table_with_wider_bounds_keeps_its_values_and_one_in_another_unit_gets_its_own_reward_scale():
    rows, settings = table(0, 100), small("iql", steps=20)
    inputs = {name: np.float32(rows[name]) for name in "xy"}

    def found(training):
        policy = training._trainer.loop.policy
        decision = policy.assess(inputs)
        return {"action": policy.to_env(decision.distribution.greedy()), "value": decision.value}

    with on_table("iql", rows, action={"price": [5, 20]}, out="old", **settings) as training:
        list(training)
        expected, scale = found(training), training._trainer.loop.memory.reward_scale.value
    with on_table("iql", table(0, 100, unit=1000), "yx", {"price": [0, 100]}, init="old", **settings) as training:
        assert_same_answers(found(training), expected)
        assert training._trainer.loop.memory.reward_scale.value == pytest.approx(1000 * scale)
    for order, action, cause in (
        ("x", {"price": [5, 20]}, "only it observes 'y'"),
        (["x", "y", "best"], {"price": [5, 20]}, "only this run observes 'best'"),
        ("xy", {"action": "category"}, "it acts in a number, 5 to 20.* and this run in 2 categories"),
    ):
        with pytest.raises(tfq.UsageError, match=cause):
            on_table("iql", rows, order, action, init="old", **settings)
