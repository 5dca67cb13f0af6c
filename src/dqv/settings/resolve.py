"""From the few settings that a user gives to all of a run's.

Flags and keywords beat the file, and the file beats the agent's row and the preset.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from dqv.core.errors import UsageError, unknown
from dqv.settings import presets
from dqv.settings.combinations import check_combination
from dqv.settings.file import SettingsFile
from dqv.settings.origin import BASIS, OPTIONS, PARTS, Origin, Settings
from dqv.settings.schema import OPEN_ENDED, SETTINGS, Config

DEFINE_AN_AGENT = "rule", "network", *PARTS
FIXED_BY_OBJECTS = "num_envs", "async_envs", "eval_interval"
_FOLLOW_THE_ENVIRONMENT = (
    "branch_actions",
    "torso",
    "num_envs",
    "acting_lag",
    "eval_interval",
    "final_eval_episodes",
    "eval_max_steps",
)
_FEW_COMBINATIONS = 128
_SHORTEST_ROLLOUT = 32  # steps of each environment


@dataclass(frozen=True)
class Environments:
    """What settings depend on of the environments."""

    name: str
    family: str
    eval_name: str = ""
    time_limit: int | None = None  # where it is evaluated
    fixed_num_envs: int | None = None  # where the user handed over the environments themselves
    action_dimensions: tuple[int, ...] = ()
    has_pictures: bool = False  # images, none of which is small
    differ_from_file: bool = False  # in their names or arguments
    is_compiled: bool = False
    room_for_log: Callable[[int], int] | None = None  # the buffer_size that it takes, by num_envs


def resolve(
    given: Mapping[str, Any],
    envs: Environments,
    file: SettingsFile | None = None,
    unnamed: tuple[str, ...] = (),
) -> Settings:
    """`given` is checked already."""
    check_names(given)
    given = {**given, **_in_place_of_auto(file, given)}
    chosen, inherited = ({}, {}) if file is None else _taken_from(file, given, envs)
    chosen |= {**given, "env": envs.name, "eval_env": envs.eval_name}
    fixed = inherited | chosen
    following = _following(envs, fixed) | fixed
    following.setdefault("agent", _default_agent(fixed))
    values = named_defaults(following, envs.family, envs.name) | following
    values |= presets.TASKS[values["task"]]
    values |= replaced_schedules(chosen)
    has_no_curve = chosen.get("exploration_halving_steps") == 0 and not values["noisy"]
    if has_no_curve and not values["exploration_steps"] and "exploration_steps" not in chosen:
        values["exploration_steps"] = presets.PRESETS["fast"][envs.family]["exploration_steps"]
    if values["replay"] == "none":
        values |= {name: x for name, x in _for_rollouts(values).items() if name not in chosen}
    if envs.room_for_log and "buffer_size" not in chosen:
        own_steps = named_defaults(following, envs.family)["buffer_size"]
        is_offline = values["task"] == "offline"
        values["buffer_size"] = envs.room_for_log(values["num_envs"]) + (
            0 if is_offline else own_steps
        )
    if "value_learning_rate" not in chosen:
        values["value_learning_rate"] = values["learning_rate"]
    derived = {name: value for name, value in values.items() if name not in chosen}
    config = Config(**values)
    check_against(config, envs)
    basis = {name: values[name] for name in BASIS}
    return Settings(config, Origin(envs.family, basis, derived, unnamed))


def named_defaults(values: Mapping[str, Any], family: str, env: str = "") -> dict[str, Any]:
    """Every setting as it follows from the agent, preset and parts in `values`."""
    agent, preset = values.get("agent", Config().agent), values.get("preset", Config().preset)
    by_family = presets.PRESETS[preset]
    if family not in by_family:
        raise UsageError(
            f"the preset {preset} is for {' and '.join(by_family)} environments, which "
            f"{env} is not. Use the preset fast, or another id from `dqv list`."
        )
    row = presets.AGENTS[agent] | presets.ROWS_BY_FAMILY.get((agent, family), {})
    tuned = by_family[family]
    parts = {name: values.get(name, row[name]) for name in PARTS}
    options = {name: values.get(name, getattr(Config(), name)) for name in ("task", *OPTIONS)}
    facts = {**parts, **options, "preset": preset, "family": family}
    for case in presets.CASES:
        if case.applies_to(facts):
            tuned = tuned | case.settings
    defaults = Config().to_dict() | presets.REPLAYS[parts["replay"]]
    defaults |= tuned | row if preset in presets.YIELD_TO_AGENTS else row | tuned
    return defaults | presets.TASKS[options["task"]]


def replaced_schedules(chosen: Mapping[str, Any]) -> dict[str, int]:
    """The open-ended schedules that these settings turn off."""
    return {
        name: 0
        for name, rivals in OPEN_ENDED.items()
        if name not in chosen and rivals & chosen.keys()
    }


def with_time_limit(settings: Settings, time_limit: int | None) -> Settings:
    """For playing in an environment that may be another. A cap that the user chose stays."""
    config, origin = settings.config, settings.origin
    if "eval_max_steps" in origin.chosen(config.to_dict()):
        return settings
    return settings.changed(**_cap(config.preset, origin.family, time_limit))


def _default_agent(fixed: Mapping[str, Any]) -> str:
    """`auto` was chosen for learning online under `fast`, with a rule and a network of its own."""
    usual = Config()
    is_usual = all(
        fixed.get(name, getattr(usual, name)) == getattr(usual, name)
        for name in ("preset", "task", "dataset", "memory")
    )
    return "auto" if is_usual and not fixed.keys() & {"rule", "network"} else usual.agent


def _in_place_of_auto(file: SettingsFile | None, given: Mapping[str, Any]) -> dict[str, str]:
    """The agent to use, where a run got `auto` by default and its new settings would not."""
    if not (file and file.origin and file.origin.derived.get("agent") == "auto"):
        return {}
    own = file.origin.chosen(file.values) | dict(given)
    agent = _default_agent(own)
    return {} if "agent" in own or agent == "auto" else {"agent": agent}


def _cap(preset: str, family: str, time_limit: int | None) -> dict[str, Any]:
    has_its_own = "eval_max_steps" in presets.PRESETS[preset].get(family, ())
    return {} if has_its_own else {"eval_max_steps": time_limit or Config().eval_max_steps}


def _following(envs: Environments, fixed: Mapping[str, Any]) -> dict[str, Any]:
    values = _cap(fixed.get("preset", Config().preset), envs.family, envs.time_limit)
    values["branch_actions"] = math.prod(envs.action_dimensions) > _FEW_COMBINATIONS
    if envs.family == "image" and envs.has_pictures:
        values["torso"] = "peaks"
    if envs.is_compiled:
        values["acting_lag"] = 0
    if not envs.name:
        values |= {"eval_interval": 0, "final_eval_episodes": 0}
    if envs.fixed_num_envs:
        values["num_envs"] = envs.fixed_num_envs
        if not envs.eval_name:  # copying a live object is for the user to ask for
            values |= {"eval_interval": 0, "final_eval_episodes": 0}
    return values


def _for_rollouts(values: Mapping[str, Any]) -> dict[str, Any]:
    """A rollout must be long enough for λ to matter, and must fill a batch."""
    size = max(values["train_freq"], values["batch_size"])
    length = max(math.ceil(size / values["num_envs"]), _SHORTEST_ROLLOUT)
    return {"n_steps": 1, "train_freq": length * values["num_envs"]}


def _taken_from(
    file: SettingsFile, given: Mapping[str, Any], envs: Environments
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the file chose, and what it derived that still follows.

    That keeps its value, so that a run's config.toml repeats it even after a preset has changed.
    """
    check_names(file.values)
    check_names(file.origin.basis if file.origin else {})
    chosen = dict(file.values) if file.origin is None else file.origin.chosen(file.values)
    inherited = {name: value for name, value in file.values.items() if name not in chosen}
    stale: set[str] = set()

    # An edit to the file counts as a flag does.
    basis = {**file.values, **file.origin.basis} if file.origin else file.values
    if {**file.values, **given}.get("agent") != basis.get("agent"):
        # The old agent must not go on training under the new one's name.
        old_row = presets.AGENTS[basis.get("agent", Config().agent)]
        for name in DEFINE_AN_AGENT:
            if name in inherited or chosen.get(name) == old_row[name]:
                chosen.pop(name, None)
                stale.add(name)

    if file.origin is not None:
        named = {
            name: file.values[name] for name in ("agent", "preset", "task") if name in file.values
        }
        before = named_defaults(basis, file.origin.family)
        after = named_defaults(
            _following(envs, named) | named | chosen | dict(given), envs.family, envs.name
        )
        stale |= {name for name in SETTINGS if before[name] != after[name]}
        if before["replay"] != after["replay"]:
            stale.update(_for_rollouts(before))
        if envs.family != file.origin.family:  # its defaults may have changed since it was saved
            stale.update(inherited.keys() - BASIS)
        if envs.differ_from_file:
            stale.update(_FOLLOW_THE_ENVIRONMENT)
    return chosen, {name: value for name, value in inherited.items() if name not in stale}


def choices_of(name: str) -> Collection[str]:
    """Empty for a setting that is no choice among names."""
    named = {"agent": presets.AGENTS, "preset": presets.PRESETS}
    return named.get(name) or SETTINGS[name].metadata.get("choices", ())


def check_names(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if (choices := choices_of(name)) and value not in choices:
            raise unknown(name, value, choices)


def check_against(config: Config, envs: Environments) -> None:
    if envs.fixed_num_envs and (config.num_envs != envs.fixed_num_envs or config.async_envs):
        raise UsageError(
            f"{envs.name} holds {envs.fixed_num_envs} environment(s), which dqv cannot copy. "
            "For num_envs or async_envs, pass an id or a function that makes one."
        )
    check_combination(config)
    if not envs.name and (config.eval_interval or config.final_eval_episodes):
        raise UsageError("a log alone cannot be played in. To evaluate, give an environment too.")
    if envs.room_for_log and config.buffer_size < (room := envs.room_for_log(config.num_envs)):
        raise UsageError(
            f"a buffer_size of {config.buffer_size:,} would lose some of the log. Raise it to "
            f"{room}, or leave it out."
        )
    if config.buffer_size < config.num_envs and not config.uses_rollouts:
        raise UsageError(
            f"buffer_size ({config.buffer_size}) cannot hold one step of {config.num_envs} "
            "environments. Raise it, or lower num_envs."
        )
