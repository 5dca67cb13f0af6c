"""A plan: settings resolved against an environment, and checked before anything is written."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dqv import backend, presets
from dqv.config import SETTINGS, Config, checked
from dqv.envs.registry import find_source, import_module
from dqv.envs.source import Source
from dqv.errors import UsageError, unknown
from dqv.networks import Model, build_model
from dqv.rules import RULES
from dqv.runs.dashboards import check_installed
from dqv.training.step import Algorithm, shared_algorithm
from dqv.types import Rule

_MEMORY_SHARE = 0.9  # of what is free; networks, batches and environments need the rest


@dataclass(frozen=True)
class Plan:
    config: Config
    source: Source
    rule: Rule
    torso: Any = None  # the user's own
    eval_source: Source | None = None  # where it is not `source`

    @property
    def algorithm(self) -> Algorithm:
        return shared_algorithm(self.config.for_compiler(), self.source.spaces.layout, self.rule)

    def with_settings(self, **settings: Any) -> "Plan":
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    def new_model(self) -> Model:
        return build_model(self.source.spaces.layout, self.config, self.torso)

    @functools.cached_property
    def replay_bytes(self) -> int:
        return self.algorithm.replay.nbytes

    def seeds_per_call(self, on_gpu: bool, most: int) -> int:
        """How many seeds share one compiled call."""
        if not self.source.compiled:
            return 1
        return min(self.config.mapped_seeds or (most if on_gpu else 1), most)

    def seeds_that_fit(self) -> int:
        """How many replays the memory holds at once. None at all is an error."""
        room = int(backend.free_memory() * _MEMORY_SHARE)
        if self.replay_bytes > room:
            fitting = int(float(f"{0.95 * self.config.buffer_size * room / self.replay_bytes:.2g}"))
            raise UsageError(
                f"a replay of {self.config.buffer_size:,} transitions needs "
                f"{self.replay_bytes / 1e9:,.1f} GB, and {room / 1e9:,.1f} GB are free for it. "
                f"A buffer_size of {fitting} would fit."
            )
        return room // self.replay_bytes


def make_plan(env: Any, settings: Mapping[str, Any], eval_env: Any = None) -> Plan:
    """`settings` beat the preset, and the preset beats the agent's row.

    `settings["rule"]` may be a function, and `settings["torso"]` a module or its class.
    """
    backend.prepare()
    parts = {key: settings[key] for key in ("rule", "torso") if callable(settings.get(key))}
    given = checked({**settings, **{key: part_name(part) for key, part in parts.items()}})
    given.setdefault("agent", Config().agent)
    given.setdefault("preset", Config().preset)
    check_names(given)

    source = find_source(given.get("env", "") if env is None else env, given.get("env_kwargs", {}))
    if eval_env is not None and eval_env is env and source.fixed_num_envs:
        raise UsageError("evaluating on env itself would break its episodes. Make a second one.")
    eval_env = given.get("eval_env", "") if eval_env is None else eval_env
    eval_source = None if eval_env == "" else find_source(eval_env, {}).for_evaluation_only()
    if eval_source:
        source.spaces.check_matches(eval_source.spaces, "eval_env")
    names = {"env": source.name, "eval_env": eval_source.name if eval_source else ""}
    resolved: dict[str, Any] = _defaults(given, source, eval_source) | given | names
    config = Config(**resolved)
    _check_against(config, source)
    check_installed(config)

    plan = Plan(
        config, source, parts.get("rule") or find_rule(config.rule), parts.get("torso"), eval_source
    )
    _ = plan.new_model(), plan.algorithm  # they refuse a network or a rule that cannot work
    return plan


def check_names(given: Mapping[str, Any]) -> None:
    known = {name: field.metadata.get("choices") for name, field in SETTINGS.items()}
    known |= {"agent": presets.AGENTS, "preset": presets.PRESETS}
    for name, value in given.items():
        if (choices := known[name]) and value not in choices:
            raise unknown(name, value, choices)


def named_defaults(given: Mapping[str, Any], family: str) -> dict[str, Any]:
    """What follows from the given agent, preset and replay, on a family of environments."""
    preset = given["preset"]
    defaults = {**presets.AGENTS[given["agent"]], **presets.PRESETS[preset][family]}
    replay = given.get("replay", defaults["replay"])
    defaults |= presets.REPLAYS[replay]
    if replay != "uniform":
        defaults |= presets.WITH_PRIORITIES.get(preset, {})
    return defaults


def find_rule(name: str) -> Rule:
    module, _, function = name.rpartition(":")
    if not module:
        if name not in RULES:
            raise unknown("rule", name, RULES)
        return RULES[name]
    rule = getattr(import_module(module), function, None)
    if not callable(rule):
        raise UsageError(f"the module {module} has no function {function!r} to use as a rule.")
    return rule


def part_name(part: Any) -> str:
    """How settings record a user's rule or torso."""
    for name, rule in RULES.items():
        if part is rule:
            return name
    named = part.func if isinstance(part, functools.partial) else part
    named = named if hasattr(named, "__qualname__") else type(named)
    name = f"{named.__module__}:{named.__qualname__}"
    if not isinstance(part, functools.partial):
        return name
    # With its arguments, the name tells runs apart, and cannot be imported without them.
    numbers = {key: x for key, x in part.keywords.items() if isinstance(x, int | float)}
    shown = [f"{key}={x}" for key, x in sorted(numbers.items())]
    hidden = bool(part.args) or len(numbers) < len(part.keywords)
    return f"{name}({', '.join(shown + ['...'] * hidden)})"


def _defaults(given: dict[str, Any], source: Source, eval_source: Source | None) -> dict[str, Any]:
    preset = given["preset"]
    by_family = presets.PRESETS[preset]
    if source.family not in by_family:
        raise UsageError(
            f"the preset {preset} is for {' and '.join(by_family)} environments, which "
            f"{source.name} is not. Use the preset fast, or another id from `dqv list`."
        )
    defaults = named_defaults(given, source.family)
    defaults["value_learning_rate"] = given.get("learning_rate", defaults["learning_rate"])
    if time_limit := (eval_source or source).time_limit:
        defaults.setdefault("eval_max_steps", time_limit)
    if source.fixed_num_envs:
        defaults["num_envs"] = source.fixed_num_envs
        if eval_source is None:  # copying a live object is for the user to ask for
            defaults |= {"eval_interval": 0, "final_eval_episodes": 0}
    return defaults


def _check_against(config: Config, source: Source) -> None:
    if source.fixed_num_envs not in (None, config.num_envs) or (
        source.fixed_num_envs and config.async_envs
    ):
        raise UsageError(
            f"{source.name} holds {source.fixed_num_envs} environment(s), which dqv cannot copy. "
            "For num_envs or async_envs, pass an id or a function that makes one."
        )
    if config.buffer_size < config.num_envs:
        raise UsageError(
            f"buffer_size ({config.buffer_size}) cannot hold one step of {config.num_envs} "
            "environments. Raise it, or lower num_envs."
        )
