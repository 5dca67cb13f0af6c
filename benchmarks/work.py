"""The pieces of work that every library is given, and the protocol between benchmark and side."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """DQN with one update per 4 steps, one-step targets, and no normalisation."""

    env: str
    network: str  # mlp is 64 x 64; minatar and nature are the papers' own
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
