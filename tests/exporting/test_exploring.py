import numpy as np
import pytest
from helpers import small
from toys import Masked, Spaces, box

import tfq
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.propensities import require_explorable


@pytest.mark.parametrize(("algo", "env"), [("dqn", Masked("info")), ("td3", Spaces(None, box(10, 50)))])
def test_any_algorithm_explores_and_is_recorded_with_its_true_chances(algo, env):
    version = tfq.export(tfq.train(algo, env, **small(algo)), "base", explore=0.4)
    with tfq.load(version) as policy:
        played = tfq.record(policy, env, out="log.parquet", episodes=100, stochastic=True)
        chances = tfq.check(data=played).facts["probabilities"]
        assert chances.startswith("from 0.2 to 0.8" if algo == "dqn" else "from 0.01 to 0.")
        assert tfq.evaluate(policy, data=played, stochastic=True).effective_episodes == pytest.approx(100, rel=0.01)


def test_refusals():
    with pytest.raises(tfq.UsageError, match="needs bounds"):
        require_explorable(describe_actions(box(0, np.inf)))
    with pytest.raises(tfq.UsageError, match="explore must be above 0"):
        tfq.export("run", "base", explore=0)
