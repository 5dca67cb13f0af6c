"""Finds a run's models, and the environment in which to evaluate or film them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqv.analysis.evaluation import evaluation_config
from dqv.core.errors import UsageError
from dqv.envs.registry import find_source
from dqv.envs.source import Source
from dqv.runs.folder import SeedFolder, seed_folders
from dqv.runs.model_file import Trained, load_model
from dqv.runs.run_settings import read_run_settings
from dqv.runs.saved import recorded_env, source_for
from dqv.settings import Config
from dqv.settings.parsing import checked


def saved_agents(
    path: Path,
    warn: Callable[[str], None],
    episodes: Any,
    best: bool = False,
    env: str | None = None,
    **settings: Any,
) -> Iterator[tuple[Trained, Source, Config]]:
    """Each model of a run, or a lone one, with its environment and settings to play it by."""
    env_kwargs = checked(settings).get("env_kwargs")
    settings.pop("env_kwargs", None)
    for file, folder in model_files(path, warn, best).items():
        trained = load_model(file)
        source = evaluation_source(trained, env, folder, env_kwargs)
        yield trained, source, evaluation_config(trained.settings, source, episodes, settings)


def model_files(path: Path, warn: Callable[[str], None], best: bool) -> dict[Path, Any]:
    """Each with its seed's folder, or None for a lone one."""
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
    return files


def evaluation_source(
    trained: Trained,
    env: Any,
    folder: SeedFolder | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> Source:
    """`env`, or else where the agent's run evaluated it, if that has an id, or else trained it."""
    # Only a run's config.toml, which its owner can read, may name a module. A model may not.
    settings, path = (
        (read_run_settings(folder), folder.path) if folder else (trained.settings, None)
    )
    if env is None and settings.config.eval_env and "eval_env" not in settings.origin.unnamed:
        name = recorded_env(settings, "eval_env", path)
        env = find_source(name, env_kwargs or {}, trained.config.ignore_keys)
    if env is None:
        env = recorded_env(settings, "env", path)
    return source_for(trained, env, env_kwargs)
