import numpy as np
import pandas as pd
import pytest

from tfq.config.columns import columns_of
from tfq.datasets.read import read_dataset
from tfq.evaluation.ope.log_model import LogModel

COLUMNS = {"observation": {"x": "number"}, "action": {"a": "category"}, "reward": "r", "probability": "p"}


def model_of(table, **more):
    table.to_parquet("log.parquet")
    return LogModel(read_dataset("log.parquet", columns_of(COLUMNS | more), None, None), 1.0)


def test_a_long_episode_gets_its_known_gain_where_no_logged_one_follows_the_policy():
    """Action 1 costs 1, and makes the next step pay 3. Always taking it gains half of that difference in each step."""
    random, count, length = np.random.default_rng(0), 60, 50
    actions = random.integers(2, size=(count, length))
    states = np.pad(actions, ((0, 0), (1, 0)))[:, :-1].ravel()
    rewards = 3 * states - actions.ravel() + random.normal(size=states.size)
    table = pd.DataFrame(
        {"x": states, "a": actions.ravel(), "r": rewards, "p": 0.5, "e": np.arange(count).repeat(length)}
    )
    model = model_of(table, episode="e")
    for action, truth in ((1, 48.5), (0, -48.5)):
        gain = model.gain(np.full((len(table), 1), action))
        assert gain.ci95[0] < truth < gain.ci95[1]
        assert np.ptp(gain.ci95) < 15


def test_single_decisions_are_weighed_by_their_probabilities_where_the_inputs_hide_the_cause():
    random = np.random.default_rng(0)
    hidden = random.integers(2, size=8000)
    actions = np.where(random.random(8000) < 0.8, hidden, 1 - hidden)
    table = pd.DataFrame(
        {"x": random.normal(size=8000), "a": actions, "r": hidden, "p": 0.2 + 0.6 * (actions == hidden)}
    )
    assert model_of(table).gain(np.ones((8000, 1), int)).estimate == pytest.approx(0, abs=0.03)
