"""Finds one entry of a log's observations, whether they are kept by entry or by row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dqv.core.errors import ContractError
from dqv.envs.leaves import Path, flat_name, place_of


def entry_at(observations: Any, path: Path) -> Any:
    """Its value in every row."""
    if not path:
        return observations
    if isinstance(observations, Mapping) and flat_name(path) in observations:
        return observations[flat_name(path)]
    key, *rest = path
    try:
        if _is_by_entry(observations):
            return entry_at(observations[key], tuple(rest))
        if isinstance(observations, np.ndarray) and observations.ndim > 1:
            return entry_at(observations[:, key], tuple(rest))
    except KeyError, IndexError, TypeError, ValueError:
        raise _lacking(key, "") from None
    by_row = []
    for number, row in enumerate(observations):
        try:
            by_row.append(row[key])
        except KeyError, IndexError, TypeError:
            raise _lacking(key, f" in row {number:,}") from None
    return entry_at(by_row, tuple(rest))


def keys_of(observations: Any) -> list[Any] | range | None:
    """Those of a Dict, a range for a Tuple, or None for one array."""
    if isinstance(observations, np.ndarray):
        return list(observations.dtype.names) if observations.dtype.names else None
    sample = observations if _is_by_entry(observations) else next(iter(observations), None)
    if isinstance(sample, Mapping):
        return list(sample)
    return range(len(sample)) if isinstance(sample, tuple) else None


def _is_by_entry(observations: Any) -> bool:
    is_structured = isinstance(observations, np.ndarray) and observations.dtype.names
    return bool(is_structured) or isinstance(observations, Mapping | tuple)


def _lacking(key: Any, where: str) -> ContractError:
    return ContractError(
        f"observations without the entry {place_of((key,))}{where}. Give every entry of the space."
    )
