"""A config file, under the flags or keywords that are given with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dqv import presets
from dqv.config import ADDED_SETTINGS, SETTINGS, Config, canonical_key, checked, read_toml
from dqv.errors import UsageError
from dqv.plan import check_names, named_defaults
from dqv.saved import bare_name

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
    as_they_are = {
        key: value
        for key, value in given.items()
        if key in _OF_THE_RUN or (key in _MAY_BE_OBJECTS and not isinstance(value, str))
    }
    changes = checked({key: value for key, value in given.items() if key not in as_they_are})
    return run | override(settings, changes) | as_they_are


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
    if bare_name(changes.get("env", saved["env"])) != bare_name(saved["env"]):
        followers |= {"env_kwargs", "eval_env", "eval_max_steps"}
    return followers
