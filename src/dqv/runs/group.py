"""Seeds that train in one driver, and what they keep on disk of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from dqv.networks import Model
from dqv.runs.files import write_atomically
from dqv.runs.model_file import Trained, save_model, settings_facts
from dqv.runs.plan import Plan
from dqv.runs.recorder import Recorder, writing
from dqv.settings import Config
from dqv.training.compiled import CompiledDriver
from dqv.training.driver import Driver
from dqv.training.host import HostDriver


@dataclass(eq=False)
class Member:
    """One seed."""

    plan: Plan
    recorder: Recorder | None = None
    failure: Exception | None = None
    has_diverged: bool = False
    last_sound: Trained | None = None  # what is kept if the loss diverges
    latest_return: float | None = None

    @property
    def config(self) -> Config:
        return self.plan.config


class Group:
    """One seed, or several mapped together, whose plans differ only in the seed."""

    def __init__(self, members: Sequence[Member], models: Sequence[Model] | None = None) -> None:
        self.members, plan = members, members[0].plan
        models = models or [member.plan.new_model() for member in members]
        seeds = [member.config.seed for member in members]
        self.driver: Driver = (
            CompiledDriver(plan.algorithm, plan.source.compiled, models, seeds)
            if plan.source.compiled
            else HostDriver(plan.algorithm, plan.source.open(plan.config), models[0], seeds[0])
        )

    def trained(self, member: Member, score: float | None = None) -> Trained:
        if member.has_diverged and member.last_sound:
            return member.last_sound
        model = self.driver.model(self.members.index(member))
        plan = member.plan
        return Trained(model, plan.settings, plan.source.spaces, self.driver.step, score)

    def remember_if_sound(self, member: Member) -> bool:
        trained = self.trained(member)
        is_sound = all(np.isfinite(x).all() for x in jax.tree.leaves(trained.model.head))
        if is_sound:
            member.last_sound = trained
        return is_sound

    def restore(self) -> dict:
        """Continue from every member's checkpoint, all of one step. Returns their facts."""
        driver, facts = self.driver, {}
        for index, member in enumerate(self.members):
            if member.recorder and (step := member.recorder.checkpoint_step) is not None:
                driver.snapshot, facts = member.recorder.checkpoints.restore(
                    step, driver.snapshot, driver.position(index), member.config
                )
                driver.step = step
        return facts

    def save(self, members: Sequence[Member], facts: dict) -> None:
        with writing(self.driver.step):
            try:
                if members and members[0].config.checkpoints:
                    self._checkpoint(members, facts)
            finally:  # last, so that a model without a checkpoint is never just a save cut short
                self.save_models(members)

    def save_models(self, members: Sequence[Member]) -> None:
        for member in members:
            if member.recorder and member.last_sound:
                save_model(member.recorder.folder.model_file, member.last_sound)

    def record_failure(self, member: Member, failure: Exception) -> None:
        member.failure = failure
        if member.recorder:
            with writing(self.driver.step):
                write_atomically(member.recorder.folder.failure_file, f"{failure}\n".encode())

    def _checkpoint(self, members: Sequence[Member], facts: dict) -> None:
        """No old checkpoint goes until the new ones of all seeds are whole."""
        driver, step = self.driver, self.driver.step
        facts = facts | {"seeds": [member.config.seed for member in members]}
        behind = {
            member: member.recorder
            for member in members
            if member.recorder and member.recorder.checkpoint_step != step
        }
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
