import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from batches import SeededOnce, Walks, on_target
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from helpers import cli, last_weights, small, without_export
from toys import Counter, Masked, Spaces, box

import tfq
from tfq.envs.batched.collector import LONGEST_QUEUE
from tfq.spaces.action_memory import LAST_ACTIONS

MODES = ["NextStep", "SameStep", "Disabled"]


def aiming(observation, first, step):
    target = observation["target"]
    return {"action": target.reshape(len(first), -1)[:, -1], "first": first}


def collected(env, n_envs, rows, policy=aiming, **options):
    """Returns rollouts of three rows each as one, and the collector."""
    with tfq.Collector(tfq.make_envs(env, n_envs, **options), policy, info_keys=["t"]) as collector:
        parts = [collector.collect(3) for _ in range(rows // 3)]

    def joined(arrays):
        if len(arrays[0]) == 3:
            return np.concatenate(arrays)
        np.testing.assert_array_equal([each[-1] for each in arrays[:-1]], [each[0] for each in arrays[1:]])
        return np.concatenate([each[:-1] for each in arrays] + [arrays[-1][-1:]])

    fields = {}
    for name in ("observation", "action", "reward", "terminated", "truncated", "real", "extras", "info"):
        values = [getattr(part, name) for part in parts]
        is_nested = isinstance(values[0], dict)
        fields[name] = (
            {key: joined([each[key] for each in values]) for key in values[0]} if is_nested else joined(values)
        )
    return tfq.Rollout(**fields), collector


@pytest.mark.parametrize("mask", ["observation", "info", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_every_step_is_a_row_and_every_final_observation_another(mode, mask):
    rollout, collector = collected(partial(Walks, mode=mode, mask=mask), 5, 90, frame_stack=2)
    real, (before, t) = rollout.real, np.moveaxis(rollout.observation["clock.t"][..., 0], -1, 0)
    length = rollout.observation["clock.length"][:-1, :, -1, 0]
    assert (t[1:] == t[:-1] + 1)[real].all()
    assert (before == np.maximum(t - 1, 0)).all()
    assert (rollout.reward == t[1:])[real].all()
    assert (rollout.info["t"] == t).all()
    assert (real == (t[:-1] < length)).all()
    assert (rollout.extras["first"] == (t[:-1] == 0))[real].all()
    assert (t[1:-1] == 0)[real[1:] & ~real[:-1]].all()
    assert (rollout.terminated == real & (t[1:] == length) & (length % 2 == 1)).all()
    assert (rollout.truncated == real & (t[1:] == length) & (length % 2 == 0)).all()
    illegal = (rollout.observation["target"][:-1, :, -1] + 1) % 3
    assert (rollout.observation["action_mask"][:-1] == (np.arange(3) != illegal[..., None]))[real].all()
    assert collector.step == real.sum() > 0.7 * real.size
    episodes = collector.pop_episodes()
    assert {(each.length, each.total_reward, each.info["t"]) for each in episodes} == {
        (n, n * (n + 1) / 2, n) for n in range(1, 7)
    }


@pytest.mark.parametrize("mode", MODES)
def test_the_last_actions_are_those_of_the_copys_own_episode(mode):
    def factory(num_envs):
        return SyncVectorEnv(
            [partial(Counter, 2 + row, continuous=True) for row in range(num_envs)], autoreset_mode=mode
        )

    seen = []
    with tfq.start("a2c", factory, transforms=[lambda r: seen.append(r) or r], **small("a2c", action_history=1)) as run:
        list(run)
    for rollout in seen:
        last, real = rollout.observation[LAST_ACTIONS].reshape(9, 2, -1), rollout.real
        assert not last[rollout.observation["observation"][..., 0] == 0].any()
        np.testing.assert_allclose(last[1:, :, -1][real], rollout.action[real, 0], atol=1e-6)


def test_a_copy_that_never_ends_does_not_hold_the_others_back():
    class Uneven(Walks):
        def begin(self, which):
            super().begin(which)
            self.length[0] = 10**6

    rollout, collector = collected(partial(Uneven, mode="SameStep", lengths=(1, 1)), 2, 300)
    t = rollout.observation["clock.t"][..., 0]
    assert (t[1:] == t[:-1] + 1)[rollout.real].all()
    assert t[:-1, 0][rollout.real[:, 0]].tolist() == list(range(rollout.real[:, 0].sum()))
    assert len(collector.pop_episodes()) <= 150 + LONGEST_QUEUE


@pytest.mark.parametrize("mode", MODES)
def test_no_python_runs_for_each_copy(mode):
    def calls(n_envs):
        events = []
        with tfq.Collector(
            tfq.make_envs(partial(Walks, mode=mode, lengths=(9, 9)), n_envs), aiming, info_keys=["t"]
        ) as c:
            sys.setprofile(lambda *_: events.append(None))
            try:
                c.collect(8)
            finally:
                sys.setprofile(None)
        return len(events)

    assert calls(500) < 1.1 * calls(2)


def highest_legal(observation, first, step):
    return {"action": 3 - observation["action_mask"][:, ::-1].argmax(1)}


def of_copies(make, mode):
    return lambda num_envs: SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize("place", ["observation", "info", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_own_class_plays_the_episodes_of_its_copies(mode, place):
    make = partial(Masked, place)
    rollout, _ = collected(of_copies(make, mode), 3, 18, highest_legal)
    assert rollout.real.T.tolist() == [([True] * 5 + [False]) * 3] * 3
    assert (rollout.observation["action_mask"][:-1].sum(-1) == np.where(rollout.real, 2, 4)).all()
    alone, batched = (tfq.evaluate("toys:highest_legal", env, episodes=11) for env in (make, of_copies(make, mode)))
    assert batched.returns == alone.returns


def test_a_dict_action_arrives_with_rows_in_each_leaf():
    space = spaces.Dict({"gear": spaces.Discrete(3, start=1), "push": box(-1, 1, (2,))})

    def factory(num_envs):
        return SyncVectorEnv([lambda: Spaces(action_space=space, pay=lambda action: action["gear"])] * num_envs)

    assert tfq.evaluate(lambda _: {"gear": 3, "push": np.zeros(2)}, factory).mean_return == 12


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_is_paired_and_does_not_favour_short_episodes(mode):
    class Remembering:
        def reset(self):
            self.steps = 0

        def __call__(self, observation):
            self.steps += 1
            assert self.steps == observation["clock"]["t"] + 1
            return observation["target"]

    env = partial(Walks, mode=mode, lengths=(1, 9))
    result = tfq.evaluate(on_target, env, episodes=1000, against="random", info=["t", "t:sum"])
    assert result.lengths == result.against.lengths
    assert result.mean_length == pytest.approx(5, abs=0.25)
    assert result.info == {"t": result.mean_length, "t:sum": result.mean_return}
    assert result.endings == ["terminated" if length % 2 else "truncated" for length in result.lengths]
    assert tfq.evaluate(Remembering(), env, against=on_target).difference_ci95 == (0, 0)


def test_copies_that_end_early_do_not_shift_the_luck_of_the_others():
    class Quitting(Walks):
        def step(self, actions):
            self.length[actions != self.target] = self.t[actions != self.target] + 1
            observation, _, *rest = super().step(actions)
            return observation, self.target * 1.0, *rest

    def quits_on_zero(observation):
        return 2 if observation["target"] == 0 == observation["clock"]["t"] else observation["target"]

    result = tfq.evaluate(quits_on_zero, partial(Quitting, lengths=(9, 9)), episodes=60, against=on_target)
    stayed = np.array(result.lengths) == 9
    assert 20 < stayed.sum() < 60
    assert (np.equal(result.returns, result.against.returns))[stayed].all()


def test_the_best_constant_action_is_found():
    class Priced(Walks):
        def step(self, actions):
            observation, _, *rest = super().step(actions)
            return observation, -abs(actions - 1.0), *rest

    assert tfq.evaluate("constant", Priced).name == "constant (always 1)"


def test_a_factory_gets_the_seed_that_reset_ignores(caplog):
    first, again, other = (tfq.evaluate(on_target, SeededOnce, seed=seed).returns for seed in (0, 0, 1))
    assert first == again != other
    with tfq.start("a2c", SeededOnce, **small("a2c")):
        assert "same seed" not in caplog.text
    with tfq.start("a2c", "batches:unseedable", **small("a2c")):
        assert "give the factory the arguments num_envs and seed" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "mode"), [("ppo", "SameStep"), ("dqn", "Disabled")])
def test_a_run_learns_exports_and_passes_the_gate(algo, mode):
    sizes = {
        "ppo": {"steps": 6000, "batch_size": 256, "n_epochs": 8},
        "dqn": {"steps": 3000, "train_freq": 1, "gradient_steps": 4},
    }
    settings = small(algo, n_envs=32, eval_freq=2000, learning_rate=0.01, gamma=0.1, **sizes[algo])
    run = tfq.train(algo, "batches:Walks", env_kwargs={"mode": mode}, **settings)
    assert tfq.evaluate(run, against=on_target, episodes=100).difference == 0
    assert Path(tfq.export(run, "models", beat="constant")).name == "1"


@pytest.mark.parametrize(
    ("algo", "sizes"), [("ppo", {"n_steps": 16}), ("dqn", {"train_freq": 1, "gradient_steps": 32})]
)
def test_a_batch_of_a_fixed_size_sets_n_envs(algo, sizes):
    with tfq.start(algo, "batches:sixty_four", out="run", xla=False):
        stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert {key: stored[key] for key in ("n_envs", *sizes)} == {"n_envs": 64, **sizes}


@pytest.mark.parametrize(("mode", "lengths"), [("NextStep", (7, 7)), ("SameStep", (7, 7)), ("Disabled", (1, 6))])
def test_a_resume_is_exact_or_says_that_it_is_not(mode, lengths, caplog):
    settings = small("dqn", n_envs=3, steps=150, train_freq=2, env_kwargs={"mode": mode, "lengths": lengths})
    without_export(tfq.start("dqn", Walks, out="whole", **settings))
    with tfq.start("dqn", Walks, out="run", **settings) as training:
        next(report for report in training if report.step > 50)
    tfq.resume("run")
    is_exact = np.array_equal(last_weights("run"), last_weights("whole"))
    assert is_exact == (lengths == (7, 7)) == ("differs from an uninterrupted one" not in caplog.text)


def test_a_recurrent_policy_with_a_cost_limit_scores_the_same_in_a_report():
    settings = small("ppo", recurrent="lstm", cost_limit=100, cost_key="t", eval_freq=32, eval_episodes=3)
    with tfq.start("ppo", Walks, env_kwargs={"mode": "SameStep"}, **settings) as training:
        list(training)
        env = partial(Walks, mode="SameStep")
        together, one_by_one = (
            tfq.evaluate(training.policy, env, info="t:sum", report=page) for page in (None, "a.html")
        )
    assert (together.returns, together.info) == (one_by_one.returns, one_by_one.info)


def test_check_and_record_play_one_copy():
    assert cli("check", "batches:Walks", "--env-kwarg", "mode=SameStep").exit_code == 0
    assert cli("record", "batches:on_target", "--env", "batches:sixty_four", "--out", "log.csv").exit_code == 0


def altered(change, mode="NextStep", declared=True):
    class Altered(Walks):
        def step(self, actions):
            return change(*super().step(actions))

    def factory(num_envs):
        env = Altered(num_envs, mode)
        env.metadata = env.metadata if declared else {}
        return env

    return factory


class ResetsAll(Walks):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (altered(lambda *all_: all_, "SameStep", False), {}, "belongs to same-step autoreset.*autoreset_mode"),
        (altered(lambda o, r, *rest: (o, r + 1, *rest), declared=False), {}, "pays, or ends another.*autoreset_mode"),
        (altered(lambda *all_: (*all_[:4], all_[4] | {"final_obs": None}), "SameStep"), {}, "'final_obs'. is needed"),
        (altered(lambda o, r, *rest: (o, r.sum(), *rest)), {}, "rewards must be one number for each of 8 copies"),
        (altered(lambda o, r, *rest: (o, r * np.nan, *rest)), {}, "a reward is nan"),
        (altered(lambda o, *rest: (o | {"target": o["target"][:1]}, *rest)), {}, r"'target' has shape \(1,\)"),
        (altered(lambda o, *rest: (o | {"target": o["target"] + 3}, *rest)), {}, "outside its space"),
        (altered(lambda *all_: (*all_[:4], {})), {}, "missing or allows no action"),
        (partial(ResetsAll, mode="Disabled"), {}, "only the copies in options"),
        (lambda num_envs: Walks(3), {}, "given num_envs=8, and made 3"),
        (Walks, {"wrappers": [gym.wrappers.ClipReward]}, "needs a VectorWrapper"),
        (Walks(2), {}, "pass the function that makes it"),
    ],
)
def test_a_fault_is_named(env, options, message):
    with (
        pytest.raises((tfq.RunError, tfq.UsageError), match=message),
        closing(tfq.make_envs(env, 8, **options)) as envs,
    ):
        tfq.Collector(envs, aiming).collect(20)
