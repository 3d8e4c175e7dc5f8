import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfq import SumTree, UsageError


@pytest.mark.parametrize("capacity", [1024, 150_000])
def test_the_root_does_not_drift(capacity):
    tree, random = SumTree(capacity), np.random.default_rng(0)
    for scale in (1e3, 1e-3):
        for _ in range(1500):
            slots = random.integers(1024, size=32)
            slots = np.concatenate([slots, slots ^ 1, slots[:4]])
            tree.update(slots, scale * random.uniform(0.5, 1.5, len(slots)))
            tree.find([0.0])
    assert tree.total == pytest.approx(tree[:].sum(), rel=1e-12)


@pytest.mark.parametrize("capacity", [5, 8, 140_000])
def test_a_mass_never_lands_on_an_empty_slot(capacity):
    tree = SumTree(capacity)
    tree.update(range(4), [0, 2, 0, 1])
    assert tree.find([0, 1.999, 2, 3, 3 + 1e-9]).tolist() == [1, 1, 3, 3, 3]


def test_capacity_one():
    tree = SumTree(1)
    tree.update([0], [2.0])
    assert tree.find([0, 2, 5]).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("slots", "priorities"), [([0, 1], [1, np.nan]), ([0], [-1]), ([0], [np.inf]), ([4], [1]), ([-1], [1])]
)
def test_bad_input_changes_nothing(slots, priorities):
    tree = SumTree(4)
    tree.update([0], [3])
    with pytest.raises(UsageError):
        tree.update(slots, priorities)
    assert tree[:].tolist() == [3, 0, 0, 0]
    assert tree.total == 3


def test_an_empty_tree_refuses_to_draw():
    with pytest.raises(UsageError, match="every priority is 0"):
        SumTree(3).find([0])


@given(
    st.sampled_from([3, 4097, 140_000]),
    st.lists(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5)), min_size=1, max_size=8), max_size=12),
)
def test_agrees_with_a_plain_array(capacity, batches):
    tree, plain = SumTree(capacity), np.zeros(capacity)
    for batch in batches:
        slots, priorities = [slot * 997 % capacity for slot, _ in batch], [priority for _, priority in batch]
        tree.update(slots, priorities)
        for slot, priority in zip(slots, priorities, strict=True):
            plain[slot] = priority
        assert tree.total == plain.sum()
        assert tree.smallest == plain[plain > 0].min(initial=np.inf)
        if plain.any():
            masses = np.arange(0, plain.sum(), 0.5)
            assert tree.find(masses).tolist() == plain.cumsum().searchsorted(masses, "right").tolist()
