"""For any dtype, bounds, offset and scale, actions stay in their space, and a feature's unit changes nothing."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_loop, rollout, run_loop, small
from hypothesis import given, settings
from hypothesis import strategies as st
from quirks import Cue
from toys import Spaces, box

import tfq
from tfq.nn.preprocessing import Features
from tfq.nn.runtime.arrays import namespace
from tfq.nn.runtime.backend import tf
from tfq.runs.resolve import resolve
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.actions import ActionSpec, for_step
from tfq.spaces.observations import ObservationSpec

WHOLE = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@st.composite
def boxes(draw):
    dtype = np.dtype(draw(st.sampled_from([*WHOLE, "bool", "float16", "float32", "float64"])))
    if dtype.kind == "f":
        numbers = st.floats(width=8 * dtype.itemsize, allow_nan=False, allow_infinity=False, allow_subnormal=False)
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
        numbers = st.integers(least, most) | st.sampled_from([least, least + 1, most - 1, most])
    low, high = sorted([draw(numbers), draw(numbers)])
    if draw(st.booleans()):
        high = min(high, low + draw(st.sampled_from([0, 1, 60])))
    if dtype.kind in "if":
        low, high = draw(st.sampled_from([(low, high), (low, high), (-np.inf, high), (low, np.inf)]))
    return box(low, high, (1,), dtype)


@settings(max_examples=400)
@given(boxes())
def test_every_action_is_in_its_space(space):
    actions = ActionSpec.from_json(json.loads(json.dumps(describe_actions(space).to_json())))
    assert actions.has_space_of(describe_actions(space))
    choices = np.float32([-1e20, -1e5, -1.5, -1, -0.3, 0, 0.3, 1, 1.5, 1e5, 1e20])[:, None]
    for each in (choices, tf.constant(choices)):
        with np.errstate(over="ignore"):
            served = np.asarray(actions.to_env(each, namespace(each)))
        assert served.dtype == actions.served_dtype
        assert all(map(space.contains, for_step(actions, served))), served
        assert (served[1:] >= served[:-1]).all()


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (box(0, np.inf, dtype=np.int64), [0, 0, 2]),
        (box(0, np.inf, dtype=np.int8), [0, 0, 2]),
        (box(0, 2**63 - 2, dtype=np.int64), [0, 0, 2]),
        (box(0, 2**32 - 1, dtype=np.uint32), [0, 0, 2]),
        (box(-(2**31), 2**31 - 1, dtype=np.int32), [-2, 0, 2]),
        (box(-65504, 65504, dtype=np.float16), [-2, 0, 2]),
        (box(1000, np.inf), [1000, 1000, 1002]),
        (box(-np.inf, -(10**17), dtype=np.int64), [-(10**17) - 2, -(10**17), -(10**17)]),
        (box(10**17, 10**17 + 2, dtype=np.int64), [10**17, 10**17 + 1, 10**17 + 2]),
        (box(1.7e9, 1.7e9 + 2, dtype=np.float64), [1.7e9, 1.7e9 + 1, 1.7e9 + 2]),
        (box(0, 254, dtype=np.uint8), [0, 127, 254]),
    ],
)
def test_small_choices_reach_what_matters(space, expected):
    assert describe_actions(space).to_env(np.float32([[-2], [0], [2]]), np).ravel().tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "best"), [(box(0, np.inf, dtype=np.int64), 2), (box(1.7e9, 1.7e9 + 60, dtype=np.float64), 1.7e9 + 45)]
)
def test_awkward_actions_are_learned_and_served(space, best):
    def env():
        return Spaces(action_space=space, pay=lambda action: -abs(action[0] - best))

    run = tfq.train("ppo", env, **small("ppo", steps=1500, learning_rate=0.01, gamma=0))
    assert tfq.evaluate(run.path, env, stochastic=True).lengths == [4] * 10
    assert tfq.load(run.path).act([0.0])[0] == pytest.approx(best, abs=0 if best == 2 else 4)


def seen(values, dtype, then=None):
    features = Features(ObservationSpec.of(box(shape=(), dtype=dtype)), resolve({"algo": "ppo", "env": "any"}))
    normalizer, stored = features.normalizer(), "int64" if "int" in dtype else "float32"
    for part in np.array(values, stored).reshape(2, -1):
        normalizer.observe(rollout([*part, part[0]], [0] * len(part)))
    return features({"observation": np.array(then or values, stored)}, normalizer.statistics)["feature_0"]


READINGS = st.lists(st.integers(-50, 50), min_size=8, max_size=8)


@given(READINGS, st.integers(-30, 30), st.sampled_from([0, 1, -1000]), st.sampled_from(["float32", "float64"]))
def test_a_floats_unit_does_not_reach_the_network(readings, power, offset, dtype):
    converted = [(each + offset) * 10.0**power for each in readings]
    np.testing.assert_allclose(seen(converted, dtype), seen(readings, dtype), atol=1e-3)


@given(READINGS, st.integers(-(2**62), 2**62), st.sampled_from([1, 60, 10**9]))
def test_a_whole_numbers_unit_does_not_reach_the_network(readings, offset, scale):
    converted = [offset + scale * each for each in readings]
    np.testing.assert_allclose(seen(converted, "int64"), seen(readings, "float32"), atol=1e-5)


@pytest.mark.parametrize(("constant", "dtype"), [(20.0, "float32"), (0.1, "float64"), (0.0, "float32"), (7, "int64")])
def test_a_feature_that_never_changed_changes_no_action(constant, dtype):
    assert not seen([constant] * 14, dtype, then=[constant + 0.001, constant + 1000]).any()


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_the_same_weights_are_learned_in_any_unit(algo):
    def weights(**unit):
        run_loop(loop := make_loop(algo, lambda: Cue(**unit), steps=96), 96)
        return loop.policy.weights

    plain = weights()
    np.testing.assert_allclose(weights(gap=2.0**-40), plain, atol=1e-5)
    np.testing.assert_allclose(weights(offset=1_700_000_000 * 10**9, gap=64, dtype="int64"), plain, atol=1e-5)


@pytest.mark.slow
def test_a_clock_is_learned_and_exported(caplog):
    kwargs = {"offset": 1_700_000_000, "gap": 60, "dtype": "int64"}
    run = tfq.train("ppo", Cue, **small("ppo", steps=600, learning_rate=0.01, gamma=0, env_kwargs=kwargs, xla=True))
    assert (tfq.evaluate(run.path).mean_return, caplog.messages) == (10, [])
    with tfq.start("ppo", Cue, **small("ppo", env_kwargs=kwargs, normalize=False)):
        assert "normalize is off, and 'observation' reaches 1.7e+09" in caplog.text


def test_a_key_that_cannot_be_stored_is_refused():
    with pytest.raises(tfq.UsageError, match=r"key \(0, 1\)"):
        ObservationSpec.of(spaces.Dict({(0, 1): box()}))
