import pytest
from helpers import last_weights, without_export
from traits import Echo

import tfq
from tfq.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def contrary(observation):
    return 1 - int(observation[0])


def test_a_policy_that_loses_to_a_constant_is_dropped_and_the_run_is_one_from_nothing(caplog):
    without_export(tfq.start("ppo", Echo, steps=5000, init=contrary, clone_steps=500, out="from_init"))
    assert "starts from nothing" in caplog.text
    without_export(tfq.start("ppo", Echo, steps=5000, out="from_nothing"))
    assert last_weights("from_init").tolist() == last_weights("from_nothing").tolist()


def test_a_policy_that_is_of_use_is_kept(tmp_path):
    with tfq.start("ppo", Echo, steps=5000, init="traits:echo", clone_steps=500, out="run"):
        assert RunFolder(tmp_path / "run").status()["parent"]["how"] == "cloned"
        assert (
            RunFolder(tmp_path / "run").settings().forgetting,
            RunFolder(tmp_path / "run").settings().enforced_forgetting,
        ) == (4, 0)
