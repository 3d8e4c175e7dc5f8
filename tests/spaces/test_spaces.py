from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_loop, rollout, run_loop, small
from hypothesis import given
from hypothesis import strategies as st
from toys import Masked, Spaces, box

import tfq
from tfq.nn.preprocessing import Features
from tfq.policies.policy import policy_behind
from tfq.replay.normalization import ObservationNormalizer
from tfq.runs.resolve import resolve
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.observations import ObservationSpec


def features_of(space, observation, frames=1, **settings):
    spec = ObservationSpec.of(space, frames)
    features = Features(spec, resolve({"algo": "ppo", "env": "any", "normalize": False, **settings}))
    batch = {name: value[None] for name, value in spec.stack(None, spec.flatten(observation)).items()}
    return [rows[0] for rows in features(batch, {}).values()]


def test_choices_span_the_bounds():
    actions = describe_actions(spaces.Box(np.float32([0, -3]), np.float32([10, -1])))
    assert actions.to_env(np.float32([[-1, -1], [0, 0], [1, 1]]), np).tolist() == [[0, -3], [5, -2], [10, -1]]


@given(st.floats(-1e6, 1e6), st.floats(1, 1e6), st.sampled_from([-5, -1, 1, 5]))
def test_rounding_never_leaves_the_bounds(low, width, choice):
    space = box(low, low + width, dtype=np.float64)
    assert space.contains(describe_actions(space).to_env(np.float32([[choice]]), np)[0])


@pytest.mark.parametrize(
    ("space", "width", "lit"),
    [
        (gym.make("Blackjack-v1").observation_space, 45, 3),
        (gym.make("FrozenLake-v1").observation_space, 16, 1),
        (spaces.MultiDiscrete([2, 3], start=[-1, 4]), 5, 2),
        (spaces.MultiBinary([2, 3]), 6, None),
    ],
)
def test_feature_widths(space, width, lit):
    space.seed(0)
    observation = space.sample()
    flat = np.concatenate(features_of(space, observation), axis=None)
    assert flat.tolist() == spaces.flatten(space, observation).tolist()
    assert len(flat) == width
    assert lit in (None, flat.sum())


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Graph(box(), None), spaces.OneOf([box()])])
def test_other_spaces_are_refused_by_name(space):
    with pytest.raises(tfq.UsageError, match=f"'notes' is a {type(space).__name__}"):
        ObservationSpec.of(spaces.Dict({"notes": space}))


def test_both_channel_orders_give_the_same_picture():
    image = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    (first,) = features_of(box(0, 255, (4, 84, 84), np.uint8), image, normalize=True)
    (last,) = features_of(box(0, 255, (84, 84, 4), np.uint8), image.transpose(1, 2, 0))
    np.testing.assert_array_equal(first, last)
    np.testing.assert_allclose(last, image.transpose(1, 2, 0) / 255, rtol=1e-6)
    assert features_of(box(0, 1, (84, 84, 4), bool), np.ones((84, 84, 4), bool))[0].min() == 1
    assert features_of(box(0, 255, (84, 84), np.uint8), image[0], frames=3)[0].shape == (84, 84, 3)


def test_an_ambiguous_layout_asks():
    space = box(0, 255, (10, 10, 10), np.uint8)
    with pytest.raises(tfq.UsageError, match="image_layout"):
        features_of(space, space.sample())
    assert features_of(space, space.sample(), image_layout="channels_first")[0].shape == (10, 10, 10)


def test_names_that_tensorflow_refuses_are_mapped_apart():
    keys = ["a b", "a_b", "A_b", "class", "3d", "recurrent_state", "größe"]
    spec = ObservationSpec.of(spaces.Dict([(key, box()) for key in keys] + [("a", spaces.Dict({"b": box()}))]))
    names = ["a_b", "a_b_", "A_b__", "class_", "input_3d", "recurrent_state_", "gr__e", "a.b___"]
    assert [leaf.name for leaf in spec.leaves] == names
    assert [leaf.path for leaf in spec.leaves][:-1] == [(key,) for key in keys]


@pytest.mark.parametrize("value", [3, -1, 0.5, float("nan"), "one"])
def test_a_wrong_discrete_observation_is_not_rounded_into_range(value):
    with pytest.raises(tfq.RunError, match="'observation'"):
        ObservationSpec.of(spaces.Discrete(3)).flatten(value)


def test_running_variance_survives_a_large_offset():
    normalizer, random = ObservationNormalizer({"observation": ()}), np.random.default_rng(0)
    for _ in range(2000):
        values = random.normal(1e4, 0.1, 6).astype(np.float32)
        values[2] = 1e9
        normalizer.observe(replace(rollout(values, [0] * 5, real=[1, 1, 0, 1, 1])))
    assert normalizer.moments["observation"].variance == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(("unit", "offset"), [(1.0, 0.0), (2**-20, 0.0), (8.0, 1000.0), (1, 2**60)])
def test_a_rare_event_is_scaled_by_its_own_size_and_a_stored_normaliser_keeps_its_way(unit, offset):
    # A force of 3 either way in two rows of a hundred, a count, and a constant.
    rows = np.zeros((100, 3), np.int64)
    rows[[10, 60], 0], rows[:, 1] = (3, -3), np.arange(100)
    whole = {"x"} if isinstance(offset, int) else ()
    sparing, plain, resumed = (ObservationNormalizer({"x": (3,)}, whole=whole, spares_rare=on) for on in (1, 0, 1))
    first, second = np.split(rows * unit + offset, 2)
    for each in (sparing, plain):
        each.add({"x": first})
    for stored, expected in ((sparing, [1 / 3, 0.03447, 0]), (plain, [2.357, 0.03464, 0])):
        resumed.restore(stored.state())
        resumed.add({"x": second})
        assert resumed.statistics["x"][1] * unit == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("algo", "space", "message"),
    [
        ("sac", box(), "sac does not fit unbounded Box actions. These do: a2c, ppo."),
        ("td3", box(0), "td3 does not fit unbounded Box actions. These do: a2c, ppo."),
        ("dqn", box(0, 1), "These do: a2c, ppo, sac, td3."),
        ("td3", spaces.Discrete(2), "These do: dqn, a2c, ppo, sac."),
        ("dqn", spaces.MultiBinary(2), "These do: a2c, ppo."),
        ("ppo", spaces.Sequence(box()), "The action space is a Sequence"),
    ],
)
def test_a_misfit_names_the_algorithms_that_fit(algo, space, message, tmp_path):
    with pytest.raises(tfq.UsageError, match=message):
        tfq.train(algo, lambda: Spaces(action_space=space), out="run")
    assert not (tmp_path / "run").exists()


EVERY_KIND = spaces.Dict(
    {
        "Count": box(0, 9, (2,), np.int32),
        "flags": box(0, 1, (2,), bool),
        "pair": spaces.Tuple([spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), box(0, 1, (), np.float64)]),
        "ram": box(0, 255, (3,), np.uint8),
    }
)


@pytest.mark.parametrize(
    ("algo", "space", "extra"),
    [
        ("a2c", box(), {}),
        ("ppo", box(0, np.inf, (2, 2), np.float64), {"frame_stack": 2}),
        ("a2c", spaces.MultiDiscrete([2, 3], start=[5, -1], dtype=np.int32), {"recurrent": "gru"}),
        ("ppo", spaces.MultiBinary([2, 2]), {}),
        ("td3", box(0, 9, (2,), np.int32), {"frame_stack": 3, "per_alpha": 0.5}),
        ("sac", box(0, 500, ()), {}),
    ],
)
def test_any_space_trains_exports_and_plays(algo, space, extra):
    def env():
        return Spaces(EVERY_KIND, space)

    run = tfq.train(algo, env, **small(algo, xla=False, **extra))
    assert tfq.evaluate(run.export_dir, env, episodes=2, stochastic=algo != "td3").lengths == [4, 4]


def test_discrete_start():
    def env():
        return Spaces(action_space=spaces.Discrete(3, start=-1), pay=lambda action: action == -1)

    run = tfq.train("dqn", env, **small("dqn", steps=1000, learning_rate=0.01, gamma=0, eval_freq=1000))
    assert run.best_return == 4
    assert tfq.load(run.path).act([0.3]) == -1


@pytest.mark.parametrize("place", ["observation", "info", "method"])
@pytest.mark.parametrize(
    ("algo", "extra"),
    [("dqn", {"per_alpha": 0.6, "warmup_repeat_prob": 0.9, "n_envs": 2}), ("a2c", {}), ("ppo", {"recurrent": "gru"})],
)
def test_no_illegal_action_while_training(algo, extra, place):
    rounds = run_loop(make_loop(algo, lambda: Masked(place), steps=200, xla=False, **extra), 200)
    assert len({action for each in rounds if each.rollout for action in each.rollout.action.ravel()}) == 4


def test_a_mask_for_each_component():
    class Parts(Spaces):
        def action_masks(self):
            return np.int8([0, 1]), np.int8([1, 0, 1])

    loop = make_loop("ppo", lambda: Parts(action_space=spaces.MultiDiscrete([2, 3])), xla=False)
    actions = loop.source.collector.advance(30).action.reshape(-1, 2)
    assert set(map(tuple, actions)) == {(1, 0), (1, 2)}


@pytest.mark.parametrize(
    ("algo", "env", "inputs"),
    [
        ("dqn", "Taxi-v4", ["observation", "action_mask"]),
        ("a2c", "Blackjack-v1", ["observation.0", "observation.1", "observation.2"]),
        ("ppo", "FrozenLake-v1", ["observation"]),
    ],
)
def test_toy_text_works_as_it_is(algo, env, inputs):
    policy = tfq.load(tfq.train(algo, env, **small(algo)).export_dir)
    assert set(policy_behind(policy).backend.signatures["serving_default"].inputs) == set(inputs)
    # Taxi charges 10 for a pick-up or drop-off that its mask forbids.
    assert min(tfq.evaluate(policy, episodes=2).returns) >= -200
