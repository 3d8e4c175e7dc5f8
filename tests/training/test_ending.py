"""What a finished run leaves, and what it returns."""

import dataclasses
import pickle
from pathlib import Path

from tfq.training.ending import title_of
from tfq.training.results import TrainedRun


def test_the_title_of_the_curves_spells_a_users_algorithm_as_its_class_does():
    titles = [title_of(algo, "Shop-v0") for algo in ("td3", "robust:RobustPPO", "<RobustPPO>")]
    assert titles == ["TD3 on Shop-v0", "RobustPPO on Shop-v0", "RobustPPO on Shop-v0"]


def test_a_changed_copy_of_a_result_can_be_pickled():
    run = dataclasses.replace(TrainedRun(Path("run"), Path("run/export"), 10, 2, None, "steps"), steps=5)
    assert pickle.loads(pickle.dumps(run)) == run
