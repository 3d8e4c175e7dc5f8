import numpy as np
import pytest
from helpers import episodes_of, rollout
from traits import Echo

import tfq
from tfq.algorithms.es.memory import MEMBER, PairMemory


def test_a_pairs_gain_is_the_difference_of_its_two_returns_across_rollouts():
    memory, due = PairMemory(n_envs=2, pairs=1), []
    for reward, real in (([[1, 5], [2, 9]], [[1, 1], [1, 0]]), ([[4, 8], [9, 8]], [[1, 1], [0, 1]])):
        rows = rollout(np.zeros((3, 2)), reward, real)
        rows.extras[MEMBER] = np.array([[[0, 77], [1, 77] if not due else [2, 3]]] * 2)
        due.append(list(memory.add(rows, 0, None)))
    assert due == [[], [0]]
    assert memory._drawn == [[77, (1 + 2 + 4) - 5]]
    assert [each.tolist() for each in memory.draw()] == [[77], [1]]


def test_both_episodes_of_a_pair_meet_the_same_luck():
    run = tfq.train("es", Echo, env_kwargs={"length": 50}, steps=400, n_envs=2, perturbation_std=1e-30, eval_freq=0)
    # Opposite weights of any size give opposite actions, so the two share out every step's reward.
    returns = [float(total) for total, _ in episodes_of(run.path)]
    assert np.add(returns[0:6:2], returns[1:6:2]).tolist() == [50] * 3


def test_it_learns_from_whole_returns():
    assert tfq.train("es", Echo, steps=20_000).best_return == 5


def test_lists_are_refused():
    with pytest.raises(tfq.UsageError, match="es does not fit"):
        tfq.train("es", "shapes:Queue", steps=100)
