"""Runs with several seeds: starting them, resuming them, and sharing the machine among them."""

import collections
import contextlib
import dataclasses
import datetime
import functools
import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dqv import backend, machine
from dqv.errors import TrainingError, UsageError
from dqv.runs import migrations
from dqv.runs.folder import SeedFolder, new_run, seed_folders
from dqv.runs.group import Member
from dqv.runs.memory import seeds_that_fit
from dqv.runs.plan import Plan, make_plan
from dqv.runs.progress import Progress
from dqv.runs.recorder import Recorder, resume_steps, writing
from dqv.runs.saved import saved_plan
from dqv.runs.session import Audience, Callback, Session
from dqv.runs.stopping import stop_requests
from dqv.settings import Config
from dqv.settings.file import SettingsFile, read_settings
from dqv.settings.parsing import checked, checked_seeds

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
    plan = make_plan(env, settings, eval_env, file)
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
        stop = stack.enter_context(stop_requests())
        audience = Audience(stop, stack.enter_context(Progress(progress_bar)), callback)
        setup_seconds = time.monotonic() - started

        @functools.cache
        def record_totals() -> None:
            """As soon as nothing can be refused, so that an interruption loses no new total."""
            for plan, folder in zip(plans, folders, strict=True):
                with writing(0):
                    folder.update_settings(plan.settings)

        def train_group(members: list[Member]) -> None:
            own = dataclasses.replace(audience, started=time.monotonic() - setup_seconds)
            try:
                if not stop.is_set():
                    own.show(members, _first_step(members) or 0, "compiling")
                    with contextlib.closing(Session(members)) as session:
                        record_totals()
                        session.train(own)
                    _raise_refusals(members)
            except BaseException:
                stop.set()  # the other seeds save and end, too
                raise

        if (threads := _threads(groups)) > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(train_group, groups))
        else:
            for members in groups:
                train_group(members)
    return [_result(plan, folder) for plan, folder in zip(plans, folders, strict=True)]


def seeds_per_call(plan: Plan, on_gpu: bool, most: int) -> int:
    """How many seeds share one compiled call."""
    if not plan.source.compiled:
        return 1
    return min(plan.config.mapped_seeds or (most if on_gpu else 1), most)


def _threads(groups: Sequence[list[Member]]) -> int:
    """On a CPU, a thread for each seed is as fast as mapping them, and uses every core."""
    if len(groups) < 2 or not (groups[0][0].plan.source.compiled and backend.on_cpu()):
        return 1
    groups_that_fit = seeds_that_fit(groups[0][0].plan) // max(map(len, groups))
    return min(machine.usable_cores(), groups_that_fit)


def _groups(plans: Sequence[Plan], folders: Sequence[SeedFolder]) -> list[list[Member]]:
    """The unfinished seeds, in groups that can be mapped."""
    steps = resume_steps([plan.config.seed for plan in plans], folders)
    alike = collections.defaultdict(list)
    for plan, folder, step in zip(plans, folders, steps, strict=True):
        if not _is_finished(plan.config, folder, step):
            alike[step, plan.with_settings(seed=0).config].append(
                Member(plan, Recorder(folder, step))
            )
    groups = []
    for members in alike.values():
        plan = members[0].plan
        width = seeds_per_call(plan, not backend.on_cpu(), seeds_that_fit(plan))
        groups += [members[i : i + width] for i in range(0, len(members), width)]
    if len(groups) > 1:  # or one would have changed its folder before another is refused
        for members in groups:
            for member in members:
                if member.recorder and member.recorder.checkpoint_step is not None:
                    member.recorder.checkpoints.verify(member.recorder.checkpoint_step)
    return groups


def _first_step(members: Sequence[Member]) -> int | None:
    recorder = members[0].recorder
    return recorder.checkpoint_step if recorder else None


def _raise_refusals(members: Sequence[Member]) -> None:
    """A NaN or a diverging loss is one seed's result. A broken contract would be every seed's."""
    for member in members:
        if member.failure and not isinstance(member.failure, TrainingError):
            raise member.failure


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
    outcome = folder.result() or {"failure": folder.failure()}
    return {"seed": plan.config.seed, **outcome, "folder": str(folder.path)}


def _default_folder(config: Config) -> Path:
    env = re.sub(r"[^\w.-]+", "-", config.env).strip("-")
    return Path("runs", f"{env}-{config.agent}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
