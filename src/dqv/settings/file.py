"""Settings as TOML: a user's own file, or a run's config.toml."""

import dataclasses
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from dqv.core.errors import UsageError
from dqv.settings.origin import Origin, Settings
from dqv.settings.parsing import canonical_key, checked

_ORIGIN = "origin"
_ORIGIN_NOTE = "# Where the settings above came from. Edit those, not these.\n"


@dataclass(frozen=True)
class SettingsFile:
    values: dict[str, Any]
    origin: Origin | None = None  # None in a user's own file, where all is chosen
    seeds: Any = None
    out: str | None = None


def read_settings(path: Path) -> SettingsFile:
    document = read_toml(path)
    others = {
        canonical_key(key): document.pop(key)
        for key in list(document)
        if canonical_key(key) in ("seeds", "out", _ORIGIN)
    }
    try:
        values = checked(document)
        origin = Origin.from_dict(others[_ORIGIN]) if _ORIGIN in others else None
    except UsageError as error:
        raise UsageError(f"in {path}: {error}") from None
    except KeyError, TypeError, AttributeError:
        origin = None  # some of its lines are gone
    out = str(others["out"]) if "out" in others else None
    return SettingsFile(values, origin, others.get("seeds"), out)


def settings_text(settings: Settings) -> str:
    values = tomli_w.dumps(settings.config.to_dict())
    origin = tomli_w.dumps({_ORIGIN: dataclasses.asdict(settings.origin)})
    return f"{values}\n{_ORIGIN_NOTE}{origin}"


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Lines look like gamma = 0.99, agent = "dqn" '
            "or layer_norm = true."
        ) from None
