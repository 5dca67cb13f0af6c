"""TensorBoard and Weights & Biases, both optional."""

import importlib.util
import time
from pathlib import Path
from typing import Any, Protocol

from dqv.core.errors import UsageError
from dqv.settings import Config


class Dashboard(Protocol):
    def log(self, row: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


def check_installed(config: Config) -> None:
    for extra, wanted in ("tensorboard", config.tensorboard), ("wandb", config.wandb_project):
        if wanted and importlib.util.find_spec(extra) is None:
            raise UsageError(f"{extra} is not installed. Install it: pip install {extra}")


def open_dashboards(folder: Path, config: Config, step: int) -> list[Dashboard]:
    dashboards: list[Dashboard] = []
    if config.tensorboard:
        dashboards.append(_TensorBoard(folder, step))
    if config.wandb_project:
        dashboards.append(_WeightsAndBiases(folder, config))
    return dashboards


class _TensorBoard:
    def __init__(self, folder: Path, step: int) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._event, self._summary = event_pb2.Event, summary_pb2.Summary
        self._writer = EventFileWriter(str(folder / "tensorboard"), flush_secs=10)
        # This tells TensorBoard to drop what was logged after the checkpoint.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._writer.add_event(self._event(step=step + 1, session_log=restart))

    def log(self, row: dict[str, Any]) -> None:
        values = [{"tag": tag, "simple_value": x} for tag, x in row.items() if tag != "step"]
        summary = self._summary(value=values)
        self._writer.add_event(
            self._event(wall_time=time.time(), step=row["step"], summary=summary)
        )

    def close(self) -> None:
        self._writer.close()


class _WeightsAndBiases:
    def __init__(self, folder: Path, config: Config) -> None:
        import wandb

        # The same folder is the same run there after a resume; a new folder at its path is not.
        id_file = folder / "wandb-id.txt"
        try:
            self._run = wandb.init(
                project=config.wandb_project,
                group=folder.parent.name,
                name=f"{folder.parent.name}/{folder.name}",
                id=id_file.read_text() if id_file.exists() else None,
                resume="allow",
                config=config.to_dict(),
                allow_val_change=True,
                dir=folder,
                reinit="create_new",
            )
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases: {error} Or set WANDB_MODE=offline.") from None
        id_file.write_text(self._run.id)
        self._run.define_metric("*", step_metric="step")

    def log(self, row: dict[str, Any]) -> None:
        self._run.log(row)

    def close(self) -> None:
        self._run.finish()
