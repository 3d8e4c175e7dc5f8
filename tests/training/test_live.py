"""The handle of `tfq.start`: its live policy, and setting the rate."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_run, last_state, small, without_export
from toys import Masked

import tfq
from tfq.training.launch import reopen


@pytest.mark.parametrize(("algo", "extra"), [("ppo", {"recurrent": "gru"}), ("sac", {})])
def test_the_live_policy_plays_as_its_export_and_leaves_the_run_alone(algo, extra):
    settings, observations = small(algo, **extra), np.float32([[0.6, 0.8, 1], [0, -1, -3]])
    without_export(tfq.start(algo, "Pendulum-v1", out="alone", **settings))
    with tfq.start(algo, "Pendulum-v1", out="played", **settings) as training:
        live, seen = training.policy, set()
        for _ in training:
            live.act(observations[0], stochastic=True)
            live.reset()
            seen.add(live.act(observations[0]).item())
        live.reset()
        shown, actions = live.inspect(observations[0]), [live.act(each) for each in observations]
        score = tfq.evaluate(live, "Pendulum-v1", episodes=1).mean_return
        run = training.finish()
    assert len(seen) > 1
    assert_same_run("alone", "played")
    with tfq.load(run) as exported:
        assert exported.inspect(observations[0]).keys() == shown.keys()
        for name, value in exported.inspect(observations[0]).items():
            np.testing.assert_allclose(shown[name], value, atol=1e-4)
        np.testing.assert_allclose([exported.act(each) for each in observations], actions, atol=1e-5)
        assert tfq.evaluate(exported, episodes=1).mean_return == pytest.approx(score, rel=1e-3)


def test_the_live_policy_refuses_what_the_export_would():
    with tfq.start("dqn", Masked, **small("dqn")) as training:
        shelf = {"on hand": [0.5, 0.5], "class": 1}
        assert training.policy.act({"shelf": shelf, "action_mask": [0, 0, 1, 0]}) == 2
        with pytest.raises(tfq.UsageError, match="allows no action"):
            training.policy.act({"shelf": shelf, "action_mask": [0] * 4})
        with pytest.raises(tfq.UsageError, match="on hand"):
            training.policy.act({"shelf": shelf | {"on hand": [np.nan, 0]}, "action_mask": [1] * 4})
        with pytest.raises(tfq.UsageError, match="class"):
            training.policy.act({"shelf": shelf | {"class": 0}, "action_mask": [1] * 4})


def test_a_rate_that_is_set_applies_at_once_and_survives_a_resume():
    def set_at_half(out, stop):
        with tfq.start("a2c", "CartPole-v1", out=out, **small("a2c", steps=200, learning_rate=0.01)) as training:
            next(report for report in training if report.step > 100)
            training._trainer.loop.settle()
            # A block that was already running has used the old rate.
            training._trainer.loop.pop_learned()
            before = training._trainer.loop.policy.weights.copy()
            for changes, message in (({"gamma": 0.5}, "not gamma"), ({"learning_rate": -1}, "learning_rate must")):
                with pytest.raises(tfq.UsageError, match=message):
                    training.set(**changes)
            training.set(learning_rate=1e-7)
            rates = [] if stop else [report.scalars.get("train/learning_rate") for report in training]
            return rates, np.abs(training._trainer.loop.policy.weights - before).max()

    rates, moved = set_at_half("whole", stop=False)
    # The first report may come before a block has ended.
    assert rates[0] in (None, 1e-7)
    assert (set(rates[1:]), 0 < moved < 1e-4) == ({1e-7}, True)
    set_at_half("stopped", stop=True)
    without_export(reopen("stopped", None))
    assert_same_run("whole", "stopped")
    assert last_state("stopped")["settings"]["learning_rate"] == "1e-07"


def test_a_schedule_that_cannot_work_is_refused_by_set_and_the_run_goes_on():
    with tfq.start("a2c", "CartPole-v1", out="run", **small("a2c", steps=200, learning_rate=0.01)) as training:
        stored = Path("run/config.yaml").read_text()
        for schedule, message in [
            (lambda: 0.1, "must take one argument"),
            (lambda progress: 0.5 - progress, "from 0 up"),
            ("no_such_module:rate", "no_such_module"),
        ]:
            with pytest.raises(tfq.TfqError, match=message):
                training.set(learning_rate=schedule)
        assert Path("run/config.yaml").read_text() == stored
        assert list(training)[-1].scalars["train/learning_rate"] == 0.01


def test_a_run_that_is_killed_after_a_rate_was_set_goes_on_with_that_rate():
    with tfq.start("a2c", "CartPole-v1", out="run", **small("a2c", steps=200, checkpoint_freq=50)) as training:
        next(report for report in training if report.step > 100)
        training.set(learning_rate=lambda progress: 0.125)
        shutil.copytree("run", "killed")
    with reopen("killed", None, given={"learning_rate": lambda progress: 0.125}) as training:
        assert list(training)[-1].scalars["train/learning_rate"] == 0.125
