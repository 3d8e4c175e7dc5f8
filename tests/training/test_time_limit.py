import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import last_weights, without_export
from traits import Echo

import tfq
from tfq.runs.resolve import stored_values
from tfq.training.allowance import Allowance, seconds_in
from tfq.training.callbacks import time_limit
from tfq.training.launch import begin
from tfq.training.request import request_for


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("2M", 120), ("1h30m", 5400), (45, 45), ("1.5 min", 90)])
def test_durations(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["soon", "0", "-5s", "2 weeks", "1.2.3", True])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(tfq.UsageError, match="--time"):
        seconds_in(text)


@pytest.mark.parametrize("algo", ["ppo", pytest.param("dqn", marks=pytest.mark.slow), "es"])
def test_the_counts_of_a_timed_run_repeat_it_exactly_though_it_was_stopped(algo, monkeypatch):
    def hurry():
        """The run's clock gains ten seconds at every look, so that the load of the machine does not matter."""
        gained = itertools.count(step=10)
        monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + next(gained)))

    hurry()
    settings = request_for(algo, Echo, None, {}, seconds=4).settings
    with begin(settings, "timed", allowance=Allowance(1000)) as trainer:
        next(report for report in trainer if settings.stages)
    with pytest.raises(tfq.UsageError, match="has not ended"):
        tfq.train(config="timed/config.yaml")
    hurry()
    run = tfq.resume("timed")
    stored = stored_values(Path("timed/config.yaml"))
    assert (len(stored["stages"]), stored["stages"][-1], stored["steps"], "time" in stored) == (
        20,
        *[run.steps] * 2,
        False,
    )
    without_export(tfq.start(config="timed/config.yaml", out="again"))
    np.testing.assert_array_equal(last_weights("again"), last_weights("timed"))
    assert tfq.resume("timed", steps=run.steps + 100).steps >= run.steps + 100


def test_steps_end_a_timed_run_that_reaches_them_first():
    run = tfq.train("ppo", Echo, time="1h", steps=2048, n_envs=2, n_steps=16, n_epochs=1)
    assert run.steps < 2100
    assert "barely_trained" not in (run.path / "run.json").read_text()


def test_a_run_whose_time_ends_after_a_few_updates_is_told_so():
    # A run keeps more than a second back for its export, so this one ends after its first rollout.
    run = tfq.train("ppo", Echo, time=1, n_envs=2, n_steps=16, n_epochs=1)
    assert "barely_trained" in (run.path / "run.json").read_text()


def test_time_and_seeds_are_refused_together():
    with pytest.raises(tfq.UsageError, match="--time cannot be combined with --seeds"):
        tfq.train("ppo", Echo, time="1m", seeds=[0, 1])
