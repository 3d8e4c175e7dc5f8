"""Noisy networks (Fortunato et al. 2018), with factorised Gaussian noise.

The noise is added to the weights before they reach the model, so the model itself, and its export, hold none.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfq.nn.layers import Dense
from tfq.nn.runtime.arrays import Array, namespace


class WeightNoise:
    def __init__(self, layers: Sequence[Any], parts: Sequence[Any], std: float) -> None:
        dense = [layer for layer in layers if isinstance(layer, Dense)]
        place = {id(part): index for index, part in enumerate(parts)}
        self.places = [(place[id(layer.kernel)], place[id(layer.bias)]) for layer in dense]
        self.size = sum(sum(layer.kernel.shape) for layer in dense)
        self.initial_scales = [
            np.full(part.shape, std * layer.kernel.shape[0] ** -0.5, np.float32)
            for layer in dense
            for part in (layer.kernel, layer.bias)
        ]

    def added(self, means: Sequence[Array], scales: Sequence[Array], draws: Array) -> list[Array]:
        """Equations 10 and 11: a weight's noise is the product of one factor for its input and one for its output."""
        xp, noisy = namespace(draws), list(means)
        factors = xp.sign(draws) * xp.sqrt(abs(draws))
        for (kernel, bias), kernel_scale, bias_scale in zip(self.places, scales[::2], scales[1::2], strict=True):
            rows, columns = kernel_scale.shape
            of_input, of_output, factors = factors[:rows], factors[rows : rows + columns], factors[rows + columns :]
            noisy[kernel] = means[kernel] + kernel_scale * of_input[:, None] * of_output
            noisy[bias] = means[bias] + bias_scale * of_output
        return noisy
