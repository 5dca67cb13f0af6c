"""One agent's learning curve."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dqv.core.errors import UsageError
from dqv.reports import drawing

_LINES = {"training": "charts/episodic_return", "evaluation": "eval/mean_return"}


class _ShownFigure(Figure):
    """A notebook draws a plain one only after pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def learning_curve(rows: Sequence[dict[str, Any]], title: str) -> Figure:
    lines = {
        label: points
        for label, tag in _LINES.items()
        if (points := [(row["step"], row[tag]) for row in rows if tag in row])
    }
    if not lines:
        raise UsageError("this agent has finished no episode since it was made. Call learn first.")
    colours = drawing.colours_for(list(_LINES))
    with matplotlib.rc_context(drawing.STYLE):
        figure = _ShownFigure((6, 3.6), layout="constrained")
        axes = figure.add_subplot(title=title, xlabel="steps", ylabel="return")
        for label, points in lines.items():
            marker = "o" if label == "evaluation" or len(points) == 1 else ""
            axes.plot(*zip(*points, strict=True), color=colours[label], marker=marker, label=label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(frameon=False)
    return figure
