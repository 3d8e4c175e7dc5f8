"""Fitting a run to the machine: its device, its threads, and whether it has the memory."""

import ctypes
import itertools
import logging
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from tfq.algorithms.base import Algorithm
from tfq.config.settings import Settings
from tfq.nn import attention
from tfq.nn.preprocessing import Features
from tfq.nn.runtime.backend import has_gpu, tf, use_device, use_threads
from tfq.nn.runtime.cores import noting_threads
from tfq.nn.runtime.internals import op_determinism_on
from tfq.nn.runtime.precision import NARROWEST
from tfq.replay.memory import Need, RowSizes
from tfq.runs.record import RunRecord
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.machine import available_bytes, has_bfloat16, machine_cores, require_room, usable_cores
from tfq.utils.references import is_users_code

log = logging.getLogger(__name__)


# Multiplications in one matrix product. Below this, waking a second thread costs more than it saves.
_PRODUCT_FOR_TWO_THREADS = 256**3
_PRODUCT_FOR_BFLOAT16 = 64 * 256**2
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# Online and target, two moments, a gradient, Keras's own, the copy for acting, the best and the one being saved.
_COPIES_OF_A_WEIGHT = 9


class Machine(NamedTuple):
    threads: int
    device: str  # `cpu`, or `gpu` and its model
    precision: str


@contextmanager
def fitted_machine(settings: Settings, has_images: bool, record: RunRecord) -> Iterator[Machine]:
    """Yields what is in force. `record` says what was before a resume."""
    device, before = _fitted_device(settings.device, record.get("device")), record.get("threads")
    precision = record.get("precision") or _chosen_precision(settings, has_images)
    wanted = _chosen_threads(settings, has_images, before)
    threads = use_threads(wanted)
    with noting_threads():
        # The first operation starts them.
        tf.constant(0)
    if threads != wanted and (settings.threads or before):
        lost = f"threads={wanted} has no effect" if settings.threads else f"The run cannot keep its threads={wanted}"
        log.warning(f"{lost}, because TensorFlow has already started in this process, with {threads}.")
    # Acting has no large product, and NumPy's idle threads would spin on TensorFlow's cores.
    with threadpool_limits(1, "blas"), op_determinism_on() if has_gpu() else nullcontext():
        yield Machine(threads, device, precision)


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
    return 2 if _largest_product(settings) >= _PRODUCT_FOR_TWO_THREADS else 1


def _largest_product(settings: Settings, narrowest: int = 1) -> int:
    """Counts the multiplications of one hidden layer on one batch."""
    kernels = [each for tower in settings.towers or ("",) for each in itertools.pairwise(settings.widths(tower))]
    weights = max((math.prod(kernel) for kernel in kernels if min(kernel) >= narrowest), default=0)
    return weights * (getattr(settings, "batch_size", None) or 1)


def _chosen_precision(settings: Settings, has_images: bool) -> str:
    if settings.precision != "auto":
        return settings.precision
    # Large convolutions would gain speed too, but nothing shows that their scores hold.
    is_large = not has_images and _largest_product(settings, NARROWEST) >= _PRODUCT_FOR_BFLOAT16
    return "bfloat16" if is_large and has_bfloat16() and not has_gpu() else "float32"


def keep_freed_memory() -> None:
    """glibc hands a block's scratch memory back to the system, and faults it in again: up to a third of an update."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)


def require_memory(algorithm: Algorithm, settings: Settings, spec: EnvSpec, features: Features) -> None:
    """The figures are rough and on the low side: they leave out what encoders add."""
    leaves = spec.observations.leaves
    frame = sum(math.prod(leaf.frame_shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    observation = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    weights, columns = _network_size(settings, spec, features)
    needs = [
        Need(f"net_arch={settings.net_arch}, with {weights:,} weights,", 4.0 * weights * _COPIES_OF_A_WEIGHT),
        *algorithm.needs(settings, RowSizes(observation, frame, 8 * spec.actions.width + 7, columns)),
    ]
    spare = available_bytes() - sum(need.size for need in needs)
    remedies = {need.what: need.remedy(max(0.0, spare + need.size)) for need in needs}
    require_room({need.what: need.size for need in needs}, remedies)


def _network_size(settings: Settings, spec: EnvSpec, features: Features) -> tuple[int, int]:
    """Counts the weights of the dense layers, and the numbers that one row passes through."""
    actions, parts = spec.actions, features.by_input.values()
    outputs = actions.width * max(actions.sizes, default=1)
    atoms = {"categorical": "n_atoms", "quantile": "n_quantiles"}.get(getattr(settings, "distributional", ""))
    outputs *= getattr(settings, atoms) if atoms else 1
    inputs = sum(math.prod(part.shape) for part in parts)
    inputs += sum(each.items.length * (each.width + 2 * attention.WIDTH) for each in features.by_list.values())
    is_own = is_users_code(settings.encoder)
    dense_inputs = 0 if is_own else sum(math.prod(part.shape) for part in parts if not part.is_image)
    weights, columns = 0, inputs + outputs
    if getattr(settings, "recurrent", "none") != "none":
        units = getattr(settings, "recurrent_size", 0)
        weights, columns, dense_inputs = 3 * units * (units + dense_inputs), columns + 4 * units, units
    for index, tower in enumerate(settings.towers or ("",)):
        widths = settings.widths(tower)
        weights += sum(map(math.prod, itertools.pairwise([dense_inputs, *widths, 1 if index else outputs])))
        columns += sum(widths) * (spec.observations.chosen.length if spec.observations.chosen and not index else 1)
    return weights, columns
