"""Objects in the place of names, on their way to the workers of a group or a study, and back."""

import io
import pickle
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_run, episodes_of, small
from toys import Counter

import tfq
from tfq.experiments.pools.jobs import Job
from tfq.nn.runtime.backend import keras, tf
from tfq.runs.environments import selection_recipe, training_recipe
from tfq.training.request import request_for

pytestmark = pytest.mark.usefixtures("forked_workers")
SETTINGS = small("a2c", steps=32, eval_freq=16, eval_episodes=1)


def objects():
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    # Keras could not copy this one itself.
    layers = [keras.Input((1,)), keras.layers.Lambda(lambda x: tf.sin(x)), keras.layers.Dense(2)]
    given = {"env": Counter(4), "eval_env": Counter(6), "wrappers": [Doubled], "encoder": keras.Sequential(layers)}
    return given | {"learning_rate": lambda progress: 1e-3 * (1 - progress / 2)}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.slow
def test_a_seed_of_a_group_is_the_run_that_the_same_objects_give_alone(capsys):
    given = objects()
    group = tfq.train("a2c", seeds=[0], out="group", **given, **SETTINGS)
    alone = tfq.train("a2c", **given, **SETTINGS)
    assert (group.runs[0].best_return, episodes_of("group/seed_0")[0]) == (12, ["8.0", "4"])
    assert_same_run(alone.path, "group/seed_0")
    assert capsys.readouterr() == ("", "")

    with pytest.raises(tfq.UsageError, match=r"tfq\.resume, as wrappers=, eval_env=, encoder=, learning_rate=\."):
        tfq.resume("group", steps=48, env=given["env"])
    with pytest.raises(tfq.UsageError, match="gamma cannot be given again"):
        tfq.resume("group", steps=48, gamma=0.5)
    run = tfq.resume("group", steps=48, **given).runs[0]
    alone = tfq.resume(alone, steps=48)
    assert_same_run(alone.path, run.path)
    np.testing.assert_equal(run.keras_model().get_weights(), alone.keras_model().get_weights())
    assert tfq.resume(group).runs[0].keras_model().get_layer("encoder")

    assert tfq.export(run, "base", min_return=12, episodes=1) == Path("base/1")
    with pytest.raises(tfq.UsageError, match=r"tfq\.export, as env=, wrappers=, eval_env=\."):
        tfq.export(run.path, "base", encoder=given["encoder"], min_return=12)
    assert tfq.export(run.path, "base", encoder=given["encoder"]) == Path("base/2")
    for wrong, cause in [("wrappers", "only serves min_return"), ("learning_rate", "takes no learning_rate")]:
        with pytest.raises(tfq.UsageError, match=cause):
            tfq.export(run, "base", **{wrong: given[wrong]})

    compared = tfq.compare(group, "random", env=Counter(5), wrappers=given["wrappers"], episodes=1)
    assert [each.mean for each in compared.groups] == [10, 10]
    assert tfq.check(given["env"], wrappers=given["wrappers"]).facts["random return"].startswith("8,")


@pytest.mark.slow
def test_a_study_takes_objects_and_shows_progress_in_a_terminal(monkeypatch):
    Path("space.yaml").write_text("gamma: [0.5]")
    plan = {"trials": 1, "finalists": 1, "final_seeds": 1, "space": "space.yaml", "out": "study"}
    shown = []
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr("tfq.training.progress.ProgressDisplay.show", lambda _, report, name: shown.append(name))
    found = tfq.tune("a2c", jobs=1, **plan, **objects(), **SETTINGS)
    assert (found.finalists[0].scores, set(shown)) == ([12], {"trial_0", "trial_0/seed_1"})
    with pytest.raises(tfq.UsageError, match=r"tfq\.train, as env=, wrappers="):
        tfq.train(config=found.config)


def test_one_function_for_both_environments_is_still_one_in_a_worker():
    def make(length):
        return Counter(length)

    settings = request_for("a2c", make, None, {"env_kwargs": {"length": 5}, "eval_env": make}).settings
    received, _ = pickle.loads(pickle.dumps(Job("job", settings, Path("job")))).contents.value
    assert selection_recipe(received, training_recipe(received)).make().length == 5


def test_what_cannot_leave_the_process_is_refused_by_name_and_does_not_hold_a_result_back():
    lock = threading.Lock()
    settings = small("a2c", steps=8, learning_rate=lambda progress: 1e-3 + lock.locked())
    with pytest.raises(tfq.UsageError, match="learning_rate cannot be sent"):
        tfq.train("a2c", Counter, seeds=[0], out="group", **settings)
    with pytest.raises(tfq.UsageError, match="transforms cannot be sent"):
        tfq.train("a2c", Counter, seeds=[0], out="group", transforms=[lambda rollout: lock and rollout])
    with pytest.raises(tfq.UsageError, match="must take one argument"):
        tfq.train("a2c", Counter, seeds=[0], out="group", learning_rate=lambda: 1e-3)
    assert not Path("group").exists()
    run = tfq.train("a2c", Counter, **settings)
    assert pickle.loads(pickle.dumps(run)) == run
