"""Taking up what a run saved: its settings, its environment and the user's own parts."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqv.analysis.evaluation import evaluation_config
from dqv.envs.registry import bare_name, find_source
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.networks.torsos import TORSOS
from dqv.rules import RULES
from dqv.runs.folder import SeedFolder, seed_folders
from dqv.runs.model_file import Trained, load_model
from dqv.runs.parts import find_rule, part_name, pass_again, saved_env_kwargs
from dqv.runs.plan import Plan, find_eval_source, make_plan, plan_for
from dqv.settings import Config, Settings
from dqv.settings.file import SettingsFile


def saved_plan(folder: SeedFolder, env: Any, eval_env: Any, rule: Any, torso: Any) -> Plan:
    """The plan that goes on with a seed. What is passed again stands in for what was saved."""
    settings = folder.settings()
    if env is None:
        env = _recorded_env(settings, "env", folder.path)
    if eval_env is None:
        eval_env = _recorded_env(settings, "eval_env", folder.path)
    folder.check_was_trained_with(settings.config)
    parts = _own_parts(settings.config, rule, torso)
    for key, part in parts.items():
        name = part_name(part)
        if name.identifies:
            _check_same(
                settings, key, rule if key == "rule" and isinstance(rule, str) else name.text
            )
    env_kwargs = settings.config.env_kwargs
    if isinstance(env, str):
        _check_same(settings, "env", env)
    else:
        env_kwargs = saved_env_kwargs(settings.config.to_dict(), env)
    source = find_source(env, env_kwargs)
    eval_source = find_eval_source(eval_env, source)
    if eval_source:
        settings = settings.with_eval_env(eval_source.name, eval_source.has_id)
    return plan_for(settings, source, eval_source, **parts)


def plan_to_learn_on(trained: Trained, env: Any, rule: Any, torso: Any) -> Plan:
    """A new run from a model's weights, with all of its settings."""
    config, source = trained.config, source_for(trained, env)
    values = config.to_dict() | {"eval_env": ""}
    values["env_kwargs"] = saved_env_kwargs(values, env)
    if source.fixed_num_envs:
        values |= {"num_envs": source.fixed_num_envs, "async_envs": False, "eval_interval": 0}
    return make_plan(source, _own_parts(config, rule, torso), file=SettingsFile(values))


def saved_agents(
    path: Path,
    warn: Callable[[str], None],
    episodes: Any,
    best: bool = False,
    env: str | None = None,
    **settings: Any,
) -> Iterator[tuple[Trained, Source, Config]]:
    """Each model of a run, or a lone one, with its environment and settings to play it by."""
    files: dict[Path, Any] = {path: None}
    if not path.is_file() and path.suffix != ".safetensors":
        folders = {f.best_file if best else f.model_file: f for f in seed_folders(path)}
        files = {file: folder for file, folder in folders.items() if file.exists()}
        if not files and best:
            raise UsageError(
                f"{path} has no best model yet. It needs an eval_interval; leave --best out."
            )
        if not files:
            raise UsageError(f"{path} has no model yet. Resume it first.")
        for file in folders.keys() - files:
            warn(f"{file} is missing, so that seed is left out.")
    for file, folder in files.items():
        trained = load_model(file)
        config = evaluation_config(trained.config, episodes, settings)
        yield trained, evaluation_source(trained, env, folder), config


def evaluation_source(trained: Trained, env: Any, folder: SeedFolder | None = None) -> Source:
    """`env`, or else where the agent's run evaluated it, if that has an id, or else trained it."""
    # Only a run's config.toml, which its owner can read, may name a module. A model may not.
    settings, path = (folder.settings(), folder.path) if folder else (trained.settings, None)
    if env is None and settings.config.eval_env and "eval_env" not in settings.origin.unnamed:
        env = find_source(_recorded_env(settings, "eval_env", path), {})
    return source_for(trained, _recorded_env(settings, "env", path) if env is None else env)


def source_for(trained: Trained, env: Any) -> Source:
    source = find_source(env, saved_env_kwargs(trained.config.to_dict(), env))
    trained.spaces.check_matches(source.spaces, source.name)
    return source


def _own_parts(config: Config, rule: Any, torso: Any) -> dict[str, Any]:
    """The user's own rule and torso, which are never imported by their saved names."""
    parts = {}
    for key, part, built_in in ("rule", rule, RULES), ("torso", torso, TORSOS):
        name = getattr(config, key)
        if name in built_in and part is not None:
            raise UsageError(f"this agent has the built-in {key} {name}. Leave {key} out.")
        if name not in built_in:
            if key == "rule" and isinstance(part, str):
                part = find_rule(part)
            if not callable(part):
                raise UsageError(f"this agent has its own {key}, {name}. Pass {key} again.")
            parts[key] = part
    return parts


def _recorded_env(settings: Settings, setting: str, folder: Path | None) -> str:
    """An id from a run's settings, unless opening it could run code that came with the data."""
    name = getattr(settings.config, setting)
    if setting in settings.origin.unnamed:
        raise pass_again(setting, name)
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


def _check_same(settings: Settings, setting: str, given: str) -> None:
    saved = getattr(settings.config, setting)
    if setting not in settings.origin.unnamed and bare_name(saved) != bare_name(given):
        raise UsageError(
            f"this run was trained with the {setting} {saved}, and cannot go on with {given}. "
            "To train its model on something else, use dqv.Agent.load."
        )
