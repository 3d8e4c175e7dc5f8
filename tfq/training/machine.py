"""Fitting the process to its run: the device, threads, and the way that memory is allocated."""

import ctypes
import itertools
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from tfq.config.settings import Settings
from tfq.core.processors import machine_cores, usable_cores
from tfq.nn.backend import use_device, use_threads

log = logging.getLogger(__name__)

# Multiplications in one matrix product. Below this, waking a second thread costs more than it saves.
_PRODUCT_FOR_TWO_THREADS = 256**3
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def fitted_machine(settings: Settings, has_images: bool, before: int | None) -> Iterator[int]:
    """Yields the number of threads in force. `before` is that of the run's last sitting."""
    use_device(settings.device)
    wanted = _chosen_threads(settings, has_images, before)
    threads = use_threads(wanted)
    if threads != wanted and (settings.threads or before):
        lost = f"threads={wanted} has no effect" if settings.threads else f"The run cannot keep its threads={wanted}"
        log.warning(f"{lost}, because TensorFlow has already started in this process, with {threads}.")
    # Acting has no large product, and NumPy's idle threads would spin on TensorFlow's cores.
    with threadpool_limits(1, "blas"):
        yield threads


def _chosen_threads(settings: Settings, has_images: bool, before: int | None) -> int:
    """Another number could round sums differently, so a run keeps what it had `before`, if this machine has as many."""
    if before:
        return settings.threads or min(before, machine_cores())
    return settings.threads or min(usable_cores(), _useful_threads(settings, has_images))


def _useful_threads(settings: Settings, has_images: bool) -> int:
    if has_images:
        return usable_cores()
    widths = [settings.widths(tower) for tower in settings.towers or ("",)]
    weights = max((rows * columns for each in widths for rows, columns in itertools.pairwise(each)), default=0)
    return 2 if weights * (getattr(settings, "batch_size", None) or 1) >= _PRODUCT_FOR_TWO_THREADS else 1


def keep_freed_memory() -> None:
    """glibc hands a batch of images back to the system, and faults it in again for the next: a fifth of an update."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)
