"""Taking up what a run saved: its settings, its environment and the user's own parts."""

import contextlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dqv import presets
from dqv.config import ADDED_SETTINGS, SETTINGS, Config
from dqv.envs.registry import find_source
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.plan import Plan, check_names, make_plan, named_defaults
from dqv.runs.folder import SeedFolder
from dqv.runs.model_file import Trained


def saved_plan(folder: SeedFolder, env: Any, eval_env: Any, rule: Any, torso: Any) -> Plan:
    """The plan that goes on with a seed. What is passed again stands in for what was saved."""
    config = folder.config()
    if env is None:
        env = recorded_env(config.env, folder.path)
    if eval_env is None:
        eval_env = recorded_env(config.eval_env, folder.path, "eval_env")
    settings = with_parts(config, rule, torso)
    if isinstance(env, str):
        _check_same("env", config.env, env)
    else:
        settings["env_kwargs"] = saved_env_kwargs(config, env)
    plan = make_plan(env, settings, eval_env)
    for key in "rule", "torso":
        _check_same(key, getattr(config, key), getattr(plan.config, key))
    return plan.with_settings(
        **{key: getattr(config, key) for key in ("env", "env_kwargs", "rule", "torso")}
    )


def source_for(trained: Trained, env: Any) -> Source:
    source = find_source(env, saved_env_kwargs(trained.config, env))
    trained.spaces.check_matches(source.spaces, source.name)
    return source


def saved_env_kwargs(config: Config, env: Any) -> dict[str, Any]:
    """They belong to the saved id, or to a function that takes them and has not set them itself."""
    if isinstance(env, str):
        return config.env_kwargs if _bare(env) == _bare(config.env) else {}
    kwargs = {k: v for k, v in config.env_kwargs.items() if k not in getattr(env, "keywords", ())}
    try:
        with contextlib.suppress(ValueError):  # a compiled class may have no signature
            inspect.signature(env).bind_partial(**kwargs)
    except TypeError:
        return {}
    return kwargs


def with_parts(config: Config, rule: Any, torso: Any) -> dict[str, Any]:
    """Saved settings with the user's own parts, which are never imported by their saved names."""
    settings = config.to_dict() | {"eval_env": ""}
    for key, part in ("rule", rule), ("torso", torso):
        if ":" in settings[key]:
            if part is None:
                raise UsageError(
                    f"this agent has its own {key}, {settings[key]}. Pass {key} again."
                )
            settings[key] = part
        elif part is not None:
            raise UsageError(f"this agent has the built-in {key} {settings[key]}. Leave {key} out.")
    return settings


def recorded_env(name: str, folder: Path | None, setting: str = "env") -> str:
    """An id from a run's settings, unless opening it could run code that came with the data."""
    if name.startswith("<"):
        raise UsageError(f"this agent's {setting}, {name}, has no id. Pass {setting} again.")
    module = name.rpartition(":")[0]
    if module in ("", "gymnasium", "gymnax"):
        return name
    # Where the working directory would supply the module, and the packages above it.
    code = Path(*module.split("."))
    found = [x.resolve() for x in (code, *code.parents[:-1]) if any(x.parent.glob(f"{x.name}*"))]
    if folder is None or any(x.is_relative_to(folder.resolve().parent) for x in found):
        raise UsageError(
            f"this agent's environment is in the module {module}, and a saved name is not "
            f"imported. If you trust it, give it again: --{setting.replace('_', '-')} {name}"
        )
    return name


def override(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` over `lower`, less the settings in `lower` that only followed from replaced ones.

    A run's config.toml spells everything out. Taken back with another agent, it must not keep
    training the old agent's rule under the new name.
    """
    stale: set[str] = set()
    if set(SETTINGS) - {"seed", *ADDED_SETTINGS} <= set(lower):
        lower = {**{name: getattr(Config(), name) for name in ADDED_SETTINGS}, **lower}
        stale = _followers(lower, upper)
    shares_rate = lower.get("value_learning_rate") == lower.get("learning_rate")
    if shares_rate and "learning_rate" in {*upper, *stale}:
        stale.add("value_learning_rate")
    return {**{key: value for key, value in lower.items() if key not in stale}, **upper}


def _followers(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
    """The saved settings that hold a default which `changes` replace with another."""
    if changes.get("preset", saved["preset"]) != saved["preset"]:
        raise UsageError(
            f"the config file spells out every setting, so the preset {changes['preset']} would "
            "change nothing. Leave one of them out."
        )
    check_names(saved)
    check_names(changes)
    own_replay = saved["replay"] != presets.AGENTS[saved["agent"]]["replay"]
    kept = {key: saved[key] for key in ["agent", "preset", *["replay"] * own_replay]}
    followers: set[str] = set()
    for family in presets.PRESETS[saved["preset"]]:
        old, new = (
            Config().to_dict() | named_defaults(given, family)
            for given in (kept, {**kept, **changes})
        )
        followers |= {key for key in saved if saved[key] == old[key] != new[key]}
    if _bare(changes.get("env", saved["env"])) != _bare(saved["env"]):
        followers |= {"env_kwargs", "eval_env", "eval_max_steps"}
    return followers


def _check_same(setting: str, saved: str, given: str) -> None:
    """Objects, lambdas and hidden arguments have no names that could be compared."""
    comparable = not any(mark in saved + given for mark in ("<", "..."))
    if comparable and _bare(saved) != _bare(given):
        raise UsageError(
            f"this run was trained with the {setting} {saved}, and cannot go on with {given}. "
            "To train its model on something else, use dqv.Agent.load."
        )


def _bare(name: str) -> str:
    """Without the module, which depends on how the code was loaded."""
    return name.rpartition(":")[2].strip().lower()
