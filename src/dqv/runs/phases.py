"""An agent with a log and an environment learns offline, and then online. Each is a run."""

import dataclasses
from collections.abc import Collection

from dqv.runs.model_file import Trained
from dqv.runs.plan import Plan, make_plan
from dqv.settings.changes import as_pretrained, for_other_data
from dqv.settings.file import SettingsFile


def before_online(online: Plan, start: Trained) -> Plan:
    """The offline phase, with the same model and the settings that the user chose."""
    keywords = {"task": "offline", "dataset": online.log, "rule": online.rule, "pretrained": False}
    if online.torso is not None:
        keywords["torso"] = online.torso
    kept = SettingsFile(for_other_data(online.settings))
    offline = make_plan(online.source, keywords, online.eval_source, kept)
    return dataclasses.replace(offline, first_model=start.model)


def after_offline(online: Plan, learned: Trained, given: Collection[str]) -> Plan:
    if not learned.step:
        return online
    settings = as_pretrained(online.settings, learned.config, learned.step, given)
    return dataclasses.replace(online, settings=settings, first_model=learned.model)
