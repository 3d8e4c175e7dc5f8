"""The parts for harder problems, beside a policy to start from and a learner of the user's."""

import pytest
from helpers import last_state, small, without_export
from problems import Market

import tfq
from tfq import parts
from tfq.nn.runtime.backend import keras


def half(observation):
    return 0.5 + 0.3 * (observation - 1) ** 2


class Copying(Market):
    def step(self, action):
        error = abs(action[0] - half(self.price))
        observation, _, *others = super().step(action)
        return observation, -error, *others


@pytest.mark.slow
def test_a_clone_outlasts_the_batch_statistics_of_crossq():
    settings = small("sac", steps=400, gradient_steps=16, batch_size=64, eval_freq=400, eval_episodes=2)
    start = {"init": f"{__name__}:half", "clone_steps": 1000, "catch_up_steps": 0}
    without_export(tfq.start("sac", Copying, out="run", crossq=True, learning_rate=1e-9, **start, **settings))
    (_, first), (_, last) = last_state("run")["selection"]["history"]
    assert min(first, last) > -0.5


class OwnLearner(parts.Learner):
    def __init__(self, settings, spec):
        super().__init__(settings, spec)
        inputs, x = self.body.encode()
        model = keras.Model(inputs, {name: keras.layers.Dense(1)(x) for name in ("mean", "log_std")})
        self.policy = parts.Policy(self.body, parts.Head(model, parts.SquashedGaussian))

    def update(self, batch, clock):
        return parts.Update({})


class OwnSAC(parts.SAC):
    def learner(self, settings, spec):
        return OwnLearner(settings, spec)


@pytest.mark.parametrize("key, value", [("recurrent", "gru"), ("use_sde", True), ("cost_limit", 4), ("crossq", True)])
def test_a_part_that_a_users_learner_lacks_is_refused(key, value):
    with pytest.raises(tfq.UsageError, match=f"{key} needs the networks of the built-in learner"):
        tfq.train(OwnSAC, Market, **small("sac", **{key: value}))


def spendthrift(observation):
    return observation * 0 + 1


def test_a_run_with_a_budget_is_not_told_to_match_a_rule_that_breaks_it(caplog):
    settings = small("ppo", eval_freq=64, eval_episodes=2, clone_steps=40)
    with pytest.raises(tfq.RunError, match="No policy of this run kept cost_limit=4"):
        tfq.train("ppo", Market, init=f"{__name__}:spendthrift", cost_limit=4, **settings)
    assert "is below that of" not in caplog.text


def test_held_actions_are_idle_in_a_warm_up_by_gsde(caplog):
    settings = small("sac", steps=16, use_sde=True, use_sde_at_warmup=True, warmup_repeat_prob=0.5)
    without_export(tfq.start("sac", Market, **settings))
    assert "use_sde_at_warmup is on" in caplog.text
