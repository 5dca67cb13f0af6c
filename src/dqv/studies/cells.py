"""A study's cells: one agent with one set of settings on one environment, and its folder."""

import collections
import inspect
import json
import math
import operator
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from dqv.config import Config
from dqv.envs import corridor
from dqv.envs.registry import find_source
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.plan import Plan, make_plan
from dqv.runs.folder import SeedFolder
from dqv.studies.study_file import CONTROL, Study


@dataclass(frozen=True)
class Cell:
    label: str
    point: dict[str, Any]  # of the grid
    plan: Plan
    folder: Path  # an ordinary run folder

    @property
    def title(self) -> str:
        return " ".join([self.label, *(f"{key}={value}" for key, value in self.point.items())])

    def seed_folder(self, seed: int) -> SeedFolder:
        return SeedFolder.of(self.folder, seed)


def make_cells(study: Study, out: Path) -> list[Cell]:
    """Resolves and checks every combination. Nothing is written."""
    sources: dict[str, Source] = {}
    cells = []
    for label, env, point, settings in study.combinations():
        try:
            env_kwargs = settings.get("env_kwargs", {})
            if (key := json.dumps([env, env_kwargs])) not in sources:
                sources[key] = find_source(env, env_kwargs)
            plan = make_plan(sources[key], settings)
            _check_task(study.task, plan.config)
        except UsageError as error:
            raise UsageError(f"{label} on {env}: {error}") from None
        name = f"{_slug(label)}-{_fingerprint(plan, study.task, label)}"
        cells.append(Cell(label, point, plan, out / _slug(plan.config.env) / name))
    return list({cell.folder: cell for cell in cells}.values())


def best_cells(cells: list[Cell], tuning_seeds: list[int]) -> list[Cell] | None:
    """For each agent and environment, the grid point with the best mean; None until all are in."""
    rivals = collections.defaultdict(list)
    for cell in cells:
        scores = [_score(cell.seed_folder(seed)) for seed in tuning_seeds]
        if any(map(math.isnan, scores)):
            return None
        merit = statistics.fmean(scores), _training_return(cell, tuning_seeds)
        rivals[cell.label, cell.plan.config.env].append((merit, cell))
    return [max(points, key=operator.itemgetter(0))[1] for points in rivals.values()]


def _score(folder: SeedFolder) -> float:
    """NaN while the run is still to come."""
    if result := folder.result():
        return result["mean_return"] if "mean_return" in result else -result["squared_error"]
    return -math.inf if folder.failure() else math.nan


def _training_return(cell: Cell, seeds: list[int]) -> float:
    """Breaks a tie, as between points that all end at a task's ceiling."""
    rows = [row for seed in seeds for row in cell.seed_folder(seed).metrics()]
    returns = [row["charts/episodic_return"] for row in rows if "charts/episodic_return" in row]
    return statistics.fmean(returns) if returns else -math.inf


def _check_task(task: str, config: Config) -> None:
    if task == CONTROL and not config.final_eval_episodes:
        raise UsageError("a study compares final scores, so final_eval_episodes cannot be 0.")
    if task != CONTROL and (
        config.env not in corridor.IDS or config.network not in ("single", "dueling")
    ):
        raise UsageError(
            f"policy evaluation needs a single or dueling network on {', '.join(corridor.IDS)}."
        )
    if task != CONTROL and config.rule not in ("dqn", "ddqn"):
        raise UsageError(
            f"policy evaluation always learns by expected TD, so the rule {config.rule} would do "
            "nothing. Use the agent dqn or dueling."
        )
    if task != CONTROL and (
        config.learning_rate_decay_steps or config.value_learning_rate != config.learning_rate
    ):
        raise UsageError(
            "policy evaluation has one constant rate. Set learning_rate_decay_steps = 0, and leave "
            "value_learning_rate out."
        )


def _fingerprint(plan: Plan, task: str, label: str) -> str:
    """Changes with any setting, and with the text of a user's rule, so no result is reused."""
    # Without the defaults, a setting that a later release adds leaves the name alone.
    defaults = Config().to_dict()
    settings = {
        key: value for key, value in plan.config.to_dict().items() if value != defaults[key]
    }
    rule = (
        inspect.getsource(plan.rule)
        if ":" in plan.config.rule and inspect.isfunction(plan.rule)
        else ""
    )
    text = json.dumps([task, label, settings, rule], sort_keys=True)
    return xxhash.xxh3_64_hexdigest(text.encode())[:10]


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60] or "x"
