"""What the processes of `forked.py` start with. Nothing here may run an operation, which would start threads."""

import gc

import tfq.cli
import tfq.training.trainer  # noqa: F401

gc.freeze()
