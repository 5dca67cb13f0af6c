"""Whether the agents' value estimates are true."""

import math
from typing import Any

import numpy as np

from dqv.reports import drawing, statistics
from dqv.reports.blocks import Plot, Section, Table
from dqv.reports.results import Results

_MOST_DOTS = 300


def values(results: Results, colours: drawing.Colours) -> Section:
    if not (groups := results.groups("mean_max_q")):
        return Section("Values", [])
    legend = {label: colours[label] for group in groups.values() for label in group}
    figure, axes = drawing.panels(list(groups), "steps", "value", legend)
    rows = []
    for panel, (env, group) in zip(axes, groups.items(), strict=True):
        for label, runs in group.items():
            outcomes = [run.result for run in runs]
            measured = [x for x in outcomes if x["discounted_return"] is not None]
            max_q, v, truth = (
                _mean([x[key] for x in measured or outcomes])
                for key in ("mean_max_q", "mean_v", "discounted_return")
            )
            samples = _samples(runs)
            above = 100 * float(np.mean(samples[:, 0] > samples[:, 1])) if len(samples) else None
            errors = np.array([x["mean_max_q"] - x["discounted_return"] for x in measured])
            share = 100 * _mean([x["measured_share"] for x in outcomes])
            bias = statistics.estimate_mean(errors)
            rows.append([env, label, len(measured), max_q, v, truth, *bias, above, share])
            drawing.mean_of_curves(
                panel, (run.curve("eval/mean_max_q") for run in runs), colours[label]
            )
            if truth is not None:
                panel.axhline(truth, color=colours[label], linestyle="--", linewidth=1)
    caption = (
        "Solid: mean max Q over the states of evaluation episodes during training. Dashed: the "
        "discounted return that the finished agent really obtained from its states."
    )
    columns = ["environment", "agent", "seeds with a true value", "max Q", "V", "true value"]
    shares = ["V above max Q, % of states", "% of states measured"]
    table = Table(
        "values",
        "The finished agents. States too near a time limit to know their return are left out.",
        [*columns, "max Q − true", "95% low", "95% high", *shares],
        rows,
    )
    caveats = {run.label: run.result["caveat"] for run in results.runs if run.result.get("caveat")}
    return Section(
        "Values",
        [
            Plot("estimated-and-true-value", caption, figure),
            table,
            *_scatter(results, colours),
            *_calibration(results, colours),
        ],
        [f"{label}: {caveat}." for label, caveat in caveats.items()],
    )


def _scatter(results: Results, colours: drawing.Colours) -> list[Plot]:
    if not (groups := results.groups("mean_v")):
        return []
    legend = {label: colours[label] for group in groups.values() for label in group}
    figure, axes = drawing.panels(list(groups), "max Q", "V", legend)
    for panel, group in zip(axes, groups.values(), strict=True):
        for label, runs in group.items():
            samples = _samples(runs)
            v, max_q = samples[:: math.ceil(len(samples) / _MOST_DOTS)].T
            panel.plot(max_q, v, ".", color=colours[label], markersize=3, alpha=0.5)
        panel.axline((max_q[0], max_q[0]), slope=1, color="grey", linewidth=0.8)
    caption = "States sampled from the finished agents' episodes. Below the line, V is under max Q."
    return [Plot("v-against-max-q", caption, figure)]


def _calibration(results: Results, colours: drawing.Colours) -> list[Table | Plot]:
    if not (groups := results.groups("calibration")):
        return []
    legend = {label: colours[label] for group in groups.values() for label in group}
    figure, axes = drawing.panels(
        list(groups), "level of the predicted quantile", "share of returns below it", legend
    )
    rows = []
    for panel, (env, group) in zip(axes, groups.items(), strict=True):
        panel.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
        panel.set(xlim=(0, 1), ylim=(-0.02, 1.02))
        for label, runs in group.items():
            by_seed = np.array([run.result["calibration"] for run in runs])
            levels, estimates = by_seed[0, :, 0], statistics.mean_curve(by_seed[:, :, 1])
            drawing.band(panel, levels, estimates.clip(0, 1), colours[label])
            shares = zip(levels.tolist(), estimates[0].tolist(), strict=True)
            rows += [[env, label, len(runs), 100 * level, 100 * share] for level, share in shares]
    caption = (
        "How often the discounted return fell below each predicted quantile. On the grey line, the "
        "distribution is true. Above it, the agent expects too much."
    )
    columns = ["environment", "agent", "seeds", "level, %", "returns below its quantile, %"]
    return [
        Plot("calibration-of-quantiles", caption, figure),
        Table("calibration", "The same, as numbers.", columns, rows),
    ]


def _samples(runs: list[Any]) -> np.ndarray:
    return np.array([pair for run in runs for pair in run.result["value_samples"]])


def _mean(numbers: list[Any]) -> Any:
    return None if None in numbers else float(np.mean(numbers))
