"""Runs jobs on a Ray cluster whose nodes all see the study's folder at the same path."""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dqv.core import machine
from dqv.core.errors import UsageError
from dqv.studies.jobs import ATTEMPTS, Job, prepare_worker, run_job

_LOCK_PATIENCE = 300
_USAGE_REPORTS = "RAY_USAGE_STATS_ENABLED"


def check_installed() -> None:
    if importlib.util.find_spec("ray") is None:
        raise UsageError("Ray is not installed. Install dqv with its ray extra, on every node.")


def run_on_ray(
    jobs: Sequence[Job], address: str, cpus: int, gpus: float
) -> Iterator[tuple[Job, str | None]]:
    import ray

    connects = not ray.is_initialized()
    try:
        if connects:
            with machine.variable_set(_USAGE_REPORTS, os.environ.get(_USAGE_REPORTS, "0")):
                ray.init(address, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"cannot reach Ray at {address}: {error} Check `ray status`.") from None
    try:
        # Given any retries, Ray would retry a task that runs out of memory without end.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=0)(_run)
        pending: dict[Any, tuple[Job, int]] = {}

        def submit(job: Job, attempt: int) -> None:
            sized = task.options(memory=0 if gpus else job.memory)
            pending[sized.remote(job, cpus, gpus > 0, str(Path.cwd()))] = job, attempt

        for job in jobs:
            submit(job, 1)
        while pending:
            (done,), _ = ray.wait(list(pending))
            job, attempt = pending.pop(done)
            try:
                problem = ray.get(done)
            except ray.exceptions.RayError as error:
                if attempt < ATTEMPTS:
                    submit(job, attempt + 1)
                    continue
                problem = job.give_up(error)
            yield job, problem
    finally:
        if connects:
            ray.shutdown()


def _run(job: Job, cpus: int, use_gpu: bool, working_directory: str) -> str | None:
    if not job.folder.parent.exists():
        return f"this node cannot see {job.folder.parent}. Put the study on shared storage."
    prepare_worker(cpus, working_directory, use_gpu)  # Ray hides no GPU from a task that has none
    return run_job(job, _LOCK_PATIENCE)
