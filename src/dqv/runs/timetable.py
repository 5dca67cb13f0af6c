"""When a run stops to log, evaluate and checkpoint, and how far it goes in between."""

import math
import time

from dqv.settings import Config

_SECONDS_PER_CALL = 0.3  # how long a signal or the progress bar may have to wait


class Timetable:
    """For one stretch of training, which began when `time.monotonic` read `started`."""

    def __init__(self, config: Config, step: int, started: float) -> None:
        self._config = config
        self._deadline = started + (config.max_seconds or math.inf)
        self._step = self._previous_step = self._row_step = step
        self._saved_at = self._row_at = self._call_began = time.monotonic()
        self._vector_steps = 1
        self.speed, self.call_seconds = 1.0, 0.0  # of the last call; speed is in steps a second

    @property
    def is_over(self) -> bool:
        return self._step >= self._config.total_timesteps or time.monotonic() >= self._deadline

    @property
    def seconds_left(self) -> float:
        by_steps = (self._config.total_timesteps - self._step) / self.speed
        return min(by_steps, self._deadline - time.monotonic())

    @property
    def evaluation_is_due(self) -> bool:
        return self._passed(self._config.eval_interval)

    @property
    def row_is_due(self) -> bool:
        return self._passed(self._config.log_interval) or self.evaluation_is_due

    @property
    def checkpoint_is_due(self) -> bool:
        waited = time.monotonic() - self._saved_at
        by_clock = 0 < self._config.checkpoint_seconds <= waited
        return by_clock or self._passed(self._config.checkpoint_interval)

    def begin_call(self) -> int:
        """How many times to step every environment now."""
        config, step = self._config, self._step
        intervals = config.log_interval, config.eval_interval, config.checkpoint_interval
        marks = [(step // interval + 1) * interval for interval in intervals if interval]
        marks += [config.total_timesteps, config.learning_starts]
        next_mark = min(mark for mark in marks if mark > step)
        self._call_began = time.monotonic()
        return min(self._vector_steps, math.ceil((next_mark - step) / config.num_envs))

    def end_call(self, step: int) -> None:
        self._previous_step, self._step = self._step, step
        self.call_seconds = time.monotonic() - self._call_began
        self.speed = _rate(step - self._previous_step, self._call_began)
        self._vector_steps = max(1, int(_SECONDS_PER_CALL * self.speed / self._config.num_envs))
        if self._previous_step < self._config.learning_starts <= step:
            self._vector_steps = 1  # steps are about to get much slower

    def speed_since_last_row(self) -> float:
        return _rate(self._step - self._row_step, self._row_at)

    def note_row(self) -> None:
        self._row_step, self._row_at = self._step, time.monotonic()

    def note_save(self) -> None:
        self._saved_at = time.monotonic()

    def _passed(self, interval: int) -> bool:
        return interval > 0 and self._previous_step // interval < self._step // interval


def _rate(steps: int, since: float) -> float:
    return steps / max(time.monotonic() - since, 1e-6)
