"""`tfq.start`: one run as an iterator of reports."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.envs.factory import EnvSource
from tfq.envs.transforms import Transform
from tfq.training.launch import (
    begin,
    request_for,
)

if TYPE_CHECKING:
    from tfq.training.trainer import Training


log = logging.getLogger(__name__)


def start(
    algo: str | type | None = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    **settings: Any,
) -> "Training":
    """Takes the settings of `train`, and returns one run as an iterator of reports. Use it in `with`."""
    return begin(request_for(algo, env, config, settings).settings, out, transforms=transforms, ray=ray)
