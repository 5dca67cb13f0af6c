"""The pieces of work that every library is given, and the protocol between benchmark and side."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """One update per 4 steps, one-step targets and no scaling; for PQN, rollouts and LayerNorm."""

    env: str
    network: str  # mlp has `hidden_sizes`; minatar and nature are the papers' own
    batch_size: int
    num_envs: int = 1
    seeds: int = 1
    agent: str = "dqn"
    threads: int = 0  # for PyTorch; 0 is its default
    window: int = 0  # steps of each seed in one timed window
    learning_starts: int = 128
    buffer_size: int = 20_000
    target_update_interval: int = 1_000
    train_freq: int = 4
    hidden_sizes: tuple[int, ...] = (64, 64)
    n_quantiles: int = 32
    n_epochs: int = 2
    scales: bool = False  # inputs and rewards, by running statistics
    layer_norm: bool = False
    precision: str = "float32"
    preset: str = ""  # dqv's, in place of the settings here, which must give as many updates
    variables: tuple[tuple[str, str], ...] = ()  # of the side's process

    @property
    def has_dict(self) -> bool:
        return self.env.startswith("masked_env:")

    @property
    def updates_per_step(self) -> float:
        return self.n_epochs / self.batch_size if self.agent == "pqn" else 1 / self.train_freq

    @property
    def warm_up(self) -> int:
        """Steps that end after the first updates."""
        return self.learning_starts + max(4 * self.num_envs, self.train_freq)


def serve(prepare: Callable[[Work], Callable[[], tuple[int, int]]]) -> None:
    """Prepare the work on the command line, then time one window for each line of input.

    `prepare` trains past the first update. It returns a function that trains for a window and
    gives the steps and updates that the library itself counted.
    """
    replies, sys.stdout = sys.stdout, sys.stderr
    train = prepare(Work(**json.loads(sys.argv[1])))
    print("{}", file=replies, flush=True)
    for _ in sys.stdin:
        started, cpu_started = time.perf_counter(), time.process_time()
        steps, updates = train()
        seconds = time.perf_counter() - started
        reply = {
            "speed": steps / seconds,
            "updates_per_step": updates / steps,
            "cores": (time.process_time() - cpu_started) / seconds,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        print(json.dumps(reply), file=replies, flush=True)
