"""Settings together with where they came from, so that nothing has to be guessed later."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dqv.settings.parsing import checked
from dqv.settings.schema import Config

PARTS = "replay", "values", "noisy"  # other defaults depend on these
OPTIONS = "branch_actions", "memory"  # and on these, which no agent's name sets
BASIS = "agent", "preset", "task", *PARTS, *OPTIONS, "env", "env_kwargs", "eval_env"


@dataclass(frozen=True)
class Change:
    """Of a setting, while an agent learned."""

    step: int
    setting: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Origin:
    family: str  # of the environment, which chose among the preset's settings
    basis: Mapping[str, Any]  # the settings in BASIS, as they were when the others followed
    derived: Mapping[str, Any]  # what the user did not choose, with the value that it came to
    unnamed: tuple[str, ...]  # given as objects, which their settings only describe
    changes: tuple[Change, ...] = ()

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Origin:
        return cls(
            table["family"],
            checked(table["basis"]),
            checked(table["derived"]),
            tuple(table["unnamed"]),
            tuple(Change(**change) for change in table.get("changes", ())),
        )

    def chosen(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A derived setting that has another value by now was chosen since."""
        return {name: value for name, value in values.items() if self.derived.get(name) != value}


@dataclass(frozen=True)
class Settings:
    config: Config
    origin: Origin

    def changed(self, **values: Any) -> Settings:
        return Settings(dataclasses.replace(self.config, **values), self.origin)

    def with_eval_env(self, name: str, has_id: bool) -> Settings:
        unnamed = [setting for setting in self.origin.unnamed if setting != "eval_env"]
        if not has_id:
            unnamed.append("eval_env")
        origin = dataclasses.replace(self.origin, unnamed=tuple(unnamed))
        return Settings(dataclasses.replace(self.config, eval_env=name), origin)
