import numpy as np
import pytest
from gymnasium import spaces
from toys import box

from tfq.evaluation.report.names import GivenNames, Names
from tfq.evaluation.report.surrogate.closest import closest_surrogate
from tfq.evaluation.report.unknowable import Unknowable
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.observation_columns import columns_of, segments_of
from tfq.spaces.spec import EnvSpec
from tfq.utils.numbers import roundest_between

X = np.random.default_rng(0).uniform(-1, 1, (2000, 3)).astype(np.float32)
A, B, C = X.T


def imitate(action_space, actions, inputs=X, mask=None):
    spec = EnvSpec.of(box(-9, 9, (3,)), describe_actions(action_space), mask_source=None if mask is None else "info")
    names = Names.of(spec, GivenNames.of("a,b,c", ""))
    rows = {"observation": inputs} | ({} if mask is None else {"action_mask": mask})
    choices = spec.actions.to_choice(np.asarray(actions))
    return closest_surrogate(spec, names, names.columns(spec.observations), rows, choices)


def test_a_tree_is_found_with_its_round_thresholds():
    found = imitate(spaces.Discrete(3, start=5), np.where(A < 0.5, np.where(C < -0.2, 7, 5), 6))
    assert [line.split("   (")[0] for line in found.lines] == [
        "if a < 0.5:",
        "    if c < -0.2:",
        "        action = 7",
        "    else:",
        "        action = 5",
        "else:",
        "    action = 6",
    ]
    assert (found.kind, found.agreement, found.decisions) == ("tree", 1, 600)


def test_a_clipped_law_is_found_in_the_units_of_the_environment():
    found = imitate(box(280, 320), np.clip(300 + 50 * A - 8 * C, 280, 320))
    assert found.lines == ["action = 300 + 50 * a - 8 * c, kept within 280 to 320"]
    assert (found.kind, found.agreement) == ("linear law", 1)


def test_two_options_are_told_apart_by_a_line_and_the_page_shows_the_rule_that_plays():
    found = imitate(spaces.Discrete(2), (A + 2 * B > 0.3).astype(int))
    assert (found.kind, found.agreement > 0.98) == ("linear law", True)
    written = eval(found.lines[0].removeprefix("if ").removesuffix(":"), {"a": A, "b": B, "c": C})
    assert (found.policy.backend.choices({"observation": X})[:, 0] == written).all()


def test_agreement_is_measured_on_other_decisions_than_the_fit():
    assert 0.44 < imitate(spaces.Discrete(2), np.random.default_rng(1).integers(2, size=2000)).agreement < 0.56


def test_a_tree_splits_off_missing_values():
    found = imitate(spaces.Discrete(2), (B > 0).astype(int), np.column_stack([np.where(B > 0, np.nan, A), A, C]))
    assert (found.lines[0], found.agreement) == ("if a is known:", 1)


def test_a_surrogate_keeps_to_the_mask():
    mask = np.column_stack([B > -0.9, np.ones((2000, 2))]).astype(np.int8)
    found = imitate(spaces.Discrete(3), 1 - mask[:, 0], mask=mask)
    nothing_first = {"observation": X, "action_mask": np.tile([0, 0, 1], (2000, 1))}
    assert (found.policy.backend.choices(nothing_first) == 2).all()


def test_too_few_decisions_give_no_rule():
    with pytest.raises(Unknowable, match="30 decisions"):
        imitate(spaces.Discrete(2), np.zeros(29, int), X[:29])


@pytest.mark.parametrize(
    ("low", "high", "roundest"),
    [(987.2, 1003.1, 1000), (-0.3, 7, 0), (2, 3, 3), (-3, -2, -2), (np.float32(0.6), np.float32(0.7), 0.7), (0, 1, 1)],
)
def test_the_roundest_number_lies_above_one_end_and_not_above_the_other(low, high, roundest):
    assert roundest_between(float(low), float(high)) == roundest


def test_segments_cut_off_a_value_that_most_rows_share():
    (column,) = columns_of(EnvSpec.of(box(0, 99), describe_actions(spaces.Discrete(2))).observations)
    segments = segments_of(column, np.array([*[0] * 90, *range(10, 19), np.nan]), 4)
    assert segments.labels == ["under 10", "10 or more", "missing"]
    assert np.bincount(segments.of_row).tolist() == [90, 9, 1]
