"""The run folder: a seed-N folder for each seed."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import filelock

from dqv.core.errors import UsageError
from dqv.runs import metrics_file
from dqv.runs.checkpoint import Checkpoints
from dqv.runs.files import PARTIAL, damaged, read_json, write_atomically
from dqv.settings import Settings
from dqv.settings.file import settings_text

STUDY_FILE = "study.json"


class FolderInUseError(UsageError):
    pass


class SeedFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.toml"
        self.metrics_file = path / "metrics.jsonl"
        self.model_file = path / "model.safetensors"
        self.best_file = path / "best.safetensors"
        self.result_file = path / "result.json"  # there once the seed has finished
        self.failure_file = path / "failure.txt"
        self.checkpoints = Checkpoints(path / "checkpoint")

    @classmethod
    def of(cls, run: Path, seed: int) -> SeedFolder:
        return cls(run / f"seed-{seed}")

    @classmethod
    def create(cls, run: Path, settings: Settings) -> SeedFolder:
        """Make the folder with its settings already in it. One that exists is never touched."""
        draft = cls(run / f".{uuid.uuid4().hex}{PARTIAL}")
        folder = cls.of(run, settings.config.seed)
        try:
            draft.path.mkdir(parents=True)
            write_atomically(draft.config_file, settings_text(settings).encode())
            draft.path.rename(folder.path)
        except OSError as error:
            shutil.rmtree(draft.path, ignore_errors=True)
            if os.access(folder.path, os.F_OK):
                raise _taken(run) from None
            raise UsageError(f"cannot write to {run}: {error.strerror}. Choose another.") from None
        return folder

    def metrics(self) -> list[dict[str, Any]]:
        return metrics_file.read_rows(self.metrics_file)

    def result(self) -> dict[str, Any] | None:
        if not self.result_file.exists():
            return None
        result = read_json(self.result_file)
        if type(result.get("step")) is not int:
            raise damaged(self.result_file, "it has no step")
        needed = {"weights"}
        if "mean_return" in result:
            needed |= {"capped", "mean_max_q", "discounted_return"}
        if lost := needed - result.keys():
            raise damaged(self.result_file, f"it has no {min(lost)}")
        return result

    def failure(self) -> str | None:
        return self.failure_file.read_text("utf-8").strip() if self.failure_file.exists() else None

    @contextlib.contextmanager
    def locked(self, patience: float = 0) -> Generator[None]:
        """Be the only writer. The system frees the lock if the process dies."""
        lock = filelock.FileLock(self.path / ".lock", thread_local=False)
        try:
            lock.acquire(timeout=patience)
        except filelock.Timeout:
            raise FolderInUseError(
                f"another process is writing {self.path}. Wait for it to end, or stop it."
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot write to {self.path}: {error.strerror}. Copy the run to a folder that "
                "takes writes, and go on there."
            ) from None
        try:
            yield
        finally:
            lock.release()


@contextlib.contextmanager
def new_run(run: Path, seeds: Sequence[Settings]) -> Generator[list[SeedFolder]]:
    """A folder for each seed. They go again if the run never begins, or is refused at once."""
    check_is_free(run)
    new_levels = [level for level in (run, *run.parents) if not os.access(level, os.F_OK)]
    folders: list[SeedFolder] = []
    try:
        folders.extend(SeedFolder.create(run, settings) for settings in seeds)
        yield folders
    except BaseException as error:
        has_begun = any(folder.metrics_file.exists() for folder in folders)
        has_work = any(
            folder.model_file.exists() or folder.checkpoints.steps() for folder in folders
        )
        if not has_begun or (isinstance(error, UsageError) and not has_work):
            for folder in folders:
                shutil.rmtree(folder.path)
            with contextlib.suppress(OSError):  # something else is in it by now
                for level in new_levels:
                    level.rmdir()
        raise


def seed_folders(path: Path) -> list[SeedFolder]:
    """The seeds of a run, in order, or the one seed that `path` is."""
    if is_seed_folder(path):
        return [SeedFolder(path)]
    if not (seeds := _seeds_in(path)):
        raise UsageError(f"{path} holds no run. Give the folder that `dqv train --out` made.")
    return [SeedFolder(seed) for seed in seeds]


def is_seed_folder(path: Path) -> bool:
    """A config.toml alone may be the user's own file."""
    is_ours = path.resolve().name.startswith("seed-") or any(path.glob("metrics.jsonl"))
    return is_ours and any(path.glob("config.toml"))


def check_is_free(run: Path, for_study: bool = False) -> None:
    """A study may go on in a study's folder. Nothing else may start where results are."""
    try:
        holds_study = any(run.glob(STUDY_FILE)) and not for_study
        holds_run = _seeds_in(run) or any(run.glob("metrics.jsonl"))
        is_taken = holds_study or holds_run or run.is_file()
    except OSError as error:
        raise UsageError(f"cannot write to {run}: {error.strerror}. Choose another.") from None
    if is_taken:
        raise _taken(run)


def _seeds_in(run: Path) -> list[Path]:
    seeds = [path for path in run.glob("seed-*") if re.fullmatch(r"seed-\d+", path.name)]
    return sorted(seeds, key=lambda path: int(path.name.removeprefix("seed-")))


def _taken(run: Path) -> UsageError:
    return UsageError(
        f"{run} is taken, and dqv never overwrites. Choose another folder, or go on with a run "
        f"there by `dqv resume {run}`."
    )
