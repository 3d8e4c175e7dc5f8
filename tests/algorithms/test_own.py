"""A user's algorithm, and the examples of `docs/guides/custom-algorithm.md`."""

import ast
import enum
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ALGOS,
    CONTINUOUS,
    ROOT,
    cli,
    last_state,
    make_loop,
    run_loop,
    scalars_of,
    small,
    without_export,
)
from own_algorithms import Soft
from pqn import PQN, PQNLearner
from toys import Masked, OneState, Order

import tfq
from tfq import parts
from tfq.nn.runtime.backend import keras, tf
from tfq.runs.resolve import resolve
from tfq.utils.references import named

PAGE = (ROOT / "docs/guides/custom-algorithm.md").read_text()
TINY = {"n_envs": 2, "n_steps": 8, "batch_size": 8, "n_epochs": 2, "net_arch": [8], "eval_freq": 0, "xla": False}


def with_learner(base, learner):
    return type("Own", (base,), {"learner": lambda _, settings, spec: learner(settings, spec)})


def test_pqn_is_short_and_the_page_names_every_part():
    source = (ROOT / "docs/examples/pqn.py").read_text()
    assert len(source.splitlines()) < 130
    assert re.findall(r"(?m)^.*import.*tfq.*$|^from tfq.*$", source) == ["from tfq import parts"]
    used = {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
    of_tensorflow = {"Dense", "GradientTape", "Model", "layers", "optimizer", "square"}
    words = set(re.findall(r"\w+", PAGE + (ROOT / "docs/reference/algorithm-interface.md").read_text()))
    assert {*used, *parts.__all__} - words - of_tensorflow <= PQN.Settings.model_fields.keys()


@pytest.mark.slow
def test_pqn_solves_cartpole():
    result = cli("train", "--algo=pqn:PQN", "--env=CartPole-v1", "--set=target_return=500", "--out=run")
    assert result.exit_code == 0, result.stderr
    assert tfq.evaluate("run", episodes=20).mean_return >= 475
    assert {"train/loss", "train/q_mean", "rollout/exploration_rate"} <= scalars_of("run").keys()


@pytest.mark.slow
def test_pqn_takes_the_best_legal_action_on_dict_observations():
    run = tfq.train(PQN, Masked, **TINY | {"steps": 3000, "gamma": 0.5, "learning_rate": "lin_1e-2"})
    with tfq.load(run) as policy:
        for mask, best in (([1, 1, 0, 0], 1), ([1, 0, 1, 0], 2), ([0, 0, 1, 1], 3)):
            assert policy.act({"shelf": {"on hand": [0.5, 0.5], "class": 1}, "action_mask": mask}) == best


@pytest.mark.slow
@pytest.mark.parametrize(("terminated", "expected"), [(False, 2), (True, 1)])
def test_pqn_bootstraps_only_from_a_truncation(terminated, expected):
    settings = {"gamma": 0.5, "learning_rate": "lin_2e-2", "steps": 1000, "normalize": False, "final_epsilon": 1}
    loop = make_loop("pqn:PQN", OneState, env_kwargs={"terminated": terminated}, **TINY | settings)
    run_loop(loop, 1000)
    q_values = loop.policy.step({"observation": tf.ones((1, 1))}).distribution.q_values
    np.testing.assert_allclose(q_values, expected, atol=0.05)


@pytest.mark.slow
def test_a_replay_algorithm_learns_and_gets_its_schedule_and_clock():
    run = tfq.train(Soft, Order, steps=2500, learning_starts=200, batch_size=64, learning_rate=3e-3, eval_freq=0)
    assert tfq.evaluate(run, episodes=10).mean_return > 20_000
    scalars = scalars_of(run.path)
    step, temperature = scalars["train/temperature"][20]
    assert temperature == pytest.approx(0.05 * (1 - step / 2500), abs=1e-3)
    assert scalars["train/updates"][20][1] == pytest.approx(step - 200, abs=24)


def test_the_changed_loss_of_the_page_is_used(monkeypatch, tmp_path):
    Path("robust.py").write_text(re.search(r"(?s)```python\n(.*?)```", PAGE)[1])
    monkeypatch.syspath_prepend(tmp_path)
    assert resolve({"algo": "robust:RobustPPO", "env": "HalfCheetah-v5"}).gamma == 0.98
    # With a gamma of 0 and values near 0, each error is the reward.
    settings = small("ppo", gamma=0, normalize=False, steps=16, learning_rate=1e-9, env_kwargs={"amount": 1000})
    losses = []
    for algo in ("ppo", "robust:RobustPPO"):
        with tfq.start(algo, "toys:Pays", **settings) as training:
            losses.append(next(each.scalars["train/value_loss"] for each in training if "train/loss" in each.scalars))
    assert losses == pytest.approx([1000**2, 999.5], rel=0.01)


@pytest.mark.parametrize("algo", ALGOS)
def test_each_listed_loss_reaches_the_update(algo):
    row = re.search(rf"(?m)^\| `{algo.upper()}` \| `(\w+)` \|(.*)$", PAGE)
    env, base = "Pendulum-v1" if algo in CONTINUOUS else "CartPole-v1", getattr(parts, row[1])
    losses = {name: lambda self, first, *_: 0 * first + 7 for name in re.findall(r"`(\w+)\(", row[2])}
    own = named(with_learner(getattr(parts, algo.upper()), type("Sevens", (base,), losses)))
    loop = make_loop(own, env, **small(algo))
    learned = [block for each in run_loop(loop, 64) for block in each.learned][-1]
    assert np.isclose(learned.metrics[-1], 7).sum() == len(losses) == (1 if algo == "dqn" else 2)


def test_a_loss_that_would_have_no_effect_is_refused():
    own = with_learner(parts.DQN, type("Linear", (parts.DQNLearner,), {"value_loss": lambda self, error: error}))
    with pytest.raises(tfq.UsageError, match=r"value_loss of Linear would have no effect.*quantile"):
        tfq.start(own, "CartPole-v1", distributional="quantile")


class Forgetful(PQNLearner):
    def __init__(self, settings, spec):
        super().__init__(settings, spec)
        count = tf.Variable(0.0)
        self.tick = lambda: count.assign_add(1)

    def update(self, batch, clock):
        return super().update(batch, clock)._replace(metrics={"count": self.tick()})


class Unseeded(PQNLearner):
    def update(self, batch, clock):
        return super().update(batch._replace(targets=batch.targets + tf.random.normal([8])), clock)


class Bypassing(PQNLearner):
    def update(self, batch, clock):
        with tf.GradientTape() as tape:
            loss = self.policy.network.model(self.body.inputs(batch.observation))["q_values"]
        self.optimizer.step(tape.gradient(loss, self.policy.network.weights), clock.learning_rate)


class Unreduced(PQNLearner):
    def update(self, batch, clock):
        return parts.Update({"targets": batch.targets})


class Unprepared(PQNLearner):
    prepare = parts.Learner.prepare


class Headless(PQNLearner):
    __init__ = parts.Learner.__init__


def headed(width, distribution):
    class Headed(PQNLearner):
        def __init__(self, settings, spec):
            parts.Learner.__init__(self, settings, spec)
            inputs, encoded = self.body.encode()
            model = keras.Model(inputs, {"q_values": keras.layers.Dense(width)(encoded)})
            self.policy = parts.Policy(self.body, parts.Head(model, distribution))

    return Headed


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Forgetful, "no checkpoint would hold"),
        (Unseeded, r"Draw from self.noise"),
        (Bypassing, "not the Keras model itself"),
        (Unreduced, "metric targets must be one number"),
        (Unprepared, "needs a method prepare"),
        (Headless, "a Policy as self.policy"),
        (headed(1, parts.ActionValues), r"'q_values' has rows of shape \[2\]"),
        (headed(2, parts.Categorical), "whose 'logits'"),
        (headed(2, parts.Gaussian), "Gaussian cannot stand for Discrete"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_faulty_learner_is_refused_and_leaves_the_folder_free(learner, message):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.train(with_learner(PQN, learner), "CartPole-v1", out="run", steps=32, **TINY)
    assert not list(Path().glob("run/*"))


def with_setting(key, kind, *default):
    members = {"__annotations__": {key: kind}, "__module__": __name__} | dict.fromkeys([key] * len(default), *default)
    return type("Own", (PQN,), {"Settings": type("Settings", (PQN.Settings,), members)})


Mode = enum.Enum("Mode", ["FAST"])


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (PQNLearner, "is no algorithm"),
        (type("Own", (parts.RolloutAlgorithm,), {}), "lacks the method learner"),
        (type("Own", (PQN,), {"Settings": Soft.Settings}), "must be a subclass of PQN.Settings"),
        (type("Own", (PQN,), {"explorer": parts.RolloutAlgorithm.explorer}), "needs a method explorer"),
        (with_setting("verbose", int, 0), "verbose, a name that means something else"),
        (with_setting("depth", int), "depth of <Own> needs a default"),
        (with_setting("mode", Mode, Mode.FAST), "config.yaml cannot hold"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_faulty_algorithm_is_refused(algo, message):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.start(algo, "CartPole-v1", **TINY)


def test_its_settings_and_its_refusal_are_explained():
    with pytest.raises(tfq.UsageError, match="Did you mean q_lambda"):
        tfq.start(PQN, "CartPole-v1", q_lamda=1)
    with pytest.raises(tfq.UsageError, match=r"it needs Discrete actions\. These do: a2c, ppo, sac, td3"):
        tfq.start(PQN, "Pendulum-v1")


class Counting(PQNLearner):
    def __init__(self, settings, spec):
        super().__init__(settings, spec)
        self.extras = {"seen": tf.Variable(0)}


class Wider(PQNLearner):
    def __init__(self, settings, spec):
        super().__init__(settings.model_copy(update={"net_arch": [9]}), spec)


def test_weights_are_stored_by_name_and_a_changed_learner_is_refused():
    without_export(tfq.start(with_learner(PQN, PQNLearner), "CartPole-v1", out="run", steps=16, **TINY))
    stored = last_state("run")["loop"]["learner"]
    assert set(stored) == {"policy", "optimizer/mean", "optimizer/square", "optimizer/count"}
    assert stored["policy"]["qf_0/kernel"].shape == stored["optimizer/mean"]["qf_0/kernel"].shape == (4, 8)
    for learner, message in ((Counting, "extras/seen is new"), (Wider, r"kernel was \[8, 2\], and is now \[9, 2\]")):
        with pytest.raises(tfq.UsageError, match=message):
            tfq.resume("run", steps=32, algo=with_learner(PQN, learner))
