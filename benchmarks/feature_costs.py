"""What distributions, memory, logs and export cost, on small and large inputs."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dqv
from costs import BREAKOUT, PONG, relative_times, seconds

PARTS = {
    "scalar": {},
    **{x: {"values": x} for x in ("categorical", "histogram", "quantile", "implicit")},
    "noisy": {"noisy": True},
    "memory": {"memory": "gru"},
}


def parts() -> None:
    """One part at a time, added to DQN."""
    for env, window in ("CartPole-v1", 4_800), (BREAKOUT, 1_600), (PONG, 640):
        variants = {name: {**part, "learning_starts": 1_024} for name, part in PARTS.items()}
        relative_times(env, env, window, variants)


def random_log(rows: int, features: int, actions: int | list[int]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((rows + 1, features), np.float32)
    return {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": rng.integers(actions, size=(rows, *np.shape(actions))),
        "rewards": rng.standard_normal(rows, np.float32),
        "terminations": rng.random(rows) < 0.01,
        "truncations": np.zeros(rows, bool),
    }


def logs() -> None:
    for rows, features, actions in (10_000, 8, 4), (10_000, 8, [10] * 8), (2_000_000, 64, 4):
        log, agents = random_log(rows, features, actions), []
        first = seconds(lambda x=log, a=agents: a.append(dqv.Agent(dataset=x).learn_offline(1)))
        rate = 2_000 / seconds(lambda a=agents: a[0].learn_offline(2_000))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{rows:,} rows of {features} numbers, {actions=}: first update after {first:.1f} s, "
            f"{rate:,.0f} updates/s, peak memory {peak:,.0f} MB"
        )


def commands() -> None:
    """From launch to exit, with an empty compile cache and again with a filled one."""
    brief = "train --total-timesteps 1 --final-eval-episodes 0"
    lines = [
        f"{brief} --env CartPole-v1 --agent rainbow --out rainbow",
        f"{brief} --env CartPole-v1 --agent pqn --out pqn",
        f"{brief} --env CartPole-v1 --memory gru --out memory",
        f"{brief} --env {PONG} --agent iqn --out pong",
        f"{brief} --env CartPole-v1 --from rainbow --out tuned",
        f"{brief} --dataset ../small.npz --out small",
        f"{brief} --dataset ../large.npz --out large",
        "eval rainbow --episodes 1000 --record log.npz",
        "export rainbow --onnx rainbow.onnx",
        "export pong --onnx pong.onnx",
    ]
    with tempfile.TemporaryDirectory() as root:
        np.savez(Path(root, "small"), **random_log(10_000, 8, 4))
        np.savez(Path(root, "large"), **random_log(2_000_000, 64, 4))
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(root, "cache"))}
        folders = [tempfile.mkdtemp(dir=root) for _ in range(2)]

        def run(line: str, folder: str) -> None:
            command = [sys.executable, "-m", "dqv", *line.split()]
            subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)

        for line in lines:
            empty, filled = (seconds(lambda x=x, line=line: run(line, x)) for x in folders)
            print(f"dqv {line}: {empty:.1f} s, then {filled:.1f} s", flush=True)


def main() -> None:
    choices = {part.__name__: part for part in (parts, logs, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=choices)
    choices[parser.parse_args().part]()


if __name__ == "__main__":
    main()
