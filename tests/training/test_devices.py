"""What a run does on a GPU, as far as a machine without one can show: only the device's discovery is replaced."""

import json
from pathlib import Path

import pytest
from helpers import small, without_export

import tfq
from tfq.nn.runtime.backend import has_gpu, tf
from tfq.training import resources as machine
from tfq.training.launch import reopen

pytestmark = pytest.mark.skipif(has_gpu(), reason="pretends that there is a GPU")


@pytest.fixture
def gpus(monkeypatch):
    """The visible ones."""
    names = []
    monkeypatch.setattr(machine, "has_gpu", lambda: bool(names))
    monkeypatch.setattr(machine, "use_device", lambda device: names.clear() if device == "cpu" else None)
    monkeypatch.setattr(machine, "gpu_model", lambda: names[0])
    return names


def device_of(run):
    return json.loads(Path(run, "run.json").read_text())["device"]


def is_deterministic():
    try:
        tf.random.uniform([])
    except RuntimeError as error:
        return "determinism" in str(error)
    return False


def test_on_a_gpu_kernels_are_deterministic_while_the_run_lasts_and_its_export_still_draws(gpus, caplog):
    gpus.append("T4")
    with tfq.start("a2c", "CartPole-v1", out="run", **small("a2c")) as training:
        assert all(is_deterministic() for _ in training)
        assert is_deterministic()
        training.finish()
    assert (device_of("run"), is_deterministic()) == ("gpu T4", False)
    draws = []
    for _ in range(2):
        with tfq.load("run") as policy:
            draws.append(policy.act_batch([[0.0] * 4] * 100, stochastic=True).tolist())
    assert draws[0] != draws[1]

    gpus.clear()
    without_export(reopen("run", 96))
    assert (device_of("run"), "moves from gpu T4 to cpu" in caplog.text) == ("cpu", True)


def test_a_run_that_began_on_the_cpu_stays_there(gpus, caplog):
    with tfq.start("a2c", "CartPole-v1", out="run", **small("a2c")):
        assert not is_deterministic()
    gpus.append("T4")
    without_export(reopen("run", None))
    assert (device_of("run"), "moves from" in caplog.text) == ("cpu", False)
