"""The parts for harder problems, beside a policy to start from and a learner of the user's."""

from helpers import last_state, small, without_export
from problems import Market

import tfq


def half(observation):
    return 0.5 + 0.3 * (observation - 1) ** 2


class Copying(Market):
    def step(self, action):
        error = abs(action[0] - half(self.price))
        observation, _, *others = super().step(action)
        return observation, -error, *others


def test_a_clone_outlasts_the_batch_statistics_of_crossq():
    settings = small("sac", steps=400, gradient_steps=16, batch_size=64, eval_freq=400, eval_episodes=2)
    start = {"init": f"{__name__}:half", "clone_steps": 1000, "catch_up_steps": 0}
    without_export(tfq.start("sac", Copying, out="run", crossq=True, learning_rate=1e-9, **start, **settings))
    (_, first), (_, last) = last_state("run")["selection"]["history"]
    assert min(first, last) > -0.5
