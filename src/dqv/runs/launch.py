"""dqv.train and dqv.resume."""

import datetime
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dqv.core.errors import UsageError
from dqv.rules import RULES
from dqv.runs import migrations
from dqv.runs.folder import new_run, seed_folders
from dqv.runs.footprint import seeds_that_fit
from dqv.runs.logbook import Callback
from dqv.runs.plan import Plan, make_plan
from dqv.runs.saved import loaded, plan_to_learn_on, recorded_env, saved_plan, steps_to_resume
from dqv.runs.seeds import Result, run_seeds
from dqv.settings import Config
from dqv.settings.file import SettingsFile, read_settings
from dqv.settings.parsing import checked_seeds


def train(
    agent: str | None = None,
    env: Any = None,
    *,
    config: str | Path | None = None,
    start_from: str | Path | None = None,
    out: str | Path | None = None,
    seeds: Iterable[int] | None = None,
    eval_env: Any = None,
    callback: Callback | None = None,
    progress_bar: bool = False,
    **settings: Any,
) -> list[Result]:
    """Train each seed into `out`, as `dqv train` does, and return a result for each.

    Arguments beat the TOML file `config`. With `start_from`, a model file or a run, every seed
    begins as `Agent.load` would. A seed that stopped on a NaN or a diverging loss has a "failure"
    in its result.
    """
    started, file = time.monotonic(), SettingsFile({})
    if config is not None:
        file = migrations.settings_file(read_settings(Path(config).expanduser()))
    if seeds is None and "seed" not in settings:
        seeds, seed_is_given = file.seeds, "seed" in file.values and file.origin is None
    else:
        seed_is_given = "seed" in settings
    if seeds is not None and seed_is_given:
        raise UsageError("both seed and seeds are given. Keep one.")
    chosen = None if seeds is None else checked_seeds(seeds)
    if agent is not None:
        settings["agent"] = agent
    if start_from is None:
        plan = make_plan(env, settings, eval_env, file)
    else:
        plan = _plan_from(Path(start_from).expanduser(), env, eval_env, file.values | settings)
    seeds_that_fit(plan)
    plans = [plan.with_settings(seed=seed) for seed in sorted(chosen or [plan.config.seed])]
    out = file.out if out is None else out
    run = _default_folder(plan.config) if out is None else Path(out).expanduser()
    with new_run(run, [plan.settings for plan in plans]) as folders:
        return run_seeds(plans, folders, callback, progress_bar, started)


def resume(
    run: str | Path,
    total_timesteps: int | None = None,
    *,
    max_seconds: float | None = None,
    env: Any = None,
    eval_env: Any = None,
    rule: Any = None,
    torso: Any = None,
    callback: Callback | None = None,
    progress_bar: bool = False,
    **settings: Any,
) -> list[Result]:
    """Continue every seed of a run from its checkpoint, to its old total or to a new one.

    An env or eval_env without an id, and a rule or torso of your own, must be passed again.
    `settings` may change whatever does not shape the weights, the replay or the optimiser.
    """
    started = time.monotonic()
    folders = seed_folders(Path(run).expanduser())
    length = {"total_timesteps": total_timesteps, "max_seconds": max_seconds}
    settings |= {name: value for name, value in length.items() if value is not None}
    plans: list[Plan] = []
    for folder, step in zip(folders, steps_to_resume(folders), strict=True):
        source = plans[0].source if plans else env
        plans.append(saved_plan(folder, step or 0, settings, source, eval_env, rule, torso))
    return run_seeds(plans, folders, callback, progress_bar, started)


def _plan_from(path: Path, env: Any, eval_env: Any, settings: dict[str, Any]) -> Plan:
    own_rule = None if settings.get("rule") in RULES else settings.pop("rule", None)
    own_torso = settings.pop("torso") if callable(settings.get("torso")) else None
    env_in_file, eval_env_in_file = settings.pop("env", None), settings.pop("eval_env", None)
    trained = loaded(path, own_torso, settings)
    env = env_in_file if env is None else env
    if env is None and settings.get("dataset") is None:
        env = recorded_env(trained.settings, "env", None)
    eval_env = eval_env_in_file if eval_env is None else eval_env
    return plan_to_learn_on(trained, settings, env, eval_env, own_rule, own_torso)


def _default_folder(config: Config) -> Path:
    env = re.sub(r"[^\w.-]+", "-", config.env or Path(config.dataset).stem).strip("-")
    return Path("runs", f"{env}-{config.agent}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
