"""Reads runs and studies into one labelled collection."""

import collections
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dqv.core.errors import UsageError, unknown
from dqv.runs.folder import STUDY_FILE, SeedFolder, is_seed_folder, seed_folders
from dqv.runs.run_settings import read_run_settings
from dqv.settings import Config
from dqv.settings.schema import INCIDENTAL
from dqv.studies.index import listed_runs, read_index

_OF_ONE_SEED = "seed", *INCIDENTAL  # runs that differ only in these are seeds of the same thing


@dataclass(frozen=True)
class Run:
    """One seed."""

    agent: str  # a variant's label, where it has one
    point: str  # its place in a grid, or whatever else sets it apart from runs of that name
    path: Path
    config: Config
    metrics: dict[str, np.ndarray] = field(repr=False)  # by tag; NaN in a row that lacks it
    result: dict[str, Any] = field(repr=False)  # empty unless it finished
    failure: str | None

    @property
    def label(self) -> str:
        return f"{self.agent} ({self.point})" if self.point else self.agent

    @property
    def env(self) -> str:
        return self.config.env or self.config.dataset

    def curve(self, tag: str, against: str = "step") -> tuple[np.ndarray, np.ndarray]:
        x, y = (self.metrics.get(name, np.empty(0)) for name in (against, tag))
        if not (len(x) and len(y)):
            return np.empty(0), np.empty(0)
        return x[~np.isnan(y)], y[~np.isnan(y)]


@dataclass(repr=False)
class Results:
    runs: list[Run] = field(default_factory=list)
    tuning: list[tuple[Run, bool]] = field(default_factory=list)  # and whether its point won
    not_started: int = 0
    repeats: list[Path] = field(default_factory=list)  # of another run's settings and seed
    superseded: list[Path] = field(default_factory=list)  # of a study before it was edited
    titles: list[str] = field(default_factory=list)
    descriptions: list[str] = field(default_factory=list)
    baseline: str = ""
    targets: dict[str, float] = field(default_factory=dict)

    def __repr__(self) -> str:
        lines = [
            f"<Results of {len(self.runs)} runs, {sum(bool(x.result) for x in self.runs)} finished"
        ]
        for env, scores_by_label in self.final().items():
            for label, scores in scores_by_label.items():
                spread = f"from {scores.min():,.1f} to {scores.max():,.1f}"
                median = f"median {np.median(scores):,.1f} of {len(scores)}"
                lines.append(f"  {label} on {env}: {median}, {spread}")
        return "\n".join(lines) + ">"

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(run.label for run in self.runs))

    def with_choices(self, baseline: str | None, targets: dict[str, float]) -> Results:
        if baseline is not None and baseline not in self.labels:
            raise unknown("baseline", baseline, self.labels)
        for env, score in targets.items():
            if env.lower() not in map(str.lower, self.groups()):
                raise unknown("environment", env, self.groups())
            if type(score) not in (int, float):
                raise UsageError(f"the target for {env} must be a number, not {score!r}.")
        targets = self.targets | {env.lower(): score for env, score in targets.items()}
        return dataclasses.replace(self, baseline=baseline or self.baseline, targets=targets)

    def groups(self, having: str | None = None) -> dict[str, dict[str, list[Run]]]:
        """Runs by environment and label; with `having`, those whose result has that entry."""
        groups: dict[str, dict[str, list[Run]]] = {}
        for run in self.runs:
            if having is None or run.result.get(having) is not None:
                groups.setdefault(run.env, {}).setdefault(run.label, []).append(run)
        return groups

    def final(self, entry: str = "mean_return") -> dict[str, dict[str, np.ndarray]]:
        """An entry of each seed's final evaluation, by environment and label."""
        return {
            env: {
                label: np.array([run.result[entry] for run in runs])
                for label, runs in group.items()
            }
            for env, group in self.groups(entry).items()
        }


def load_results(*paths: str | Path) -> Results:
    """Runs, studies, or folders that hold some."""
    results = Results()
    for path in dict.fromkeys(
        found for given in paths for found in _found_in(Path(given).expanduser())
    ):
        if (path / STUDY_FILE).exists():
            _add_study(results, path)
        else:
            results.titles.append(path.name)
            results.runs += [_read(folder) for folder in seed_folders(path)]
    distinct = _told_apart(results.runs)
    results.repeats = sorted({run.path for run in results.runs} - {run.path for run in distinct})
    results.runs = distinct
    if not (results.runs or results.tuning):
        raise UsageError("there are no runs to report yet. Train some, or run the study.")
    return results


def _found_in(path: Path, depth: int = 3) -> list[Path]:
    if any(path.glob(STUDY_FILE)) or any(path.glob("seed-*/config.toml")) or is_seed_folder(path):
        return [path.resolve()]
    inside = sorted(path.glob("*/")) if depth else []
    found = [run for child in inside for run in _found_in(child, depth - 1)]
    if not found and depth == 3:
        raise UsageError(f"{path} holds no run or study. Give a folder that --out made.")
    return found


def _add_study(results: Results, path: Path) -> None:
    index = read_index(path)
    on_disk = {file.parent for file in path.glob("*/*/seed-*/config.toml")}
    results.superseded += sorted(on_disk - listed_runs(path, index))
    results.titles.append(index["name"])
    if index["description"]:
        results.descriptions.append(index["description"])
    results.baseline = results.baseline or index["baseline"]
    results.targets |= {env.lower(): score for env, score in index["targets"].items()}
    for cell in index["cells"]:
        point = ", ".join(f"{key}={value}" for key, value in cell["point"].items())
        for seed in cell["seeds"] + cell["tuning_seeds"]:
            folder = SeedFolder.of(path / cell["folder"], seed)
            if not folder.config_file.exists():
                results.not_started += 1
            elif seed in cell["tuning_seeds"]:
                results.tuning.append((_read(folder, cell["label"], point), bool(cell["seeds"])))
            else:  # once tuned, an agent is one contestant whichever point won where
                results.runs.append(
                    _read(folder, cell["label"], "" if cell["tuning_seeds"] else point)
                )


def _read(folder: SeedFolder, agent: str = "", point: str = "") -> Run:
    config, rows = read_run_settings(folder).config, folder.metrics()
    tags = set().union(*rows)
    metrics = {tag: np.array([row.get(tag, np.nan) for row in rows], float) for tag in tags}
    if "seconds" in metrics:  # only the first seed of a kind has to compile, so that is left out
        metrics["training_seconds"] = metrics["seconds"] - metrics["seconds"][0]
    return Run(
        agent or config.agent,
        point,
        folder.path,
        config,
        metrics,
        folder.result() or {},
        folder.failure(),
    )


def _told_apart(runs: list[Run]) -> list[Run]:
    """Runs with one name and different settings are never pooled, nor is a seed counted twice."""
    settings = {run.path: vars(run.config) | dict.fromkeys(_OF_ONE_SEED) for run in runs}
    namesakes = collections.defaultdict(list)
    for run in runs:
        namesakes[run.env, run.label].append(settings[run.path])
    differing = {
        key: [name for name in group[0] if any(other[name] != group[0][name] for other in group)]
        for key, group in namesakes.items()
    }
    distinct: dict[tuple[str, str, int], Run] = {}
    for run in runs:
        apart = [f"{name}={settings[run.path][name]}" for name in differing[run.env, run.label]]
        run = dataclasses.replace(run, point=", ".join(filter(None, [run.point, *apart])))
        key = run.env, run.label, run.config.seed
        if key not in distinct or (run.result and not distinct[key].result):
            distinct[key] = run
    return list(distinct.values())
