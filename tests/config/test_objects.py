"""Objects in the place of names: what the settings say of them, and how they get them back."""

import copy
import functools
import math
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter, Shifted

import tfq
from tfq.config.types import scheduled
from tfq.envs.factory import EnvRecipe
from tfq.envs.imports import import_callable
from tfq.nn.runtime.backend import keras
from tfq.runs.environments import selection_recipe, training_recipe
from tfq.runs.objects import missing_keys, unnamed_keys, with_objects
from tfq.runs.resolve import changed, read_stored, resolve, to_yaml
from tfq.training.request import request_for


def cosine(progress):
    return 1e-3 * math.cos(progress * math.pi / 2)


def ppo(**settings):
    return resolve({"algo": "ppo", "env": "CartPole-v1", **settings})


def stored(settings):
    Path("config.yaml").write_text(to_yaml(settings))
    return read_stored(Path("config.yaml"))


WRAPPERS = [
    Shifted,
    {Shifted: {"by": 100}},
    functools.partial(Shifted, by=1000),
    lambda env: Shifted(env, 10_000),
    {gym.wrappers.TransformReward: {"func": lambda reward: -reward}},
]


def test_wrappers_of_every_form_are_named_applied_and_given_again():
    settings = ppo(wrappers=WRAPPERS)
    read = stored(settings)
    assert read.wrappers == [
        "toys:Shifted",
        {"toys:Shifted": {"by": 100}},
        "<Shifted with arguments>",
        "<lambda>",
        "<TransformReward with arguments>",
    ]
    assert (unnamed_keys(settings), missing_keys(settings), missing_keys(read)) == (["wrappers"], [], ["wrappers"])
    for each in (settings, with_objects(read, wrappers=WRAPPERS), pickle.loads(pickle.dumps(settings))):
        env = EnvRecipe(Counter, wrappers=each.wrappers).make()
        env.reset()
        assert env.step(0)[1] == -11_111
    for wrong in (WRAPPERS[1:], WRAPPERS[::-1], [lambda env: env, *WRAPPERS[1:]]):
        with pytest.raises(tfq.UsageError, match=r"wrappers (must be the run's own|is toys:Shifted in this run)"):
            with_objects(read, wrappers=wrong)


def test_an_object_survives_every_copy_of_the_settings():
    settings = ppo(clip_range_vf=lambda progress: 1 - progress)
    copies = changed(settings, {"steps": 5}), settings.model_copy(deep=True), copy.deepcopy(settings)
    for each in (*copies, pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(settings))))):
        assert (each.clip_range_vf, import_callable(each.clip_range_vf)(0.25)) == ("<lambda>", 0.75)


def test_only_an_object_without_a_name_is_replaced(caplog):
    read = stored(ppo(learning_rate=lambda progress: 0.5, encoder=keras.layers.Dense(2)))
    assert missing_keys(read) == ["encoder", "learning_rate"]
    again = with_objects(read, learning_rate=cosine, encoder=keras.Sequential())
    assert (again, missing_keys(again), scheduled(again.learning_rate, 0.0)) == (read, [], 1e-3)
    assert "started with <Dense instance> in encoder, and goes on with <Sequential instance>" in caplog.text
    for wrong, cause in [
        ({"gamma": 0.5}, "gamma cannot be given again"),
        ({"clip_range": cosine}, "clip_range is 0.2 in this run"),
        ({"encoder": "mlp"}, "cannot be mlp"),
    ]:
        with pytest.raises(tfq.UsageError, match=cause):
            with_objects(read, **wrong)


@pytest.mark.parametrize("schedule", [cosine, "test_objects:cosine"])
def test_a_schedule_is_a_function_of_progress_from_0_to_1(schedule):
    read = stored(ppo(learning_rate=schedule))
    assert read.learning_rate == "test_objects:cosine"
    rates = [scheduled(read.learning_rate, progress) for progress in (0.0, 2 / 3, 1.0, 1.01)]
    assert rates == pytest.approx([1e-3, 5e-4, 0, 0])


@pytest.mark.parametrize("result", [-1e-3, math.nan, math.inf, None, "0.1", True, [0.1, 0.2]])
def test_a_schedule_must_give_a_finite_number_from_0_up(result):
    with pytest.raises(tfq.RunError, match="at progress 1"):
        tfq.train("ppo", Counter, out="run", learning_rate=lambda progress: result if progress else np.float32(1))
    assert not Path("run").exists()


@pytest.mark.filterwarnings("error")
def test_a_number_may_be_a_float32():
    assert ppo(learning_rate=np.float32(0.125)).learning_rate == 0.125


def test_what_is_no_schedule_is_refused():
    with pytest.raises(tfq.UsageError, match="learning_rate cannot be a Keras LearningRateSchedule"):
        ppo(learning_rate=keras.optimizers.schedules.CosineDecay(1e-3, 100))
    with pytest.raises(tfq.UsageError, match="must take one argument"):
        tfq.train("ppo", Counter, clip_range=lambda: 0.2)


def test_an_unchanged_instance_gets_the_preset_of_its_id():
    env = "MountainCarContinuous-v0"
    assert request_for("sac", gym.make(env), None, {}).settings == resolve({"algo": "sac", "env": env})


def test_the_environment_for_evaluation_is_not_taken_for_the_training_one():
    def judge_of(env, **overrides):
        settings = request_for("ppo", env, None, overrides).settings
        return selection_recipe(settings, training_recipe(settings)).make().unwrapped

    assert judge_of(lambda length: Counter(length), env_kwargs={"length": 5}, eval_env=lambda: Counter(9)).length == 9
    assert judge_of(Counter(5), eval_env=Counter(9)).length == 9
    assert judge_of("Pendulum-v1", env_kwargs={"g": 2.0}, eval_env=gym.make("Pendulum-v1")).g == 10
