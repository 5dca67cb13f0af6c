"""The spaces of a log that comes without an environment, and does not state its own."""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from dqv.core.errors import ContractError
from dqv.envs.leaves import Path, place_of
from dqv.logs.entries import entry_at, keys_of

_MOST_CATEGORIES = 10_000
_MOST_ACTIONS = 100_000


def observation_space(before: Any, after: Any, ignored: Collection[str], path: Path = ()) -> Any:
    """A single whole number from 0 up is a category. Everything else is a number."""
    keys = keys_of(before)
    if keys is None:
        return _array_space(before, after, path)
    entries: dict[Any, Any] = {
        key: observation_space(
            *(entry_at(x, (key,)) for x in (before, after)), ignored, (*path, key)
        )
        for key in keys
        if key not in ignored
    }
    return spaces.Tuple(entries.values()) if isinstance(keys, range) else spaces.Dict(entries)


def action_space(actions: np.ndarray) -> spaces.Space:
    """Up to the highest action that was taken, from 0 or the lowest."""
    if actions.shape[1:] == (1,):
        actions = actions[:, 0]
    finite = np.where(np.isfinite(actions), actions, 0).astype(float)
    first = np.minimum(finite.min(axis=0), 0)
    counts = finite.max(axis=0) - first + 1
    if counts.max(initial=0) > _MOST_ACTIONS:
        raise ContractError(f"over {_MOST_ACTIONS:,} different actions. Number them from 0.")
    first, counts = np.floor(first).astype(int), np.ceil(counts).astype(int)
    if actions.ndim == 1:
        return spaces.Discrete(int(counts), start=int(first))
    return spaces.MultiDiscrete(counts, start=first)


def _array_space(before: Any, after: Any, path: Path) -> spaces.Space:
    """Rows that are unlike the first one are refused later, by number."""
    first = np.asarray(before[0])
    if first.dtype.kind not in "biuf":
        remedy = f"Leave it out with ignore_keys={[path[-1]]}." if path else "Give numbers."
        raise ContractError(f"observations{place_of(path)} that are not numbers. {remedy}")
    if first.dtype == bool:
        return spaces.Box(0, 1, first.shape, first.dtype.type)
    if first.dtype == np.uint8 and first.ndim:
        return spaces.Box(0, 255, first.shape, np.uint8)
    if first.dtype.kind in "iu" and not first.ndim:
        values = [np.asarray(x, object if isinstance(x, list) else None) for x in (before, after)]
        if all(map(_are_categories, values)):
            return spaces.Discrete(max(int(x.max()) for x in values) + 1)
    dtype = np.float32 if first.dtype in (np.float16, np.float32) else np.float64
    return spaces.Box(-np.inf, np.inf, first.shape, dtype)


def _are_categories(values: np.ndarray) -> bool:
    are_whole = values.dtype.kind in "iu" or all(isinstance(x, int | np.integer) for x in values)
    return are_whole and values.min() >= 0 and values.max() < _MOST_CATEGORIES
