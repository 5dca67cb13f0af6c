"""From settings as users type them to checked values."""

import dataclasses
import itertools
import json
import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from dqv.core.errors import UsageError, unknown
from dqv.settings.schema import SETTINGS

_LONGEST_LIST = 100_000

# Other libraries' names for settings
_INSTEAD = {
    "exploration_fraction": "Give exploration_steps, a number of steps.",
    "policy_kwargs": "Give hidden_sizes and torso.",
    "tensorboard_log": "Give tensorboard=true; the logs go in the run's folder.",
    "n_envs": "Give num_envs.",
    "gae_lambda": "Give td_lambda.",
    "lr": "Give learning_rate.",
}


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under their own names and types, or an error for the first bad one."""
    result = {}
    for given, value in settings.items():
        name = canonical_key(given)
        if name not in SETTINGS:
            raise unknown_setting(
                "setting", given, SETTINGS, "`dqv train --help` lists the settings."
            )
        if name in result:
            raise UsageError(f"{name} is given twice. Keep one.")
        result[name] = _convert(SETTINGS[name], value)
    return result


def unknown_setting(kind: str, given: str, known: Iterable[str], hint: str) -> UsageError:
    """Another library's name for a setting gets ours."""
    if ours := _INSTEAD.get(canonical_key(given.lstrip("-"))):
        return unknown(kind, given, (), ours)
    return unknown(kind, given, known, hint)


def canonical_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def checked_seeds(seeds: Any) -> list[int]:
    result = [_convert(SETTINGS["seed"], seed) for seed in as_list(seeds)]
    if not result or len(set(result)) < len(result):
        raise UsageError(f"seeds must list one or more different seeds, not {seeds!r}.")
    return result


def as_list(value: Any) -> list[Any]:
    """A list from a sequence, a lone value, or text such as "64,64" or "[64, 64]"."""
    if isinstance(value, str):
        return re.findall(r"[^\s,\[\]()]+", value)
    if not hasattr(value, "__iter__"):
        return [value]
    items = list(itertools.islice(value, _LONGEST_LIST + 1))
    if len(items) > _LONGEST_LIST:
        raise UsageError(f"a list of seeds or sizes holds at most {_LONGEST_LIST:,}. Give fewer.")
    return items


def _convert(field: dataclasses.Field, value: Any) -> Any:
    name, kind = field.name, field.type
    if kind in (int, float):
        return _number(field, value, whole=kind is int)
    if kind is bool:
        if str(value).strip().lower() not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {value!r}.")
        return str(value).strip().lower() == "true"
    if kind is str:
        return _text(field, value)
    if kind == tuple[int, ...]:
        if not (items := as_list(value)):
            raise UsageError(f"{name} needs at least one number, such as [64, 64].")
        return tuple(_number(field, item, whole=True) for item in items)
    if kind == tuple[str, ...]:
        if not all(isinstance(item, str) for item in as_list(value)):
            raise UsageError(f"{name} must be a list of names, not {value!r}.")
        return tuple(as_list(value))
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a table of names and values, not {value!r}.")
    if not _is_plain(dict(value)):
        raise UsageError(
            f"{name} can hold only what config.toml gives back unchanged: text, numbers, booleans, "
            "lists, and tables with text keys. For other values, such as tuples, pass a function "
            "that makes the environment."
        )
    return json.loads(json.dumps(dict(value)))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _text(field: dataclasses.Field, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{field.name} must be text, not {value!r}.")
    text = value.strip()
    if field.name in ("env", "eval_env", "dataset", "wandb_project") or ":" in text:
        return text
    return text.lower().replace("_", "-")


def _number(field: dataclasses.Field, value: Any, whole: bool) -> int | float:
    low, high, above = (field.metadata[key] for key in ("low", "high", "above"))
    try:
        is_number = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
        number = float(value) if is_number else math.nan
    except ValueError, OverflowError:
        number = math.nan
    in_range = (low < number if above else low <= number) and number <= high
    if not in_range or (whole and number % 1):
        kind = "a whole number" if whole else "a number"
        span = f"above {low} and at most {high:,}" if above else f"from {low} to {high:,}"
        raise UsageError(f"{field.name} must be {kind} {span}, not {value!r}.")
    return int(number) if whole else number
