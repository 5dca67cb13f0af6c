"""What Gymnasium asks of reset() and step(), apart from the observation."""

import math
import operator
import reprlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dqv.core.errors import ContractError, NotFiniteError

LARGEST_REWARD = 1e30  # sums of many must stay within float32

_PLAIN_NUMBERS = frozenset({float, int, np.float32, np.float64, np.int64})
_PLAIN_FLAGS = frozenset({bool, np.bool_})
_SEQUENCE, _MAPPING = tuple | list, dict | Mapping
_RESET = "reset(*, seed=None, options=None) must return (observation, info)"
_STEP = "step(action) must return (observation, reward, terminated, truncated, info)"
_OLD_GYM = "Update an environment written for the old Gym, or wrap it with Shimmy."


def checked_reset(reset: Callable[..., Any], **keywords: Any) -> Sequence[Any]:
    return _checked_call(_RESET, 2, lambda keywords: reset(**keywords), keywords)


def checked_step(step: Callable[[Any], Any], action: Any) -> Sequence[Any]:
    return _checked_call(_STEP, 5, step, action)


def ends_episode(result: Sequence[Any]) -> bool:
    """Of one environment's step."""
    _, reward, terminated, truncated, _ = result
    if type(terminated) in _PLAIN_FLAGS and type(truncated) in _PLAIN_FLAGS:
        return terminated or truncated
    return checked_outcome((reward,), (terminated,), (truncated,), 1)[2][0]


def checked_outcome(
    rewards: Any, terminated: Any, truncated: Any, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As a `TimeStep`'s reward, terminal and last."""
    are_separate = isinstance(rewards, tuple) and len(rewards) == count
    if are_separate and _are_plain(rewards, (*terminated, *truncated)):
        last = [*map(operator.or_, terminated, truncated, strict=True)]
        return np.array(rewards, np.float32), np.array(terminated), np.array(last)
    reward = _checked_rewards(rewards, count)
    terminal = _checked_flags("terminated", terminated, count)
    return reward, terminal, terminal | _checked_flags("truncated", truncated, count)


def _are_plain(rewards: Sequence[Any], flags: Sequence[Any]) -> bool:
    """The usual case, which Python tells sooner than NumPy does."""
    are_numbers = _PLAIN_NUMBERS.issuperset(map(type, rewards))
    are_flags = _PLAIN_FLAGS.issuperset(map(type, flags))
    return are_numbers and are_flags and sum(map(abs, map(float, rewards))) <= LARGEST_REWARD


def _checked_call(
    rule: str, length: int, method: Callable[[Any], Any], argument: Any
) -> Sequence[Any]:
    try:
        result = method(argument)
    except (TypeError, ValueError, AssertionError) as error:
        if _is_of_the_call(error):
            raise ContractError(f"the environment's {rule}, but: {error}. {_OLD_GYM}") from None
        raise
    if not (isinstance(result, _SEQUENCE) and len(result) == length and _is_info(result[-1])):
        raise _misshapen(rule, result, length)
    return result


def _checked_rewards(rewards: Any, count: int) -> np.ndarray:
    array = _one_each("reward", rewards, count)
    if not (allowed := np.abs(array) <= LARGEST_REWARD).all():
        raise reward_refusal(array[~allowed][0])
    return array.astype(np.float32)


def reward_refusal(value: float) -> ContractError:
    if math.isfinite(value):
        return ContractError(
            f"the environment gave a reward of {value:g}. Keep rewards within ±{LARGEST_REWARD:g}."
        )
    return NotFiniteError(f"the environment gave a reward of {value}. Give a finite number.")


def _checked_flags(name: str, flags: Any, count: int) -> np.ndarray:
    array = _one_each(name, flags, count)
    if (neither := (array != 0) & (array != 1)).any():
        raise ContractError(
            f"the environment gave {array[neither][0]:g} as {name}. Give True or False."
        )
    return array == 1


def checked_mask(mask: Any, shapes: Sequence[tuple[int, ...]], name: str) -> np.ndarray:
    """`shapes` are those that it may have."""
    try:
        array = np.asarray(mask)
    except ValueError:
        array = np.asarray(None)
    if array.shape not in shapes:
        raise ContractError(
            f"{name} must have one entry for each action, or each choice of each dimension, in "
            "the shape "
            f"{' or '.join(map(str, shapes))}, but is {reprlib.repr(mask)}."
        )
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise ContractError(
            f"{name} is {reprlib.repr(array.tolist())}. Give 1 for a legal action, else 0."
        )
    return array.astype(bool)


def _one_each(name: str, values: Any, count: int) -> np.ndarray:
    """A number for each environment."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":  # such as fractions
            array = np.array([value.__float__() for value in array])
    except AttributeError, ValueError, TypeError, OverflowError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        given = reprlib.repr(values[0] if count == 1 and isinstance(values, tuple) else values)
        raise ContractError(f"the environment gave {given} as {name}. Give a single number.")
    if array.shape != (count,):
        raise ContractError(
            f"step() must give one {name} for each environment, but for {count} of them it gave "
            f"the shape {array.shape}. Give single numbers, not arrays."
        )
    return array.astype(float)


def _is_info(info: Any) -> bool:
    """A list of them is what the vector wrapper DictInfoToList gives."""
    if isinstance(info, _MAPPING):
        return True
    return isinstance(info, list) and bool(info) and all(isinstance(x, Mapping) for x in info)


def _misshapen(rule: str, result: Any, length: int) -> ContractError:
    if isinstance(result, tuple) and len(result) == length:
        return ContractError(
            f"the environment's {rule}, but its info was {reprlib.repr(result[-1])}. "
            "Return a dict, which may be empty."
        )
    given = f"{len(result)} values" if isinstance(result, tuple) else reprlib.repr(result)
    return ContractError(f"the environment's {rule}, but it returned {given}. {_OLD_GYM}")


def _is_of_the_call(error: Exception) -> bool:
    """Whether we, or one of Gymnasium's wrappers, could not call a method or take its result.

    An error inside the user's own code keeps its traceback.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    if module == "gymnasium.utils.passive_env_checker":
        return True
    is_wrapper = module == "gymnasium.core" or module.startswith("gymnasium.wrappers")
    signs = "unpack", "unexpected keyword argument"
    return (is_wrapper or module == __name__) and any(sign in str(error) for sign in signs)
