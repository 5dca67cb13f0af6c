"""Writes one seed's folder as it trains."""

import contextlib
import json
import os
from collections.abc import Generator
from typing import Any

from dqv.config import Config
from dqv.runs.checkpoint import Checkpoints
from dqv.runs.dashboards import Dashboard, open_dashboards
from dqv.runs.files import PARTIAL
from dqv.runs.folder import SeedFolder
from dqv.runs.model_file import Trained, save_model, saved_score


class Recorder:
    def __init__(self, folder: SeedFolder) -> None:
        self.folder = folder
        self.checkpoints = Checkpoints(folder.checkpoint_folder)
        self.checkpoint_step: int | None = None
        self.metrics_bytes = 0  # up to the last row that an unbroken run would also have
        self._dashboards: list[Dashboard] = []

    @contextlib.contextmanager
    def recording(self, config: Config, step: int) -> Generator[None]:
        """Wind the folder back to `step`, and keep its logs open."""
        folder = self.folder
        for stale in folder.result_file, folder.failure_file, *folder.path.glob(f".*{PARTIAL}"):
            stale.unlink(missing_ok=True)
        folder.update_config(config)
        self.checkpoints.keep_only(self.checkpoint_step)
        self._best = saved_score(folder.best_file) if folder.best_file.exists() else None
        with contextlib.ExitStack() as stack:
            self._metrics = stack.enter_context(folder.metrics_file.open("ab", buffering=0))
            self.metrics_bytes = min(self.metrics_bytes, self._metrics.tell())
            self._metrics.truncate(self.metrics_bytes)
            self._dashboards = open_dashboards(folder.path, config, step)
            for dashboard in self._dashboards:
                stack.callback(dashboard.close)
            yield

    def log(self, row: dict[str, Any], provisional: bool = False) -> None:
        """A provisional row closes a run between two regular ones, and goes if the run goes on."""
        written = self._metrics.write(json.dumps(row).encode() + b"\n")
        self.metrics_bytes += 0 if provisional else written
        for dashboard in self._dashboards:
            dashboard.log(row)

    def keep_if_best(self, trained: Trained) -> None:
        if trained.score is not None and (self._best is None or trained.score >= self._best):
            save_model(self.folder.best_file, trained)
            self._best = trained.score

    def checkpoint(self, step: int, tree: Any, position: tuple[int, ...], facts: Any) -> None:
        os.fsync(self._metrics.fileno())
        self.checkpoints.save(step, tree, position, {**facts, "metrics_bytes": self.metrics_bytes})

    def commit(self, step: int | None) -> None:
        """Make the checkpoint at `step` the only one."""
        self.checkpoint_step = step
        self.checkpoints.keep_only(step)


def resume_steps(folders: dict[int, SeedFolder]) -> dict[int, int | None]:
    """For each seed, its last checkpoint that the seeds mapped with it also reached."""
    stores = {seed: Checkpoints(folder.checkpoint_folder) for seed, folder in folders.items()}
    steps = {seed: store.steps() for seed, store in stores.items()}

    def is_complete(seed: int, step: int) -> bool:
        partners = set(stores[seed].facts(step)["seeds"]) & set(steps)
        return all(max(steps[partner], default=-1) >= step for partner in partners)

    return {
        seed: next((step for step in reversed(steps[seed]) if is_complete(seed, step)), None)
        for seed in folders
    }
