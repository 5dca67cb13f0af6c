"""The errors that dqv raises on purpose."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """Training cannot go on: a NaN, a diverging loss, or a disk that refuses a write."""


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> UsageError:
    """The error for a name that does not exist, with the nearest that does."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    parts = [f"unknown {kind} {name!r}."]
    if nearest:
        parts.append(f"Did you mean {by_lower_case[nearest[0]]!r}?")
    parts.append(hint or f"Choose from: {', '.join(by_lower_case.values())}.")
    return UsageError(" ".join(parts))
