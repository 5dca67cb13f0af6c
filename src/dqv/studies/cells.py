"""A study's cells: one agent with one set of settings on one environment, and its folder."""

import inspect
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from dqv.core.errors import UsageError
from dqv.envs.registry import find_source
from dqv.envs.source import Source
from dqv.rules import RULES
from dqv.runs import migrations
from dqv.runs.folder import SeedFolder
from dqv.runs.plan import Plan, make_plan
from dqv.settings import Config
from dqv.settings.parsing import checked
from dqv.settings.schema import INCIDENTAL
from dqv.studies.study_file import Study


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
            ignored = checked({"ignore_keys": settings.get("ignore_keys", ())})["ignore_keys"]
            if (key := json.dumps([env, env_kwargs, ignored])) not in sources:
                sources[key] = find_source(env, env_kwargs, ignored)
            plan = make_plan(sources[key], settings)
            if not (plan.config.final_eval_episodes or plan.setup.scores_itself):
                raise UsageError(
                    "a study compares final scores, so final_eval_episodes cannot be 0."
                )
        except UsageError as error:
            raise UsageError(f"{label} on {env}: {error}") from None
        cells.append(Cell(label, point, plan, _folder(out, plan, label, point)))
    return list({cell.folder: cell for cell in cells}.values())


def _folder(out: Path, plan: Plan, label: str, point: dict[str, Any]) -> Path:
    """Its name changes with any setting that changes results, and with a user's rule's text."""
    defaults = Config().to_dict()
    is_own_function = plan.config.rule not in RULES and inspect.isfunction(plan.rule)
    rule_text = inspect.getsource(plan.rule) if is_own_function else ""

    def named_by(settings: dict[str, Any]) -> Path:
        # Without the defaults, a setting that a later release adds leaves the name alone.
        others = {name: value for name, value in settings.items() if value != defaults[name]}
        others.pop("task", None)
        text = json.dumps([plan.config.task, label, others, rule_text], sort_keys=True)
        fingerprint = xxhash.xxh3_64_hexdigest(text.encode())[:10]
        return out / _slug(plan.config.env) / f"{_slug(label)}-{fingerprint}"

    if (former := named_by(migrations.former_fingerprint(plan.config))).exists():
        return former
    # A grid may compare incidental settings by speed, and a policy evaluation's result is its log.
    ignored = () if plan.setup.scores_itself else set(INCIDENTAL) - point.keys()
    return named_by({name: x for name, x in plan.config.to_dict().items() if name not in ignored})


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60] or "x"
