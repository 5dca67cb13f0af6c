"""The corridor experiment's figure and tables."""

import itertools
import math

import numpy as np
from matplotlib.ticker import EngFormatter

from dqv.reports import drawing
from dqv.reports.blocks import Plot, Section, Table
from dqv.reports.results import Results, Run

_ERROR = "eval/squared_error"
_TARGET = 10


def policy_errors(results: Results, _: drawing.Colours) -> Section:
    groups = [runs for group in results.groups("squared_error").values() for runs in group.values()]
    if not groups:
        return Section("Policy evaluation", [])
    envs, points, agents = (
        list(dict.fromkeys(getattr(runs[0], name) for runs in groups))
        for name in ("env", "point", "agent")
    )
    colours = drawing.colours_for(agents)
    places = list(itertools.product(points, envs))
    titles = [f"{env}\n{point}".strip() for point, env in places]
    figure, axes = drawing.panels(titles, "minibatches", "squared error", colours, len(envs))
    rows = []
    for runs in groups:
        first, panel = runs[0], axes[places.index((runs[0].point, runs[0].env))]
        steps, errors = first.curve(_ERROR)[0], np.array([run.curve(_ERROR)[1] for run in runs])
        drawing.band(
            panel, steps, np.percentile(errors, [50, 25, 75], axis=0), colours[first.agent]
        )
        times = np.percentile([_time_to_target(run) for run in runs], [50, 25, 75], method="higher")
        times = [x if math.isfinite(x) else None for x in times.tolist()]
        rows.append(
            [
                first.env,
                first.agent,
                first.point,
                len(runs),
                *times,
                float(np.median(errors[:, -1])),
            ]
        )
    # One scale for all, which a rate that diverges must not stretch.
    lowest = min(np.median([run.curve(_ERROR)[1] for run in runs], axis=0).min() for runs in groups)
    highest = max(runs[0].curve(_ERROR)[1][0] for runs in groups)
    for panel in axes:
        panel.set(yscale="log", ylim=(max(lowest, 1e-6) / 2, 3 * highest))
        panel.title.set_fontsize(8)
        panel.minorticks_off()
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.yaxis.set_major_formatter("{x:g}")
    columns = ["environment", "network", "settings", "seeds", f"minibatches to error {_TARGET}"]
    columns += ["lower quartile", "upper quartile", "final error"]
    caption = "Σ(Q − Qπ)² over all states and actions: the median over seeds, and the middle half."
    note = "Medians over seeds. Blank: not reached."
    return Section(
        "Policy evaluation",
        [Plot("squared-error", caption, figure), Table("squared-error", note, columns, rows)],
    )


def _time_to_target(run: Run) -> float:
    steps, errors = run.curve(_ERROR)
    return min(steps[errors <= _TARGET], default=math.inf)
