"""From format 1 to today's. Whatever is read passes through here, and today's is left as it is."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from dqv.settings import Config, Origin, presets
from dqv.settings.file import SettingsFile
from dqv.settings.origin import BASIS
from dqv.settings.parsing import checked
from dqv.settings.resolve import DEFINE_AN_AGENT, check_names, named_defaults
from dqv.settings.schema import OPEN_ENDED, SETTINGS

Arrays = dict[str, np.ndarray]

# What format 1 may lack. The schema's defaults are what its runs had in effect.
_LATER_SETTINGS = {
    name: getattr(Config(), name)
    for name in (
        *("exploration_repeat", "eval_env", "watkins_cut", "task"),
        *("torso_width", "torso_pool", "conv_layer_norm", "noisy", "noisy_sigma"),
        *("branch_actions", "pretrained", "weight_averaging", "acting_lag"),
        *("dataset", "conservatism", "conservative_steps", "ignore_keys", "grid_codes"),
        *("values", "n_atoms", "v_min", "v_max", "n_quantiles", "quantile_kappa"),
        *("n_epochs", "td_lambda", "memory", "memory_size", "sequence_length", "burn_in"),
        *("learning_rate_halving_steps", "extra_updates_until", "exploration_halving_steps"),
        *("recheck_greedy", "frame_differences"),
    )
}
# The defaults of `fast` in format 1, where today's differ
_FORMER_FAST: dict[str, dict[str, Any]] = {
    "vector": {
        "n_steps": 10,
        "learning_starts": 1_000,
        "learning_rate_decay_steps": 200_000,
        "exploration_steps": 60_000,
        "buffer_size": 50_000,
        "target_update_interval": 400,
        "optimizer_eps": 1e-8,
    },
    "minatar": {
        "torso": "minatar",
        "num_envs": 16,
        "train_freq": 16,
        "batch_size": 32,
        "learning_rate": 1e-3,
        "learning_rate_decay_steps": 1_000_000,
        "exploration_steps": 100_000,
        "exploration_final_eps": 0.01,
        "buffer_size": 50_000,
    },
    "atari": {
        "learning_starts": 4_000,
        "learning_rate_decay_steps": 2_500_000,
        "exploration_steps": 25_000,
    },
    "image": {
        "learning_starts": 4_000,
        "exploration_steps": 25_000,
        "buffer_size": 25_000,
        "target_update_interval": 512,
        "train_freq": 8,
        "loss": "huber",
        "learning_rate": 5e-4,
        "num_envs": 4,
    },
}
_CLIPPED_AT = 10.0  # standard deviations


def settings_file(file: SettingsFile, result: Mapping[str, Any] | None = None) -> SettingsFile:
    """A run's config.toml had no origin. Unlike a user's own file, it spelled everything out."""
    if file.origin is not None:
        return _with_later_settings(file, file.origin)
    if len(file.values) < 0.8 * (len(SETTINGS) - len(_LATER_SETTINGS)):
        return file
    values = _LATER_SETTINGS | file.values
    if "squared_error" in (result or {}):  # only its result showed a policy evaluation
        values |= {"task": "policy-evaluation", **presets.TASKS["policy-evaluation"]}
    is_recent = "recheck_greedy" in file.values  # and only its origin was cut off
    origin = _guessed_origin(values, named_defaults if is_recent else _former_defaults)
    if "eval_max_steps" in values:  # mostly the time limit, which another environment replaces
        derived = {**origin.derived, "eval_max_steps": values["eval_max_steps"]}
        origin = dataclasses.replace(origin, derived=derived)
    return dataclasses.replace(file, values=values, origin=origin)


def _with_later_settings(file: SettingsFile, origin: Origin) -> SettingsFile:
    """A setting that came after a run must not get today's default when that run is repeated."""
    known = {*file.values, *origin.derived, *origin.basis}
    later = {name: value for name, value in _LATER_SETTINGS.items() if name not in known}
    origin = dataclasses.replace(origin, derived={**origin.derived, **later})
    return dataclasses.replace(file, values=later | file.values, origin=origin)


def model_facts(facts: dict[str, Any]) -> dict[str, Any]:
    if facts["format"] > 1:
        return facts
    values = _LATER_SETTINGS | checked(facts["settings"])
    return facts | {
        "settings": values,
        "origin": dataclasses.asdict(_guessed_origin(values, _former_defaults)),
    }


def model_arrays(arrays: Arrays, facts: dict[str, Any], names: Collection[str]) -> Arrays:
    """`names` are today's, for this model."""
    if facts["format"] > 1:
        return arrays
    old = _popped(arrays, "scaling.")
    scaling = {
        "reward.unit": np.sqrt(old["reward_square"]),
        "reward.limit": np.inf if old["reward_count"] else 0,
    }
    for part, mean, spread in _moments(old):
        if mean.ndim > spread.ndim:  # an image, with its largest magnitude
            scale, reach = (spread or 1) / 4, np.inf
        else:
            scale, reach = np.sqrt(spread + np.square(1e-5 * mean) + 1e-30), _CLIPPED_AT
        fields = {
            "background": mean,
            "brightest": spread,
            "centre": mean,
            "centre_remainder": np.zeros_like(mean),
            "scale": np.broadcast_to(scale, mean.shape),
            "reach": reach,
            "tail": np.full_like(mean, np.inf),
        }
        scaling |= {f"observation.{part}.{field}": value for field, value in fields.items()}
    return arrays | _among(names, "scaling.", scaling)


def checkpoint(
    arrays: Arrays, facts: dict[str, Any], names: Collection[str], config: Config
) -> tuple[Arrays, dict[str, Any]]:
    """The facts then say which of the `names` it lacked, and whether episodes must restart."""
    if facts["format"] > 1:
        return arrays, facts
    model_names = [name.removeprefix("state.model.") for name in names]
    model = model_arrays(_popped(arrays, "state.model."), facts, model_names)
    arrays |= {f"state.model.{name}": array for name, array in model.items()}

    old = _popped(arrays, "state.statistics.")
    count, unit = old["reward_count"], np.sqrt(old["reward_square"])
    largest = unit if count else 0
    statistics = {
        "reward.counted.count": count,
        "reward.counted.norm": unit * np.sqrt(count),
        "reward.counted.largest": largest,
        "reward.records": np.full(3, largest),
    }
    for part, mean, spread in _moments(old):
        if f"state.statistics.observation.{part}.brightest" in names:
            fields = {"seen": old["count"], "mean": mean, "brightest": spread}
            statistics |= {f"observation.{part}.{field}": x for field, x in fields.items()}
    arrays |= _among(names, "state.statistics.", statistics)
    arrays["state.tally.largest_reward"] = np.asarray(unit, np.float32)

    if restarts := environment_changed(facts, config):
        _popped(arrays, "environments.")
    blocks = {_renamed(name): digests for name, digests in facts["blocks"].items()}
    arrays = {_renamed(name): array for name, array in arrays.items()}
    shapes = {_renamed(name): facts["shapes"][name] for name in facts["blocks"]}
    shapes |= {name: list(np.shape(array)) for name, array in arrays.items()}
    return arrays, facts | {
        "blocks": blocks,
        "shapes": shapes,
        "left_fresh": set(names) - shapes.keys(),
        "restarts_episodes": restarts,
    }


def environment_changed(facts: dict[str, Any], config: Config) -> bool:
    """Seaquest was another program, with easier rules."""
    return facts["format"] == 1 and config.env == "MinAtar/Seaquest-v1"


def former_fingerprint(config: Config) -> dict[str, Any]:
    """A study's folders were named by all settings, even those that changed nothing."""
    values = config.to_dict()
    if unread := presets.TASKS[config.task].keys() - {*_LATER_SETTINGS, "normalize_rewards"}:
        defaults = _former_defaults(values | {"task": "control"}, "vector")
        values |= {name: defaults[name] for name in unread}
    return values


def _former_defaults(values: Mapping[str, Any], family: str) -> dict[str, Any]:
    changed = _FORMER_FAST.get(family, {}) if values.get("preset", "fast") == "fast" else {}
    task = presets.TASKS[values.get("task", "control")]
    absent = dict.fromkeys(OPEN_ENDED, 0) | dict.fromkeys(
        ["recheck_greedy", "frame_differences"], False
    )
    return named_defaults(values, family) | changed | absent | task


def _guessed_origin(
    values: Mapping[str, Any], defaults_for: Callable[..., dict[str, Any]]
) -> Origin:
    """A setting that has its default counts as derived, for the family that most of them fit."""
    check_names(values)
    named = {name: values[name] for name in ("agent", "preset", "task") if name in values}
    row = presets.AGENTS[named.get("agent", Config().agent)]
    if values.get("replay", row["replay"]) != row["replay"]:
        named["replay"] = values["replay"]

    def at_default(family: str) -> dict[str, Any]:
        defaults = defaults_for(named, family)
        defaults |= {"value_learning_rate": values.get("learning_rate"), "eval_max_steps": None}
        return {name: value for name, value in values.items() if value == defaults[name]}

    family = max(presets.PRESETS[named.get("preset", "fast")], key=lambda x: len(at_default(x)))
    derived = at_default(family)
    if "agent" not in values:
        derived |= {name: values[name] for name in DEFINE_AN_AGENT if name in values}
    unnamed = [
        name
        for name in ("env", "eval_env", "rule", "torso")
        if re.search(r"<|\.\.\.", values.get(name, ""))
    ]
    basis = {name: values.get(name, getattr(Config(), name)) for name in BASIS}
    return Origin(family, basis, derived, tuple(unnamed))


def _renamed(name: str) -> str:
    return name.replace("state.optimizer.", "state.optimizer.moments.", 1)


def _popped(arrays: Arrays, prefix: str) -> Arrays:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays.pop(name) for name in names}


def _moments(scaling: Arrays) -> list[tuple[str, np.ndarray, np.ndarray]]:
    parts = [name.split(".")[1] for name in scaling if name.endswith(".mean")]
    return [(i, scaling[f"moments.{i}.mean"], scaling[f"moments.{i}.spread"]) for i in parts]


def _among(names: Collection[str], prefix: str, values: Mapping[str, Any]) -> Arrays:
    arrays = {prefix + name: np.asarray(value, np.float32) for name, value in values.items()}
    return {name: array for name, array in arrays.items() if name in names}
