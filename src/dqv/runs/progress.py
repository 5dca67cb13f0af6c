"""Progress on standard error: live bars on a terminal, plain lines elsewhere."""

import contextlib
import datetime
import sys
import time
from typing import Any

import rich.console
import rich.progress

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self._shown = shown
        self._tasks: dict[str, Any] = {}
        self._printed_at: dict[str, float] = {}
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            console=rich.console.Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not (shown and sys.stderr.isatty()),
        )

    def __enter__(self) -> "Progress":
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            with contextlib.suppress(OSError):
                self._bars.stop()

    def show(self, label: str, step: int, total: int, status: str, always: bool = False) -> None:
        status = f"{step:,}/{total:,}  {status}"
        if not self._bars.disable:
            if label not in self._tasks:
                self._tasks[label] = self._bars.add_task(label, status=status)
            self._bars.update(self._tasks[label], completed=step, total=total, status=status)
        elif self._shown:
            now = time.monotonic()
            if always or now - self._printed_at.setdefault(label, now) >= _SECONDS_BETWEEN_LINES:
                self._printed_at[label] = now
                with contextlib.suppress(OSError):  # a closed terminal must not end the run
                    sys.stderr.write(f"{label}  {status}\n")


def status_text(episode_return: float | None, speed: float, seconds_left: float) -> str:
    score = "-" if episode_return is None else f"{episode_return:,.1f}"
    left = datetime.timedelta(seconds=round(max(seconds_left, 0)))
    return f"return {score}  {speed:,.0f} steps/s  {left} left"
