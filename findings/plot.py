"""Draws every seed of seeds.csv, for the figures of docs/findings.md."""

import matplotlib
import numpy as np

from compare import HERE, MAIN_AGENTS, SUITES, Seeds, read_seeds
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
    """A dot for each seed and a bar for their mean, wherever the third agent ran."""
    envs = [env for suite in SUITES.values() for env in suite if (env, agents[2]) in seeds]
    figure, axes = drawing.panels(envs, label, "", {})
    for panel, env in zip(axes, envs, strict=True):
        for place, agent in enumerate(agents):
            if (env, agent) in seeds:
                x = seeds[env, agent][column]
                spread = np.linspace(-0.2, 0.2, len(x))
                panel.plot(x, spread - place, ".", color="#0072B2", alpha=0.6)
                panel.plot(x.mean(), -place, "|", color="black", markersize=14)
        panel.set_yticks(-np.arange(len(agents)), agents)
        box, indent = (
            panel.get_position(),
            (0.065 * max(map(len, agents)) - 0.45) / figure.get_figwidth(),
        )
        panel.set_position((box.x0 + indent, box.y0, box.width - indent, box.height))
        if column == "overestimation":
            panel.axvline(0, color="grey", linewidth=0.8)
    figure.savefig(HERE.parent / "docs" / "images" / f"{name}.png", dpi=90)


if __name__ == "__main__":
    with matplotlib.rc_context(drawing.STYLE):
        for name, (column, label, agents) in FIGURES.items():
            draw(read_seeds(), name, column, label, agents.split())
