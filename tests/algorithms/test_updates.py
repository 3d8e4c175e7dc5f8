import itertools
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from helpers import ALGOS, CONTINUOUS, make_loop, run_loop
from toys import Counter, Masked, OneState, Spaces, box

from tfq.algorithms.common.minibatches import unroll
from tfq.algorithms.learner import Clock
from tfq.config.types import scheduled
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import Xla, traced
from tfq.nn.runtime.internals import Background
from tfq.nn.runtime.numpy_forward import lower
from tfq.replay.batches import Batch
from tfq.training.pipeline import Pipeline
from tfq.training.updater import BlockResult, Updater
from tfq.utils.errors import RunError


def classic(algo):
    return "Pendulum-v1" if algo in CONTINUOUS else "CartPole-v1"


def metric(learned, name):
    return learned.metrics[:, learned.names.index(name)]


def test_a_new_learner_has_equal_targets_and_unequal_twins():
    dqn, sac, td3 = (make_loop(algo, classic(algo)).learner for algo in ("dqn", "sac", "td3"))
    pairs = [(dqn.online, dqn.target), (td3.actor, td3.target_actor)]
    for online, target in pairs + [(agent.critics.online, agent.critics.target) for agent in (sac, td3)]:
        assert online.weights is not target.weights
        np.testing.assert_array_equal(online.weights, target.weights)
    for agent in (sac, td3):
        first, second = np.split(agent.critics.online.weights.numpy(), 2)
        assert (first != second).all()


class OneByOne(Updater):
    """With a call for each update, and no pipeline. Where there is noise, it needs XLA to draw the same."""

    def __init__(self, loop):
        super().__init__(loop.learner.settings, loop.learner, loop.memory)
        self.update = tf.function(self._update, jit_compile=loop.learner.settings.algo in CONTINUOUS, autograph=False)

    def _update(self, batch, clock, statistics):
        with self._learner.body.tracing_with(statistics):
            return self._learner.update(batch, clock._replace(scheduled=clock.scheduled | self._fixed))

    def finish(self, learned):
        return learned

    def begin(self, step):
        policy, progress = self._learner.policy, self._progress_at(step)
        rates = {key: tf.constant(scheduled(each, progress), tf.float32) for key, each in self.schedules.items()}
        clock = Clock(tf.constant(step, tf.int64), (), (), rates)
        batches = self._learner.prepare(tf.nest.map_structure(tf.constant, self._memory.draw()), clock)
        statistics = tf.nest.map_structure(tf.constant, policy.normalizer.statistics)
        done = [self.update(batches.at(k), clock, statistics) for k in range(batches.updates)]
        policy.weights[:] = policy.network.weights.numpy()
        return BlockResult(
            [], np.zeros((len(done), 0)), np.ones(len(done)), np.array([each.errors for each in done]), 0
        )


@pytest.mark.parametrize("algo", ALGOS)
def test_fused_updates_equal_single_ones_and_are_traced_once(algo):
    extra = {"a2c": {"batch_size": 8}, "ppo": {"clip_range": "lin_0.2"}}.get(
        algo, {"gradient_steps": 5, "per_alpha": 0.5}
    )
    fused, single = (make_loop(algo, classic(algo), learning_rate="lin_1e-2", xla=True, **extra) for _ in range(2))
    single.updater = OneByOne(single)
    before, traces, update = fused.policy.weights.copy(), [], fused.learner.update
    fused.learner.update = lambda *arguments: traces.append(1) or update(*arguments)
    blocks = [each for each in run_loop(fused, 56) if each.learned]
    run_loop(single, 56)
    assert len(blocks) > 1 == len(traces)
    assert np.abs(fused.policy.weights - before).max() > 0.01
    tf.nest.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4, rtol=1e-3),
        fused.updater.variables.values(),
        single.updater.variables.values(),
    )


@pytest.mark.parametrize("xla", [Xla.WHOLE, Xla.ELEMENTWISE])
@pytest.mark.parametrize("actions", [2, 40])
def test_the_faster_gradients_equal_the_plain_ones(xla, actions):
    network = make_loop("dqn", lambda: Spaces(box(shape=(5,)), Discrete(actions)), net_arch=[24, 8]).learner.online
    x = tf.constant(np.random.default_rng(0).normal(size=(7, 5)), tf.float32)

    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(network({"feature_0": x})["q_values"] ** 2)
        return tape.gradient(loss, [network.weights, x])

    for faster, plain in zip(traced(gradients, xla)(), gradients(), strict=True):
        assert np.abs(plain).max() > 0.01
        np.testing.assert_allclose(faster, plain, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("n_envs", [1, 3, 7])
def test_target_syncs_follow_environment_steps(n_envs):
    settings = {"steps": 9000, "learning_starts": 0, "train_freq": 10, "target_update_interval": 1000}
    loop = make_loop("dqn", Counter, n_envs=n_envs, **settings | ({"train_freq": 1} if n_envs == 7 else {}))
    syncs, target = 0, loop.learner.target.weights.numpy()
    for _ in loop:
        syncs += not np.array_equal(target, target := loop.learner.target.weights.numpy())
        if loop.step >= 9000:
            break
    assert syncs == 9


def test_a_soft_target_moves_once_for_each_interval():
    agent = make_loop("dqn", Counter, tau=0.5, target_update_interval=10).learner
    agent.target.weights.assign(agent.online.weights + 8)
    agent.prepare(Batch((), (), tf.zeros((1, 1)), (), (), (), ()), Clock(tf.constant(35, tf.int64), 0, 0, {}))
    np.testing.assert_allclose(agent.target.weights - agent.online.weights, 1, atol=1e-5)


@pytest.mark.parametrize(
    ("double", "mask", "value"), [(True, [1, 1, 1, 1], 20), (True, [1, 0, 1, 1], 30), (False, [0, 1, 1, 1], 40)]
)
def test_double_q_learning_within_the_mask(double, mask, value):
    loop = make_loop("dqn", lambda: Masked("info"), double=double, dueling=False, net_arch=[], normalize=False)
    for network, q_values in ((loop.learner.online, [0, 3, 2, 1]), (loop.learner.target, [90, 20, 30, 40])):
        network.weights.assign([0] * (len(loop.policy.weights) - 4) + q_values)
    observation = tf.nest.map_structure(
        tf.constant, loop.source.collector._observation | {"action_mask": np.int8([mask])}
    )
    batch = Batch(observation, tf.zeros((1, 1), tf.int64), tf.zeros(1), tf.ones(1), observation, (), ())
    assert loop.learner.td_errors(batch).numpy().tolist() == [value]


def test_reset_rows_do_not_change_the_update_ratio():
    loop = make_loop("dqn", OneState, n_envs=3, train_freq=2, gradient_steps=5, learning_starts=12, steps=72)
    run_loop(loop, 72)
    assert loop.learner.optimizer.count == (72 - 12) // 6 * 5


def test_the_next_block_sees_new_priorities():
    loop = make_loop("dqn", Counter, per_alpha=1, learning_starts=1000, steps=1000)
    run_loop(loop, 40)
    pipeline, tree = Pipeline(loop.memory.draw), loop.memory.buffer.sampler.tree
    next(pipeline)
    for slot in (1, 2, 4):
        tree.set(np.arange(100), np.arange(100) == slot)
        block = pipeline._packing.unpack(next(pipeline))
        assert set(block.observation["observation"].numpy().ravel()) == {slot % 4}


def test_the_pipeline_keeps_types_copies_arrays_and_raises_errors_as_they_are():
    reused = {"f": np.zeros(64, np.float32), "l": np.array(2**40), "b": np.array([True, False]), "p": np.uint8([[255]])}
    draws = iter([reused, reused, reused])
    pipeline = Pipeline(lambda: next(draws) if reused["f"][0] < 2 else 1 / 0)
    next(pipeline)
    packed = next(pipeline)
    reused["f"] += 2
    block = {name: tensor.numpy() for name, tensor in pipeline._packing.unpack(packed).items()}
    for name, expected in (reused | {"f": reused["f"] * 0}).items():
        np.testing.assert_array_equal(block[name], expected, strict=True)
    with pytest.raises(ZeroDivisionError):
        next(pipeline)


def test_a_block_stays_as_it_is_while_later_ones_pass():
    counts = itertools.count()
    pipeline = Pipeline(lambda: {"p": np.full(3, n := next(counts), np.uint8), "f": np.float32(n), "l": n << 40})
    blocks = map(pipeline._packing.unpack, [next(pipeline) for _ in range(4)])
    numbers = [{int(each["p"][2]), int(each["f"]), int(each["l"]) >> 40} for each in blocks]
    assert numbers == [{0}, {1}, {2}, {3}]


def test_a_block_that_waits_in_the_background_is_not_overwritten():
    counts, background, square = itertools.count(), Background(), tf.ones((500, 500))
    pipeline, taken = Pipeline(lambda: np.full(16, next(counts), np.int32)), []
    for _ in range(4):
        pipeline.fill()
        background.run(lambda: [square @ square])
        taken += background.run(pipeline.take)
    assert [int(each[0, 0]) for each in taken] == [0, 1, 2, 3]


@pytest.mark.parametrize("fault", ["copies_once", "never_copies"])
def test_a_tensorflow_that_copies_at_another_moment_is_refused(monkeypatch, fault):
    if fault == "copies_once":
        share = tf.experimental.dlpack.from_dlpack
        monkeypatch.setattr(tf.experimental.dlpack, "from_dlpack", lambda capsule: share(capsule) + 0)
    else:
        monkeypatch.setattr(tf.data.Dataset, "batch", lambda self, *_, **__: self.map(lambda x: (x[None],)))
    with pytest.raises(RunError, match="does not deliver blocks"):
        Pipeline(lambda: np.zeros(16, np.float32))


@pytest.mark.parametrize("algo", ["dqn", "sac", "td3"])
def test_new_steps_can_start_with_their_own_error(algo):
    def env():
        return Spaces(action_space=box(-1, 1) if algo in CONTINUOUS else None, pay=lambda action: -9)

    loop = make_loop(algo, env, per_alpha=1, initial_priority="td_error", gamma=0, normalize=False, steps=20)
    run_loop(loop, 20)
    sampler = loop.memory.buffer.sampler
    priorities = sampler.tree[:][sampler.ready]
    np.testing.assert_allclose(priorities[:16], 9, atol=1e-3)
    assert len(set(priorities[16:])) == 4
    np.testing.assert_allclose(priorities[16:], 9, atol=2)


@pytest.mark.parametrize(
    ("algo", "extra"), [(algo, {}) for algo in ALGOS] + [("ppo", {"recurrent": "lstm"})], ids=[*ALGOS, "lstm"]
)
def test_junk_in_unused_cells_changes_nothing(algo, extra):
    def plant(rollout):
        unused, observation, choice = (
            ~rollout.real,
            rollout.observation["observation"].copy(),
            rollout.extras["choice"].copy(),
        )
        observation[1:][rollout.terminated] = observation[:-1][unused] = 1e30
        choice[unused] = 10**9
        extras = rollout.extras | {"choice": choice}
        return replace(
            rollout,
            observation={"observation": observation},
            reward=np.where(unused, np.float32(1e30), rollout.reward),
            extras=extras,
        )

    env_kwargs = {"terminated": True, "continuous": algo != "dqn"}
    extra = extra | ({"n_steps": 7} if algo in ("a2c", "ppo") else {})
    clean, junk = (
        make_loop(algo, Counter, env_kwargs=env_kwargs, xla=False, normalize=algo != "ppo", **extra) for _ in range(2)
    )
    junk.source.collector._transforms = (plant,)
    for loop in (clean, junk):
        run_loop(loop, 64)
    np.testing.assert_array_equal(clean.policy.weights, junk.policy.weights)


def test_warm_up_repetition_stores_every_step_and_ends_with_the_episode():
    loop = make_loop(
        "sac", Counter, env_kwargs={"continuous": True}, learning_starts=99, warmup_repeat_prob=1, steps=24
    )
    rounds = run_loop(loop, 24)
    actions = np.concatenate([each.rollout.action[each.rollout.real] for each in rounds]).reshape(8, 3)
    assert (actions == actions[:, :1]).all()
    assert len(set(actions[:, 0])) == 8
    assert [episode[:2] for each in rounds for episode in each.episodes] == [(3, 3)] * 8
    assert len(loop.memory.buffer) == 24


@pytest.mark.parametrize(("noise_type", "correlation"), [("normal", 0), ("ornstein-uhlenbeck", 1)])
def test_action_noise_and_its_decay(noise_type, correlation):
    settings = {"noise_type": noise_type, "noise_std": 0.1, "noise_std_final": 0, "learning_starts": 0, "steps": 4000}
    loop = make_loop("td3", OneState, env_kwargs={"continuous": True, "truncated": False}, **settings)
    noise = loop.source.collector.advance(1000).action.ravel()
    assert np.corrcoef(noise[:-1], noise[1:])[0, 1] == pytest.approx(correlation, abs=0.1)
    assert [loop.source.actor.explore.std(step) for step in (0, 2000, 4000)] == [0.1, 0.05, 0]


@pytest.mark.parametrize("space", [None, box()])
def test_a_lone_sample_equal_advantages_and_huge_observations_stay_finite(space):
    def env():
        return Spaces(box(1e6, 1e6 + 1), space)

    loop = make_loop("ppo", env, n_envs=1, n_steps=65, batch_size=64, gamma=0, normalize=False)
    assert len(run_loop(loop, 100)[-1].learned[0].taken) == 4
    assert np.isfinite(loop.policy.weights).all()


@pytest.mark.parametrize("core", ["lstm", "gru"])
def test_one_unroll_equals_the_acting_steps(core):
    loop = make_loop(
        "ppo", "CartPole-v1", recurrent=core, n_steps=50, sequence_length=8, recurrent_size=8, learning_rate=0.01
    )
    for each in run_loop(loop, 250):
        assert not each.learned or metric(each.learned[0], "approx_kl")[0] == pytest.approx(0, abs=1e-6)
    rollout = loop.source.collector.advance(50)
    assert not rollout.real.all()
    next(loop.memory.add(rollout, loop.step, None))
    after = unroll(loop.policy, tf.nest.map_structure(tf.constant, loop.memory.draw())).state.numpy().reshape(51, 2, -1)
    np.testing.assert_allclose(
        after[:49] * rollout.real[:49, :, None], rollout.extras["recurrent_state"][1:], atol=1e-5
    )


def test_target_kl_drops_the_rest_of_a_rollouts_updates():
    loop = make_loop("ppo", "CartPole-v1", target_kl=1e-4, learning_rate=0.03, n_epochs=8)
    blocks = [each.learned[0] for each in run_loop(loop, 50) if each.learned]
    for learned in blocks:
        assert learned.taken.tolist() == sorted(learned.taken, reverse=True)
        assert 1 < learned.taken.sum() < 16
    assert loop.learner.optimizer.count == sum(learned.taken.sum() - 1 for learned in blocks)


def test_value_clipping_bounds_the_fall_of_the_value_loss():
    settings = {"n_epochs": 30, "batch_size": None, "learning_rate": 0.02, "normalize": False}
    free, clipped = (
        run_loop(make_loop("ppo", Counter, clip_range_vf=reach, **settings), 1)[-1].learned[0] for reach in (None, 1e-3)
    )
    assert metric(free, "value_loss")[-1] < 0.5 * metric(free, "value_loss")[0]
    assert metric(clipped, "value_loss")[-1] > 0.99 * metric(clipped, "value_loss")[0]


def test_td3_delays_its_actor():
    loop = make_loop("td3", "Pendulum-v1", policy_delay=3, xla=False)
    run_loop(loop, 64)
    assert (loop.learner.critics.optimizer.count, loop.learner.optimizer.count) == (12, 4)


@pytest.mark.parametrize(("target_entropy", "direction"), [(-10, -1), (10, 1)])
def test_the_temperature_moves_towards_the_target_entropy(target_entropy, direction):
    loop = make_loop("sac", "Pendulum-v1", ent_coef="auto_0.5", target_entropy=target_entropy, xla=False)
    assert float(loop.learner.temperature.value()) == pytest.approx(0.5)
    run_loop(loop, 32)
    assert np.sign(loop.learner.temperature.value() - 0.5) == direction


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu", "leaky_relu", "leaky_relu_0.01", "silu"])
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_numpy_acting_equals_the_keras_model(algo, activation):
    policy = make_loop(
        algo, Masked if algo == "dqn" else "Pendulum-v1", activation=activation, layer_norm=algo == "dqn"
    ).policy
    random = np.random.default_rng(0)
    policy.set_weights(random.normal(0, 0.5, len(policy.weights)).astype(np.float32))
    inputs = {
        name: random.normal(size=(5, *each.shape)).astype(np.float32) for name, each in policy.features.by_input.items()
    }
    lowered = lower(policy.network, policy.network.split(policy.weights), sorted(policy.outputs))(inputs)
    for name, expected in policy.network(inputs).items():
        np.testing.assert_allclose(lowered[name], expected, atol=1e-4)


def test_an_unknown_layer_acts_through_the_compiled_step_and_frozen_weights_stay():
    loop = make_loop("dqn", "CartPole-v1", encoder="toys:encoder")
    network, before = loop.policy.network, loop.policy.weights.copy()
    assert lower(network, network.split(loop.policy.weights), ["q_values"]) is None
    run_loop(loop, 64)
    moved = [change.any() for change in network.split(loop.policy.weights - before)]
    assert moved == [part.trainable for part in network.parts]
    assert not all(moved)


@pytest.mark.parametrize("variance", [1e30, np.inf])
def test_a_huge_weight_is_no_divergence_but_an_infinite_one_is(variance):
    loop = make_loop("dqn", "CartPole-v1", encoder="toys:encoder", double=False)
    network, weights = loop.policy.network, loop.policy.weights.copy()
    names = [part.name for part in network.parts]
    network.split(weights)[names.index("moving_variance")][:] = variance
    loop.policy.set_weights(weights)
    with pytest.raises(RunError, match="diverged") if variance == np.inf else nullcontext():
        run_loop(loop, 64)
    assert loop.policy.weights.max() == np.float32(variance)
