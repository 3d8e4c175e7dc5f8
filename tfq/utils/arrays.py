"""NumPy's side of the array functions that `nn.runtime.arrays` also has for TensorFlow.

Reductions, `argmax`, `concat` and `stack` work on the last axis.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

Array = Any
"""A NumPy array or a tensor."""

NUMPY = SimpleNamespace(
    abs=np.abs,
    argmax=lambda x: x.argmax(-1),
    astype=lambda x, dtype: x.astype(dtype, copy=False),
    concat=lambda parts: np.concatenate(parts, -1),
    cos=np.cos,
    exp=np.exp,
    expand=lambda x, axis: x[..., None] if axis == -1 else x[:, None],
    floor=np.floor,
    length=lambda x, axis: x.shape[axis],
    log=np.log,
    logaddexp=np.logaddexp,
    max=lambda x: x.max(-1),
    maximum=np.maximum,
    minimum=np.minimum,
    places=lambda x, axis: np.arange(x.shape[axis]),
    reshape=lambda x, shape: x.reshape(shape),
    round=np.round,
    sign=np.sign,
    sin=np.sin,
    softplus=lambda x: np.logaddexp(0, x),
    sqrt=np.sqrt,
    stack=lambda parts: np.stack(parts, -1),
    sum=lambda x: x.sum(-1),
    take=lambda x, columns: x.take(columns, 1),
    tanh=np.tanh,
    transpose=np.transpose,
    where=np.where,
    zeros_like=np.zeros_like,
)
