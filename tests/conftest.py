import os
import signal

import pytest
from hypothesis import settings
from local_ray import ON_LOOPBACK

from tfq.nn.backend import use_threads

# Before any test imports Ray.
os.environ |= ON_LOOPBACK
# As in a run of its own, so that a run in this process and one in a child give the same bits.
use_threads(1)
# A shell starts a background job with SIGINT ignored, and children inherit that. A handled signal is reset for them.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
