"""Starts, resumes and ends training. Agent, dqv.train and studies all go through here."""

import contextlib
from collections.abc import Generator, Sequence

from dqv.analysis.evaluation import rehearse
from dqv.core import device
from dqv.core.errors import ContractError, UsageError, WriteError
from dqv.drivers.preloading import preload
from dqv.networks import Model
from dqv.runs.advice import AsyncAdvice
from dqv.runs.files import writing
from dqv.runs.folder import SeedFolder
from dqv.runs.group import Group, Member
from dqv.runs.logbook import Audience, Callback, Logbook
from dqv.runs.plan import Plan
from dqv.runs.progress import Progress
from dqv.runs.stopping import stop_requests
from dqv.runs.timetable import Timetable


@contextlib.contextmanager
def attended(
    folders: Sequence[SeedFolder],
    callback: Callback | None,
    progress_bar: bool,
    started: float,
    patience: float = 0,
) -> Generator[Audience]:
    """What sessions need around them: sole use of their folders, and an ear for signals."""
    if callback is not None and not callable(callback):
        raise UsageError("callback must be a function that takes a dict of metrics.")
    with contextlib.ExitStack() as stack:
        for folder in folders:
            stack.enter_context(folder.locked(patience))
        stop = stack.enter_context(stop_requests())
        yield Audience(stop, stack.enter_context(Progress(progress_bar)), callback, started)


class Session:
    """Seeds that have a checkpoint go on from it. Nothing is written until `train`."""

    def __init__(self, members: Sequence[Member], models: Sequence[Model] | None = None) -> None:
        plan = members[0].plan
        self._update_size = len(members) * plan.algorithm.update_size(plan.outline())
        with device.suited_to(self._update_size):
            self.group = Group(members, models)
            self.members, self.driver = members, self.group.driver
            try:
                self._prepare(plan)
            except BaseException:
                self.close()
                raise
        self._advice = AsyncAdvice(plan, self.driver)

    def train(self, audience: Audience) -> None:
        """Up to `total_timesteps`. Whatever ends it, the work is saved.

        A seed whose loss diverged, or whose environment broke its contract, gets a `failure`.
        """
        for member in self.members:
            if member.recorder:
                member.recorder.check_is_current()
        logbook = Logbook(self.group, audience)
        with device.suited_to(self._update_size), contextlib.closing(logbook):
            self._train(logbook, audience)

    def close(self) -> None:
        self.driver.close()

    def _prepare(self, plan: Plan) -> None:
        facts = self.group.restore()
        if plan.config.dataset and not facts:  # a checkpoint has the log in its replay
            preload(self.driver, plan.checked_log())
        elif facts.get("restarts_episodes") or not plan.setup.is_compiled:
            self.driver.restart_episodes()
        self._check_evaluation(self.members[0])

    def _train(self, logbook: Logbook, audience: Audience) -> None:
        group, plan = self.group, self.members[0].plan
        user_may_have_played = plan.source.fixed_num_envs and self.driver.step
        if user_may_have_played or any(tally.is_flawed for tally in self.driver.tallies()):
            self.driver.restart_episodes()
        timetable = Timetable(plan.config, self.driver.step, audience.started)
        with plan.source.training(), self._kept_safe(audience.started):
            if self.driver.step == 0 and plan.setup.scores_itself:
                logbook.log(group.active, 0, {})
            while group.active and not (timetable.is_over or audience.stop.is_set()):
                self._advance(timetable, logbook)
            self._end(group.active, timetable, logbook, is_finished=not audience.stop.is_set())

    @staticmethod
    def _check_evaluation(member: Member) -> None:
        config, plan = member.config, member.plan
        if config.eval_interval or (config.final_eval_episodes and member.recorder):
            with plan.source.training():
                rehearse(plan.evaluation_source, config)

    @contextlib.contextmanager
    def _kept_safe(self, started: float) -> Generator[None]:
        group, step = self.group, self.driver.step
        group.reactivate()
        with contextlib.ExitStack() as stack:
            for member in group.keep_sound(group.active):
                if member.recorder:
                    with writing(step):
                        stack.enter_context(member.recorder.recording(member.plan.settings, step))
            group.set_clock(started)
            stack.callback(group.set_clock, None)
            try:
                yield
            except BaseException as error:
                # The state is still sound if the user's environment or callback was at fault.
                if self.driver.step and not isinstance(error, WriteError):
                    with contextlib.suppress(Exception):
                        group.save(group.active)
                raise

    def _advance(self, timetable: Timetable, logbook: Logbook) -> None:
        group, driver = self.group, self.driver
        try:
            group.advance(timetable.begin_call())
        except ContractError as error:
            (member,) = group.active  # only a host environment raises, and it has one seed
            return group.fail(member, error, driver.step + member.config.num_envs)
        timetable.end_call(driver.step)
        self._advice.note_call(timetable.call_seconds)
        group.check_tallies()
        if timetable.row_is_due:
            group.keep_sound(group.active)
            evaluations = logbook.evaluate_and_keep_best() if timetable.evaluation_is_due else {}
            stopped = logbook.log(group.active, timetable.speed_since_last_row(), evaluations)
            timetable.note_row()
            if stopped:
                self._end(stopped, timetable, logbook, is_finished=True)
        if timetable.checkpoint_is_due:
            group.save(group.active)
            timetable.note_save()
        logbook.show_progress(timetable.speed, timetable.seconds_left)

    def _end(
        self, members: Sequence[Member], timetable: Timetable, logbook: Logbook, is_finished: bool
    ) -> None:
        members = self.group.save(members)
        if self.group.logged_step < self.driver.step:
            logbook.log(members, timetable.speed_since_last_row(), {}, provisional=True)
        if is_finished:
            logbook.write_results(members)
        self.group.retire(members)
