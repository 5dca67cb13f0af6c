"""Draws every seed of seeds.csv, for the figures of docs/findings.md."""

import matplotlib
import numpy as np

from compare import IMAGES, MAIN_AGENTS, SUITES, Seeds, read_seeds
from dqv.reports import drawing

FIGURES = {
    "overestimation": ("overestimation", "max Q − true value", " ".join(MAIN_AGENTS)),
    "sharing": (
        "by_steps",
        "mean training return",
        "dqv hard-dqv dueling-dqv dqn dqn-wide dqv-deep branch-1st branch-3rd",
    ),
    "additions": (
        "by_steps",
        "mean training return",
        "ddqn ddqn-clip dueling prioritized-dueling dqv-max bc-dqv-max dqn rdq",
    ),
}


def draw(seeds: Seeds, name: str, column: str, label: str, agents: list[str]) -> None:
    """A dot for each seed and a bar for their mean, wherever all the agents ran."""
    envs = [
        env for suite in SUITES.values() for env in suite if all((env, x) in seeds for x in agents)
    ]
    figure, axes = drawing.panels(envs, label, "", {})
    indent = (0.065 * max(map(len, agents)) - 0.45) / figure.get_figwidth()  # room for the names
    for panel, env in zip(axes, envs, strict=True):
        for place, agent in enumerate(agents):
            x = seeds[env, agent][column]
            spread = np.linspace(-0.2, 0.2, len(x))
            panel.plot(x, spread - place, ".", color="#0072B2", alpha=0.6)
            panel.plot(x.mean(), -place, "|", color="black", markersize=14)
        panel.set_yticks(-np.arange(len(agents)), agents)
        box = panel.get_position()
        panel.set_position((box.x0 + indent, box.y0, box.width - indent, box.height))
        if column == "overestimation":
            panel.axvline(0, color="grey", linewidth=0.8)
    figure.savefig(IMAGES / f"{name}.png", dpi=90)


if __name__ == "__main__":
    seeds = read_seeds()
    with matplotlib.rc_context(drawing.STYLE):
        for name, (column, label, agents) in FIGURES.items():
            draw(seeds, name, column, label, agents.split())
