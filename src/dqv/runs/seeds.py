"""Brings many seeds to their totals, and shares the machine among them."""

import collections
import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dqv.core import device, machine
from dqv.core.errors import TrainingError, UsageError
from dqv.runs.checkpoint import resume_steps
from dqv.runs.files import writing
from dqv.runs.folder import SeedFolder
from dqv.runs.footprint import seeds_that_fit
from dqv.runs.group import Member
from dqv.runs.logbook import Callback
from dqv.runs.plan import Plan
from dqv.runs.recorder import Recorder
from dqv.runs.run_settings import update_run_settings
from dqv.runs.session import Session, attended

Result = dict[str, Any]


def run_seeds(
    plans: Sequence[Plan],
    folders: Sequence[SeedFolder],
    callback: Callback | None,
    progress_bar: bool,
    started: float,
    patience: float = 0,
) -> list[Result]:
    """Bring each folder to its plan's total, from its checkpoint if it has one."""
    with attended(folders, callback, progress_bar, started, patience) as audience:
        groups, stop = _groups(plans, folders), audience.stop
        setup_seconds, one_at_a_time = time.monotonic() - started, threading.Lock()

        @functools.cache
        def record_totals() -> None:
            """As soon as nothing can be refused, so that an interruption loses no new total."""
            for plan, folder in zip(plans, folders, strict=True):
                with writing(0):
                    update_run_settings(folder, plan.settings)

        def train_group(members: list[Member]) -> None:
            own = dataclasses.replace(audience, started=time.monotonic() - setup_seconds)
            try:
                if not stop.is_set():
                    own.show(members, members[0].checkpoint_step or 0, "compiling")
                    with contextlib.closing(Session(members)) as session:
                        with one_at_a_time:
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
    if not (plan.setup.is_compiled or plan.source.maps_seeds):
        return 1
    return min(plan.config.mapped_seeds or (most if on_gpu else 1), most)


def _threads(groups: Sequence[list[Member]]) -> int:
    """On a CPU, a thread for each seed is as fast as mapping them, and uses every core."""
    if len(groups) < 2:
        return 1
    plan = groups[0][0].plan
    if not (plan.setup.is_compiled and device.on_cpu()):
        return 1
    groups_that_fit = seeds_that_fit(plan) // max(map(len, groups))
    return min(machine.usable_cores(), groups_that_fit)


def _groups(plans: Sequence[Plan], folders: Sequence[SeedFolder]) -> list[list[Member]]:
    """The unfinished seeds, in groups that can be mapped."""
    steps = resume_steps(
        {plan.config.seed: folder.checkpoints for plan, folder in zip(plans, folders, strict=True)}
    )
    alike = collections.defaultdict(list)
    for plan, folder, step in zip(plans, folders, steps, strict=True):
        if not _is_finished(plan, folder, step):
            alike[step, plan.with_settings(seed=0).config].append(
                Member(plan, Recorder(folder, step))
            )
    groups = []
    for members in alike.values():
        plan = members[0].plan
        width = seeds_per_call(plan, not device.on_cpu(), seeds_that_fit(plan))
        groups += [members[i : i + width] for i in range(0, len(members), width)]
    if len(groups) > 1:  # or one would have changed its folder before another is refused
        for members in groups:
            for member in members:
                if member.recorder and member.recorder.checkpoint_step is not None:
                    member.recorder.checkpoints.verify(member.recorder.checkpoint_step)
    return groups


def _raise_refusals(members: Sequence[Member]) -> None:
    """A NaN or a diverging loss is one seed's result. A broken contract would be every seed's."""
    for member in members:
        if member.failure and not isinstance(member.failure, TrainingError):
            raise member.failure


def _is_finished(plan: Plan, folder: SeedFolder, checkpoint_step: int | None) -> bool:
    """Whether nothing is left to do. Refuses to go on where that would lose what it has."""
    config = plan.config
    result, total = folder.result(), config.total_timesteps
    reached = max(checkpoint_step or 0, result["step"] if result else 0)
    if total <= reached - config.num_envs:
        raise UsageError(
            f"{folder.path} has already trained {reached:,} steps. total_timesteps counts from "
            f"the start of the run, so give more than that, not {total:,}."
        )
    if result and result["step"] >= total:
        return True
    if checkpoint_step is None and folder.failure() and folder.model_file.exists():
        return True  # starting over would fail again, and overwrite the last sound model
    lost_its_start = config.pretrained and plan.first_model is None
    if checkpoint_step is None and (result or folder.model_file.exists() or lost_its_start):
        raise UsageError(
            f"{folder.path} has no checkpoint to go on from. Start a new run, or train its model "
            "further with --from or dqv.Agent.load."
        )
    return False


def _result(plan: Plan, folder: SeedFolder) -> Result:
    outcome = folder.result() or {"failure": folder.failure()}
    return {"seed": plan.config.seed, **outcome, "folder": str(folder.path)}
