"""Starts, resumes and ends training. Agent, dqv.train and studies all go through here."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dqv.analysis.evaluation import Evaluation, evaluate_seeds, rehearse
from dqv.errors import ContractError, TrainingError, UsageError
from dqv.networks import Model
from dqv.randomness import Purpose
from dqv.runs.files import write_json
from dqv.runs.group import Group, Member
from dqv.runs.progress import Progress, status_text
from dqv.runs.recorder import WriteError, writing
from dqv.runs.timetable import Timetable
from dqv.training.tally import Tally

Callback = Callable[[dict[str, Any]], bool | None]


@dataclass(frozen=True)
class Audience:
    """Who follows a run, and may stop it."""

    stop: threading.Event
    progress: Progress
    callback: Callback | None = None
    started: float = field(default_factory=time.monotonic)

    def show(self, members: Sequence[Member], step: int, status: str, always: bool = True) -> None:
        first = members[0].config
        label = f"seed {first.seed}"
        if len(members) > 1:
            label = f"{len(members)} seeds from {first.seed}"
        self.progress.show(label, step, first.total_timesteps, status, always)


class Session:
    """Seeds that have a checkpoint go on from it. Nothing is written until `train`."""

    def __init__(self, members: Sequence[Member], models: Sequence[Model] | None = None) -> None:
        self.group = Group(members, models)
        self.members, self.driver = members, self.group.driver
        try:
            facts = self.group.restore()
            self.seconds: float = facts.get("seconds", 0.0)  # of all training so far
            self.logged_step: int = facts.get("logged_step", 0)
            if facts.get("restarts_episodes") or not members[0].plan.source.compiled:
                self.driver.restart_episodes()
            self._check_evaluation()
        except BaseException:
            self.close()
            raise

    def train(self, audience: Audience) -> None:
        """Up to `total_timesteps`. Whatever ends it, the work is saved.

        A seed whose loss diverged, or whose environment broke its contract, gets a `failure`.
        """
        source = self.members[0].plan.source
        is_flawed = any(tally.is_flawed for tally in self.driver.tallies())
        if is_flawed or (source.fixed_num_envs and self.driver.step):  # the user may have played
            self.driver.restart_episodes()
        with source.training():
            _Stretch(self, audience).run()

    def close(self) -> None:
        self.driver.close()

    def _check_evaluation(self) -> None:
        member = self.members[0]
        config, plan = member.config, member.plan
        if config.eval_interval or (config.final_eval_episodes and member.recorder):
            with plan.source.training():
                rehearse(plan.eval_source or plan.source, config)


class _Stretch:
    """One call of `Session.train`."""

    def __init__(self, session: Session, audience: Audience) -> None:
        self.session, self.audience = session, audience
        self.group, self.driver = session.group, session.driver
        self.config = session.members[0].config
        self.timetable = Timetable(self.config, self.driver.step, audience.started)
        self.active = [member for member in session.members if not member.has_diverged]
        self._earlier_seconds = session.seconds

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            for member in self.active:
                member.failure = None
                self.group.remember_if_sound(member)
                if member.recorder:
                    with writing(self.driver.step):
                        stack.enter_context(
                            member.recorder.recording(member.plan.settings, self.driver.step)
                        )
            try:
                while self.active and not (self.timetable.is_over or self.audience.stop.is_set()):
                    self._advance()
                self._end(list(self.active))
            except BaseException as error:
                # The state is still sound if the user's environment or callback was at fault.
                if self.driver.step and not isinstance(error, WriteError):
                    with contextlib.suppress(Exception):
                        self._save(self.active)
                raise
            finally:
                self.session.seconds = self._seconds()

    def _advance(self) -> None:
        driver, timetable = self.driver, self.timetable
        try:
            driver.advance(timetable.begin_call())
        except ContractError as error:
            return self._fail(self.active[0], error, driver.step + self.config.num_envs)
        tallies = self._tallies()
        timetable.end_call(driver.step)
        self._note_faults(tallies)
        if timetable.row_is_due:
            self._keep_only_sound(list(self.active))
            evaluations = self._evaluate_and_keep_best() if timetable.evaluation_is_due else {}
            driver.clear_tallies()
            self.session.logged_step = driver.step
            stopped = self._log(list(self.active), tallies, evaluations)
            timetable.note_row()
            if stopped:
                self._end(stopped)
        if timetable.checkpoint_is_due:
            self._save(self.active)
            timetable.note_save()
        returns = [x.latest_return for x in self.active if x.latest_return is not None]
        mean_return = statistics.fmean(returns) if returns else None
        self._show(status_text(mean_return, timetable.speed, timetable.seconds_left), always=False)

    def _end(self, members: list[Member]) -> None:
        members = self._save(members)
        tallies = self._tallies()
        if members and self.session.logged_step < self.driver.step:
            self._log(members, tallies, {}, provisional=True)
        if not self.audience.stop.is_set():
            self._write_results([member for member in members if member.recorder], tallies)
        self.active = [member for member in self.active if member not in members]

    def _save(self, members: list[Member]) -> list[Member]:
        """Returns those that were sound."""
        self._note_divergence(self._tallies())
        members = self._keep_only_sound([member for member in members if member in self.active])
        self.group.save(
            members, {"seconds": self._seconds(), "logged_step": self.session.logged_step}
        )
        return members

    def _note_faults(self, tallies: dict[Member, Tally]) -> None:
        self._note_divergence(tallies)
        for member in list(self.active):
            tally, env = tallies[member], member.plan.source.compiled
            if tally.is_flawed and env:
                self._fail(member, env.refusal(tally.flaw), int(tally.flawed_at))

    def _note_divergence(self, tallies: dict[Member, Tally]) -> None:
        for member in list(self.active):
            if step := int(tallies[member].diverged_at):
                self._diverged(member, step)

    def _keep_only_sound(self, members: list[Member]) -> list[Member]:
        for member in members:
            if not self.group.remember_if_sound(member):
                self._diverged(member, self.driver.step)
        return [member for member in members if not member.has_diverged]

    def _diverged(self, member: Member, step: int) -> None:
        member.has_diverged = True
        with writing(step):
            self.group.save_models([member])
        kept = self.group.trained(member).step
        cause = (
            f"the loss diverged; try a lower learning_rate. Its model from step {kept:,} is kept."
        )
        self._drop(member, TrainingError(cause), step)

    def _fail(self, member: Member, error: UsageError, step: int) -> None:
        if self.driver.step and not self._save([member]):
            return
        self._drop(member, error, step)

    def _drop(self, member: Member, error: Exception, step: int) -> None:
        self.active.remove(member)
        text = f"seed {member.config.seed} stopped at step {step:,}: {error}"
        self.group.record_failure(member, type(error)(text))

    def _log(
        self,
        members: list[Member],
        tallies: dict[Member, Tally],
        evaluations: dict[Member, Evaluation],
        provisional: bool = False,
    ) -> list[Member]:
        """Returns those that the callback stops."""
        speed = round(self.timetable.speed_since_last_row())
        timing = {"seconds": round(self._seconds(), 3), "charts/SPS": speed}
        rows = {}
        for member in members:
            row = {
                "step": self.driver.step,
                **tallies[member].metrics(self.driver.algorithm.learns_v),
            }
            row |= timing
            if member in evaluations:
                row |= evaluations[member].metrics()
            member.latest_return = row.get("charts/episodic_return", member.latest_return)
            if member.recorder:
                with writing(self.driver.step):
                    member.recorder.log(row, provisional)
            rows[member] = {"seed": member.config.seed, **row}
        if not (callback := self.audience.callback):
            return []
        verdicts = {member: callback(row) for member, row in rows.items()}
        return [
            member for member, verdict in verdicts.items() if verdict is not None and not verdict
        ]

    def _evaluate(
        self, members: list[Member], episodes: int, purpose: Purpose
    ) -> dict[Member, Evaluation]:
        if not (episodes and members):
            return {}
        # All seeds play, so that the compiled program stays the same.
        everyone, plan = self.session.members, members[0].plan
        outcomes = evaluate_seeds(
            plan.eval_source or plan.source,
            [self.group.trained(member).model for member in everyone],
            [member.config for member in everyone],
            episodes,
            purpose,
            self.audience.stop,
        )
        evaluations = {}
        for member, outcome in zip(everyone, outcomes, strict=False):
            if member in members and isinstance(outcome, Evaluation):
                evaluations[member] = outcome
            elif member in members and isinstance(outcome, UsageError):
                self._fail(member, outcome, self.driver.step)
        return evaluations

    def _evaluate_and_keep_best(self) -> dict[Member, Evaluation]:
        episodes = self.config.eval_episodes
        evaluations = self._evaluate(list(self.active), episodes, Purpose.TRAINING_EVALUATION)
        for member, evaluation in evaluations.items():
            if member.recorder:
                with writing(self.driver.step):
                    member.recorder.keep_if_best(self.group.trained(member, evaluation.mean_return))
        return evaluations

    def _write_results(self, members: list[Member], tallies: dict[Member, Tally]) -> None:
        if not members:
            return
        seconds = self._seconds()
        self._show("evaluating", always=False)
        episodes = self.config.final_eval_episodes
        evaluations = self._evaluate(members, episodes, Purpose.FINAL_EVALUATION)
        if self.audience.stop.is_set():
            return
        for member in members:
            result = {
                "seed": member.config.seed,
                "step": self.driver.step,
                "seconds": round(seconds, 3),
                "updates": int(tallies[member].updates),
                "weights": self.group.trained(member).model.weight_count,
            }
            if member in evaluations:
                result |= evaluations[member].to_dict()
            if member.recorder and not member.failure:
                with writing(self.driver.step):
                    write_json(member.recorder.folder.result_file, result)
        self._show(f"done in {seconds:,.1f} s")

    def _tallies(self) -> dict[Member, Tally]:
        return dict(zip(self.session.members, self.driver.tallies(), strict=True))

    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self.audience.started

    def _show(self, status: str, always: bool = True) -> None:
        self.audience.show(self.session.members, self.driver.step, status, always)
