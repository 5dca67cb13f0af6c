"""From the few settings that a user gives to all of a run's.

Flags and keywords beat the file, the file beats the preset, and the preset beats the agent's row.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dqv.errors import UsageError, unknown
from dqv.settings import presets
from dqv.settings.file import SettingsFile
from dqv.settings.origin import Origin, Settings
from dqv.settings.schema import SETTINGS, Config

_DEFINE_AN_AGENT = "rule", "network", "replay"
_FOLLOW_THE_TASK = "num_envs", "eval_interval", "final_eval_episodes", "eval_max_steps"


@dataclass(frozen=True)
class Task:
    """What settings depend on of the environments."""

    name: str
    family: str
    eval_name: str = ""
    time_limit: int | None = None  # where it is evaluated
    fixed_num_envs: int | None = None  # where the user handed over the environments themselves
    is_the_files: bool = True  # or else it replaces the environment that the file names


def resolve(
    given: Mapping[str, Any],
    task: Task,
    file: SettingsFile | None = None,
    unnamed: tuple[str, ...] = (),
) -> Settings:
    """`given` is checked already."""
    check_names(given)
    chosen, inherited = ({}, {}) if file is None else _taken_from(file, given, task)
    chosen |= {**given, "env": task.name, "eval_env": task.eval_name}
    fixed = inherited | chosen
    values = named_defaults(fixed, task.family, task.name) | _following(task, fixed) | fixed
    if "value_learning_rate" not in chosen:
        values["value_learning_rate"] = values["learning_rate"]
    derived = {name: value for name, value in values.items() if name not in chosen}
    config = Config(**values)
    check_against(config, task)
    return Settings(config, Origin(task.family, derived, unnamed))


def named_defaults(values: Mapping[str, Any], family: str, env: str = "") -> dict[str, Any]:
    """Every setting as it follows from the agent, preset and replay in `values`."""
    agent, preset = values.get("agent", Config().agent), values.get("preset", Config().preset)
    by_family = presets.PRESETS[preset]
    if family not in by_family:
        raise UsageError(
            f"the preset {preset} is for {' and '.join(by_family)} environments, which "
            f"{env} is not. Use the preset fast, or another id from `dqv list`."
        )
    defaults = Config().to_dict() | presets.AGENTS[agent] | by_family[family]
    replay = values.get("replay", defaults["replay"])
    defaults |= presets.REPLAYS[replay]
    if replay != "uniform":
        defaults |= presets.WITH_PRIORITIES.get(preset, {})
    return defaults


def _following(task: Task, fixed: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    preset = presets.PRESETS[fixed.get("preset", Config().preset)][task.family]
    if task.time_limit and "eval_max_steps" not in preset:
        values["eval_max_steps"] = task.time_limit
    if task.fixed_num_envs:
        values["num_envs"] = task.fixed_num_envs
        if not task.eval_name:  # copying a live object is for the user to ask for
            values |= {"eval_interval": 0, "final_eval_episodes": 0}
    return values


def _taken_from(
    file: SettingsFile, given: Mapping[str, Any], task: Task
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the file chose, and what it derived that still follows.

    That keeps its value, so that a run's config.toml repeats it even after a preset has changed.
    """
    check_names(file.values)
    chosen = dict(file.values) if file.origin is None else file.origin.chosen(file.values)
    inherited = {name: value for name, value in file.values.items() if name not in chosen}
    stale: set[str] = set()

    if given.get("agent", file.values.get("agent")) != file.values.get("agent"):
        # The old agent must not go on training under the new one's name.
        old_row = presets.AGENTS[file.values.get("agent", Config().agent)]
        for name in _DEFINE_AN_AGENT:
            if name in inherited or chosen.get(name) == old_row[name]:
                chosen.pop(name, None)
                stale.add(name)

    if file.origin is not None:
        named = {name: file.values[name] for name in ("agent", "preset") if name in file.values}
        before = named_defaults(file.values, file.origin.family)
        after = named_defaults({**named, **chosen, **given}, task.family, task.name)
        stale |= {name for name in SETTINGS if before[name] != after[name]}
        if not task.is_the_files:
            chosen.pop("eval_max_steps", None)
        if not task.is_the_files or task.eval_name != file.values.get("eval_env", ""):
            stale.update(_FOLLOW_THE_TASK)
    return chosen, {name: value for name, value in inherited.items() if name not in stale}


def check_names(values: Mapping[str, Any]) -> None:
    known = {name: field.metadata.get("choices") for name, field in SETTINGS.items()}
    known |= {"agent": presets.AGENTS, "preset": presets.PRESETS}
    for name, value in values.items():
        if (choices := known[name]) and value not in choices:
            raise unknown(name, value, choices)


def check_against(config: Config, task: Task) -> None:
    if task.fixed_num_envs and (config.num_envs != task.fixed_num_envs or config.async_envs):
        raise UsageError(
            f"{task.name} holds {task.fixed_num_envs} environment(s), which dqv cannot copy. "
            "For num_envs or async_envs, pass an id or a function that makes one."
        )
    if config.buffer_size < config.num_envs:
        raise UsageError(
            f"buffer_size ({config.buffer_size}) cannot hold one step of {config.num_envs} "
            "environments. Raise it, or lower num_envs."
        )
