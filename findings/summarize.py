"""Boils finished studies down to seeds.csv and tuning.csv, and draws their learning curves.

python findings/summarize.py runs/classic runs/fast-v runs/minatar runs/atari
"""

import argparse
import dataclasses

import matplotlib
import numpy as np

import dqv
from compare import HERE, IMAGES, MAIN_AGENTS
from dqv.reports import drawing
from dqv.reports.blocks import Plot, Table
from dqv.reports.learning import learning
from dqv.reports.results import Results, Run
from dqv.reports.status import tuning


def mean_training_return(run: Run, against: str, end: float) -> float:
    """The area under a learning curve up to `end`, over its width."""
    x, returns = run.curve("charts/episodic_return", against)
    return float(np.interp(np.linspace(0, end, 1_000), x, returns).mean())


def seconds(run: Run) -> float:
    return float(run.metrics["training_seconds"][-1])


def summary(run: Run, dqn_seconds: float) -> dict[str, str | float | None]:
    result, samples = run.result, run.result["value_samples"]
    measured = {
        "seconds": seconds(run),
        "score": result["mean_return"],
        "by_steps": mean_training_return(run, "step", result["step"]),
        "by_seconds": mean_training_return(run, "training_seconds", dqn_seconds),
        "max_q": result["mean_max_q"],
        "v": result["mean_v"],
        "true_value": result["discounted_return"],
        "v_above_max_q": np.mean([v > max_q for v, max_q in samples]) if samples else None,
    }
    return {
        "env": run.env,
        "agent": run.agent,
        "seed": run.config.seed,
        "learning_rate": run.config.learning_rate,
        "weights": result["weights"],
        **{name: None if x is None else float(f"{x:.5g}") for name, x in measured.items()},
    }


def seeds(results: Results) -> Table:
    rows = []
    for group in results.groups("mean_return").values():
        dqn_seconds = float(np.median([seconds(run) for run in group["dqn"]]))
        rows += [summary(run, dqn_seconds) for runs in group.values() for run in runs]
    return Table("seeds", "", list(rows[0]), [list(row.values()) for row in rows])


def draw_curves(results: Results) -> None:
    main = dataclasses.replace(results, runs=[x for x in results.runs if x.agent in MAIN_AGENTS])
    with matplotlib.rc_context(drawing.STYLE):
        for block in learning(main, drawing.colours_for(MAIN_AGENTS)).blocks:
            if isinstance(block, Plot) and "episodes" not in block.name:
                block.figure.savefig(IMAGES / f"{block.name}.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+")
    results = dqv.load_results(*parser.parse_args().studies)
    if results.not_started or not all(run.result for run in results.runs):
        parser.error("some runs have no result, and leaving them out would flatter their agents")
    for table in seeds(results), *tuning(results, {}).blocks:
        if isinstance(table, Table):
            (HERE / f"{table.name}.csv").write_text("\n".join(table.to_csv().splitlines()) + "\n")
    draw_curves(results)


if __name__ == "__main__":
    main()
