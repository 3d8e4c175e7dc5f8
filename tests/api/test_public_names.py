"""What the public functions say of themselves, and how they check their arguments."""

import dataclasses
import inspect
import subprocess
import sys

import numpy as np
import pytest

import tfq
from tfq.utils.arguments import Count, Share, checked

FUNCTIONS = [name for name in tfq.__all__ if name.islower() and not name.startswith("_")]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_explains_each_of_its_arguments(name):
    function = getattr(tfq, name)
    assert [each for each in inspect.signature(function).parameters if f"{each}: " not in function.__doc__] == []


@pytest.mark.parametrize("name", ["TrainedRun", "Evaluation", "Estimate"])
def test_a_result_explains_each_of_its_fields(name):
    kind = getattr(tfq, name)
    assert [each.name for each in dataclasses.fields(kind) if f"{each.name}: " not in kind.__doc__] == []


@checked
def draw(*, count: Count | None = None, share: Share = 0.5):
    return count, share


def test_numpy_numbers_pass_as_pythons():
    count, share = draw(count=np.int64(3), share=np.float32(0.25))
    assert (count, type(count), share, draw(count=None, share=1)) == (3, int, 0.25, (None, 1))


@pytest.mark.parametrize("count", [0, True, 2.0, "3"])
def test_a_bad_count_is_refused_by_name(count):
    with pytest.raises(tfq.UsageError, match=f"count must be a whole number from 1 up, not {count!r}"):
        draw(count=count)


@pytest.mark.parametrize("share", [float("nan"), True, None, 1.5])
def test_a_bad_share_is_refused_by_name(share):
    with pytest.raises(tfq.UsageError, match="share must be from 0 to 1"):
        draw(share=share)


def test_the_command_line_imports_nothing_heavy():
    code = "import sys, tfq.cli.main; print(sorted({'numpy', 'pydantic', 'tensorflow'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
