"""The report's pictures."""

import base64
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfq.evaluation.curves import plain_label, save_figure, tidy
from tfq.evaluation.report.names import Names
from tfq.evaluation.report.trace import PARTS, EpisodeTrace
from tfq.evaluation.results import Evaluation
from tfq.spaces.action_columns import components_of
from tfq.spaces.box import BoxFactor
from tfq.spaces.discrete import DiscreteFactor

OURS, THEIRS, GREY = "#0072b2", "#d55e00", "#555555"
_WIDTH, _LETTERS_ACROSS = 9.0, 90
_MOST_BARS, _MOST_DRAWN_COMPONENTS, _MOST_NAMED_TICKS = 24, 3, 4


def _figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), dpi=150, layout="constrained")


def _address(figure: Figure) -> str:
    """Returns a picture inside the page, which shows the same in every browser and mail program."""
    for axes in figure.axes:
        tidy(axes)
        axes.set_axisbelow(True)
    with tempfile.TemporaryDirectory() as folder:
        save_figure(figure, path := Path(folder, "the report"), "png")
        return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"


def _in_percent(axis: Axis) -> None:
    """Formats ticks unrounded, or one at 2.5% would say 2%."""
    axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def _edges(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    if (values == values.round()).all() and high - low <= 30:
        return np.arange(low - 1.5, high + 2)
    return np.linspace(low - (high == low), high + (high == low), 1 + int(np.clip(2 * len(values) ** 0.5, 9, 35)))


def returns_chart(result: Evaluation) -> str:
    figure, rival = _figure(3), result.against
    panels = figure.subplots(1, 2 if rival else 1, squeeze=False)[0]
    edges = _edges(np.array(result.returns + (rival.returns if rival else [])))
    for each, colour, label in ((result, OURS, "This policy"), (rival, THEIRS, "The rival")):
        if each:
            panels[0].hist(each.returns, edges, color=colour, alpha=0.6, label=label)
            panels[0].axvline(each.mean_return, color=colour, linestyle="--")
    panels[0].set(xlabel="Return of an episode. A dashed line is the mean", ylabel="Episodes")
    if rival:
        figure.legend(loc="outside upper left", ncols=2, frameon=False)
        gains = np.subtract(result.returns, rival.returns)
        panels[1].hist(gains, _edges(np.append(gains, 0)), color=GREY, alpha=0.6)
        panels[1].axvline(0, color="black")
        panels[1].axvline(gains.mean(), color=GREY, linestyle="--")
        panels[1].set(xlabel="Gain over the rival, in the same episode")
    for axes in panels:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return _address(figure)


def actions_chart(names: Names, counts: Sequence[list[np.ndarray]], rival: str = "The rival") -> str:
    """`counts` are the policy's, and then the rival's."""
    components = len(counts[0])
    rows, columns = (components + 1) // 2, min(components, 2)
    figure = _figure(0.4 + 2.2 * rows)
    for column, (_, factor, component) in enumerate(components_of(names.actions)[:components]):
        axes, shares = figure.add_subplot(rows, columns, column + 1), np.array([each[column] for each in counts])
        shares, name = shares / shares.sum(1, keepdims=True), plain_label(names.components[column])
        if isinstance(factor, DiscreteFactor):
            shown = np.sort(np.argsort(-shares.sum(0), kind="stable")[:_MOST_BARS])
            places, step = np.arange(len(shown), dtype=float), 1.0
            labels = [plain_label(names.option(column, each)) for each in shown]
            is_crowded = len(labels) * max(map(len, labels)) * columns > _LETTERS_ACROSS
            axes.set_xticks(places, labels, rotation=40 * is_crowded, ha="right" if is_crowded else "center")
            name += f", the {_MOST_BARS} commonest" * (shares.shape[1] > _MOST_BARS)
        elif isinstance(factor, BoxFactor):
            centre, half_range, _, _, anchor = (float(each[component]) for each in factor.scaling)
            shown, step = np.arange(PARTS), 2 * (half_range or 1) / PARTS
            places = anchor + centre - half_range + (shown + 0.5) * step
            name += ". The outer bars take in all beyond them" * (not factor.is_bounded)
        width = 0.8 * step / len(shares)
        for index, (own, colour, label) in enumerate(zip(shares, (OURS, THEIRS), ("This policy", rival), strict=False)):
            axes.bar(places + (index - (len(shares) - 1) / 2) * width, own[shown], width, color=colour, label=label)
        axes.set(xlabel=name, ylabel="Share of decisions")
        _in_percent(axes.yaxis)
    if len(counts) > 1:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    return _address(figure)


def influence_chart(names: Sequence[str], shares: Sequence[float], label: str) -> str:
    figure = _figure(0.8 + 0.3 * len(names))
    axes = figure.subplots()
    bars = axes.barh(range(len(names)), shares, 0.7, color=OURS, tick_label=list(map(plain_label, names)))
    axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=4)
    axes.set(xlabel=label, xlim=(0, max(*shares, 0.05) * 1.1))
    _in_percent(axes.xaxis)
    axes.invert_yaxis()
    return _address(figure)


def episode_chart(story: EpisodeTrace, rivals: EpisodeTrace | None, inputs: Sequence[str], names: Names) -> str:
    """`rivals` is the same episode as the rival has played it."""
    components = range(min(names.actions.width, _MOST_DRAWN_COMPONENTS))
    titles = [*inputs, *names.components[: len(components)], "reward", *["value"] * bool(story.values)]
    figure = _figure(0.5 + 0.72 * len(titles) + 0.3 * bool(rivals))
    panels: list[Axes] = list(figure.subplots(len(titles), sharex=True))
    picks = panels[len(inputs) : len(inputs) + len(components)][: len(names.actions.sizes)]
    # The rival's dots are larger and lie below, so that both show where the two agree.
    for each, colour, label, size, layer in ((story, OURS, "This policy", 4, 3), (rivals, THEIRS, "The rival", 7, 2)):
        if each:
            amounts = names.actions.to_env(np.array(each.choices), np).reshape(len(each.choices), -1).T
            lines = [*(each.seen.get(name, []) for name in inputs), *amounts[components], each.rewards, each.values]
            for axes, values in zip(panels, lines, strict=False):
                axes.plot(
                    np.arange(1, len(values) + 1),
                    values,
                    linestyle="" if axes in picks else "-",
                    marker="." if axes in picks or len(values) <= 60 else "",
                    markersize=size if axes in picks else 4,
                    linewidth=1.2,
                    color=colour,
                    label=label,
                    zorder=layer,
                )
    for axes, title in zip(panels, titles, strict=True):
        is_whole = not any((np.asarray(line.get_ydata()) % 1).any() for line in axes.lines)
        axes.set_ylabel(plain_label(title), rotation=0, ha="right", va="center")
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=is_whole, min_n_ticks=1))
        axes.tick_params(labelsize=8)
        axes.margins(y=0.15)
    for component, axes in enumerate(picks):
        if names.actions.discrete and 0 < (count := len(names.options[component])) <= _MOST_NAMED_TICKS:
            labels = [plain_label(names.option(component, index)) for index in range(count)]
            axes.set_yticks(names.actions.discrete.starts[component] + np.arange(count), labels)
    if rivals:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    panels[-1].set_xlabel("Step")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.align_ylabels()
    return _address(figure)
