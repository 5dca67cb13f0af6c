"""The errors that dqv raises on purpose, and their wording."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """Training cannot go on: a NaN, a diverging loss, or a disk that refuses a write."""


class WriteError(TrainingError):
    """The run's folder takes no more writes."""


class WorkerDiedError(TrainingError):
    """An environment's process is gone."""


class ContractError(UsageError):
    """An environment, or a caller of `predict`, gave something that Gymnasium forbids."""

    def given_by(self, giver: str = "the environment") -> ContractError:
        """For an error that so far only describes the value."""
        return type(self)(f"{giver} gave {self}")

    def at_first_reset(self) -> ContractError:
        """No seed has begun, so even a NaN is plain bad input."""
        return ContractError(f"at the first reset, before step 1, {self}")


class NotFiniteError(ContractError, TrainingError):
    """A NaN or an infinity. It may be one seed's bad luck, so the other seeds go on."""


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> UsageError:
    """The error for a name that does not exist, with the nearest that does."""
    by_lower_case = {choice.lower(): choice for choice in known}
    typed = str(name).lower()

    def likeness(choice: str) -> tuple[float, int]:
        return difflib.SequenceMatcher(None, typed, choice).ratio(), choice[:1] == typed[:1]

    parts = [f"unknown {kind} {name!r}."]
    if by_lower_case and likeness(nearest := max(by_lower_case, key=likeness))[0] >= 0.6:
        parts.append(f"Did you mean {by_lower_case[nearest]!r}?")
    parts.append(hint or f"Choose from: {', '.join(by_lower_case.values())}.")
    return UsageError(" ".join(parts))


def size_text(count: float) -> str:
    """Of a number of bytes."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
