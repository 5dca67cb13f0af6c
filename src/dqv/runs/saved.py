"""Plans that take up a saved run or model, with the user's own parts passed again."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dqv.core.errors import UsageError
from dqv.envs.registry import bare_name, find_source
from dqv.envs.source import Source
from dqv.logs.checking import read_log
from dqv.logs.log import NoEnvironment
from dqv.networks.torsos import TORSOS
from dqv.rules import RULES
from dqv.runs.checkpoint import resume_steps
from dqv.runs.folder import SeedFolder, seed_folders
from dqv.runs.model_file import Trained, load_model
from dqv.runs.parts import find_rule, part_name, pass_again, saved_env_kwargs
from dqv.runs.plan import Plan, find_eval_source, make_plan, plan_for
from dqv.runs.run_settings import check_was_trained_with, read_run_settings
from dqv.settings import Config, Settings
from dqv.settings.changes import as_pretrained, for_loading, for_other_data, for_resuming
from dqv.settings.file import SettingsFile
from dqv.settings.parsing import checked
from dqv.settings.resolve import FIXED_BY_OBJECTS, with_time_limit

_OF_THE_NEW_RUN = "dataset", "task"  # a model does not hand these on


def saved_plan(
    folder: SeedFolder,
    step: int,
    given: Mapping[str, Any],
    env: Any,
    eval_env: Any,
    rule: Any,
    torso: Any,
) -> Plan:
    """The plan that goes on from `step`. What is passed again stands in for what was saved."""
    settings = read_run_settings(folder)
    if env is None:
        env = recorded_env(settings, "env", folder.path)
    if eval_env is None:
        eval_env = recorded_env(settings, "eval_env", folder.path)
    check_was_trained_with(folder, settings)
    given = dict(given)
    dataset = given.pop("dataset", None)
    if dataset is not None and (step or not settings.config.dataset):
        raise UsageError(
            "a run keeps the replay that it has, so leave dataset out. To learn from another log, "
            "start a new run with --from or dqv.Agent.load."
        )
    settings = for_resuming(settings, given, step)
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
    if settings.config.env:
        source = find_source(env, env_kwargs, settings.config.ignore_keys)
    else:
        source = _without_environment(folder, settings, dataset, torso)
    eval_source = find_eval_source(eval_env, source)
    if eval_source:
        settings = settings.with_eval_env(eval_source.name, eval_source.has_id)
    log = None if dataset is None else read_log(dataset, source.spaces)
    return dataclasses.replace(plan_for(settings, source, eval_source, **parts), log=log)


def _without_environment(
    folder: SeedFolder, settings: Settings, dataset: Any, torso: Any
) -> Source:
    if folder.model_file.exists():
        return NoEnvironment(load_model(folder.model_file, torso).spaces)
    config = settings.config
    if dataset is None and "dataset" in settings.origin.unnamed:
        raise pass_again("dataset", config.dataset)
    log = read_log(config.dataset if dataset is None else dataset, None, config.ignore_keys)
    return NoEnvironment(log.spaces)


def loaded(path: Path, torso: Any, given: Mapping[str, Any]) -> Trained:
    """From a model file, or a run with one seed."""
    trained = load_model(only_seed(path).model_file if path.is_dir() else path, torso)
    given = {name: value for name, value in given.items() if name not in _OF_THE_NEW_RUN}
    return dataclasses.replace(trained, settings=for_loading(trained.settings, given))


def steps_to_resume(folders: Sequence[SeedFolder]) -> list[int | None]:
    return resume_steps({read_run_settings(x).config.seed: x.checkpoints for x in folders})


def only_seed(run: Path) -> SeedFolder:
    first, *others = seed_folders(run)
    if others:
        raise UsageError(f"{run} holds several seeds. Name one, such as {first.path}.")
    return first


def plan_to_learn_on(
    trained: Trained, given: Mapping[str, Any], env: Any, eval_env: Any, rule: Any, torso: Any
) -> Plan:
    """A new run from a model's weights and settings, among which are those `given` to `loaded`."""
    earlier, dataset = trained.config, given.get("dataset")
    given = checked({name: value for name, value in given.items() if name != "dataset"})
    env_kwargs = {}
    if env is None:
        source: Source = NoEnvironment(trained.spaces)
        given.setdefault("task", "offline")
    else:
        env_kwargs = given.get("env_kwargs", saved_env_kwargs(earlier.to_dict(), env))
        source = find_source(env, env_kwargs, earlier.ignore_keys)
        trained.spaces.check_matches(source.spaces, source.name)
    keywords = given | _own_parts(earlier, rule, torso) | {"dataset": dataset}
    keywords |= {"eval_env": "", "env_kwargs": env_kwargs, "pretrained": False}
    # Only the new environment's copies and its time limit may overrule a saved setting.
    values = with_time_limit(trained.settings, source.time_limit).config.to_dict()
    if has_other_data := dataset is not None or earlier.dataset:
        values = for_other_data(trained.settings)
    for name in FIXED_BY_OBJECTS if source.fixed_num_envs else ():
        values.pop(name, None)
    plan = make_plan(source, keywords, eval_env, SettingsFile(values))
    saved, origin = trained.settings.origin, plan.settings.origin
    derived = {**saved.derived, **(origin.derived if has_other_data else {})}
    origin = dataclasses.replace(origin, derived=derived, changes=saved.changes if given else ())
    settings = Settings(plan.config, origin)
    if trained.step or earlier.pretrained:
        settings = as_pretrained(settings, earlier, trained.step, given)
    return dataclasses.replace(plan, settings=settings, first_model=trained.model)


def source_for(trained: Trained, env: Any, env_kwargs: dict[str, Any] | None = None) -> Source:
    config = trained.config
    if env_kwargs is None:
        env_kwargs = saved_env_kwargs(config.to_dict(), env)
    source = find_source(env, env_kwargs, config.ignore_keys)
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


def recorded_env(settings: Settings, setting: str, folder: Path | None) -> str:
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
            "To train its model on something else, use --from or dqv.Agent.load."
        )
