"""A config file, under the flags or keywords that are given with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dqv import presets
from dqv.config import ADDED_SETTINGS, SETTINGS, Config, canonical_key, checked, read_toml
from dqv.envs.registry import bare_name, find_source
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.plan import check_names, named_defaults
from dqv.saved import saved_env_kwargs

_OF_THE_RUN = "out", "seeds"
_MAY_BE_OBJECTS = "env", "eval_env", "rule", "torso"


def over_file(path: str | Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `train`: those given, and the file's for the rest."""
    in_file = read_toml(Path(path).expanduser())
    run = {
        name: in_file.pop(key) for key in [*in_file] if (name := canonical_key(key)) in _OF_THE_RUN
    }
    if "out" in run:
        run["out"] = str(run["out"])
    try:
        settings = checked(in_file)
    except UsageError as error:
        raise UsageError(f"in {path}: {error}") from None
    if "seeds" in given or "seed" in given:
        run.pop("seeds", None)
        settings.pop("seed", None)
    kept = [key for key in given if key in _OF_THE_RUN or _is_object(key, given[key])]
    changes = checked({key: value for key, value in given.items() if key not in kept})
    return run | override(settings, changes | {key: given[key] for key in kept})


def _is_object(key: str, value: Any) -> bool:
    return key in _MAY_BE_OBJECTS and not isinstance(value, str)


def override(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` over `lower`, less the settings in `lower` that only followed from replaced ones.

    A run's config.toml spells everything out. Taken back with another agent, it must not keep
    training the old agent's rule under the new name.
    """
    stale: set[str] = set()
    if set(SETTINGS) - {"seed", *ADDED_SETTINGS} <= set(lower):
        lower = {**{name: getattr(Config(), name) for name in ADDED_SETTINGS}, **lower}
        stale = _followers(lower, upper)
        if "env" in upper:
            lower["env_kwargs"] = saved_env_kwargs(Config(**lower), upper["env"])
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
    check_names(
        {key: value for key, value in changes.items() if isinstance(value, str) and key in SETTINGS}
    )
    own_replay = saved["replay"] != presets.AGENTS[saved["agent"]]["replay"]
    kept = {key: saved[key] for key in ["agent", "preset", *["replay"] * own_replay]}
    families = presets.PRESETS[saved["preset"]]

    def at_default(family: str) -> dict[str, Any]:
        defaults = Config().to_dict() | named_defaults(kept, family)
        return {key: value for key, value in saved.items() if value == defaults[key]}

    # The saved environment may have no id, so its family is told by its settings.
    family = max(families, key=lambda name: len(at_default(name)))
    followers, unchosen = set[str](), at_default(family)
    if source := _other_source(saved, changes):
        followers = {"eval_env", "eval_max_steps"}
        family = source.family if source.family in families else family  # else the plan refuses it
    new = Config().to_dict() | named_defaults({**kept, **changes}, family)
    return followers | {key for key, value in unchosen.items() if value != new[key]}


def _other_source(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> Source | None:
    env = changes.get("env", saved["env"])
    if isinstance(env, str) and bare_name(env) == bare_name(saved["env"]):
        return None
    source = find_source(env, changes.get("env_kwargs", saved_env_kwargs(Config(**saved), env)))
    return None if source.name == saved["env"] else source
