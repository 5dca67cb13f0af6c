"""A job: some seeds of one cell, as plain data that any process can carry out."""

import shutil
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from dqv.core import process
from dqv.core.errors import TrainingError, UsageError, WriteError
from dqv.envs.registry import find_source
from dqv.runs.files import write_atomically
from dqv.runs.folder import FolderInUseError, SeedFolder
from dqv.runs.plan import find_eval_source, plan_for
from dqv.runs.seeds import run_seeds
from dqv.settings import Settings
from dqv.studies import code_record

ATTEMPTS = 6  # at a job whose worker is lost; each goes on from the checkpoint
_LOST = "its process was lost"


@dataclass(frozen=True)
class Job:
    title: str
    settings: Settings
    seeds: tuple[int, ...]
    folder: Path
    keep_replay: bool
    memory: int  # bytes
    compiled: bool

    @property
    def folders(self) -> list[SeedFolder]:
        return [SeedFolder.of(self.folder, seed) for seed in self.seeds]

    def is_finished(self) -> bool:
        return all(folder.result_file.exists() for folder in self.folders)

    def tidy(self) -> None:
        for folder in self.folders:
            if folder.result_file.exists() and not self.keep_replay:
                shutil.rmtree(folder.checkpoints.folder, ignore_errors=True)

    def record_failure(self, cause: str) -> None:
        for folder in self.folders:
            if folder.path.exists() and not folder.result_file.exists():
                write_atomically(folder.failure_file, cause.encode(), b"\n")

    def give_up(self, cause: object) -> str:
        """After its last worker was lost, which says nothing about its settings."""
        self.record_failure(problem := f"{_LOST} ({cause})")
        return problem


def was_lost(folder: SeedFolder) -> bool:
    return (folder.failure() or "").startswith(_LOST)


def prepare_worker(cores: int, working_directory: str, use_gpu: bool = True) -> None:
    """Call this before JAX starts. Runs side by side are fastest with their own share of cores."""
    process.take_over(cores, use_gpu)
    if working_directory not in sys.path:
        sys.path.append(working_directory)


def run_job(job: Job, patience: float = 0) -> str | None:
    """Finish the job, from its checkpoints if it has any. Returns what went wrong, if anything.

    `patience` is how many seconds to wait for a lock that a lost worker may still hold.
    """
    try:
        started, config = time.monotonic(), job.settings.config
        source = find_source(config.env, config.env_kwargs, config.ignore_keys)
        plan = plan_for(job.settings, source, find_eval_source(config.eval_env, source))
        code_record.write_record(plan, job.folder)
        plans, folders = [], []
        for seed, folder in zip(job.seeds, job.folders, strict=True):
            if not folder.result_file.exists():
                plans.append(plan.with_settings(seed=seed))
                folders.append(
                    folder
                    if folder.path.exists()
                    else SeedFolder.create(job.folder, plans[-1].settings)
                )
        if plans:
            run_seeds(plans, folders, None, False, started, patience)
        job.tidy()
    except (FolderInUseError, WriteError) as error:
        return str(error)  # the folder is someone else's, or its disk takes no writes
    except (UsageError, TrainingError) as error:
        job.record_failure(str(error))
        return str(error)
    except Exception as error:
        job.record_failure(traceback.format_exc())
        return f"{type(error).__name__}: {error} (traceback in {job.folders[0].failure_file})"
    return "; ".join(filter(None, (folder.failure() for folder in folders))) or None
