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

from dqv.envs import corridor
from dqv.envs.registry import find_source
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.rules import RULES
from dqv.runs import migrations
from dqv.runs.folder import SeedFolder
from dqv.runs.plan import Plan, make_plan
from dqv.settings import Config
from dqv.settings.schema import INCIDENTAL
from dqv.studies.jobs import was_lost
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
        cells.append(Cell(label, point, plan, _folder(out, plan, study, label, point)))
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
    return -math.inf if folder.failure() and not was_lost(folder) else math.nan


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


def _folder(out: Path, plan: Plan, study: Study, label: str, point: dict[str, Any]) -> Path:
    """Its name changes with any setting that changes results, and with a user's rule's text."""
    defaults = Config().to_dict()
    is_own_function = plan.config.rule not in RULES and inspect.isfunction(plan.rule)
    rule_text = inspect.getsource(plan.rule) if is_own_function else ""

    def named_by(settings: dict[str, Any]) -> Path:
        # Without the defaults, a setting that a later release adds leaves the name alone.
        others = {name: value for name, value in settings.items() if value != defaults[name]}
        text = json.dumps([study.task, label, others, rule_text], sort_keys=True)
        fingerprint = xxhash.xxh3_64_hexdigest(text.encode())[:10]
        return out / _slug(plan.config.env) / f"{_slug(label)}-{fingerprint}"

    if (format_1 := named_by(migrations.fingerprinted_settings(plan.config))).exists():
        return format_1
    # A grid may compare incidental settings by speed, and a policy evaluation's result is its log.
    ignored = set(INCIDENTAL) - point.keys() if study.task == CONTROL else ()
    return named_by({name: x for name, x in plan.config.to_dict().items() if name not in ignored})


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60] or "x"
