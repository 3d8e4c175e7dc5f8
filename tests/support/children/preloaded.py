"""What the processes of `forked.py` start with. Nothing here may run an operation, which would start threads."""

import contextlib
import gc

import pyarrow

import tfq.cli
import tfq.training.trainer  # noqa: F401

gc.freeze()

# Arrow looks for pandas once, and stumbles over the None that stands in its place here.
with contextlib.suppress(AttributeError):
    pyarrow.scalar(0)
