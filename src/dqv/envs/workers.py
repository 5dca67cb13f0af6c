"""Gymnasium environments that each run in a process of their own."""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from dqv.core.errors import UsageError, WorkerDiedError
from dqv.core.types import Observation, TimeStep
from dqv.envs import worker
from dqv.envs.serial import SerialEnvs
from dqv.envs.spaces import Spaces

_SECONDS_TO_CLOSE = 10
# JAX runs threads, so a fork of this process could hang. One of a fresh server cannot.
_START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"


class _Remote(gymnasium.Env):
    """Stands in for a worker's environment. `step` waits for a step that was asked for already."""

    def __init__(self) -> None:
        context: Any = multiprocessing.get_context(_START_METHOD)
        if _START_METHOD == "forkserver":
            context.set_forkserver_preload(["gymnasium", "cloudpickle"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=worker.work, args=(theirs, dict(os.environ)))
        self.process.start()
        theirs.close()

    def request(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # reading the reply finds the cause
            worker.send(self.pipe, message)

    def reply(self) -> Any:
        try:
            reply = self.pipe.recv()
        except EOFError, ConnectionError:
            self.process.join()
            raise WorkerDiedError(
                f"an environment's process died with the code {self.process.exitcode}. Look for a "
                "crash in the environment or a lack of memory. A script that uses async_envs needs "
                'the guard `if __name__ == "__main__":`.'
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def step(self, action: Any) -> Any:
        result, self._mask = self.reply()
        return result

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.step(None)

    def action_masks(self) -> Any:
        return self._mask


class WorkerEnvs(SerialEnvs):
    envs: Sequence[Any]

    def __init__(self, make: Callable[[], gymnasium.Env], spaces: Spaces, num_envs: int) -> None:
        try:
            self._recipe = cloudpickle.dumps((make, spaces.action))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"async_envs must send the environment's function to other processes, but: "
                f"{error}. Make what it uses inside it, or leave async_envs out."
            ) from None
        self._start(spaces, num_envs)

    def reset(self, seed: int) -> Observation:
        if self._awaits_replies:  # a step failed or was interrupted
            self.close()
            self._start(self.spaces, self.num_envs)
        self._awaits_replies = True
        for lane, env in enumerate(self.envs):
            env.request(("reset", seed + lane))
        observation, self._awaits_replies = super().reset(seed), False
        return observation

    def send(self, actions: np.ndarray) -> None:
        super().send(actions)
        self._awaits_replies = True
        for lane, action in enumerate(self._actions.tolist()):
            if lane not in self._resting:
                self.envs[lane].request(("step", action))

    def receive(self) -> TimeStep:
        timestep, self._awaits_replies = super().receive(), False
        return timestep

    def close(self) -> None:
        self._finalizer()

    def _start(self, spaces: Spaces, num_envs: int) -> None:
        remotes: list[_Remote] = []
        # This also runs at exit, before multiprocessing waits for its children.
        self._finalizer = multiprocessing.util.Finalize(self, _close, (remotes,), exitpriority=0)
        try:
            remotes.extend(_Remote() for _ in range(num_envs))
            for remote in remotes:
                remote.request(self._recipe)
            for remote in remotes:
                remote.reply()
        except BaseException:
            self.close()
            raise
        super().__init__(remotes, spaces)
        self._awaits_replies = False


def _close(remotes: list[_Remote]) -> None:
    for remote in remotes:
        remote.pipe.close()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for remote in remotes:
        remote.process.join(max(deadline - time.monotonic(), 0))
        remote.process.kill()
        remote.process.join()
