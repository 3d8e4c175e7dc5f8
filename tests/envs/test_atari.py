"""The Atari protocol, on the real emulator."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_run, episodes_of, last_state

import tfq
from tfq.envs import atari
from tfq.envs.factory import EnvRecipe
from tfq.envs.vector.sync import SyncEnvs, vectorise
from tfq.policies.policy import policy_behind
from tfq.runs.resolve import differences, resolve
from tfq.training.launch import reopen

BREAKOUT = "BreakoutNoFrameskip-v4"
LEFT = 3


def games(env, n_envs, vec_env, **kwargs):
    return closing(vectorise(EnvRecipe(env, kwargs, frame_stack=4, atari=True), n_envs, vec_env))


def play(envs, seed, actions):
    rows = [envs.step(np.zeros(1, int), {0: seed})]
    while len(rows) <= len(actions) and not rows[-1][2][0]:
        rows.append(envs.step(np.array([actions[len(rows) - 1]]), {}))
    frames, rewards, terminated, _, infos = zip(*rows, strict=True)
    return np.array([each["observation"][0] for each in frames]), np.ravel(rewards), np.ravel(terminated), infos


def test_frames_match_gymnasiums_own_preprocessing():
    with EnvRecipe("PongNoFrameskip-v4", atari=True).make() as ours, gym.make("PongNoFrameskip-v4") as raw:
        waited = ours.reset(seed=3)[1]["episode_frame_number"]
        theirs = gym.wrappers.AtariPreprocessing(raw, noop_max=0)
        theirs.reset(seed=0)
        for action in [1] + [0] * (waited - 1):
            raw.step(action)
        for action in np.random.default_rng(0).integers(6, size=100):
            np.testing.assert_equal(ours.step(action)[:4], theirs.step(action)[:4])


def test_native_and_single_games_agree_to_the_byte_over_a_whole_game():
    actions = np.random.default_rng(0).choice([0, 2, 3], 2000)
    with games(BREAKOUT, 1, "native") as native, games(BREAKOUT, 1, "sync") as single:
        frames, rewards, terminated, infos = play(native, 1, actions)

        def waits_as_long(seed):
            return play(single, seed, [])[3][0][0]["episode_frame_number"] == infos[0][0]["episode_frame_number"]

        others = play(single, next(filter(waits_as_long, range(300))), actions)
    np.testing.assert_equal((frames[:-1], rewards, terminated), (others[0][:-1], *others[1:3]))
    assert (frames[0] == frames[0, -1]).all()
    # FIRE was never chosen, so only the protocol can have served all five balls.
    assert terminated[-1]
    assert {info["lives"] for (info,) in infos} == set(range(6))


@pytest.mark.parametrize("vec_env", ["sync", "native"])
def test_an_episode_depends_on_its_seed_alone(vec_env):
    actions = np.random.default_rng(0).integers(4, size=60)
    with games("ALE/Breakout-v5", 1, vec_env) as envs:
        first, other, again = (play(envs, seed, actions)[0] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("env", "share"), [(BREAKOUT, 0), ("ALE/Breakout-v5", 0.25)])
def test_sticky_actions_follow_the_id(env, share, monkeypatch):
    with EnvRecipe(env, atari=True).make() as game:
        game.reset(seed=0)
        pressed, step = [], game.env.step
        monkeypatch.setattr(game.env, "step", lambda action: pressed.append(action) or step(0))
        for t in range(400):
            game._must_serve = False
            game.step(2 + t % 2)
        assert game.unwrapped.ale.getFloat("repeat_action_probability") == 0
    assert np.mean(np.array(pressed[:: atari.FRAME_SKIP]) != 2 + np.arange(400) % 2) == pytest.approx(share, abs=0.06)


def test_native_names_what_it_cannot_take():
    with pytest.raises(tfq.UsageError, match="argument difficulty"):
        games(BREAKOUT, 1, "native", difficulty=1)


@pytest.mark.slow
@pytest.mark.parametrize("vec_env", ["sync", "native"])
def test_a_run_resumes_exactly_exports_and_evaluates(vec_env, caplog):
    settings = {"steps": 900, "n_envs": 2, "vec_env": vec_env, "learning_starts": 850, "batch_size": 4, "eval_freq": 0}
    # Space Invaders pays 5 and more, and has three lives.
    settings |= {"env": "ALE/SpaceInvaders-v5", "env_kwargs": {"max_num_frames_per_episode": 1500}}
    whole = tfq.train("dqn", **settings)
    with tfq.start("dqn", out="stopped", **settings) as training:
        next(report for report in training if report.step > 860)
    assert_same_run(whole.path, tfq.resume("stopped").path)
    assert "Replaying" not in caplog.text

    buffer = last_state(whole.path)["loop"]["memory"]["buffer"]
    assert buffer["observation"]["observation"][0].shape[1:] == (84, 84)
    assert set(buffer["columns"]["reward"][0]) == {0, 1}
    assert buffer["columns"]["terminated"][0].any()
    assert [(float(score) >= 5, int(length) > 360) for score, length in episodes_of(whole.path)] == [(True, True)] * 2

    policy = tfq.load(whole.export_dir)
    assert policy_behind(policy).description.inputs == {"observation": ((4, 84, 84), "uint8")}
    assert tfq.evaluate(policy, episodes=1, max_steps=20).lengths == [20]


def test_a_game_keeps_its_preset_under_a_module():
    named, plain = (resolve({"algo": "dqn", "env": env}) for env in ("ale_py:ALE/Pong-v5", "ALE/Pong-v5"))
    assert differences(named, plain) == ["env"]


def test_a_run_keeps_its_kind_of_environment_when_more_cores_come_free(monkeypatch):
    monkeypatch.setattr("tfq.envs.vector.sync.usable_cores", lambda: 1)
    with tfq.start("dqn", BREAKOUT, out="run", n_envs=2, steps=1000, eval_freq=0) as training:
        next(training)
    monkeypatch.setattr("tfq.envs.vector.sync.usable_cores", lambda: 8)
    with reopen("run", None) as training:
        assert isinstance(training.loop.source.collector._envs, SyncEnvs)
