"""The learner sees what a transform returns, and nothing else does."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import last_state, small
from quirks import Arms
from toys import Counter, Spaces, box

import tfq


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_the_learner_sees_changed_actions(algo):
    def swapped(rollout):
        return replace(rollout, action=1 - rollout.action)

    run = tfq.train(algo, Arms, transforms=[swapped], **small(algo, steps=300, learning_rate=0.02))
    assert tfq.load(run.path).act([1.0]) == 1


def test_a_continuous_action_is_stored_as_its_choice():
    def fixed(rollout):
        rollout.action[:] = 75
        return rollout

    run = tfq.train("sac", lambda: Spaces(action_space=box(0, 100)), transforms=[fixed], **small("sac", steps=24))
    columns = last_state(run.path)["loop"]["memory"]["buffer"]["columns"]
    assert set(columns["action"][0][columns["real"][0]].ravel()) == {0.5}


def test_acting_and_the_export_keep_the_statistics_of_what_was_played():
    def shifted(rollout):
        rollout.observation["observation"] += 100
        return rollout

    state = last_state(tfq.train("dqn", Counter, transforms=[shifted], **small("dqn")).path)
    assert state["last"]["normalizer"]["observation"]["mean"] == pytest.approx(1, abs=0.1)
    assert state["loop"]["memory"]["buffer"]["observation"]["observation"][0].min() == 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rollout: {"action": rollout.action + 2}, "outside the action space"),
        (lambda rollout: {"reward": rollout.reward[..., None]}, "keep the shape of reward"),
        (lambda rollout: {"truncated": rollout.real}, "cannot cut an episode off"),
        (lambda rollout: {"real": np.ones_like(rollout.real)}, "no step was taken"),
    ],
)
def test_what_the_learner_could_not_honour_is_refused(change, message):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.train("dqn", Counter, transforms=[lambda rollout: replace(rollout, **change(rollout))], **small("dqn"))
