"""A step that does not return five values."""

import pytest
from toys import Counter

import tfq


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda step: (*step[:2], 0.5, *step[2:]), 'six values. A cost goes into info, as info["cost"]'),
        (lambda step: (*step[:3], step[4]), "old gym API had four values"),
        (lambda step: step[:2], "It returned 2 values"),
        (lambda step: None, "It returned None"),
    ],
)
def test_the_message_fits_what_was_returned(result, words):
    class Other(Counter):
        def step(self, action):
            return result(super().step(action))

    assert words in " ".join(tfq.check(Other).problems)
