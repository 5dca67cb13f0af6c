"""Seeds that train in one driver: which of them still do, and saving them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from dqv.core.errors import TrainingError, UsageError
from dqv.drivers.tally import Tally
from dqv.networks import Model
from dqv.runs.files import write_atomically, writing
from dqv.runs.model_file import Trained, save_model, settings_facts
from dqv.runs.plan import Plan
from dqv.runs.recorder import Recorder
from dqv.settings import Config


@dataclass(eq=False)
class Member:
    """One seed."""

    plan: Plan
    recorder: Recorder | None = None
    failure: Exception | None = None
    has_diverged: bool = False
    last_sound: Trained | None = None  # what is kept if the loss diverges

    @property
    def config(self) -> Config:
        return self.plan.config

    @property
    def checkpoint_step(self) -> int | None:
        return self.recorder.checkpoint_step if self.recorder else None


class Group:
    """One seed, or several mapped together, whose plans differ only in the seed."""

    def __init__(self, members: Sequence[Member], models: Sequence[Model] | None = None) -> None:
        self.members, self.active = members, list(members)
        models = models or [member.plan.new_model() for member in members]
        starts = [member.plan.start(model) for member, model in zip(members, models, strict=True)]
        self.driver = members[0].plan.driver(starts)
        self.logged_step = 0  # of the last regular row of metrics
        self._earlier_seconds, self._started = 0.0, None

    @property
    def seconds(self) -> float:
        """Of all training so far."""
        running = 0 if self._started is None else time.monotonic() - self._started
        return self._earlier_seconds + running

    def set_clock(self, started: float | None) -> None:
        """Let it run from a reading of `time.monotonic`, or stop it."""
        self._earlier_seconds, self._started = self.seconds, started

    def advance(self, vector_steps: int) -> None:
        try:
            self.driver.advance(vector_steps)
        finally:
            self.read_tallies()

    def read_tallies(self) -> None:
        self.tallies: dict[Member, Tally] = dict(
            zip(self.members, self.driver.tallies(), strict=True)
        )

    def clear_tallies(self) -> None:
        """After a regular row of metrics."""
        self.driver.clear_tallies()
        self.logged_step = self.driver.step

    def trained(self, member: Member, score: float | None = None) -> Trained:
        if member.has_diverged and member.last_sound:
            return member.last_sound
        model, plan = self.driver.model(self.members.index(member)), member.plan
        return Trained(model, plan.settings, plan.source.spaces, self.driver.step, score)

    def restore(self) -> dict[str, Any]:
        """Continue from every member's checkpoint, all of one step. Returns their facts."""
        driver, facts = self.driver, {}
        for index, member in enumerate(self.members):
            if member.recorder and (step := member.checkpoint_step) is not None:
                driver.snapshot, facts = member.recorder.checkpoints.restore(
                    step, driver.snapshot, driver.position(index), member.config
                )
                driver.step, self.logged_step = step, facts["logged_step"]
                self._earlier_seconds = facts["seconds"]
        return facts

    def reactivate(self) -> None:
        """Only divergence is for good."""
        self.read_tallies()
        self.active = [member for member in self.members if not member.has_diverged]
        for member in self.active:
            member.failure = None

    def retire(self, members: Sequence[Member]) -> None:
        self.active = [member for member in self.active if member not in members]

    def check_tallies(self) -> None:
        """Stop the seeds in whose compiled loop something went wrong."""
        self.keep_sound([member for member in self.active if self.tallies[member].diverged_at])
        for member in self.active:
            tally, env = self.tallies[member], member.plan.source.compiled
            if tally.is_flawed and env:
                self.fail(member, env.refusal(tally.flaw), int(tally.flawed_at))

    def keep_sound(self, members: Sequence[Member]) -> list[Member]:
        """Remember the models that are still sound, and stop the other seeds."""
        for member in [member for member in members if member in self.active]:
            trained, diverged_at = self.trained(member), int(self.tallies[member].diverged_at)
            is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves(trained.model.network))
            if (diverged_at or not is_finite) and self.driver.stops_at_divergence:
                self._diverge(member, diverged_at or self.driver.step)
            else:
                member.last_sound = trained
        return [member for member in members if member in self.active]

    def save(self, members: Sequence[Member]) -> list[Member]:
        """Returns those that were sound."""
        members = self.keep_sound(members)
        with writing(self.driver.step):
            try:
                if members and members[0].config.checkpoints:
                    self._checkpoint(members)
            finally:  # last, so that a model without a checkpoint is never just a save cut short
                for member in members:
                    _save_model(member)
        return members

    def fail(self, member: Member, error: UsageError, step: int) -> None:
        """For a fault of the environment, which leaves what was learned sound."""
        if self.driver.step == 0 or self.save([member]):
            self._drop(member, error, step)

    def _diverge(self, member: Member, step: int) -> None:
        member.has_diverged = True
        with writing(step):
            _save_model(member)
        kept = f"Its model from step {self.trained(member).step:,} is kept."
        self._drop(
            member, TrainingError(f"the loss diverged; try a lower learning_rate. {kept}"), step
        )

    def _drop(self, member: Member, error: Exception, step: int) -> None:
        self.retire([member])
        text = f"seed {member.config.seed} stopped at step {step:,}: {error}"
        member.failure = type(error)(text)
        if member.recorder:
            with writing(step):
                write_atomically(member.recorder.folder.failure_file, f"{text}\n".encode())

    def _checkpoint(self, members: Sequence[Member]) -> None:
        """No old checkpoint goes until the new ones of all seeds are whole."""
        driver, step = self.driver, self.driver.step
        seeds = [member.config.seed for member in members]
        facts = {"seconds": self.seconds, "logged_step": self.logged_step, "seeds": seeds}
        behind = {x: x.recorder for x in members if x.recorder and x.checkpoint_step != step}
        try:
            for member, recorder in behind.items():
                position = driver.position(self.members.index(member))
                own_facts = facts | settings_facts(member.plan.settings)
                recorder.checkpoint(step, driver.snapshot, position, own_facts)
        except OSError:
            for recorder in behind.values():
                recorder.commit(recorder.checkpoint_step)
            raise
        for recorder in behind.values():
            recorder.commit(step)


def _save_model(member: Member) -> None:
    if member.recorder and member.last_sound:
        save_model(member.recorder.folder.model_file, member.last_sound)
