"""Writes one seed's folder as it trains."""

import contextlib
import os
from collections.abc import Generator, Sequence
from typing import Any

from dqv.errors import TrainingError, UsageError
from dqv.runs import metrics_file
from dqv.runs.dashboards import Dashboard, open_dashboards
from dqv.runs.files import PARTIAL, write_atomically
from dqv.runs.folder import SeedFolder
from dqv.runs.model_file import Trained, save_model, saved_score
from dqv.settings import Settings


class WriteError(TrainingError):
    pass


class Recorder:
    def __init__(self, folder: SeedFolder, checkpoint_step: int | None = None) -> None:
        """This reads all that it will need, so that damage is refused before anything changes."""
        self.folder, self.checkpoints = folder, folder.checkpoints
        self.checkpoint_step = checkpoint_step
        self._best = saved_score(folder.best_file) if folder.best_file.exists() else None
        self._kept_rows: list[metrics_file.Row] | None = []
        if checkpoint_step is not None:
            logged_step = self.checkpoints.facts(checkpoint_step)["logged_step"]
            self._kept_rows = [row for row in folder.metrics() if row["step"] <= logged_step]
        self._metrics_bytes = 0  # up to the last row that an unbroken run would also have
        self._dashboards: list[Dashboard] = []

    def check_is_current(self) -> None:
        if max(self.checkpoints.steps(), default=0) > (self.checkpoint_step or 0):
            raise UsageError(
                f"another process has trained {self.folder.path} further. Take it up with "
                "Agent.resume."
            )

    @contextlib.contextmanager
    def recording(self, settings: Settings, step: int) -> Generator[None]:
        """Wind the folder back to `step`, and keep its logs open."""
        folder = self.folder
        with contextlib.ExitStack() as stack:
            self._dashboards = open_dashboards(folder.path, settings.config, step)
            for dashboard in self._dashboards:
                stack.callback(dashboard.close)
            folder.update_settings(settings)
            if self._kept_rows is not None:
                text = metrics_file.encoded(self._kept_rows)
                write_atomically(folder.metrics_file, text)
                self._kept_rows, self._metrics_bytes = None, len(text)
            for stale in folder.result_file, folder.failure_file, *folder.path.glob(f".*{PARTIAL}"):
                stale.unlink(missing_ok=True)
            self.checkpoints.keep_only(self.checkpoint_step)
            self._metrics = stack.enter_context(folder.metrics_file.open("ab", buffering=0))
            self._metrics.truncate(min(self._metrics_bytes, self._metrics.tell()))
            yield

    def log(self, row: metrics_file.Row, provisional: bool = False) -> None:
        """A provisional row closes a run between two regular ones, and goes if the run goes on."""
        written = self._metrics.write(metrics_file.encoded([row]))
        if not provisional:
            self._metrics_bytes += written
        for dashboard in self._dashboards:
            dashboard.log(row)

    def keep_if_best(self, trained: Trained) -> None:
        if trained.score is not None and (self._best is None or trained.score >= self._best):
            save_model(self.folder.best_file, trained)
            self._best = trained.score

    def checkpoint(self, step: int, tree: Any, position: tuple[int, ...], facts: Any) -> None:
        os.fsync(self._metrics.fileno())
        self.checkpoints.save(step, tree, position, facts)

    def commit(self, step: int | None) -> None:
        """Make the checkpoint at `step` the only one."""
        self.checkpoint_step = step
        self.checkpoints.keep_only(step)


@contextlib.contextmanager
def writing(step: int) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write the run at step {step:,}: {error.strerror}. The last checkpoint is "
            "kept; mend the cause, then resume."
        ) from error


def resume_steps(seeds: Sequence[int], folders: Sequence[SeedFolder]) -> list[int | None]:
    """For each seed, its last checkpoint that the seeds mapped with it also reached."""
    stores = {seed: folder.checkpoints for seed, folder in zip(seeds, folders, strict=True)}
    steps = {seed: store.steps() for seed, store in stores.items()}

    def is_complete(seed: int, step: int) -> bool:
        partners = set(stores[seed].facts(step)["seeds"]) & set(steps)
        return all(max(steps[partner], default=-1) >= step for partner in partners)

    return [
        next((step for step in reversed(steps[seed]) if is_complete(seed, step)), None)
        for seed in seeds
    ]
