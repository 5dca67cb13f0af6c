"""The look that all figures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqv.reports.statistics import mean_curve

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "text.parse_math": False,  # a label is the user's text
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
}
_OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_CURVE_POINTS = 100

Colours = dict[str, str]


def colours_for(labels: Sequence[str]) -> Colours:
    if len(labels) <= len(_OKABE_ITO):
        return dict(zip(labels, _OKABE_ITO, strict=False))
    shades = matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, len(labels)))
    return dict(zip(labels, map(matplotlib.colors.to_hex, shades), strict=True))


def panels(
    titles: Sequence[str], x_label: str, y_label: str, legend: Colours, columns: int = 0
) -> tuple[Figure, list[Axes]]:
    """A grid of axes under one legend. Margins are fixed, as automatic layout is slow on many."""
    columns = columns or min(len(titles), 3 if len(titles) < 10 else 4)
    rows = math.ceil(len(titles) / columns)
    panel_width, panel_height = (6.0, 3.6) if len(titles) == 1 else (3.5, 2.7)
    width = columns * panel_width
    across = max(1, int(width / (0.6 + 0.075 * max(map(len, legend), default=0))))
    header = 0.24 * math.ceil(len(legend) / across)
    height = rows * panel_height + header
    figure, axes = Figure((width, height)), []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        left, bottom = column * panel_width + 0.75, (rows - 1 - row) * panel_height + 0.5
        size = (panel_width - 0.95) / width, (panel_height - 0.85) / height
        axes.append(figure.add_axes((left / width, bottom / height, *size), title=title))
        axes[-1].set(xlabel=x_label, ylabel=y_label if column == 0 else "")
        for axis in axes[-1].xaxis, axes[-1].yaxis:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if legend:
        handles = [Line2D([], [], color=colour, linewidth=2.5) for colour in legend.values()]
        figure.legend(handles, list(legend), loc="upper center", ncols=across, frameon=False)
    return figure, axes


def resize(figure: Figure, label_width: float, height: float) -> None:
    """Fit a lone panel of this height, in inches, beside labels of this width."""
    width = 4.5
    whole = label_width + width + 0.2, height + 0.85
    figure.set_size_inches(whole)
    (axes,) = figure.axes
    axes.set_position((label_width / whole[0], 0.5 / whole[1], width / whole[0], height / whole[1]))


def band(axes: Axes, x: np.ndarray, estimate: np.ndarray, colour: str) -> None:
    """A line and its interval, from rows: value, low, high."""
    axes.plot(x, estimate[0], color=colour, linewidth=1.4, marker="o" if len(x) == 1 else "")
    axes.fill_between(x, estimate[1], estimate[2], color=colour, alpha=0.18, linewidth=0)


def mean_of_curves(
    axes: Axes, curves: Iterable[tuple[np.ndarray, np.ndarray]], colour: str
) -> None:
    """The mean over seeds where all of them have data, so that no seed drops out of it."""
    if not (curves := [(x, y) for x, y in curves if len(x)]):
        return
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.linspace(min(first, last), last, _CURVE_POINTS))
    band(axes, grid, mean_curve(np.array([_resampled(x, y, grid) for x, y in curves])), colour)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if last >= 1_000 else "{x:g}")


def _resampled(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Averages the rows nearest each grid point; where there are none, interpolates."""
    half = (grid[1] - grid[0]) / 2 if len(grid) > 1 else 0
    starts, ends = np.searchsorted(x, grid - half), np.searchsorted(x, grid + half)
    sums, counts = np.concatenate([[0], np.cumsum(y)]), ends - starts
    return np.where(
        counts > 1, (sums[ends] - sums[starts]) / np.maximum(counts, 1), np.interp(grid, x, y)
    )
