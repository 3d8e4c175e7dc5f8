"""Fitting the process to its run: the device, threads, and the way that memory is allocated."""

import ctypes
import itertools
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.core.processors import machine_cores, usable_cores
from tfq.nn.backend import has_gpu, tf, use_device, use_threads
from tfq.nn.internals import op_determinism_on

log = logging.getLogger(__name__)

# Multiplications in one matrix product. Below this, waking a second thread costs more than it saves.
_PRODUCT_FOR_TWO_THREADS = 256**3
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Machine(NamedTuple):
    threads: int
    device: str  # `cpu`, or `gpu` and its model


@contextmanager
def fitted_machine(
    settings: Settings, has_images: bool, before: int | None, device_before: str | None
) -> Iterator[Machine]:
    """Yields what is in force. `before` and `device_before` are the threads and device of the run's last sitting."""
    device = _fitted_device(settings.device, device_before)
    wanted = _chosen_threads(settings, has_images, before)
    threads = use_threads(wanted)
    if threads != wanted and (settings.threads or before):
        lost = f"threads={wanted} has no effect" if settings.threads else f"The run cannot keep its threads={wanted}"
        log.warning(f"{lost}, because TensorFlow has already started in this process, with {threads}.")
    # Acting has no large product, and NumPy's idle threads would spin on TensorFlow's cores.
    with threadpool_limits(1, "blas"), op_determinism_on() if has_gpu() else nullcontext():
        yield Machine(threads, device)


def _fitted_device(wanted: str, before: str | None) -> str:
    """Another device rounds differently, so with `auto` a run that was on the CPU stays there."""
    if wanted == "auto" and before == "cpu":
        # It is too late if TensorFlow has started on a GPU.
        with suppress(UsageError):
            use_device("cpu")
    else:
        use_device(wanted)
    device = f"gpu {gpu_model()}" if has_gpu() else "cpu"
    if before and device != before:
        log.warning(f"The run moves from {before} to {device}, so it will differ from an uninterrupted one.")
    return device


def gpu_model() -> str:
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return details.get("device_name", "unnamed")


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
