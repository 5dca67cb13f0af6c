"""Runs with several seeds: starting them, resuming them, and sharing the machine among them."""

import collections
import contextlib
import datetime
import re
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dqv import backend
from dqv.config import Config, checked, checked_seeds
from dqv.config_file import over_file
from dqv.errors import UsageError
from dqv.plan import Plan, make_plan
from dqv.runs.folder import SeedFolder, check_is_free, seed_folders
from dqv.runs.progress import Progress
from dqv.runs.recorder import Recorder, resume_steps
from dqv.runs.stopping import stop_requests
from dqv.saved import saved_plan
from dqv.trainer import Callback, Member, Trainer, show

Result = dict[str, Any]


def train(
    agent: str | None = None,
    env: Any = None,
    *,
    config: str | Path | None = None,
    out: str | Path | None = None,
    seeds: Iterable[int] | None = None,
    eval_env: Any = None,
    callback: Callback | None = None,
    progress_bar: bool = False,
    **settings: Any,
) -> list[Result]:
    """Train each seed into `out`, as `dqv train` does, and return a result for each.

    Arguments beat the TOML file `config`. A seed that stopped on a NaN or a diverging loss has a
    "failure" in its result.
    """
    if config is not None:
        named = {"agent": agent, "env": env, "out": out, "seeds": seeds, "eval_env": eval_env}
        given = settings | {key: value for key, value in named.items() if value is not None}
        return train(**over_file(config, given), callback=callback, progress_bar=progress_bar)
    started = time.monotonic()
    if seeds is not None and "seed" in settings:
        raise UsageError("both seed and seeds are given. Keep one.")
    chosen = None if seeds is None else checked_seeds(seeds)
    plan = make_plan(env, settings if agent is None else {**settings, "agent": agent}, eval_env)
    run = _default_folder(plan.config) if out is None else Path(out).expanduser()
    plan.seeds_that_fit()
    check_is_free(run)
    plans = [plan.with_settings(seed=seed) for seed in sorted(chosen or [plan.config.seed])]
    folders = [SeedFolder.create(run, plan.config) for plan in plans]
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
) -> list[Result]:
    """Continue every seed of a run from its checkpoint, to its old total or to a new one.

    An env or eval_env without an id, and a rule or torso of your own, must be passed again.
    """
    started = time.monotonic()
    folders = seed_folders(Path(run).expanduser())
    changes = {"total_timesteps": total_timesteps, "max_seconds": max_seconds}
    changes = checked({name: value for name, value in changes.items() if value is not None})
    plans: list[Plan] = []
    for folder in folders:
        source = plans[0].source if plans else env
        plans.append(saved_plan(folder, source, eval_env, rule, torso).with_settings(**changes))
    return run_seeds(plans, folders, callback, progress_bar, started)


def run_seeds(
    plans: Sequence[Plan],
    folders: Sequence[SeedFolder],
    callback: Callback | None,
    progress_bar: bool,
    started: float,
    patience: float = 0,
) -> list[Result]:
    """Bring each folder to its plan's total, from its checkpoint if it has one."""
    with contextlib.ExitStack() as stack:
        for folder in folders:
            stack.enter_context(folder.locked(patience))
        groups = _groups(plans, folders)
        for plan, folder in zip(plans, folders, strict=True):
            folder.update_config(plan.config)  # now, so that an interruption loses no new total
        # On a CPU, a thread for each seed is as fast as mapping them, and uses every core.
        threads = plans[0].source.compiled and backend.on_cpu() and len(groups) > 1
        widest = max((len(members) for _, members in groups), default=1)
        workers = min(backend.usable_cores(), plans[0].seeds_that_fit() // widest) if threads else 1
        stop = stack.enter_context(stop_requests())
        progress = stack.enter_context(Progress(progress_bar))
        setup_seconds = time.monotonic() - started

        def run_group(group: tuple[int | None, list[Member]]) -> None:
            if not stop.is_set():
                _run_group(*group, stop, progress, callback, time.monotonic() - setup_seconds)

        if workers > 1:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(run_group, groups))
        else:
            for group in groups:
                run_group(group)
    return [_result(plan, folder) for plan, folder in zip(plans, folders, strict=True)]


def _run_group(
    step: int | None,
    members: list[Member],
    stop: threading.Event,
    progress: Progress,
    callback: Callback | None,
    started: float,
) -> None:
    try:
        show(progress, members, step or 0, "compiling")
        trainer = Trainer(members)
        with contextlib.closing(trainer.driver):
            if step is not None:
                trainer.restore(step)
            trainer.run(stop, progress, callback, started)
    except BaseException:
        stop.set()  # the other seeds save and end, too
        raise


def _groups(
    plans: Sequence[Plan], folders: Sequence[SeedFolder]
) -> list[tuple[int | None, list[Member]]]:
    """The unfinished seeds in groups that can be mapped, each with the step it starts from."""
    steps = resume_steps({p.config.seed: f for p, f in zip(plans, folders, strict=True)})
    alike = collections.defaultdict(list)
    for plan, folder in zip(plans, folders, strict=True):
        step = steps[plan.config.seed]
        if not _is_finished(plan.config, folder, step):
            settings = plan.with_settings(seed=0).config
            alike[step, settings].append(Member(plan, Recorder(folder)))
    groups = []
    for (step, _), members in alike.items():
        plan = members[0].plan
        width = plan.seeds_per_call(not backend.on_cpu(), plan.seeds_that_fit())
        groups += [(step, members[i : i + width]) for i in range(0, len(members), width)]
    return groups


def _is_finished(config: Config, folder: SeedFolder, checkpoint_step: int | None) -> bool:
    """Whether a seed has its result. Refuses to go on where that would lose what it has."""
    result, total = folder.result(), config.total_timesteps
    reached = max(checkpoint_step or 0, result["step"] if result else 0)
    if total <= reached - config.num_envs:
        raise UsageError(
            f"{folder.path} has already trained {reached:,} steps. total_timesteps counts from "
            f"the start of the run, so give more than that, not {total:,}."
        )
    if result and result["step"] >= total:
        return True
    if checkpoint_step is None and (result or folder.model_file.exists()):
        raise UsageError(
            f"{folder.path} has no checkpoint to go on from. Start a new run, or train its model "
            "further with dqv.Agent.load."
        )
    return False


def _result(plan: Plan, folder: SeedFolder) -> Result:
    outcome = folder.result() or {"seed": plan.config.seed, "failure": folder.failure()}
    return {**outcome, "folder": str(folder.path)}


def _default_folder(config: Config) -> Path:
    env = re.sub(r"[^\w.-]+", "-", config.env).strip("-")
    return Path("runs", f"{env}-{config.agent}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
