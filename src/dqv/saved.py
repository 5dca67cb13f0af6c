"""Taking up what a run saved: its settings, its environment and the user's own parts."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqv import backend
from dqv.analysis.evaluation import evaluation_config
from dqv.config import Config
from dqv.envs.registry import bare_name, find_source
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.plan import Plan, make_plan
from dqv.runs.folder import SeedFolder, seed_folders
from dqv.runs.model_file import Trained, load_model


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


def saved_agents(
    path: Path,
    warn: Callable[[str], None],
    episodes: Any,
    best: bool = False,
    env: str | None = None,
    **settings: Any,
) -> Iterator[tuple[Trained, Source, Config]]:
    """Each model of a run, or a lone one, with its environment and settings to play it by."""
    backend.prepare()
    files: dict[Path, Any] = {path: None}
    if not path.is_file() and path.suffix != ".safetensors":
        folders = {f.best_file if best else f.model_file: f for f in seed_folders(path)}
        files = {file: folder for file, folder in folders.items() if file.exists()}
        if not files:
            remedy = "It needs an eval_interval; leave --best out." if best else "Resume it first."
            raise UsageError(f"{path} has no {'best ' * best}model yet. {remedy}")
        for file in folders.keys() - files:
            warn(f"{file} is missing, so that seed is left out.")
    for file, folder in files.items():
        trained = load_model(file)
        config = evaluation_config(trained.config, episodes, settings)
        yield trained, evaluation_source(trained, env, folder), config


def evaluation_source(trained: Trained, env: Any, folder: SeedFolder | None = None) -> Source:
    """`env`, or else where the agent's run evaluated it, if that has an id, or else trained it."""
    # Only a run's config.toml, which its owner can read, may name a module. A model may not.
    config, path = (folder.config(), folder.path) if folder else (trained.config, None)
    if env is None and config.eval_env and not config.eval_env.startswith("<"):
        env = find_source(recorded_env(config.eval_env, path), {})
    return source_for(trained, recorded_env(config.env, path) if env is None else env)


def source_for(trained: Trained, env: Any) -> Source:
    source = find_source(env, saved_env_kwargs(trained.config, env))
    trained.spaces.check_matches(source.spaces, source.name)
    return source


def saved_env_kwargs(config: Config, env: Any) -> dict[str, Any]:
    """They belong to the saved id, or to a function that takes them and has not set them itself."""
    if isinstance(env, str):
        return config.env_kwargs if bare_name(env) == bare_name(config.env) else {}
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


def _check_same(setting: str, saved: str, given: str) -> None:
    """Objects, lambdas and hidden arguments have no names that could be compared."""
    comparable = not any(mark in saved + given for mark in ("<", "..."))
    if comparable and bare_name(saved) != bare_name(given):
        raise UsageError(
            f"this run was trained with the {setting} {saved}, and cannot go on with {given}. "
            "To train its model on something else, use dqv.Agent.load."
        )
