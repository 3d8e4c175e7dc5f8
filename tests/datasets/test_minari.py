from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces

from tfq.datasets.read import read_dataset
from tfq.utils.errors import UnfitData

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
AMOUNT = spaces.Box(-1, 1, (1,), np.float64)


@pytest.fixture(autouse=True)
def local_data_sets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))


def stored(second, observation_space=AMOUNT, action_space=AMOUNT, **options):
    """Two episodes of three steps, of which the second has these changes."""
    first = {
        "observations": np.zeros((4, *observation_space.shape), observation_space.dtype),
        "actions": np.zeros((3, *action_space.shape), action_space.dtype),
        "rewards": [1.0] * 3,
        "terminations": [False, False, True],
        "truncations": [False] * 3,
    }
    episodes = [minari.data_collector.EpisodeBuffer(**each) for each in (first, first | second)]
    both = {"observation_space": observation_space, "action_space": action_space}
    minari.create_dataset_from_buffers("set-v0", episodes, **both, **options)
    return "set-v0"


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"observations": np.zeros((3, 1))}, "it has 3 observations, and needs 4"),
        ({"observations": np.zeros((4, 2))}, r"its observations have the shape \(2,\)"),
        ({"actions": np.zeros((1, 1))}, "it has 1 actions, and needs 3"),
    ],
)
def test_an_episode_of_the_wrong_size_is_named(second, cause):
    with pytest.raises(UnfitData, match=f"set-v0, episode 1, which has 3 rewards: {cause}"):
        read_dataset(stored(second), None, None)


def test_actions_beyond_a_bound_are_clipped_and_counted():
    log = read_dataset(stored({"actions": np.array([[0.5], [1.01], [-7]])}), None, None)
    assert log.choice[4:7, 0].tolist() == [0.5, 1, -1]
    (remark,) = log.remarks
    assert remark.startswith("2 of 6 actions lie outside their space, and are clipped")
    assert "episode 1, step 1" in remark


@pytest.mark.parametrize(("space", "actions"), [(AMOUNT, [[0], [np.nan], [0]]), (spaces.Discrete(2), [0, 2, 0])])
def test_an_action_that_cannot_be_clipped_is_refused(space, actions):
    with pytest.raises(UnfitData, match="episode 1, step 1, action"):
        read_dataset(stored({"actions": np.array(actions)}, action_space=space), None, None)


@pytest.mark.parametrize("is_jpeg", [True, False])
def test_images_that_have_lost_detail_are_pointed_out(is_jpeg):
    name = stored({}, spaces.Box(0, 255, (32, 32, 3), np.uint8), jpeg_encoding=is_jpeg)
    assert ["JPEG" in remark for remark in read_dataset(name, None, None).remarks] == [True] * is_jpeg


def test_a_rule_gets_the_float64_that_was_stored():
    name = stored({"observations": np.full((4, 1), 0.1)})
    log = read_dataset(name, None, None, for_rules=True)
    assert log.observe_as_logged(np.array([4]))["observation"].tolist() == [[0.1]]
    assert log.fingerprint == read_dataset(name, None, None).fingerprint
