"""Kills a run of several seeds at random moments, and checks that it ends like an unbroken one."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.numpy import load_file

from dqv.runs.folder import seed_folders

DQV = [sys.executable, "-m", "dqv"]
# Checkpoints every 200 steps take most of the time, so that many kills land in a write.
TRAIN = (
    "train --env CartPole-v1 --agent prioritized-dueling --seeds 0 1 2 --mapped-seeds 3 "
    "--total-timesteps 1e9 --checkpoint-interval 200 --log-interval 100 --eval-interval 5000"
)


def outcome(run: Path) -> list[object]:
    timing = {"seconds": 0, "charts/SPS": 0}
    return [
        (
            {name: array.tobytes() for name, array in load_file(folder.model_file).items()},
            [row | timing for row in folder.metrics()],
        )
        for folder in seed_folders(run)
    ]


def kill_once_it_trains(command: list[str], metrics: Path, delay: float) -> None:
    """Start-up writes nothing, so the clock starts when the run first touches its metrics."""

    def touched() -> int:
        return metrics.stat().st_mtime_ns if metrics.exists() else 0

    before = touched()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and touched() == before:
            time.sleep(0.002)
        time.sleep(delay)
        process.kill()
    if process.returncode != -signal.SIGKILL:
        sys.exit(f"{' '.join(command)} ended by itself, with the code {process.returncode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills, moments = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        broken, whole, mid_write = Path(folder, "broken"), Path(folder, "whole"), 0
        for kill in range(kills):
            words = ["resume", str(broken)] if kill else [*TRAIN.split(), "--out", str(broken)]
            kill_once_it_trains(
                [*DQV, *words], broken / "seed-2/metrics.jsonl", moments.uniform(0, 0.4)
            )
            mid_write += len(list(broken.glob("*/checkpoint/step-*"))) != 3 or any(
                broken.rglob("*.partial")
            )
        reached = max(row["step"] for seed in seed_folders(broken) for row in seed.metrics())
        total = ["--total-timesteps", str(reached + 1_000)]
        subprocess.run([*DQV, "resume", str(broken), *total], check=True)
        subprocess.run([*DQV, *TRAIN.split(), "--out", str(whole), *total], check=True)
        if outcome(broken) != outcome(whole):
            sys.exit("FAILED: the killed run differs from the unbroken one")
    print(f"{kills} kills, {mid_write} in the middle of a save: weights and metrics are identical")


if __name__ == "__main__":
    main()
