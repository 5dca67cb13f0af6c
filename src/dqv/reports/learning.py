"""How fast the agents learned."""

import math

import numpy as np

from dqv.reports import drawing
from dqv.reports.blocks import Plot, Section, Table
from dqv.reports.results import Results, Run

_RETURN = "charts/episodic_return"
_AXES = {"step": "steps", "episodes": "episodes", "training_seconds": "seconds"}
_EPISODES_AT_TARGET = 10
_SOLVED = {"cartpole-v1": 475, "acrobot-v1": -100, "mountaincar-v0": -110, "lunarlander-v3": 200}


def learning(results: Results, colours: drawing.Colours) -> Section:
    groups = {
        env: {label: _comparable(runs) for label, runs in group.items()}
        for env, group in results.groups().items()
        if any(_RETURN in run.metrics for runs in group.values() for run in runs)
    }
    if not groups:
        return Section("Learning", [])
    blocks: list[Plot | Table] = []
    shown = {label: colours[label] for group in groups.values() for label in group}
    for key, unit in _AXES.items():
        figure, axes = drawing.panels(list(groups), unit, "training return", shown)
        for panel, group in zip(axes, groups.values(), strict=True):
            for label, runs in group.items():
                drawing.mean_of_curves(
                    panel, (run.curve(_RETURN, key) for run in runs), colours[label]
                )
        caption = (
            f"Return while training, against {unit}: the mean over seeds and its 95% interval."
        )
        if unit == "seconds":
            caption += " Time counts from the first metrics, after start-up."
        blocks.append(Plot(f"return-by-{unit}", caption, figure))
    return Section("Learning", [*blocks, _time_to_target(results, list(groups))])


def _comparable(runs: list[Run]) -> list[Run]:
    """A mean curve ends with its shortest seed, so one that is under way must not cut it short."""
    return [run for run in runs if run.result] or [run for run in runs if not run.failure]


def first_reached(run: Run, target: float) -> list[float]:
    """Steps, episodes and seconds until the last ten or more episodes averaged `target`."""
    episodes, returns = run.curve(_RETURN, "episodes")
    counts = np.concatenate([[0], episodes])
    sums = np.concatenate([[0], np.cumsum(returns * np.diff(counts))])
    starts = np.searchsorted(counts, episodes - _EPISODES_AT_TARGET, side="right") - 1
    reached = (starts >= 0) & (sums[1:] - sums[starts] >= target * (episodes - counts[starts]))
    return [
        run.curve(_RETURN, key)[0][reached.argmax()] if reached.any() else math.inf for key in _AXES
    ]


def _time_to_target(results: Results, envs: list[str]) -> Table:
    rows, groups = [], results.groups()
    for env in envs:
        target = {**_SOLVED, **results.targets}.get(env.lower())
        if target is None:
            curves = [run.curve(_RETURN)[1] for runs in groups[env].values() for run in runs]
            start, end = (np.median([curve[i] for curve in curves if len(curve)]) for i in (0, -1))
            target = float(f"{(start + end) / 2:.3g}")
        for label, runs in groups[env].items():
            times = np.array([first_reached(run, target) for run in runs])
            medians = [x if math.isfinite(x) else None for x in np.median(times, axis=0).tolist()]
            rows.append(
                [env, label, target, int(np.isfinite(times[:, 0]).sum()), len(runs), *medians]
            )
    caption = (
        f"Until {_EPISODES_AT_TARGET} or more training episodes in a row average the target: "
        "medians over all seeds, blank unless most got there. Where no target is given or "
        "customary, it is halfway from the first returns to the last."
    )
    columns = ["environment", "agent", "target", "seeds there", "seeds", *_AXES.values()]
    return Table("time-to-target", caption, columns, rows)
