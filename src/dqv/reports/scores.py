"""How good the agents ended up."""

import itertools
from typing import Any

import numpy as np

from dqv.reports import drawing, published, statistics
from dqv.reports.blocks import Plot, Section, Table
from dqv.reports.results import Results
from dqv.reports.statistics import ENOUGH_SEEDS

_MOST_PAIRS = 45

Final = dict[str, dict[str, np.ndarray]]  # scores of seeds, by environment and label


def final_scores(results: Results, colours: drawing.Colours) -> Section:
    rows: list[Any] = []
    seed_counts, has_human_score, has_published_score = [], False, False
    for env, group in results.groups("mean_return").items():
        for label, runs in group.items():
            outcomes = [run.result for run in runs]
            scores = np.array([outcome["mean_return"] for outcome in outcomes])
            mean, *interval = statistics.estimate_mean(scores)
            percent_of_human = published.percent_of_human(env, mean)
            published_score = published.published_score(runs[0].config)
            rows.append(
                [
                    *(env, label, len(runs), float(np.median([x["step"] for x in outcomes]))),
                    *(mean, *interval, float(np.median(scores))),
                    percent_of_human,
                    published_score,
                    sum(outcome["capped"] for outcome in outcomes) or None,
                    outcomes[0]["weights"],
                ]
            )
            seed_counts.append(len(runs))
            has_human_score |= percent_of_human is not None
            has_published_score |= published_score is not None
    if not rows:
        return Section("Final scores", [])

    columns = ["environment", "agent", "seeds", "steps", "mean", "95% low", "95% high", "median"]
    columns += ["% of human", "published", "episodes cut at the cap", "weights"]
    caption = "The last model of each seed, on fresh episodes."
    if has_human_score:
        caption += f" Human scores are from {published.HUMAN_SOURCE}."
    if has_published_score:
        caption += f" {published.SCORE_SOURCES}"
    warnings = []
    if min(seed_counts) < ENOUGH_SEEDS:
        warnings.append(
            f"Too few seeds to tell: some agents have only {min(seed_counts)}. Below "
            f"{ENOUGH_SEEDS}, bootstrap intervals are too narrow, and a difference may be luck."
        )
    return Section("Final scores", [Table("final-scores", caption, columns, rows)], warnings)


def comparison(results: Results, colours: drawing.Colours) -> Section:
    final = results.final()
    labels = [label for label in results.labels if any(label in group for group in final.values())]
    if len(labels) < 2:
        return Section("Comparison", [])
    shared = {env: group for env, group in final.items() if len(group) == len(labels)}
    warnings = []
    if left_out := [env for env in final if env not in shared]:
        warnings.append(f"Left out, as not every agent has a score there: {', '.join(left_out)}.")
    if not shared:
        return Section("Comparison", [], warnings)
    scaled, scale = normalized(shared)
    scores = {label: [group[label] for group in scaled.values()] for label in labels}
    named = [run.label for run in results.runs if results.baseline in (run.label, run.agent)]
    baseline = next((label for label in named if label in labels), labels[0])
    blocks = [
        *_aggregates(scores, scale, colours),
        _improvement(scores, baseline),
        _profiles(scores, scale, colours),
    ]
    if len(shared) > 1:
        blocks += _gains(shared, baseline, colours)
    return Section("Comparison", blocks, warnings)


def normalized(final: Final) -> tuple[Final, str]:
    """From random play (0) to a human (1) where all have both; else from worst run to best."""
    spans: dict[str, Any] = {env: published.random_and_human(env) for env in final}
    scale = "human-normalised score"
    if not all(spans.values()):
        pooled = {env: np.concatenate(list(group.values())) for env, group in final.items()}
        spans, scale = (
            {env: (x.min(), x.max()) for env, x in pooled.items()},
            "score, from worst run (0) to best (1)",
        )
    return {
        env: {
            label: (x - low) / (high - low) if high > low else np.ones(len(x))
            for label, x in final[env].items()
        }
        for env, (low, high) in spans.items()
    }, scale


def gain(agent: float, baseline: float, random: float, human: float) -> float:
    """The improvement over a baseline, as Wang et al. 2016 define it."""
    return (agent - baseline) / (max(human, baseline) - random)


def _aggregates(scores: dict[str, Any], scale: str, colours: drawing.Colours) -> list[Plot | Table]:
    rows: list[Any] = [
        [
            label,
            *statistics.estimate(statistics.iqm, x),
            float(statistics.mean(x)),
            float(statistics.median(x)),
        ]
        for label, x in scores.items()
    ]
    figure, (axes,) = drawing.panels(["Interquartile mean"], scale, "", {})
    for place, (label, value, low, high, *_) in enumerate(rows):
        if low is not None:
            axes.plot(
                [low, high],
                [-place] * 2,
                color=colours[label],
                linewidth=6,
                alpha=0.4,
                solid_capstyle="butt",
            )
        axes.plot(value, -place, "o", color=colours[label])
    axes.set_yticks(-np.arange(len(rows)), list(scores))
    axes.set_ylim(0.5 - len(rows), 0.5)
    drawing.resize(figure, 0.3 + 0.075 * max(map(len, scores)), 0.3 * len(rows) + 0.3)
    caption = f"Over all environments, in {scale}, with 95% stratified bootstrap intervals."
    columns = ["agent", "IQM", "95% low", "95% high", "mean", "median"]
    return [Plot("iqm", caption, figure), Table("aggregates", caption, columns, rows)]


def _improvement(scores: dict[str, Any], baseline: str) -> Table:
    pairs = [(b, a) for a, b in itertools.combinations(scores, 2)]
    caption = (
        "The probability that a run of the agent beats a run of the other. Verdicts are "
        "from a permutation test, with "
        f"false discoveries held to {statistics.FALSE_DISCOVERY_RATE:.0%} over the table."
    )
    if len(pairs) > _MOST_PAIRS:
        pairs = [(label, baseline) for label in scores if label != baseline]
        caption += " With so many agents, all meet only the baseline, which --baseline chooses."
    samples = [(scores[first], scores[second]) for first, second in pairs]
    outcomes = statistics.comparisons(samples)
    rows = [[*pair, *outcome] for pair, outcome in zip(pairs, outcomes, strict=True)]
    columns = ["agent", "against", "probability", "95% low", "95% high", "verdict"]
    return Table("probability-of-improvement", caption, columns, rows)


def _profiles(scores: dict[str, Any], scale: str, colours: drawing.Colours) -> Plot:
    pooled = np.concatenate([x for arrays in scores.values() for x in arrays])
    thresholds = np.linspace(min(pooled.min(), 0), min(pooled.max(), 8), 100)
    legend = {label: colours[label] for label in scores}
    figure, (axes,) = drawing.panels(["Performance profiles"], scale, "share of runs above", legend)
    for label, x in scores.items():
        drawing.band(
            axes, thresholds, statistics.profile_with_interval(x, thresholds), colours[label]
        )
    caption = "Higher is better. Bands are pointwise 95% intervals."
    return Plot("performance-profiles", caption, figure)


def _gains(final: Final, baseline: str, colours: drawing.Colours) -> list[Plot | Table]:
    references = {env: x for env in final if (x := published.random_and_human(env))}
    final = {env: final[env] for env in references}
    if not final:
        return []
    others = [label for label in next(iter(final.values())) if label != baseline]
    titles = [f"{label} over {baseline}" for label in others]
    figure, axes = drawing.panels(titles, "", "gain, %", {}, columns=1)
    figure.set_size_inches(max(6, 0.17 * len(final) + 1), 3.4 * len(others))
    rows = []
    for panel, label in zip(axes, others, strict=True):
        gains = {
            env: 100 * gain(group[label].mean(), group[baseline].mean(), *references[env])
            for env, group in final.items()
        }
        envs = sorted(gains, key=gains.__getitem__)
        panel.bar(range(len(envs)), [gains[env] for env in envs], color=colours[label])
        panel.set_xticks(range(len(envs)), map(published.atari_game, envs), rotation=90, fontsize=7)
        panel.axhline(0, color="black", linewidth=0.6)
        box = panel.get_position()  # leave room for the names
        panel.set_position((box.x0, box.y0 + 0.2 * box.height, box.width, 0.8 * box.height))
        rows += [[env, label, baseline, float(gains[env])] for env in envs]
    caption = (
        f"(agent − baseline) / (max(human, baseline) − random), with {published.HUMAN_SOURCE}."
    )
    columns = ["environment", "agent", "baseline", "gain, %"]
    return [Plot("gain-by-game", caption, figure), Table("gain-by-game", caption, columns, rows)]
