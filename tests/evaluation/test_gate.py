"""The release gate publishes only what is better."""

import json
import logging
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gate_logs import DISGUISES, OFFERS, WORLDS, columns_of, noise
from helpers import cli, small
from toys import Counter

import tfq
from tfq.datasets.leakage.learned_rows import LearnedRows, to_bytes
from tfq.datasets.splits import held_out_rows
from tfq.evaluation.gate.from_a_log import from_a_log
from tfq.evaluation.gate.requirements import Requirements
from tfq.evaluation.ope.estimate import EvaluationData
from tfq.policies.backends.base import Model
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy


class Memoriser(Model):
    """Takes the action that paid best in the nearest training rows, which fits noise better than any network does."""

    def __init__(self, log, bandwidth):
        super().__init__(Description(log.spec, "memoriser", "", {}, [], False, 0, False, has_learned_rows=True))
        rows = ~held_out_rows(log, 0.1)
        self.points, self.bandwidth = self.placed(log.observation)[rows], bandwidth
        self.gains = np.eye(3, dtype=np.float32)[log.choice[rows, 0]] * (log.reward - log.reward.mean())[rows, None]

    def placed(self, inputs):
        leaves = self.description.spec.observations.leaves
        return np.stack([inputs[leaf.name] * (9 if leaf.categories else 1) for leaf in leaves], 1, dtype=np.float32)

    def run(self, signature, inputs):
        points = self.placed(inputs)
        distances = (self.points**2).sum(1) - 2 * points @ self.points.T
        closeness = np.exp((distances.min(1, keepdims=True) - distances) / self.bandwidth)
        return {"action": (closeness @ self.gains).argmax(1)}


def evidence_of(table):
    return EvaluationData.of(table, columns_of(table), None, None, None)


def is_published(training, judged, bandwidth=0.05, remembers=True):
    log = evidence_of(training).read(None)
    rows = to_bytes([LearnedRows.of(log, 0.1)] if remembers else [])
    policy = InferencePolicy(Memoriser(log, bandwidth), read_learned_rows=lambda: rows)
    with suppress(tfq.RunError):
        from_a_log(Requirements(Path("models"), None, "logged"), evidence_of(judged), None, policy, None)
        return True
    return False


def disguised(seed, gain=0.0):
    world, disguise = WORLDS[seed % len(WORLDS)], list(DISGUISES.values())[seed // len(WORLDS) % len(DISGUISES)]
    old, new = noise(world, seed, gain=gain), noise(world, 1000 + seed, gain=gain)
    return old, disguise(old, new, np.random.default_rng(seed))


@pytest.mark.slow
def test_noise_is_published_at_most_one_time_in_twenty():
    assert sum(is_published(*disguised(seed)) for seed in range(200)) <= 10


def test_the_noise_would_be_published_if_its_rows_were_not_known():
    assert sum(is_published(*disguised(seed), remembers=False) for seed in range(12)) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("disguise", ["new", "half old", "same"])
@pytest.mark.parametrize("world", WORLDS)
def test_a_real_gain_is_published(world, disguise):
    for seed in range(3):
        old, new = (noise(world, each, 4000, gain=1.0) for each in (seed, 100 + seed))
        assert is_published(old, DISGUISES[disguise](old, new, None), bandwidth=10)


def trained(table, algo="cql", **more):
    settings = {"steps": 400, "eval_freq": 0, "learning_rate": 0.01, "xla": False} | more
    return tfq.train(algo, data=table, columns=columns_of(table), **settings)


def exported(run, table, **options):
    return tfq.export(run, "models", data=table, columns=columns_of(table), **options)


@pytest.mark.slow
def test_a_trained_policy_and_its_heirs_know_their_rows():
    old, new = noise("numbers", 0), noise("numbers", 1)
    run = trained(old)
    heir = trained(noise("numbers", 2, 200), init=run, steps=1, learning_rate=1e-6)
    for disguise in ("reward times 5", "one region", "half old"):
        table = DISGUISES[disguise](old, new, None)
        for each in (run, heir):
            with pytest.raises(tfq.RunError, match="Nothing was published"):
                exported(each, table, beat="logged")
    assert tfq.resume(heir, steps=2).steps == 2
    found = tfq.evaluate(heir.export_dir, data=old, columns=columns_of(old))
    assert found.episodes == pytest.approx(200, abs=3)
    (run.export_dir / "1/assets.extra/learned_rows.npz").unlink()
    assert "are listed in its export's folder" in tfq.evaluate(run, data=new, columns=columns_of(new)).warnings[0]


def test_a_clone_of_the_best_rows_is_not_judged_on_them():
    table = noise("numbers", 0)
    with tfq.start("bc", data=table[table.r > 0], columns=columns_of(table), steps=1, held_out=0, eval_freq=0) as run:
        found = tfq.evaluate(run.policy, data=table, columns=columns_of(table))
    assert found.episodes == pytest.approx((table.r <= 0).sum(), abs=5)


def trial(seed, rewards):
    """`rewards` are those of the three offers in the north, and elsewhere."""
    table = noise("few categories", seed, 3000)
    means = np.array(rewards)[(table.region != "north") * 1, OFFERS.searchsorted(table.offer)]
    return table.assign(r=np.random.default_rng(seed).normal(means, 0.3))


@pytest.mark.slow
def test_beating_the_log_is_not_enough():
    # The first learns to send `a` in the north and `b` elsewhere. The second always sends `b`.
    targeted, blunt = (trained(trial(0, [north, [0, 1, 0]]), steps=150) for north in ([1, 0, 0], [0, 1, 0]))
    with pytest.raises(tfq.RunError, match=r"from constant \(always 'a'\) is -0\.[67].*clearly worse"):
        exported(targeted, trial(1, [[2, 0, -3], [2, 1, -3]]), beat="logged")
    today = trial(2, [[1, 0, 0], [0, 1, 0]])
    assert exported(blunt, today, beat="logged").name == "1"
    assert exported(targeted, today, beat="constant").name == "2"
    for required in ({"beat": "logged"}, {"min_return": 0.5}):
        with pytest.raises(tfq.RunError, match=r"the version that it replaces \(.*models/2\) is -0\.3.*clearly worse"):
            exported(blunt, today, **required)
    assert exported(targeted, today, beat="logged", format="onnx").name == "3"


@pytest.mark.slow
def test_a_version_that_a_log_cannot_judge_is_not_replaced():
    old, today = (trial(seed, [[1, 0, 0], [0, 1, 0]]) for seed in (0, 2))
    targeted, blind = trained(old, steps=150), trained(old.drop(columns="region"), steps=150)
    version = tfq.export(targeted, "models")
    with pytest.raises(tfq.RunError, match=r"(?s)cannot be compared with .*models/1.*'region'.*inputs of both"):
        exported(blind, today.drop(columns="region"), beat="logged")
    with pytest.raises(tfq.RunError, match=r"the version that it replaces .* clearly worse"):
        exported(blind, today, beat="logged")
    without_a = today[today.offer != "a"].assign(p=0.5)
    with pytest.raises(tfq.RunError, match=r"(?s)cannot be compared with.*never logged.*a log that can judge both"):
        exported(blind, without_a, min_return=0)
    (version / "saved_model.pb").write_bytes(b"")
    with pytest.raises(tfq.RunError, match=r"(?s)cannot be compared with.*saved_model.pb.*restore it"):
        exported(targeted, today, beat="logged")
    assert [each.name for each in Path("models").iterdir()] == ["1"]


def offers_with_failures(share):
    """Two actions pay 10. The third pays 12, but `share` of its decisions fail, and leave no outcome."""
    random, rows = np.random.default_rng(0), []
    with tfq.load(lambda _: 0, env=ThreeOffers, seed=0, log="decisions") as policy:
        for _ in range(3000):
            policy.reset()
            action = policy.act(np.zeros(1, np.float32), epsilon=0.3)
            if action < 2 or random.random() > share:
                rows.append((policy.decision_id, random.normal(12 if action == 2 else 10, 0.1), True))
    return {"data": "decisions", "outcomes": pd.DataFrame(rows, columns=["id", "reward", "terminated"])}


class ThreeOffers(Counter):
    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Discrete(3)

    def step(self, action):
        return np.zeros(1, np.float32), 1.0 * (action == 2), True, False, {}


@pytest.mark.slow
def test_missing_outcomes_count_against_the_policy():
    log = offers_with_failures(0.2)
    found = tfq.evaluate(lambda _: 2, against=lambda _: 0, **log)
    assert (found.trusted, "--missing-reward" in found.warnings[0]) == (False, True)
    assert found.difference_ci95[0] < -0.4 < found.difference_ci95[1]
    assert not tfq.evaluate(lambda _: 2, **log).trusted
    failed = tfq.evaluate(lambda _: 2, against=lambda _: 0, missing_reward=0, **log)
    assert (failed.trusted, failed.difference) == (True, pytest.approx(-0.4, abs=0.5))
    run = tfq.train("dqn", ThreeOffers, **small("dqn", steps=400, learning_rate=0.01))
    with pytest.raises(tfq.RunError, match=r"(?s)not trusted.*without an outcome"):
        tfq.export(run, "models", beat="logged", **log)
    assert tfq.export(run, "models", beat="logged", missing_reward=12, **log).name == "1"
    assert "3,000 decisions" in tfq.check(missing_reward=0, **log).facts["rows"]
    taught = tfq.train("cql", missing_reward=-50, steps=200, learning_rate=0.01, xla=False, eval_freq=0, **log)
    with tfq.load(taught) as policy:
        assert policy.act([0.0]) != 2


def test_a_verdict_that_holds_for_any_missing_outcome_is_trusted():
    found = tfq.evaluate(lambda _: 2, against=lambda _: 0, **offers_with_failures(0.03))
    assert found.trusted
    assert 1 < found.difference_ci95[0] < 2 - 0.03 * 12


def test_missing_reward_serves_only_a_decision_log():
    table = noise("clicks", 0)
    with pytest.raises(tfq.UsageError, match="--missing-reward"):
        tfq.evaluate("random", data=table, columns=columns_of(table), missing_reward=0)
    assert "--missing-reward only serves --data" in cli("evaluate", "random", "--missing-reward=0").stderr


class Cliff(Counter):
    """Each step costs 1, and there is no time limit. The action `crash` ends the episode, at a cost of 5."""

    def __init__(self, crash=1):
        super().__init__()
        self.crash = crash

    def step(self, action):
        return np.zeros(1, np.float32), -1.0 - 5 * (action == self.crash), action == self.crash, False, {}


def stay(observation):
    return 0


def test_no_verdict_comes_from_episodes_that_tfq_has_stopped():
    flags = "--env", f"{__name__}:Cliff", "--against", f"{__name__}:stay", "--episodes=3"
    said = cli("evaluate", "random", *flags, "--max-steps=50", "--report=report.html").stdout
    assert all(each in said for each in ("3 terminated", "3 stopped by tfq", "difference    cannot tell"))
    assert "cannot tell it from" in Path("report.html").read_text()
    found = json.loads(cli("evaluate", "random", *flags, "--max-steps=50", "--json").stdout)
    assert (found["difference_ci95"], found["terminated"], found["against"]["terminated"]) == (None, 1, 0)
    assert cli("evaluate", "random", *flags, "--env-kwarg=max_episode_steps=50").stdout.endswith(": better\n")
    assert tfq.compare("random", stay, env=Cliff, max_steps=50, episodes=3).pairs[0].verdict == "cannot tell"
    run = tfq.train("dqn", Cliff, **small("dqn", steps=600, learning_rate=0.01, eval_max_steps=50))
    with pytest.raises(tfq.RunError, match=r"cannot tell it from .*stay.*tfq stopped 0 .* and 5 of its rival's"):
        tfq.export(run, "models", beat=stay, episodes=5)


class Match(Counter):
    """Three steps. An action pays 1 where it is `wanted` at that step."""

    def __init__(self, wanted=(0, 1, 1)):
        super().__init__()
        self.wanted = wanted

    def step(self, action):
        reward = self.np_random.normal(action == self.wanted[self.t])
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


@pytest.mark.slow
def test_playing_keeps_out_what_is_worse_than_a_constant_or_the_last_version(caplog):
    caplog.set_level(logging.INFO, "tfq")
    settings = small("dqn", steps=3000, learning_rate=0.01, gamma=0)
    right, blunt = (tfq.train("dqn", Match, env_kwargs={"wanted": each}, **settings) for each in ([0, 1, 1], [1] * 3))
    options = {"min_return": -9, "episodes": 20}
    with pytest.raises(tfq.RunError, match=r"from constant \(always 1\) is -1 .*clearly worse"):
        tfq.export(right, "models", env_kwargs={"wanted": [1] * 3}, **options)
    assert tfq.export(right, "models", beat="constant", episodes=20).name == "1"
    with pytest.raises(tfq.RunError, match=r"version that it replaces .* is -1 .*clearly worse"):
        tfq.export(blunt, "models", env_kwargs={"wanted": [0, 1, 1]}, **options)
    assert tfq.export(right, "models", **options).name == "2"
    assert tfq.export(blunt, "models").name == "3"


def test_a_version_that_cannot_play_is_not_replaced():
    run, other = (tfq.train("dqn", env, **small("dqn")) for env in (Counter, ThreeOffers))
    version = tfq.export(other, "models")
    with pytest.raises(tfq.RunError, match=r"(?s)cannot be compared with .*models/1.*cannot play here.*another folder"):
        tfq.export(run, "models", min_return=0, episodes=2)
    (version / "saved_model.pb").write_bytes(b"")
    with pytest.raises(tfq.RunError, match=r"(?s)cannot be compared with.*saved_model.pb.*restore it"):
        tfq.export(other, "models", min_return=0, episodes=2)
    assert tfq.export(run, "models").name == "2"
