"""What did not go to plan, and what tuning chose."""

import collections
from pathlib import Path

import numpy as np

from dqv.reports.blocks import Section, Table
from dqv.reports.drawing import Colours
from dqv.reports.results import Results


def problems(results: Results, _: Colours) -> Section:
    runs = [*results.runs, *(run for run, _ in results.tuning)]
    rows = [
        [run.env, run.label, run.config.seed, (run.failure or "unfinished").splitlines()[-1]]
        for run in runs
        if not run.result
    ]
    failed = sum(bool(run.failure) for run in runs)
    counts = {
        "failed": failed,
        "are unfinished": len(rows) - failed,
        "have not started": results.not_started,
    }
    text = "; ".join(f"{count} run(s) {what}" for what, count in counts.items() if count)
    warning = f"{text}. They have no final score, so the tables below may flatter their agents."
    warnings = [warning] if text else []
    if results.repeats:
        warnings.append(
            f"{len(results.repeats)} run(s) have the settings and seed of another and are left "
            "out. If their environments differ, tell them apart with env_kwargs."
        )
        rows += [["", "", "", f"a repeat: {Path(*x.parts[-2:])}"] for x in results.repeats]
    if results.superseded:
        warnings.append(
            f"{len(results.superseded)} run(s) in the study's folder are of an earlier version of "
            "it, and are left out. To see them, give their own folders to dqv report."
        )
    table = Table(
        "missing-runs", "Runs that do not count.", ["environment", "agent", "seed", "cause"], rows
    )
    return Section("Missing runs", [table] if rows else [], warnings)


def tuning(results: Results, _: Colours) -> Section:
    scores = collections.defaultdict(list)
    for run, won in results.tuning:
        if run.result:
            score = run.result.get("mean_return", run.result.get("squared_error"))
            scores[run.env, run.agent, run.point, "chosen" if won else ""].append(score)
    rows = [
        [env, agent, point, len(x), float(np.mean(x)), choice]
        for (env, agent, point, choice), x in scores.items()
    ]
    caption = "Scores on the tuning seeds, which count nowhere else on this page."
    columns = ["environment", "agent", "settings", "seeds", "mean", "choice"]
    return Section("Tuning", [Table("tuning", caption, columns, rows)] if rows else [])
