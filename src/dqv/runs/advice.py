"""Tells a run, once, of a setting that would make it much faster."""

import warnings

from dqv.core import machine
from dqv.drivers.driver import Driver
from dqv.runs.plan import Plan

_SECONDS_TO_JUDGE = 3.0
_MOST_OF_THE_TIME = 0.6
_SLOW_STEP = 3e-4  # seconds. Below it, passing a step between processes eats the gain


class AsyncAdvice:
    def __init__(self, plan: Plan, driver: Driver) -> None:
        config, self._driver = plan.config, driver
        could_help = plan.source.offers_async and config.num_envs > 1 and not config.async_envs
        self._is_open = could_help and machine.usable_cores() > 1
        self._name, self._seconds = config.env, 0.0
        self._first_step, self._first_wait = driver.step, driver.environment_seconds

    def note_call(self, seconds: float) -> None:
        self._seconds += seconds
        waited = self._driver.environment_seconds - self._first_wait
        if not self._is_open or waited < _SECONDS_TO_JUDGE:
            return
        per_step = waited / (self._driver.step - self._first_step)
        if waited > _MOST_OF_THE_TIME * self._seconds and per_step > _SLOW_STEP:
            self._is_open = False
            warnings.warn(
                f"{self._name} takes most of this run's time. With async_envs (--async-envs), its "
                "copies would step at once, each in a process of its own.",
                stacklevel=1,
            )
