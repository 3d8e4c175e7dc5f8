import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_run, last_weights, small, without_export
from toys import Counter, Spot

import tfq
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.gradients import product
from tfq.nn.runtime.precision import tracing_in
from tfq.training import resources
from tfq.training.launch import reopen


def test_only_wide_products_round_their_operands():
    def first_sum(inputs, outputs):
        return float(product(tf.fill((1, inputs), 1 + 2**-10), tf.ones((inputs, outputs)))[0, 0])

    with tracing_in("bfloat16"):
        assert [first_sum(128, 128), first_sum(128, 4), first_sum(64, 128)] == [128, 128.125, 64.0625]
    assert first_sum(128, 128) == 128.125


@pytest.mark.parametrize(
    ("has_it", "settings", "chosen"),
    [
        (True, {"net_arch": [256, 256], "batch_size": 64}, "bfloat16"),
        (True, {"net_arch": [64, 64], "batch_size": 256}, "float32"),
        (True, {"net_arch": [64, 64], "batch_size": 1024}, "float32"),
        (True, {"net_arch": [128, 128], "batch_size": 256}, "bfloat16"),
        (False, {"net_arch": [256, 256], "batch_size": 64}, "float32"),
        (False, {"precision": "bfloat16"}, "bfloat16"),
    ],
)
def test_auto_goes_by_the_cpu_and_the_network_and_a_resume_keeps_it(has_it, settings, chosen, monkeypatch):
    monkeypatch.setattr(resources, "has_bfloat16", lambda: has_it)
    with tfq.start("dqn", Counter, out="run", **small("dqn", **settings)):
        pass
    monkeypatch.setattr(resources, "has_bfloat16", lambda: not has_it)
    with reopen("run", None) as trainer:
        assert json.loads(trainer.folder.record.read_text())["precision"] == chosen


def test_auto_leaves_a_network_with_images_in_float32(monkeypatch):
    monkeypatch.setattr(resources, "has_bfloat16", lambda: True)
    with tfq.start("dqn", Spot, out="run", **small("dqn", net_arch=[256, 256], batch_size=64)):
        assert json.loads(Path("run/run.json").read_text())["precision"] == "float32"


@pytest.mark.slow
@pytest.mark.parametrize(("env", "network"), [(Counter, {"net_arch": [128, 128]}), (Spot, {})])
def test_it_changes_a_run_a_little_resumes_exactly_and_exports_float32(env, network):
    settings = small("dqn", xla=True, **network)
    without_export(tfq.start("dqn", env, out="float32", precision="float32", **settings))
    run = tfq.train("dqn", env, out="whole", precision="bfloat16", **settings)
    assert 0 < np.abs(last_weights("whole") - last_weights("float32")).mean() < 1e-3
    graph = tf.saved_model.load(str(run.export_dir / "1")).signatures["serving_default"].graph.as_graph_def()
    assert "DT_BFLOAT16" not in str(graph)
    with tfq.start("dqn", env, out="parts", precision="bfloat16", **settings) as training:
        next(report for report in training if report.step > 30)
    without_export(reopen("parts", None))
    assert_same_run("whole", "parts")
