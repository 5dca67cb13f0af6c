"""The run folder: a seed-N folder for each seed."""

import contextlib
import json
import re
import uuid
from collections.abc import Generator
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from dqv.config import Config, checked, read_toml
from dqv.errors import UsageError
from dqv.runs.files import PARTIAL, damaged, write_atomically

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
        self.checkpoint_folder = path / "checkpoint"

    @classmethod
    def of(cls, run: Path, seed: int) -> "SeedFolder":
        return cls(run / f"seed-{seed}")

    @classmethod
    def create(cls, run: Path, config: Config) -> "SeedFolder":
        """Make the folder with its settings already in it. One that exists is never touched."""
        draft, folder = cls(run / f".{uuid.uuid4().hex}{PARTIAL}"), cls.of(run, config.seed)
        try:
            draft.path.mkdir(parents=True)
        except OSError as error:
            raise UsageError(f"cannot write to {run}: {error.strerror}. Choose another.") from None
        draft.write_config(config)
        try:
            draft.path.rename(folder.path)
        except OSError:
            draft.config_file.unlink()
            draft.path.rmdir()
            raise _taken(run) from None
        return folder

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, tomli_w.dumps(config.to_dict()).encode())

    def update_config(self, config: Config) -> None:
        if self.config() != config:
            self.write_config(config)

    def config(self) -> Config:
        settings = read_toml(self.config_file)
        try:
            return Config(**checked(settings))
        except UsageError as error:
            raise UsageError(f"in {self.config_file}: {error}") from None

    def metrics(self) -> list[dict[str, Any]]:
        """The rows so far, without one that is still being written."""
        text = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        lines = [line for line in text.split(b"\n")[:-1] if line.strip()]
        return self._parsed(self.metrics_file, b"[%b]" % b",".join(lines))

    def result(self) -> dict[str, Any] | None:
        file = self.result_file
        return self._parsed(file, file.read_bytes()) if file.exists() else None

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
        try:
            yield
        finally:
            lock.release()

    @staticmethod
    def _parsed(file: Path, text: bytes) -> Any:
        try:
            return json.loads(text)
        except ValueError as error:
            raise damaged(file, error) from None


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
    holds_study = any(run.glob(STUDY_FILE)) and not for_study
    if holds_study or run.is_file() or _seeds_in(run) or any(run.glob("metrics.jsonl")):
        raise _taken(run)


def _seeds_in(run: Path) -> list[Path]:
    seeds = [path for path in run.glob("seed-*") if re.fullmatch(r"seed-\d+", path.name)]
    return sorted(seeds, key=lambda path: int(path.name.removeprefix("seed-")))


def _taken(run: Path) -> UsageError:
    return UsageError(
        f"{run} is taken, and dqv never overwrites. Choose another folder, or go on with a run "
        f"there by `dqv resume {run}`."
    )
