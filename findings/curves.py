"""Draws each seed's training return against the time since its launch."""

import argparse

import matplotlib

import dqv
from dqv.reports import drawing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("runs", nargs="+")
    arguments = parser.parse_args()
    results = dqv.load_results(*arguments.runs)
    groups = results.groups()
    colours = drawing.colours_for(list(dict.fromkeys(run.agent for run in results.runs)))
    with matplotlib.rc_context(drawing.STYLE):
        figure, axes = drawing.panels(list(groups), "minutes", "training return", colours)
        for panel, group in zip(axes, groups.values(), strict=True):
            for run in (run for runs in group.values() for run in runs):
                seconds, returns = run.curve("charts/episodic_return", "seconds")
                panel.plot(seconds / 60, returns, color=colours[run.agent], linewidth=1.1)
        figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
