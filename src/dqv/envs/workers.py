"""Gymnasium environments that each run in a process of their own. A worker never imports JAX."""

import contextlib
import multiprocessing
import multiprocessing.util
import pickle
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from dqv.core.errors import UsageError, WorkerDiedError
from dqv.core.signals import STOP_SIGNALS
from dqv.core.types import Observation, TimeStep
from dqv.envs.serial import SerialEnvs
from dqv.envs.spaces import Spaces

_SECONDS_TO_CLOSE = 10


class WorkerEnvs:
    def __init__(self, make: Callable[[], gymnasium.Env], spaces: Spaces, num_envs: int) -> None:
        self.num_envs = num_envs
        try:
            self._recipe = cloudpickle.dumps((make, spaces))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"async_envs must send the environment's function to other processes, but: "
                f"{error}. Make what it uses inside it, or leave async_envs out."
            ) from None
        self._start()

    def reset(self, seed: int) -> Observation:
        if self._awaiting_replies:  # a step was interrupted, or a worker died
            self.close()
            self._start()
        self._request([("reset", seed + index) for index in range(self.num_envs)])
        return Observation.joined(self._replies())

    def send(self, actions: np.ndarray) -> None:
        self._request([("step", action) for action in actions.tolist()])

    def receive(self) -> TimeStep:
        return TimeStep.joined(self._replies())

    def close(self) -> None:
        self._finalizer()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # JAX runs threads, so a fork could hang
        self.processes: list[Any] = []
        self._pipes: list[Connection] = []
        # This also runs at exit, before multiprocessing waits for its children.
        self._finalizer = multiprocessing.util.Finalize(
            self, _close, (self._pipes, self.processes), exitpriority=0
        )
        for _ in range(self.num_envs):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs,))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self.processes.append(process)
        try:
            self._request([self._recipe] * self.num_envs)
            self._replies()
        except BaseException:
            self.close()
            raise

    def _request(self, messages: list[Any]) -> None:
        self._awaiting_replies = True
        for pipe, message in zip(self._pipes, messages, strict=True):
            with contextlib.suppress(ConnectionError):  # reading the reply finds the cause
                pipe.send(message)

    def _replies(self) -> list[Any]:
        replies = list(map(_reply, self._pipes, self.processes))
        self._awaiting_replies = False
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


def _reply(pipe: Connection, process: Any) -> Any:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        process.join()
        raise WorkerDiedError(
            f"an environment's process died with the code {process.exitcode}. Look for a crash in "
            "the environment or a lack of memory. A script that uses async_envs needs the guard "
            '`if __name__ == "__main__":`.'
        ) from None


def _close(pipes: list[Connection], processes: list[Any]) -> None:
    for pipe in pipes:
        pipe.close()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _work(pipe: Connection) -> None:
    # A signal to the whole group is the parent's to act on. An ignored one would stay ignored in
    # the environment's own children, so these get a handler.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        recipe = pipe.recv()
        try:
            make, spaces = pickle.loads(recipe)
            envs = stack.enter_context(contextlib.closing(SerialEnvs([make()], spaces)))
        except Exception as error:
            pipe.send(_portable(error))
            return
        pipe.send(None)
        while True:
            pipe.send(_carry_out(envs, *pipe.recv()))


def _carry_out(envs: SerialEnvs, command: str, argument: Any) -> Any:
    try:
        if command == "reset":
            return envs.reset(argument)
        envs.send(np.array([argument]))
        return envs.receive()
    except Exception as error:
        return _portable(error)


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
