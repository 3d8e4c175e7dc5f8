"""Running a network on NumPy inputs, by the fastest way that its layers allow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.maths.compiling import Xla, traced
from tfq.networks.lowering import lower
from tfq.networks.network import Arrays, Network


class Acting:
    """`weights` is a NumPy copy of the network's, and `to_inputs` makes its inputs from the raw arguments of a call."""

    def __init__(self, network: Network, weights: np.ndarray, to_inputs: Callable[..., Arrays], xla: Xla) -> None:
        self._network, self._weights, self._to_inputs = network, weights, to_inputs
        outputs = sorted(set(network.model.output) - {"value"})
        self._plain = lower(network, network.split(weights), outputs)
        self._noisy_values = network.split(weights.copy()) if network.noise.size else []
        self._noisy = lower(network, self._noisy_values, outputs) if network.noise.size else None
        self._compiled = traced(lambda raw, draws: network(to_inputs(*raw), draws), xla)

    def __call__(self, raw: tuple[Any, ...], draws: np.ndarray | None) -> Arrays:
        if draws is None and self._plain:
            return self._plain(self._to_inputs(*raw))
        if self._noisy:
            for view, value in zip(self._noisy_values, self._network.split(self._weights, draws), strict=True):
                view[:] = value
            return self._noisy(self._to_inputs(*raw))
        return {name: output.numpy() for name, output in self._compiled(raw, draws).items()}
