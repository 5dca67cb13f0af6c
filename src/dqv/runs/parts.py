"""A user's own rule, torso or environment: how settings name it, and how it is found again."""

import contextlib
import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from dqv.core.errors import UsageError, unknown
from dqv.core.types import Rule
from dqv.envs.registry import bare_name, import_module
from dqv.rules import RULES


class PartName(NamedTuple):
    text: str
    identifies: bool  # a lambda's does not, nor does one that leaves arguments out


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


def part_name(part: Any) -> PartName:
    for name, rule in RULES.items():
        if part is rule:
            return PartName(name, True)
    named = part.func if isinstance(part, functools.partial) else part
    named = named if hasattr(named, "__qualname__") else type(named)
    text = f"{named.__module__}:{named.__qualname__}"
    is_global = all(step.isidentifier() for step in named.__qualname__.split("."))
    if not isinstance(part, functools.partial):
        return PartName(text, is_global)
    # With its arguments, the name tells runs apart, and cannot be imported without them.
    numbers = {key: x for key, x in part.keywords.items() if isinstance(x, int | float)}
    arguments = [f"{key}={x}" for key, x in sorted(numbers.items())]
    shows_all = not part.args and len(numbers) == len(part.keywords)
    if not shows_all:
        arguments.append("...")
    return PartName(f"{text}({', '.join(arguments)})", is_global and shows_all)


def saved_env_kwargs(saved: Mapping[str, Any], env: Any) -> dict[str, Any]:
    """They belong to the saved id, or to a function that takes them and has not set them itself."""
    kwargs = saved.get("env_kwargs", {})
    if isinstance(env, str):
        return kwargs if bare_name(env) == bare_name(saved.get("env", env)) else {}
    kwargs = {key: x for key, x in kwargs.items() if key not in getattr(env, "keywords", ())}
    try:
        with contextlib.suppress(ValueError):  # a compiled class may have no signature
            inspect.signature(env).bind_partial(**kwargs)
    except TypeError:
        return {}
    return kwargs


def pass_again(setting: str, description: str) -> UsageError:
    flag = f"--{setting.replace('_', '-')} {'FILE' if setting == 'dataset' else 'MODULE:ID'}"
    return UsageError(
        f"this agent's {setting}, {description}, has no id. Pass {setting} again; to the command, "
        f"as {flag}."
    )
