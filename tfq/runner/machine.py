"""Fitting the process to its run: threads, and the way that memory is allocated."""

import ctypes
import logging
import platform

from threadpoolctl import threadpool_limits

from tfq.backend import use_threads
from tfq.config.settings import Settings
from tfq.cores import usable_cores

log = logging.getLogger(__name__)

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def limited_threads(settings: Settings, has_images: bool) -> threadpool_limits:
    """A small network runs fastest on one thread: waking a second costs more than it saves."""
    threads = settings.threads or (usable_cores() if has_images else 1)
    if not use_threads(threads) and settings.threads:
        log.warning(f"threads={threads} has no effect, because TensorFlow has already started in this process.")
    # Beside convolutions, NumPy has no large product, and its idle threads would spin on TensorFlow's cores.
    return threadpool_limits(1 if has_images else threads, "blas")


def keep_freed_memory() -> None:
    """glibc hands a batch of images back to the system, and faults it in again for the next: a fifth of an update."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)
