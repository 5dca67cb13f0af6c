"""From a log as it was given to one that is known to fit its spaces. Errors name the row."""

import contextlib
from collections.abc import Callable, Collection, Generator, Sized
from typing import Any

import numpy as np

from dqv.core.errors import ContractError, UsageError
from dqv.envs import contract
from dqv.envs.leaves import Leaf, place_of
from dqv.envs.spaces import Spaces
from dqv.logs import implied_spaces
from dqv.logs.columns import MASKS, Columns, read_columns
from dqv.logs.entries import entry_at
from dqv.logs.log import Log, States

_ROWS_AT_ONCE = 1_024


def read_log(dataset: Any, spaces: Spaces | None, ignored: Collection[str] = ()) -> Log:
    """Without `spaces`, they come from the dataset."""
    if isinstance(dataset, Log):
        return dataset
    columns = read_columns(dataset)
    try:
        return _Reader(columns).log(spaces, ignored)
    except ContractError as error:
        raise UsageError(f"the log {columns.name} has {error}") from None


class _Reader:
    def __init__(self, columns: Columns) -> None:
        self._columns, self._by_name = columns, columns.by_name
        self._count = _length(self._by_name["rewards"], "rewards")
        if not self._count:
            raise ContractError("no rows. Log some steps first.")

    def log(self, spaces: Spaces | None, ignored: Collection[str]) -> Log:
        rewards = self._checked("rewards", _rewards)
        terminal, truncated = (self._checked(x, _flags) for x in ("terminations", "truncations"))
        spaces = spaces or self._own_spaces(ignored)
        before, after = (self._states(prefix, spaces) for prefix in ("", "next_"))
        actions = self._checked("actions", spaces.actions.indices)
        if spaces.layout.masked:
            self._check_legal(actions, before, spaces)
        follows = np.append(_leads_on(before, after), False)
        ends = terminal | truncated
        gaps = np.flatnonzero(~(follows | ends)[:-1]) + 1
        first_gap = int(gaps[0]) if len(gaps) else None
        name, last = self._columns.name, ends | ~follows
        return Log(name, spaces, before, after, actions, rewards, terminal, last, first_gap)

    def _own_spaces(self, ignored: Collection[str]) -> Spaces:
        masked = MASKS[0] in self._by_name
        if self._columns.spaces:
            return Spaces(*self._columns.spaces, masked, ignored)
        before, after = self._by_name["observations"], self._by_name["next_observations"]
        try:
            observations = implied_spaces.observation_space(before, after, ignored)
        except ContractError:
            raise
        except IndexError, TypeError, ValueError:
            raise ContractError("observations that are not one array for each row.") from None
        first_action = self._column("actions")[0]
        actions = self._checked("actions", lambda rows: _numbers(rows, np.shape(first_action)))
        return Spaces(observations, implied_spaces.action_space(actions), masked, ignored)

    def _states(self, prefix: str, spaces: Spaces) -> States:
        values = [self._leaf_values(f"{prefix}observations", leaf) for leaf in spaces.leaves]
        name, layout = prefix + MASKS[0], spaces.layout
        if not layout.masked or (spaces.mask_leaf and name not in self._by_name):
            return States(values, None)
        if name not in self._by_name:
            raise ContractError(
                f"no {name}, and actions are masked here. Add {' and '.join(MASKS)}."
            )

        def masks(rows: Any) -> np.ndarray:
            return contract.checked_mask(rows, [(len(rows), layout.num_actions)], "a mask that")

        return States(values, self._checked(name, masks))

    def _leaf_values(self, name: str, leaf: Leaf) -> np.ndarray:
        column = entry_at(self._by_name[name], leaf.path)
        return self._checked(
            name + place_of(leaf.path), lambda rows: leaf.read(rows, (len(rows),)), column
        )

    def _column(self, name: str, column: Any = None) -> Any:
        column = self._by_name[name] if column is None else column
        if (count := _length(column, name)) != self._count:
            raise ContractError(
                f"{count:,} rows of {name} and {self._count:,} of rewards, so row "
                f"{min(count, self._count):,} is not whole. Give one of each for every step."
            )
        return column if isinstance(column, list | tuple) else np.asarray(column)

    def _checked(self, name: str, read: Callable[[Any], np.ndarray], column: Any = None) -> Any:
        """`read` gets a few rows at once. A column that it leaves as it is, is not copied."""
        column, pieces, is_unchanged = self._column(name, column), [], True
        for first in range(0, self._count, _ROWS_AT_ONCE):
            rows = column[first : first + _ROWS_AT_ONCE]
            try:
                pieces.append(read(rows))
            except ContractError:
                for offset in range(len(rows)):
                    with _in_row(first + offset, name):
                        read(rows[offset : offset + 1])
                raise
            is_unchanged &= pieces[-1] is rows
        return column if is_unchanged else np.concatenate(pieces)

    def _check_legal(self, actions: np.ndarray, before: States, spaces: Spaces) -> None:
        offsets = np.cumsum([0, *spaces.layout.action_dimensions[:-1]])
        for first in range(0, self._count, _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            masks: Any = before.encoded(rows, spaces).mask
            choices = actions[rows].reshape(len(masks), -1) + offsets
            is_legal = np.take_along_axis(masks, choices, axis=1).all(axis=1)
            if not is_legal.all():
                with _in_row(first + int(is_legal.argmin()), "actions"):
                    raise ContractError("an action that its mask forbids. Mend one of the two.")


@contextlib.contextmanager
def _in_row(number: int, name: str) -> Generator[None]:
    try:
        yield
    except ContractError as error:
        raise ContractError(f"in row {number:,} of {name} {error}") from None


def _length(column: Any, name: str) -> int:
    if (
        not isinstance(column, Sized)
        or isinstance(column, dict | str)
        or getattr(column, "ndim", 1) == 0
    ):
        raise ContractError(f"a {type(column).__name__} as {name}. Give an array of rows.")
    return len(column)


def _numbers(rows: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Rows of this shape. A single number may be in an array of its own."""
    try:
        array = np.asarray(rows)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or array.shape[1:] not in (shape, shape or (1,)):
        wanted = f"numbers in the shape {shape}" if shape else "a single number"
        raise ContractError(f"{np.asarray(rows[0], object).tolist()!r:.80}. Give {wanted}.")
    return array.reshape(-1, *shape)


def _rewards(rows: Any) -> np.ndarray:
    rewards, largest = _numbers(rows, ()), contract.LARGEST_REWARD
    if not (np.abs(rewards.astype(float)) <= largest).all():
        raise ContractError(f"{rewards[0]:g}. Give a finite number within ±{largest:g}.")
    return rewards.astype(np.float32)


def _flags(rows: Any) -> np.ndarray:
    flags = _numbers(rows, ())
    if not ((flags == 0) | (flags == 1)).all():
        raise ContractError(f"{flags[0]:g}. Give True or False.")
    return flags == 1


def _leads_on(before: States, after: States) -> np.ndarray:
    """For all rows but the last, whether the next one starts where this one led."""
    count = len(before.values[0]) - 1
    same = np.ones(count, bool)
    for first in range(0, count, _ROWS_AT_ONCE):
        rows = slice(first, min(first + _ROWS_AT_ONCE, count))
        for starts, ends in zip(before.values, after.values, strict=True):
            is_equal = starts[1:][rows] == ends[rows]
            same[rows] &= is_equal.reshape(len(is_equal), -1).all(axis=1)
    return same
