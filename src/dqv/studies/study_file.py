"""Reads a study's TOML file, and checks its form."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from dqv.core.errors import UsageError, unknown
from dqv.settings import presets
from dqv.settings.file import read_toml
from dqv.settings.parsing import as_list, canonical_key, checked, checked_seeds

Table = dict[str, Any]
MAX_RUNS = 100_000

_KEYS = (
    *("name", "description", "task", "agents", "envs", "seeds", "tuning_seeds", "keep_replay"),
    *("baseline", "settings", "variants", "env_settings", "grid", "targets", "sizes"),
)


@dataclass(frozen=True)
class Study:
    name: str
    description: str
    agents: dict[str, Table]  # by label
    envs: dict[str, Table]
    settings: Table
    grid: list[Table]  # its points; without a grid, one that is empty
    seeds: list[int]
    tuning_seeds: list[int]
    keep_replay: bool
    baseline: str
    targets: dict[str, float]

    def combinations(self) -> Iterator[tuple[str, str, Table, Table]]:
        """Label, environment, grid point, and all the settings that they come to."""
        for env, label, point in itertools.product(self.envs, self.agents, self.grid):
            yield (
                label,
                env,
                point,
                {**self.settings, **self.envs[env], **self.agents[label], **point},
            )


def builtin_studies() -> dict[str, Path]:
    folder = Path(str(resources.files("dqv.studies") / "builtin"))
    return {file.stem: file for file in sorted(folder.glob("*.toml"))}


def find_study(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if path.is_file() or path.suffix:
        return path
    if str(name).lower() not in builtin_studies():
        raise unknown("study", str(name), builtin_studies())
    return builtin_studies()[str(name).lower()]


def read_study(name: str | Path, size: str | None = None) -> Study:
    path = find_study(name)
    document = read_toml(path)
    try:
        return _parse(_resized(_known_keys(document), size), path.stem)
    except UsageError as error:
        raise UsageError(f"in {path}: {error}") from None


def _known_keys(table: dict[str, Any]) -> dict[str, Any]:
    for key in table:
        if canonical_key(key) not in _KEYS:
            hint = f"Settings go under [settings]. A study has: {', '.join(_KEYS)}."
            raise unknown("key", key, _KEYS, hint)
    return {canonical_key(key): value for key, value in table.items()}


def _resized(document: dict[str, Any], size: str | None) -> dict[str, Any]:
    """A size replaces the study's keys, but only adds to its settings."""
    sizes = _table(document, "sizes")
    if size is None:
        return document
    if size not in sizes:
        raise unknown("size", size, sizes, "" if sizes else "This study has no [sizes].")
    changes = _known_keys(_table(sizes, size))
    settings = _settings(document, "settings") | _settings(changes, "settings")
    return (
        document | changes | {"settings": settings, "envs_at_full_size": _names(document, "envs")}
    )


def _parse(document: dict[str, Any], default_name: str) -> Study:
    variants = _table(document, "variants")
    agents = {}
    for label in [*_names(document, "agents", optional=bool(variants)), *variants]:
        if label in variants:
            agents[label] = {"agent": label.lower(), **_settings(variants, label)}
        else:
            settings = checked({"agent": label})
            agents[settings["agent"]] = settings
    for label, settings in agents.items():
        if settings["agent"] not in presets.AGENTS:
            hint = f'Give [variants.{label}] an agent = "...".' if label in variants else ""
            raise unknown("agent", settings["agent"], presets.AGENTS, hint)

    envs = _names(document, "envs")
    env_settings = _by_env(document, "env_settings", envs)
    targets = _by_env(document, "targets", envs)
    if not all(type(score) in (int, float) for score in targets.values()):
        raise UsageError('targets must give a score for each environment, as "CartPole-v1" = 475.')
    if "seeds" not in document:
        raise UsageError("seeds is missing. Add a list, such as seeds = [0, 1, 2].")
    tuning = document.get("tuning_seeds")
    task = checked({"task": document["task"]}) if "task" in document else {}
    study = Study(
        name=_typed(document, "name", default_name),
        description=_typed(document, "description", ""),
        agents=agents,
        envs={env: _settings(env_settings, env) for env in envs},
        settings=task | _settings(document, "settings"),
        grid=_grid(document.get("grid", {})),
        seeds=checked_seeds(document["seeds"]),
        tuning_seeds=[] if tuning in (None, []) else checked_seeds(tuning),
        keep_replay=_typed(document, "keep_replay", False),
        baseline=_typed(document, "baseline", next(iter(agents))),
        targets=targets,
    )
    _check(study)
    return study


def _check(study: Study) -> None:
    if study.baseline not in study.agents:
        raise unknown("baseline", study.baseline, study.agents)
    if shared := set(study.seeds) & set(study.tuning_seeds):
        raise UsageError(f"seed {min(shared)} is in both seeds and tuning_seeds. Use fresh ones.")
    if study.tuning_seeds and len(study.grid) < 2:
        raise UsageError("tuning_seeds has nothing to choose from. Add a [grid], or remove it.")
    for settings in study.settings, *study.envs.values(), *study.grid:
        if "agent" in settings:
            raise UsageError("only a variant can set agent. List the others in agents.")
    for label, settings in study.agents.items():
        if both := settings.keys() & set().union(*study.grid):
            raise UsageError(
                f"the grid would overrule {both.pop()} in {label}. Remove one of them."
            )
    seeds = max(len(study.seeds), len(study.tuning_seeds))
    _check_size(len(study.agents) * len(study.envs) * len(study.grid) * seeds)


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UsageError(f"this study has over {MAX_RUNS:,} runs. Split it, or shrink the grid.")


def _grid(given: Any) -> list[Table]:
    """[grid] is a product of lists, and several [[grid]] tables are the union of their products."""
    points: list[Table] = []
    for table in given if isinstance(given, list) else [given]:
        if not isinstance(table, dict) or not all(
            isinstance(x, list) and x for x in table.values()
        ):
            raise UsageError(
                "a grid gives a list for each setting, as learning_rate = [1e-3, 1e-4]."
            )
        for values in itertools.product(*table.values()):
            points.append(_settings({"grid": dict(zip(table, values, strict=True))}, "grid"))
            _check_size(len(points))
    return list({repr(point): point for point in points}.values()) or [{}]


def _names(document: dict[str, Any], key: str, optional: bool = False) -> list[str]:
    given = document.get(key, [])
    names = as_list(given) if isinstance(given, str | list) else [given]
    if not all(isinstance(name, str) for name in names) or not (names or optional):
        example = "CartPole-v1" if key == "envs" else "dqv"
        raise UsageError(f'{key} must be a list of names, such as {key} = ["{example}"].')
    return list(dict.fromkeys(name.strip() for name in names))


def _by_env(document: dict[str, Any], key: str, envs: list[str]) -> dict[str, Any]:
    spelled = {env.lower(): env for env in envs}
    dropped = [env.lower() for env in document.get("envs_at_full_size", ())]
    table = _table(document, key)
    for env in table:
        if env.lower() not in [*spelled, *dropped]:
            raise unknown(f"environment in {key}", env, envs)
    return {spelled[env.lower()]: value for env, value in table.items() if env.lower() in spelled}


def _settings(parent: dict[str, Any], key: str) -> Table:
    table = _table(parent, key)
    for name in map(canonical_key, table):
        if name in ("env", "envs", "seed", "seeds", "agents"):
            raise UsageError(
                f"{name} cannot be under [{key}]. List envs, agents and seeds above it."
            )
    return checked(table)


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return _typed(parent, key, {})


def _typed(parent: dict[str, Any], key: str, default: Any) -> Any:
    value = parent.get(key, default)
    if type(value) is not type(default):
        kind = {str: "text", bool: "true or false", dict: f"a table, [{key}]"}[type(default)]
        raise UsageError(f"{key} must be {kind}, not {value!r}.")
    return value
