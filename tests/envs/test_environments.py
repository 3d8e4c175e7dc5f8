"""What runs under plain Gymnasium runs the same under tfq, or is refused with the cause by `check` and `train`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import CHILD_ENV, assert_same_run, cli, episodes_of, set_flags, small
from quirks import Cue, Door, Exclusive, Popping, Rewritten, Wandering, late_mask
from toys import Counter, Spaces, box

import tfq
from tfq.envs.factory import EnvRecipe
from tfq.evaluation.checks.environment import check_env
from tfq.runs.resolve import read_stored
from tfq.training.request import request_for


def idle(observation, first, step):
    return {"action": np.zeros(len(first), int)}


def returns_of(env, n_envs=2, **options):
    with tfq.Collector(tfq.make_envs(env, n_envs, **options), idle) as collector:
        collector.collect(12)
    return {episode.total_reward for episode in collector.pop_episodes()}


def test_what_code_does_to_its_arguments_reaches_no_copy_and_no_file():
    kwargs, wrappers = {"config": {"days": 3}}, [{"quirks:PoppingWrapper": {"config": {"pays": [1, 2]}}}]
    run = tfq.train("a2c", Popping, **small("a2c", env_kwargs=kwargs, wrappers=wrappers, eval_freq=64))
    assert ({tuple(episode) for episode in episodes_of(run.path)}, run.best_return) == ({("6.0", "3")}, 6)
    stored = read_stored(run.path / "config.yaml")
    assert (stored.env_kwargs, stored.wrappers) == (kwargs, wrappers)
    assert returns_of(Popping, env_kwargs=kwargs) == {3}
    assert kwargs == {"config": {"days": 3}}
    length = np.ones(1, int)
    assert returns_of(lambda days: Counter(days.__imul__(2)[0]), env_kwargs={"days": length}) == {2}


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda o, r, *rest: (o, np.array([r]), *rest),
        lambda o, r, *rest: (o, [[r]], *rest),
        lambda o, r, *rest: (o, np.array(r, bool), *rest),
        lambda o, r, a, b, i: (o, r, np.array([a]), int(b), i),
        lambda o, r, a, b, i: (o, r, [a], [b], None),
        lambda o, r, a, b, i: (None if b else o, r, b, None, i),
    ],
)
def test_whatever_holds_the_right_values_is_read(rewrite):
    assert returns_of(lambda: Rewritten(rewrite), frame_stack=2) == {3}
    assert not check_env(EnvRecipe(lambda: Rewritten(rewrite))).problems


def test_no_info_and_no_terminal_observation_train_in_workers():
    def env():
        return Rewritten(lambda o, r, a, b, i: (None if b else o, [r], b, False, None))

    settings = small("a2c", vec_env="subprocess", info_keys=["x"], eval_freq=64)
    assert tfq.train("a2c", env, **settings).best_return == 3


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda o, r, *rest: (o, [r, r], *rest), "reward must be one number"),
        (lambda o, r, a, b, i: (o, r, np.array([a, a]), b, i), "terminated must be one number"),
        (lambda o, r, a, b, i: (o, r, a, b, [1]), "info must be a dict"),
        (lambda o, r, a, b, i: (None if b else o, r, a, b, i), "is None.*truncated episode is valued"),
    ],
)
def test_check_and_play_name_the_same_fault(rewrite, message):
    (problem,) = check_env(EnvRecipe(lambda: Rewritten(rewrite))).problems
    assert re.search(message, problem)
    with pytest.raises(tfq.RunError, match=message):
        returns_of(lambda: Rewritten(rewrite))


@pytest.mark.parametrize(
    ("sizes", "mask"),
    [
        ([2, 3], [np.int8([0, 1]), np.int8([1, 0, 1])]),
        ([2, 3], [[False, True], [True, False, True]]),
        ([2, 3], np.array([[0, 1], [1, 0, 1]], object)),
        ([[2], [3]], ((np.int8([0, 1]),), (np.int8([1, 0, 1]),))),
    ],
)
@pytest.mark.parametrize("is_set_by_reset", [False, True])
def test_a_mask_is_read_in_any_nesting_and_from_any_moment(sizes, mask, is_set_by_reset):
    class Parts(Spaces):
        def reset(self, **arguments):
            self.action_masks = mask
            return super().reset(**arguments)

    if not is_set_by_reset:
        Parts.action_masks = mask
    envs = tfq.make_envs(lambda: Parts(action_space=spaces.MultiDiscrete(sizes)))
    assert envs.step(np.zeros((1, *np.shape(sizes))), {0: 0})[0]["action_mask"].tolist() == [[0, 1, 1, 0, 1]]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("quirks:late_mask", "first reset.. gave none"),
        ("quirks:Cue --env-kwarg state=global", "disturb each other.*vec_env=subprocess or n_envs=1"),
        ("quirks:Cue --env-kwarg state=global --env-kwarg draws=numpy", "disturb each other"),
        ("quirks:Cue --wrapper gymnasium.wrappers:NormalizeObservation", "export would be wrong.*normalize=true"),
        ("quirks:Cue --wrapper gymnasium.wrappers:NormalizeReward", "would be wrong.*normalize_reward=true"),
        ("quirks:self_normalising", "export would be wrong.*normalize=true"),
        ("quirks:Echo", "disturb each other"),
        ("quirks:Exclusive", "FileExistsError.*n_envs=1 and eval_freq=0"),
    ],
)
def test_check_and_train_refuse_alike(env, message):
    checked = cli("check", "--env", *env.split())
    (problem,) = re.findall(r"(?m)^Problem: (.*)", checked.stdout)
    assert (checked.exit_code, bool(re.search(message, problem))) == (1, True), problem
    trained = cli("train", "--algo=ppo", "--out=run", "--env", *env.split(), *set_flags(small("ppo")))
    assert (trained.exit_code, trained.stderr.splitlines()[-1]) == (2, f"Error: {problem}")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("quirks:OnDisk --set vec_env=subprocess", "across processes.*n_envs=1"),
        ("quirks:Exclusive --set vec_env=subprocess", "n_envs=1 and eval_freq=0"),
        ("quirks:Exclusive --set n_envs=1", "n_envs=1 and eval_freq=0"),
        ("quirks:Cue --env-kwarg state=global --seeds 0,1", "disturb each other"),
        ("quirks:GlobalArms --set eval_env_kwargs={pays:[0,1]}", "evaluation has changed how"),
        ("quirks:TwoFaced-v0 --set vec_env=native --set eval_freq=0", r"as it is evaluated, it has Box.*\(2, 1\)"),
        ("ALE/Pong-v5 --set vec_env=native --set atari=off --set frame_stack=1", "as it is evaluated"),
        ("ALE/Pong-v5 --env-kwarg obs_type=ram", "obs_type=ram has no effect.*atari=false"),
        ("json:Some/Game-v1", "Importing json does not register it"),
        ("toys:Counter --wrapper quirks:PoppingWrapper", "needs 'config'. Give a wrapper's arguments"),
    ],
)
def test_train_refuses_with_the_cause_and_leaves_nothing_open(arguments, message):
    words = [word.replace(":[", ": [") for word in arguments.split()]
    result = cli("train", "--algo=a2c", "--out=run", "--steps=64", "--set=n_envs=2", "--env", *words)
    assert (result.exit_code, bool(re.search(message, result.stderr))) == (2, True), result.stderr
    assert set(os.listdir()) <= {"t"}


def test_an_old_atari_id_is_named_for_what_it_is():
    arguments = [sys.executable, "-m", "tfq", "check", "Pong-v4"]
    assert "ALE/Pong-v5 or PongNoFrameskip-v4" in subprocess.run(arguments, capture_output=True, text=True).stderr


def test_the_remedies_work():
    settings = small("dqn", steps=150, eval_freq=32, eval_episodes=1, train_freq=7)
    shared, own = (tfq.train("dqn", env, **settings) for env in (lambda: Cue(state="global"), lambda: Cue()))
    assert_same_run(shared.path, own.path)
    assert returns_of(Cue, vec_env="subprocess", env_kwargs={"state": "global"}) == returns_of(Cue)
    assert tfq.train("dqn", Exclusive, **small("dqn")).steps == 64
    assert not Path("licence").exists()


@pytest.mark.parametrize("draws", ["numpy", "python", "module", "space"])
def test_a_shared_generator_only_gets_a_warning(draws, caplog):
    findings = check_env(EnvRecipe(Cue, {"draws": draws}))
    with tfq.start("a2c", Cue, **small("a2c", env_kwargs={"draws": draws})):
        assert (findings.problems, findings.warnings) == ([], caplog.messages)
    assert "generator that its copies share" in caplog.text


@pytest.mark.parametrize("length", [1, 8, 9, 20, 33, 200])
def test_a_shared_goal_is_found_though_it_may_be_the_same_by_chance(length):
    assert "disturb each other" in check_env(EnvRecipe(Door, {"length": length})).problems[0]
    with pytest.raises(tfq.UsageError, match="disturb each other"):
        tfq.train("ppo", Door, env_kwargs={"length": length}, n_envs=8)
    assert request_for("ppo", Door, None, {"env_kwargs": {"length": length}}).settings.n_envs == 1


def test_a_generator_in_a_helper_module_is_only_a_generator():
    Path("dice.py").write_text(
        "import numpy\ndef seed(number):\n    global rng\n    rng = numpy.random.default_rng(number)"
    )
    Path("gambler.py").write_text(
        "import dice, toys\nclass Env(toys.Counter):\n    def observe(self): return dice.rng.random(1, 'float32')\n"
        "    def reset(self, *, seed): return dice.seed(seed) or super().reset(seed=seed)"
    )
    findings = check_env(EnvRecipe("gambler:Env"))
    assert (findings.problems, "generator that its copies share" in findings.warnings[0]) == ([], True)


def test_a_slow_environment_is_tried_once(monkeypatch):
    class Counted(Cue):
        def reset(self, **arguments):
            seeds.append(arguments["seed"])
            return super().reset(**arguments)

    seeds = []
    monkeypatch.setattr("tfq.envs.diagnostics.shared_state._SECONDS", 0)
    tfq.make_envs(Counted, 2).close()
    assert len(seeds) == 2 + 2 + 8


def test_a_policy_without_a_mask_can_be_scored_where_one_turns_up(caplog):
    def no_mask():
        return Rewritten(lambda *result: (*result[:4], {"action_mask": None}), {"action_mask": None})

    run = tfq.train("dqn", no_mask, **small("dqn"))
    assert (tfq.evaluate(run.path, late_mask).mean_return, caplog.text.count("first reset() gave none")) == (3, 1)


def test_a_shared_counter_shows_at_the_end_of_an_episode():
    class Hidden(Counter):
        t = property(lambda _: Hidden.count, lambda _, value: setattr(Hidden, "count", value))

        def observe(self):
            return np.zeros(1, np.float32)

    with pytest.raises(tfq.UsageError, match="disturb each other"):
        tfq.train("ppo", lambda: Hidden(length=50), n_envs=8)


def test_episodes_that_come_in_a_cycle_are_not_taken_for_disturbed():
    class Seasons(Counter):
        season = 0

        def reset(self, **arguments):
            self.season += 1
            self.length = 20 + self.season % 2
            return super().reset(**arguments)

        def observe(self):
            return np.float32([self.length])

    assert returns_of(Seasons) == set()


def test_a_run_that_has_begun_is_only_warned_of_a_hazard(caplog):
    tfq.train("dqn", lambda: Cue(), out="run", **small("dqn"))
    assert tfq.resume("run", steps=80, env=lambda: gym.wrappers.NormalizeReward(Cue())).steps == 80
    assert "normalize_reward=true" in caplog.text


@pytest.mark.parametrize(("when", "n_envs"), [("__init__", 2), ("reset", 2), ("step", 1)])
def test_paths_do_not_follow_the_working_folder(when, n_envs, tmp_path):
    Path("data").mkdir()
    Path("data/pay").write_text("2")
    settings = small("a2c", n_envs=n_envs, env_kwargs={"when": when}, eval_freq=64 * (n_envs - 1))
    run = tfq.train("a2c", Wandering, out="run", **settings)
    assert (run.path.resolve(), os.listdir(tmp_path / "data")) == (tmp_path / "run", ["pay"])
    assert {total for total, _ in episodes_of(run.path)} == {"6.0"}
    os.chdir(tmp_path)
    assert cli("export", "run", "--to=base", "--min-return=6", "--episodes=1").exit_code == 0
    assert (tmp_path / "base/1").is_dir()


def test_a_module_may_change_folder_and_numpys_errors_when_it_is_imported(tmp_path):
    Path("data").mkdir()
    Path("data/pay").write_text("2")
    Path("restless.py").write_text(
        "import os, numpy, quirks\nos.chdir('data')\nnumpy.seterr(all='raise')\nenv = lambda: quirks.Wandering(None)"
    )
    errors = np.geterr()
    assert returns_of("restless:env") == returns_of("restless:env", vec_env="subprocess") == {6}
    assert (Path.cwd(), np.geterr()) == (tmp_path, errors)


def test_workers_know_the_ids_of_a_scripts_main_guard_and_may_have_children():
    Path("script.py").write_text(
        "import gymnasium as gym, numpy as np, quirks, tfq\n"
        "if __name__ == '__main__':\n"
        "    class Mine(quirks.WithChild): pass\n"
        "    gym.register('Inner-v0', '__main__:Mine')\n"
        "    gym.register('Outer-v0', lambda: gym.make('Inner-v0'), max_episode_steps=2)\n"
        "    envs = tfq.make_envs('Outer-v0', vec_env='subprocess')\n"
        "    collector = tfq.Collector(envs, lambda *_: {'action': np.zeros(1, int)})\n"
        "    collector.collect(3)\n"
        "    print(collector.pop_episodes()[0].length)\n"
    )
    # The script never closes its workers, which must not hold up its exit.
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, env=CHILD_ENV, timeout=60)
    assert result.stdout == "2\n", result.stderr


def test_an_exit_in_the_environment_is_no_success():
    result = cli("train", "--algo=dqn", "--env=quirks:Quitting", *set_flags(small("dqn")))
    assert (result.exit_code, "called sys.exit(0)" in result.stderr) == (1, True)


def test_copies_with_different_spaces_are_refused():
    sizes = iter([2, 3])
    with pytest.raises(tfq.UsageError, match="differ in their spaces"):
        tfq.make_envs(lambda: Spaces(action_space=spaces.Discrete(next(sizes))), 2)


def test_an_argument_is_judged_by_the_signature_and_not_by_the_words_of_an_error():
    def env(colour):
        raise TypeError("paint() got an unexpected keyword argument 'colour'")

    with pytest.raises(TypeError, match="paint"):
        tfq.make_envs(env, env_kwargs={"colour": "red"})
    gym.register("NoEnv-v0", object)
    with pytest.raises(tfq.UsageError, match=r"not a gymnasium\.Env"):
        tfq.make_envs("NoEnv-v0")


@pytest.mark.parametrize("vec_env", ["sync", "subprocess"])
def test_check_and_train_say_what_float32_cannot_carry(vec_env, caplog):
    kwargs = {"offset": 1_700_000_000, "gap": 60, "dtype": "float64"}
    (problem,) = check_env(EnvRecipe(Cue, kwargs)).problems
    tfq.train("a2c", Cue, **small("a2c", env_kwargs=kwargs, vec_env=vec_env))
    assert (caplog.messages, "float32 cannot carry" in problem) == ([problem], True)


@pytest.mark.parametrize(("offset", "gap"), [(0, 0.1), (0.1, 0), (1.0, 2e-16), (1e4, 0.1), (0, 1e-30)])
def test_what_float32_carries_passes(offset, gap):
    assert not check_env(EnvRecipe(Cue, {"offset": offset, "gap": gap, "dtype": "float64"})).problems


def test_keys_that_the_export_renames_are_shown_and_hidden():
    Path("weather.py").write_text(
        "import gymnasium, toys\n"
        "def env(): return toys.Spaces(gymnasium.spaces.Dict({'温度': toys.box(0, 1), '湿度': toys.box(0, 1)}))"
    )
    mapping = "'温度' is input___, '湿度' is input____"
    assert mapping in cli("check", "weather:env").stdout
    assert mapping in cli("train", "--algo=dqn", "--env=weather:env", "--out=run", *set_flags(small("dqn"))).stdout
    policy = tfq.load("run")
    assert policy.act({"温度": [0.5], "湿度": [0.5]}) in (0, 1)
    with pytest.raises(tfq.UsageError, match="'湿度' is missing"):
        policy.act({"温度": [0.5]})


@pytest.mark.parametrize(
    ("observation", "action", "settings", "message"),
    [
        (box(), spaces.Discrete(10**7), {}, "action space has 10,000,000 discrete values, and the limit is"),
        (box(), spaces.MultiDiscrete([10**6] * 2), {}, "action space has 2,000,000"),
        (spaces.Dict({"id": spaces.Discrete(10**7)}), None, {}, "'id' has 10,000,000 discrete values"),
        (spaces.Dict({str(key): box() for key in range(2001)}), None, {}, "has 2,001 arrays"),
        (box(0, 1, (10**6,)), None, {"net_arch": [8192]}, r"net_arch=\[8192\], with 8,192,016,384 weights"),
        (box(0, 1, (10**5,)), None, {"batch_size": 4096, "gradient_steps": 4096}, "gradient_steps.*limit"),
        (box(0, 1, (10**6,)), None, {"steps": 10**6, "buffer_size": 10**6}, r"buffer_size=\d+ would fit"),
        (box(0, 1, (10**5,)), None, {"algo": "ppo", "n_steps": 65536, "n_envs": 8}, "n_steps=65536.*limit"),
    ],
)
def test_a_size_past_its_limit_is_refused_in_one_line(observation, action, settings, message):
    algo = settings.get("algo", "dqn")
    with pytest.raises(tfq.UsageError, match=f"^[^\n]*{message}[^\n]*$"):
        tfq.train(env=lambda: Spaces(observation, action), out="run", **small(algo) | {"algo": algo} | settings)
    assert not Path("run").exists()


def test_only_rows_that_the_run_can_fill_count():
    def env():
        return Spaces(box(0, 255, (300, 300, 3), np.uint8), box(-1, 1))

    settings = small("sac", buffer_size=10**7, steps=16, learning_starts=16, encoder="mlp", net_arch=[1])
    with tfq.start("sac", env, **settings) as training:
        assert list(training)[-1].scalars["replay/size"] == 16


def test_too_many_seeds_are_refused_by_their_limit():
    for seeds in ("0-19999", "0-9999,10000-10001"):
        assert "10,000 seeds, which is the limit" in cli("train", "--algo=dqn", "--env=x", f"--seeds={seeds}").stderr
