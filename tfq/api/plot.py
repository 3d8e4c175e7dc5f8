"""`tfq.plot`: the learning curves of several runs in one picture."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tfq.evaluation.curves import save_figure
from tfq.experiments.plot import (
    _FORMATS,
    Plot,
    _drawn,
)
from tfq.utils.arguments import Place, as_turn_based, path_of, require_one_of
from tfq.utils.errors import UsageError
from tfq.utils.files import writing

log = logging.getLogger(__name__)


def plot(
    *runs: Place | Sequence[Place],
    out: str | Path | None = None,
    x: str = "steps",
    smoothing: float = 0.05,
    labels: Sequence[str] = (),
    title: str | None = None,
) -> Plot:
    """Draws returns and lengths for runs, groups or Monitor files, over `steps` or `time`, and saves that as `out`."""
    sources = [path_of(each, "A run") for each in as_turn_based(runs, "run or group to plot")]
    path, labels = (
        None if out is None else path_of(out, "out"),
        [labels] if isinstance(labels, str) else list(labels or ()),
    )
    if path and path.suffix[1:].lower() not in _FORMATS:
        raise UsageError(f"--out must end in .{', .'.join(_FORMATS)}, not {path.name!r}.")
    if labels and len(labels) != len(sources):
        raise UsageError(f"Give one --label for each of the {len(sources)} runs or groups, not {len(labels)}.")
    require_one_of(x, "x", ("steps", "time"))
    if not 0 <= smoothing <= 1:
        raise UsageError(f"smoothing must be from 0 to 1, not {smoothing}.")
    figure = _drawn(sources, x, smoothing, title, labels)
    if path:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        save_figure(figure, path, path.suffix[1:].lower())
    return Plot(figure, path)
