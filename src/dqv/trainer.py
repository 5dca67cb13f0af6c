"""The loop around a driver: metrics, evaluation, checkpoints, faults, and when to stop."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from dqv.analysis.evaluation import Evaluation, evaluate
from dqv.config import Config
from dqv.errors import TrainingError
from dqv.networks import Model
from dqv.plan import Plan
from dqv.randomness import Purpose
from dqv.runs.files import write_atomically, write_json
from dqv.runs.model_file import Trained, save_model
from dqv.runs.progress import Progress, status_text
from dqv.runs.recorder import Recorder
from dqv.training.compiled import CompiledDriver
from dqv.training.driver import Driver
from dqv.training.host import HostDriver
from dqv.training.tally import CAUSES, Fault, Tally

Callback = Callable[[dict[str, Any]], bool | None]

_SECONDS_PER_CALL = 0.3  # how long a signal or the progress bar may have to wait


@dataclass
class Member:
    """One seed of a trainer."""

    plan: Plan
    recorder: Recorder | None = None
    failure: str | None = None
    latest_return: float | None = None

    @property
    def config(self) -> Config:
        return self.plan.config


class Trainer:
    """Trains one seed, or several mapped together, whose plans differ only in the seed."""

    def __init__(self, members: Sequence[Member], models: Sequence[Model] | None = None) -> None:
        self.members = members
        plan = members[0].plan
        models = models or [member.plan.new_model() for member in members]
        seeds = [member.config.seed for member in members]
        self.driver: Driver = (
            CompiledDriver(plan.algorithm, plan.source.compiled, models, seeds)
            if plan.source.compiled
            else HostDriver(plan.algorithm, plan.source.open(plan.config), models[0], seeds[0])
        )
        self._seconds = 0.0  # of training before the present call of `run`
        self._logged_step = 0

    @property
    def config(self) -> Config:
        return self.members[0].config

    def restore(self, step: int) -> None:
        """Continue from every member's checkpoint at `step`."""
        for index, recorder in self._recorders():
            store, driver = recorder.checkpoints, self.driver
            driver.snapshot = store.restore(step, driver.snapshot, driver.position(index))
            facts = store.facts(step)
            recorder.checkpoint_step, recorder.metrics_bytes = step, facts["metrics_bytes"]
            self._seconds, self._logged_step = facts["seconds"], facts["logged_step"]
        self.driver.step = step

    def run(
        self, stop: threading.Event, progress: Progress, callback: Callback | None, started: float
    ) -> None:
        """Train up to `total_timesteps`, then save. `started` is a reading of `time.monotonic`."""
        if self.members[0].plan.source.fixed_num_envs:  # the user may have played in theirs since
            self.driver.restart_episodes()
        self._started, self._progress, self._callback = started, progress, callback
        self._stop = stop
        self._checkpointed_at, self._asked_to_stop = time.monotonic(), False
        self._speed_mark = self.driver.step, time.monotonic()
        with contextlib.ExitStack() as stack:
            stack.callback(self._wind_down)
            with self._writing():
                for index, recorder in self._recorders():
                    config = self.members[index].config
                    stack.enter_context(recorder.recording(config, self.driver.step))
            try:
                self._train()
            except Exception as error:
                # The state is still sound if the user's environment or callback was at fault.
                if not isinstance(error, TrainingError):
                    with contextlib.suppress(Exception):
                        self._save()
                raise
            self._save()
            if self._logged_step < self.driver.step:
                self._log(self.driver.tallies(), {}, provisional=True)
            if not stop.is_set():
                self._conclude()

    def trained(self, index: int, score: float | None = None) -> Trained:
        plan, model = self.members[index].plan, self.driver.model(index)
        return Trained(model, plan.config, plan.source.spaces, self.driver.step, score)

    def _train(self) -> None:
        config, driver = self.config, self.driver
        deadline = self._started + (config.max_seconds or math.inf)
        vector_steps = 1
        while driver.step < config.total_timesteps and self._living():
            if self._stop.is_set() or self._asked_to_stop or time.monotonic() >= deadline:
                return
            before, began = driver.step, time.monotonic()
            driver.advance(
                min(vector_steps, math.ceil(self._steps_to_next_event() / config.num_envs))
            )
            tallies = driver.tallies()
            speed = (driver.step - before) / max(time.monotonic() - began, 1e-6)
            vector_steps = max(1, int(_SECONDS_PER_CALL * speed / config.num_envs))
            if before < config.learning_starts <= driver.step:
                vector_steps = 1  # steps are about to get much slower
            self._attend(before, tallies)
            left = min((config.total_timesteps - driver.step) / speed, deadline - time.monotonic())
            returns = [m.latest_return for m in self.members if m.latest_return is not None]
            self._show(status_text(float(np.mean(returns)) if returns else None, speed, left))

    def _steps_to_next_event(self) -> int:
        config, step = self.config, self.driver.step
        intervals = config.log_interval, config.eval_interval, config.checkpoint_interval
        marks = [(step // interval + 1) * interval for interval in intervals if interval]
        marks += [config.total_timesteps, config.learning_starts]
        return min(mark for mark in marks if mark > step) - step

    def _attend(self, before: int, tallies: list[Tally]) -> None:
        """Do what fell due since the step `before`."""
        config = self.config

        def passed(interval: int) -> bool:
            return bool(interval) and before // interval < self.driver.step // interval

        self._note_faults(tallies)
        if passed(config.log_interval) or passed(config.eval_interval):
            evaluations = self._evaluate_and_keep_best() if passed(config.eval_interval) else {}
            self.driver.clear_tallies()
            self._log(tallies, evaluations)
        waited = time.monotonic() - self._checkpointed_at
        if passed(config.checkpoint_interval) or 0 < config.checkpoint_seconds <= waited:
            self._save()

    def _note_faults(self, tallies: list[Tally]) -> None:
        for index in self._living():
            fault, step = tallies[index].fault
            if fault:
                self._fail(index, int(step), Fault(fault))

    def _fail(self, index: int, step: int, fault: Fault) -> None:
        member = self.members[index]
        member.failure = f"seed {member.config.seed} stopped at step {step:,}: {CAUSES[fault]}."
        if recorder := member.recorder:
            if recorder.checkpoint_step is not None:
                member.failure += f" Its checkpoint from step {recorder.checkpoint_step:,} is kept."
            with self._writing():
                write_atomically(recorder.folder.failure_file, member.failure.encode(), b"\n")

    def _log(
        self, tallies: list[Tally], evaluations: dict[int, Evaluation], provisional: bool = False
    ) -> None:
        step, now = self.driver.step, time.monotonic()
        (marked_step, marked_at), self._speed_mark = self._speed_mark, (step, now)
        speed = round((step - marked_step) / max(now - marked_at, 1e-6))
        timing = {"seconds": round(self._elapsed(), 3), "charts/SPS": speed}
        rows = {}
        for index in self._living():
            row = {"step": step, **tallies[index].metrics(self.driver.algorithm.learns_v), **timing}
            rows[index] = row | (evaluations[index].metrics() if evaluations else {})
            member = self.members[index]
            member.latest_return = row.get("charts/episodic_return", member.latest_return)
        with self._writing():
            for index, recorder in self._recorders():
                recorder.log(rows[index], provisional)
        if not provisional:
            self._logged_step = step
        for index, row in rows.items():
            row = {"seed": self.members[index].config.seed, **row}
            verdict = self._callback(row) if self._callback else None
            self._asked_to_stop |= verdict is not None and not verdict

    def _evaluate(self, episodes: int, purpose: Purpose) -> dict[int, Evaluation]:
        if not (episodes and self._living()):
            return {}
        # Failed seeds play too, so that the others' compiled program stays the same.
        plan, everyone = self.members[0].plan, range(len(self.members))
        models = [self.driver.model(index) for index in everyone]
        configs = [member.config for member in self.members]
        source = plan.eval_source or plan.source
        return dict(enumerate(evaluate(source, models, configs, episodes, purpose, self._stop)))

    def _evaluate_and_keep_best(self) -> dict[int, Evaluation]:
        evaluations = self._evaluate(self.config.eval_episodes, Purpose.TRAINING_EVALUATION)
        with self._writing():
            for index, recorder in self._recorders() if evaluations else ():
                recorder.keep_if_best(self.trained(index, evaluations[index].mean_return))
        return evaluations

    def _save(self) -> None:
        self._note_faults(self.driver.tallies())
        models = {index: self.trained(index) for index in self._living()}
        for index, trained in models.items():
            if not all(np.isfinite(x).all() for x in jax.tree.leaves(trained.model)):
                self._fail(index, self.driver.step, Fault.LOSS)
        with self._writing():
            try:
                if self.config.checkpoints:
                    self._checkpoint()
            finally:  # last, so that a model without a checkpoint is never just a save cut short
                for index, recorder in self._recorders():
                    save_model(recorder.folder.model_file, models[index])
        self._checkpointed_at = time.monotonic()

    def _checkpoint(self) -> None:
        """No old checkpoint goes until the new ones of all seeds are whole."""
        driver, step = self.driver, self.driver.step
        seeds = [self.members[index].config.seed for index in self._living()]
        facts = {"seconds": self._elapsed(), "logged_step": self._logged_step, "seeds": seeds}
        stale = [(index, r) for index, r in self._recorders() if r.checkpoint_step != step]
        try:
            for index, recorder in stale:
                recorder.checkpoint(step, driver.snapshot, driver.position(index), facts)
        except OSError:
            for _, recorder in stale:
                recorder.commit(recorder.checkpoint_step)
            raise
        for _, recorder in stale:
            recorder.commit(step)

    def _conclude(self) -> None:
        if not (recorders := self._recorders()):
            return
        seconds, tallies = self._elapsed(), self.driver.tallies()
        self._show("evaluating")
        evaluations = self._evaluate(self.config.final_eval_episodes, Purpose.FINAL_EVALUATION)
        if self._stop.is_set():
            return
        with self._writing():
            for index, recorder in recorders:
                result = {
                    "seed": self.members[index].config.seed,
                    "step": self.driver.step,
                    "seconds": round(seconds, 3),
                    "updates": int(tallies[index].updates),
                    "weights": self.driver.model(index).weight_count,
                }
                final = evaluations[index].to_dict() if evaluations else {}
                write_json(recorder.folder.result_file, result | final)
        self._show(f"done in {seconds:,.1f} s", always=True)

    def _living(self) -> list[int]:
        return [index for index, member in enumerate(self.members) if not member.failure]

    def _recorders(self) -> list[tuple[int, Recorder]]:
        return [(i, recorder) for i in self._living() if (recorder := self.members[i].recorder)]

    def _elapsed(self) -> float:
        return self._seconds + time.monotonic() - self._started

    def _wind_down(self) -> None:
        self._seconds = self._elapsed()
        self._callback = None  # it refers to the agent; the cycle would keep a dropped replay alive

    def _show(self, status: str, always: bool = False) -> None:
        show(self._progress, self.members, self.driver.step, status, always)

    @contextlib.contextmanager
    def _writing(self) -> Generator[None]:
        try:
            yield
        except OSError as error:
            raise TrainingError(
                f"cannot write the run at step {self.driver.step:,}: {error.strerror}. The last "
                "checkpoint is kept; mend the cause, then resume."
            ) from error


def show(
    progress: Progress, members: Sequence[Member], step: int, status: str, always: bool = True
) -> None:
    first = members[0].config
    label = f"seed {first.seed}" if len(members) == 1 else f"{len(members)} seeds from {first.seed}"
    progress.show(label, step, first.total_timesteps, status, always)
