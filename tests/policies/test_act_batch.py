"""`act_batch` against `act`, row by row."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import TESTS, small
from served import serving
from toys import Masked, box

import tfq
from tfq.policies.batches import read_rows
from tfq.policies.policy import policy_behind
from tfq.spaces.observations import ObservationSpec

STORED = TESTS / "stored/format_1"
PAIR = spaces.Tuple([spaces.Discrete(5), spaces.Discrete(5, start=1)])
NESTED = spaces.Dict({"a": PAIR, "b": box(0, 255, (2, 2), np.uint8), "c": spaces.MultiBinary(2)})


def batched(space, rows):
    return concatenate(space, rows, create_empty_array(space, len(rows)))


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("space", [box(-1, 1, (2,)), spaces.Discrete(4), spaces.MultiDiscrete([2, 9]), PAIR, NESTED])
def test_both_forms_of_a_batch_give_the_rows_that_act_reads(space, count):
    spec, rows = ObservationSpec.of(space), samples(space, count)
    for given in (rows, batched(space, rows)) if count else (rows,):
        read = read_rows(spec, given, None, 0)
        for leaf in spec.leaves:
            assert (read[leaf.name].shape, read[leaf.name].dtype) == ((count, *leaf.shape), leaf.dtype)
            assert read[leaf.name].tolist() == [spec.flatten(row)[leaf.name].tolist() for row in rows]


def test_a_list_of_tuples_holds_rows_inside_a_dict_too():
    read = read_rows(ObservationSpec.of(spaces.Dict(a=PAIR)), {"a": [(1, 2), (3, 4)]}, None, 0)
    assert [column.tolist() for column in read.values()] == [[1, 3], [2, 4]]


def test_a_mask_has_its_rows_first_unless_it_is_a_tuple_of_batches():
    spec, flat = ObservationSpec.of(box(), 1, "info", 4), np.array([[1, 0, 1, 1], [0, 1, 1, 0]])
    for mask in (flat, flat > 0, tuple(flat), [(row[:2], row[2:]) for row in flat], (flat[:, :2], flat[:, 2:])):
        assert read_rows(spec, np.zeros((2, 1)), mask, 0)["action_mask"].tolist() == flat.tolist()


@pytest.mark.parametrize(
    ("space", "given", "words"),
    [
        (box(shape=(3,)), np.zeros(3), "For one observation, use act"),
        (box(shape=(3,)), np.zeros((2, 4)), r"row 0, 'observation' has shape \(4,\)"),
        (box(shape=(2,)), [[0, 0], [0]], "in row 1"),
        (box(), None, "rows along its first axis"),
        (spaces.Discrete(3), 2, "rows along its first axis"),
        (spaces.Discrete(3), [0, 1, 3], "in row 2.*outside 0 to 2"),
        (spaces.Discrete(3), np.array([0, 1.5]), "in row 1.*whole numbers"),
        (box(0, 255, dtype=np.uint8), np.array([[1], [256]]), "in row 1"),
        (PAIR, [[1, 2], [3, 4]], "cannot be told apart"),
        (PAIR, ((1, 2), (3, 4)), "cannot be told apart"),
        (PAIR, np.ones((2, 2), int), "cannot be told apart"),
        (PAIR, ([1, 2], [3]), "has 2 rows, and 'observation.1' has 1"),
        (spaces.Dict(a=PAIR), {"a": np.ones((2, 2), int)}, "cannot be told apart"),
        (NESTED, {"a": ([1], [1])}, "'b' is missing"),
        (spaces.Discrete(3), np.broadcast_to(0, 1_000_001), "limit is 1,000,000"),
        (box(shape=(1000,)), np.broadcast_to(0.0, (300_000, 1000)), "limit is 268,435,456"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(space, given, words):
    with pytest.raises(tfq.UsageError, match=words):
        read_rows(ObservationSpec.of(space), given, None, 0)


def test_continuous_actions_come_from_one_call_of_the_model(monkeypatch):
    with tfq.load(STORED / "sac") as policy:
        levels, calls, run = np.linspace([9999.8], [10_000.2], 9), [], policy_behind(policy).backend.run
        expected = np.array([policy.act({"demand": {"level": level}}) for level in levels])
        monkeypatch.setattr(policy_behind(policy).backend, "run", lambda *given: calls.append(given) or run(*given))
        actions, empty = policy.act_batch({"demand": {"level": levels}}), policy.act_batch([])
        np.testing.assert_allclose(actions, expected, rtol=1e-5, atol=1e-5)
        assert (len(calls), actions.dtype, empty.shape) == (1, expected.dtype, (0, *expected.shape[1:]))
        assert len(np.unique(policy.act_batch([{"demand": {"level": [1e4]}}] * 9, stochastic=True))) == 9
        with pytest.raises(tfq.UsageError, match="NaN"):
            policy.act_batch({"demand": {"level": levels * np.nan}})


class MaskedSteps(Masked):
    def __init__(self):
        super().__init__("info")


@pytest.mark.slow
def test_rows_with_masks_stacks_and_state_are_episodes_of_their_own_wherever_the_model_runs():
    run = tfq.train("ppo", MaskedSteps, **small("ppo", steps=32, recurrent="lstm", frame_stack=3))
    space, random = MaskedSteps().observation_space, np.random.default_rng(0)
    steps = [samples(space, 40)[index::10] for index in range(10)]
    masks = random.permuted(np.tile([1, 1, 1, 0], (10, 4, 1)), axis=2)
    starts = (random.random((10, 4)) < 0.25) | (np.arange(10) == 0)[:, None]
    expected, inputs = np.zeros((10, 4), int), {}
    with tfq.load(run) as policy:
        for row, step in np.ndindex(4, 10):
            if starts[step, row]:
                policy.reset()
            expected[step, row] = policy.act(steps[step][row], action_mask=masks[step, row])
            inputs[step, row] = {name: rows[0] for name, rows in policy._actor.actor().history.kept.items()}
    with serving(run.export_dir) as server:
        for source in (run, server.rest, server.grpc):
            with tfq.load(source) as policy:
                for step, rows in enumerate(steps):
                    given = batched(space, rows) if step % 2 else rows
                    actions = policy.act_batch(given, action_mask=masks[step], episode_start=starts[step])
                    assert actions.tolist() == expected[step].tolist()
                    # An untrained policy's actions hardly depend on what it remembers.
                    kept = policy._actor.batch_actor().history.kept
                    assert kept.keys() == inputs[step, 0].keys() > {"recurrent_state"}
                    for name, remembered in kept.items():
                        np.testing.assert_allclose(remembered, [inputs[step, row][name] for row in range(4)], atol=1e-5)
                    policy.act(rows[0], action_mask=masks[step, 0])
                if source is not run:
                    with pytest.raises(tfq.RunError, match=r"4,?096"):
                        policy.act_batch(rows[:1] * 4097, action_mask=[[1] * 4] * 4097, episode_start=True)

    with tfq.load(run) as policy:
        for given, words in [
            ({"action_mask": masks[0]}, "needs episode_start"),
            ({"episode_start": True}, "Pass it as action_mask"),
            ({"action_mask": masks[0], "episode_start": False}, "none has begun"),
            ({"action_mask": masks[0], "episode_start": [True]}, "each of the 4 rows"),
            ({"action_mask": masks[0, :3], "episode_start": True}, "as many"),
            ({"action_mask": 0 * masks[0], "episode_start": True}, "allows no action"),
        ]:
            with pytest.raises(tfq.UsageError, match=words):
                policy.act_batch(steps[0], **given)
        policy.act_batch(steps[0], action_mask=masks[0], episode_start=True)
        with pytest.raises(tfq.UsageError, match="had 4 rows, and this has 2"):
            policy.act_batch(steps[0][:2], action_mask=masks[0, :2], episode_start=False)


def test_a_rule_takes_the_batches_of_a_vector_environment():
    observations, _ = gym.make_vec("Blackjack-v1", 5).reset(seed=0)
    policy = tfq.load(lambda hand: int(hand[0] < 15), env="Blackjack-v1")
    assert policy.act_batch(observations).tolist() == (observations[0] < 15).tolist()
    assert policy.act_batch([]).shape == (0,)
