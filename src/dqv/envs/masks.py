"""Where an environment says which actions are legal, apart from its observation."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from dqv.core.errors import ContractError
from dqv.envs.contract import checked_mask
from dqv.envs.spaces import MASK, Spaces

_METHOD = "action_masks"  # as sb3-contrib has it
_IN_INFO, _BY_METHOD = f'the environment\'s info["{MASK}"]', f"the environment's {_METHOD}()"

MaskMethod = Callable[[], Any]


def mask_method(env: gymnasium.Env | VectorEnv) -> MaskMethod | None:
    """For a vector environment it gives a mask for each of its environments."""
    if not isinstance(env, VectorEnv):
        method = env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None
        return method if callable(method) else None
    if callable(method := getattr(env, _METHOD, None)):
        return method
    if isinstance(env, gymnasium.vector.VectorWrapper):
        return mask_method(env.env)
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and all(
        env.call("has_wrapper_attr", _METHOD)
    ):
        return lambda: env.call(_METHOD)
    return None


def ask(method: MaskMethod | None, episode_is_over: bool = False) -> Any:
    if method is None:
        return None
    if not episode_is_over:
        return method()
    with contextlib.suppress(Exception):  # no other library asks then, so it may have no answer
        return method()
    return None


def legal_by(
    infos: Sequence[Mapping[str, Any]], answers: Iterable[Any], spaces: Spaces
) -> np.ndarray | None:
    """From each environment's info and its method's answer. Without a mask, all are legal."""
    layout = spaces.layout
    given = [(row, x[MASK], _IN_INFO) for row, x in enumerate(infos) if x.get(MASK) is not None]
    if not layout.masked:
        if given:
            raise ContractError(
                f'the environment gives info["{MASK}"] in step() but not in reset(). '
                "Give it in both."
            )
        return None
    given += [(row, x, _BY_METHOD) for row, x in enumerate(answers) if x is not None]
    if not given and spaces.mask_leaf:
        return None
    legal = np.ones((len(infos), layout.num_actions), bool)
    for row, mask, name in given:
        legal[row] &= checked_mask(mask, [(layout.num_actions,)], name)
    return legal
