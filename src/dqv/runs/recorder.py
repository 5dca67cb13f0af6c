"""Writes one seed's folder as it trains."""

import contextlib
import os
from collections.abc import Generator
from typing import Any

from dqv.core.errors import UsageError
from dqv.runs import metrics_file
from dqv.runs.dashboards import Dashboard, open_dashboards
from dqv.runs.files import PARTIAL, write_atomically
from dqv.runs.folder import SeedFolder
from dqv.runs.model_file import Trained, save_model, saved_score
from dqv.runs.run_settings import update_run_settings
from dqv.settings import Settings


class Recorder:
    def __init__(self, folder: SeedFolder, checkpoint_step: int | None = None) -> None:
        """This reads all that it will need, so that damage is refused before anything changes."""
        self.folder, self.checkpoints = folder, folder.checkpoints
        self.checkpoint_step = checkpoint_step
        self._known_steps = set(self.checkpoints.steps())
        self._best = saved_score(folder.best_file) if folder.best_file.exists() else None
        self._kept_rows: list[metrics_file.Row] = []
        if checkpoint_step is not None:
            logged_step = self.checkpoints.facts(checkpoint_step)["logged_step"]
            self._kept_rows = [row for row in folder.metrics() if row["step"] <= logged_step]
        self._metrics_bytes = 0  # up to the last row that an unbroken run would also have
        self._dashboards: list[Dashboard] = []

    def check_is_current(self) -> None:
        if set(self.checkpoints.steps()) - self._known_steps:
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
            update_run_settings(folder, settings)
            if self._kept_rows:
                text = metrics_file.encoded(self._kept_rows)
                write_atomically(folder.metrics_file, text)
                self._kept_rows, self._metrics_bytes = [], len(text)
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
        self._known_steps.add(step)
        self.checkpoints.save(step, tree, position, facts)

    def commit(self, step: int | None) -> None:
        """Make the checkpoint at `step` the only one."""
        self.checkpoint_step = step
        self.checkpoints.keep_only(step)
