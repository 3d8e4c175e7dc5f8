"""`tfq.plot`: the learning curves of several runs in one picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from tfq.evaluation.curves import save_figure
from tfq.experiments.plot import Plot, draw_runs
from tfq.utils.arguments import Expected, Place, Share, checked, flattened, path_of
from tfq.utils.errors import UsageError
from tfq.utils.files import writing

_FORMATS = ("png", "svg", "pdf")

Axis = Annotated[Literal["steps", "time"], Expected("steps or time")]


@checked
def plot(
    *runs: Place | Sequence[Place],
    out: str | Path | None = None,
    x: Axis = "steps",
    smoothing: Share = 0.05,
    labels: Sequence[str] = (),
    title: str | None = None,
) -> Plot:
    """Draws learning curves: the return while training and in evaluations, with a band across a group's seeds.

    Args:
        *runs: Runs, groups, or Stable-Baselines3's Monitor files or folders of them. Each gets a curve.
        out: A `.png`, `.svg` or `.pdf` file to save the picture as.
        x: What lies on the horizontal axis: `"steps"` or `"time"`.
        smoothing: The share of a run that each point averages, from 0 to 1.
        labels: A name for each of `runs`, for the legend. By default, it is the path.
        title: The picture's title. By default, it is the environment.

    Returns:
        The figure, and where it was saved.
    """
    sources = [path_of(each, "A run") for each in flattened(runs, "run or group to plot")]
    path = None if out is None else path_of(out, "out")
    labels = [labels] if isinstance(labels, str) else list(labels or ())
    if path and path.suffix[1:].lower() not in _FORMATS:
        raise UsageError(f"--out must end in .{', .'.join(_FORMATS)}, not {path.name!r}.")
    if labels and len(labels) != len(sources):
        raise UsageError(f"Give one --label for each of the {len(sources)} runs or groups, not {len(labels)}.")
    figure = draw_runs(sources, x, smoothing, title, labels)
    if path:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        save_figure(figure, path, path.suffix[1:].lower())
    return Plot(figure, path)
