"""A run's config.toml, checked against what its checkpoint was made with."""

from dqv.core.errors import UsageError
from dqv.runs import migrations
from dqv.runs.files import damaged, write_atomically
from dqv.runs.folder import SeedFolder
from dqv.runs.model_file import saved_settings, settings_from
from dqv.settings import Config, Settings
from dqv.settings.file import read_settings, settings_text
from dqv.settings.schema import EVALUATION, INCIDENTAL, LENGTH, SETTINGS

_MAY_CHANGE = {*INCIDENTAL, *EVALUATION, *LENGTH, "eval_env"}  # between a checkpoint and its resume


def read_run_settings(folder: SeedFolder) -> Settings:
    """Lines that config.toml has lost come from what the run saved."""
    file = read_settings(folder.config_file)
    if file.origin is not None and file.values.keys() == SETTINGS.keys():
        return Settings(Config(**file.values), file.origin)
    # Only config.toml, which its owner can read, may name a module to import.
    if "env" in file.values and (saved := _saved(folder)):
        return saved.changed(**{"eval_env": "", **file.values})
    file = migrations.settings_file(file, folder.result())
    if (lost := SETTINGS.keys() - file.values.keys()) or file.origin is None:
        raise damaged(folder.config_file, f"it lacks {min(lost)}")
    return Settings(Config(**file.values), file.origin)


def update_run_settings(folder: SeedFolder, settings: Settings) -> None:
    file = read_settings(folder.config_file)
    if file.values != settings.config.to_dict() or file.origin != settings.origin:
        write_atomically(folder.config_file, settings_text(settings).encode())


def check_was_trained_with(folder: SeedFolder, settings: Settings) -> None:
    if (saved := _saved(folder)) is None:
        return
    # A change may be newer than the last checkpoint.
    config, recorded = settings.config, {x.setting: x.new for x in settings.origin.changes}
    for name, value in saved.config.to_dict().items():
        if name not in _MAY_CHANGE and getattr(config, name) not in (value, recorded.get(name)):
            raise UsageError(
                f"{folder.config_file} has {name} = {getattr(config, name)!r}, but the run was "
                f"trained with {value!r}. Put that back. To change a setting, give it to resume."
            )


def _saved(folder: SeedFolder) -> Settings | None:
    """The last checkpoint's settings, or else the model's."""
    steps = folder.checkpoints.steps()
    if steps and "settings" in (facts := folder.checkpoints.facts(steps[-1])):
        return settings_from(facts)
    return saved_settings(folder.model_file) if folder.model_file.exists() else None
