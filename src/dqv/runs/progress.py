"""Progress: live bars on a terminal or in a notebook, and plain lines elsewhere."""

import contextlib
import datetime
import sys
import time
from typing import Any

import rich.console
import rich.progress

from dqv.core import notebook

_SECONDS_BETWEEN_LINES = 10
_BAR_WIDTH = 20


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self._shown, self._in_notebook = shown, shown and notebook.is_open()
        self._tasks: dict[str, Any] = {}
        self._printed_at: dict[str, float] = {}
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=_BAR_WIDTH),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            console=rich.console.Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
            disable=self._in_notebook or not (shown and sys.stderr.isatty()),
        )

    def __enter__(self) -> Progress:
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            with contextlib.suppress(OSError):
                self._bars.stop()

    def show(self, label: str, step: int, total: int, status: str, always: bool = False) -> None:
        status = f"{step:,}/{total:,}  {status}"
        if self._in_notebook:
            self._show_in_notebook(label, min(step / total, 1), status)
        elif not self._bars.disable:
            if label not in self._tasks:
                self._tasks[label] = self._bars.add_task(label, status=status)
            self._bars.update(self._tasks[label], completed=step, total=total, status=status)
        elif self._shown:
            now = time.monotonic()
            if always or now - self._printed_at.setdefault(label, now) >= _SECONDS_BETWEEN_LINES:
                self._printed_at[label] = now
                with contextlib.suppress(OSError):  # a closed terminal must not end the run
                    sys.stderr.write(f"{label}  {status}\n")

    def _show_in_notebook(self, label: str, share: float, status: str) -> None:
        """As plain text that replaces itself. Rich's bars would need the widgets extension."""
        display, bar = notebook.ipython_display(), "█" * round(share * _BAR_WIDTH)
        line = display.Pretty(f"{label} {bar:░<{_BAR_WIDTH}} {status}")
        if label in self._tasks:
            self._tasks[label].update(line)
        else:
            self._tasks[label] = display.display(line, display_id=True)


def status_text(episode_return: float | None, speed: float, seconds_left: float) -> str:
    score = "-" if episode_return is None else f"{episode_return:,.1f}"
    left = datetime.timedelta(seconds=round(max(seconds_left, 0)))
    return f"return {score}  {speed:,.0f} steps/s  {left} left"
