"""The process of one environment. It imports no JAX.

Python runs several times slower in a process that has just been woken. So this only steps, and
leaves checking and encoding to the parent, which does them for all at once.
"""

import contextlib
import os
import pickle
import signal
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np

from dqv.core.errors import UsageError
from dqv.core.signals import STOP_SIGNALS
from dqv.envs import contract, masks
from dqv.envs.spaces import MASK


def send(pipe: Connection, message: Any) -> None:
    """`pipe.send` would set up a pickler of its own each time."""
    pipe.send_bytes(pickle.dumps(message))


def work(pipe: Connection, variables: dict[str, str]) -> None:
    os.environ.update(variables)  # the server's may be out of date
    np.random.seed()  # or all of its forks would draw the same numbers
    # A signal to the whole group is the parent's to act on. An ignored one would stay ignored in
    # the environment's own children, so these get a handler.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        recipe = pipe.recv()
        try:
            make, action_space = pickle.loads(recipe)
            served = _Served(stack.enter_context(contextlib.closing(make())), pipe, action_space)
        except Exception as error:
            return send(pipe, _portable(error))
        send(pipe, None)
        while True:
            command, argument = pipe.recv()
            try:
                served.step(argument) if command == "step" else served.reset(argument)
            except Exception as error:
                send(pipe, _portable(error))


class _Served:
    """Each reply is a result, and the answer of the environment's method for masks."""

    def __init__(self, env: gymnasium.Env, pipe: Connection, action_space: Any) -> None:
        self._env, self._pipe, self._dtype = env, pipe, action_space.dtype
        self._mask_method = masks.mask_method(env)

    def reset(self, seed: int | None) -> None:
        self._reply(contract.checked_reset(self._env.reset, seed=seed), is_over=False)

    def step(self, action: Any) -> None:
        """An episode's end is followed by a second reply, from the reset."""
        result = contract.checked_step(self._env.step, np.array(action, self._dtype)[()])
        is_over = contract.ends_episode(result)
        self._reply(result, is_over)
        if is_over:
            self.reset(None)

    def _reply(self, result: Sequence[Any], is_over: bool) -> None:
        *values, info = result
        read_info = {MASK: info[MASK]} if MASK in info else {}  # the rest may not be picklable
        send(self._pipe, ((*values, read_info), masks.ask(self._mask_method, is_over)))


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, in a form that the parent can unpickle."""
    text = traceback.format_exc()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    if not isinstance(error, UsageError):
        error.add_note(f"In the environment's process:\n{text}")
    return error
