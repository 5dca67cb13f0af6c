"""Runs jobs on a Ray cluster whose nodes all see the study's folder at the same path."""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dqv.errors import UsageError
from dqv.studies.jobs import Job, prepare_worker, run_job

_RETRIES = 5  # after a lost worker or node; each goes on from the checkpoint
_LOCK_PATIENCE = 300


def check_installed() -> None:
    if importlib.util.find_spec("ray") is None:
        raise UsageError("Ray is not installed. Install dqv with its ray extra, on every node.")


def run_on_ray(
    jobs: Sequence[Job], address: str, cpus: int, gpus: float
) -> Iterator[tuple[Job, str | None]]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    connects = not ray.is_initialized()
    try:
        if connects:
            ray.init(address, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"cannot reach Ray at {address}: {error} Check `ray status`.") from None
    try:
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_run)
        here = str(Path.cwd())
        pending = {
            task.options(memory=0 if gpus else job.memory).remote(job, cpus, here): job
            for job in jobs
        }
        while pending:
            (done,), _ = ray.wait(list(pending))
            job = pending.pop(done)
            try:
                problem = ray.get(done)
            except ray.exceptions.RayError as error:
                job.record_failure(problem := f"Ray gave it up: {error}")
            yield job, problem
    finally:
        if connects:
            ray.shutdown()


def _run(job: Job, cpus: int, working_directory: str) -> str | None:
    if not job.folder.parent.exists():
        return f"this node cannot see {job.folder.parent}. Put the study on shared storage."
    prepare_worker(cpus, working_directory)
    return run_job(job, _LOCK_PATIENCE)
