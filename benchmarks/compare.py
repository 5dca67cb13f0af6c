"""Times dqv beside Stable-Baselines3, SBX and rejax on the same work, taking turns."""

import argparse
import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from work import Work

PEERS = "sb3", "sbx", "rejax", "released"  # the last is an earlier dqv

Sides = dict[str, tuple[str, Work]]  # by label: the library and its work; dqv comes first


def _side(library: str, work: Work, window: int, **changes: object) -> tuple[str, Work]:
    return library, dataclasses.replace(work, window=window, **changes)


def _classic(env: str) -> Sides:
    work = Work(env, "mlp", 64, num_envs=16)
    return {
        "dqv": _side("dqv", work, 96_000),
        "SB3, 1 env": _side("sb3", work, 2_400, num_envs=1, threads=1),
        "SB3, 16 envs": _side("sb3", work, 4_000, threads=1),
        "SBX, 16 envs": _side("sbx", work, 8_000),
        "rejax": _side("rejax", work, 24_000),
    }


def _eight_seeds(env: str) -> Sides:
    work = Work(env, "mlp", 64, num_envs=16, seeds=8)
    return {"dqv": _side("dqv", work, 48_000), "rejax": _side("rejax", work, 4_800)}


def _python(env: str) -> Sides:
    work = Work(env, "mlp", 64)
    return {
        "dqv": _side("dqv", work, 24_000, scales=True, layer_norm=True),
        "SB3, 1 env": _side("sb3", work, 4_000, threads=1),
        "SBX, 1 env": _side("sbx", work, 2_400),
    }


def _against_release(env: str, train_freq: int, window: int) -> Sides:
    work = Work(env, "", 0, 16, agent="dqv", preset="fast", train_freq=train_freq)
    return {"dqv": _side("dqv", work, window), "released dqv": _side("released", work, window)}


_FOUR_COPIES = Work("CartPole-v1", "mlp", 64, num_envs=4, scales=True)
_MINATAR = Work("MinAtar/Breakout-v1", "minatar", 32, num_envs=16)
_PYTHON = Work("gymnasium:CartPole-v1", "mlp", 64)
_PONG = Work("PongNoFrameskip-v4", "nature", 32, num_envs=16)
_ROLLOUTS = {"agent": "pqn", "num_envs": 128, "train_freq": 128 * 32, "learning_starts": 0}
_PQN = Work("CartPole-v1", "mlp", 128, **_ROLLOUTS)
_PQN_MINATAR = Work("MinAtar/Breakout-v1", "minatar", 128, **_ROLLOUTS)
_IQN = Work("CartPole-v1", "mlp", 64, num_envs=16, agent="iqn", hidden_sizes=(64, 64, 64))
_QR_DQN = Work(
    "LunarLander-v3", "mlp", 128, agent="qr-dqn", hidden_sizes=(256, 256), n_quantiles=170
)
_SMALL_QR_DQN = dataclasses.replace(_PYTHON, agent="qr-dqn")
_GPU_PONG = dataclasses.replace(_PONG, num_envs=64, buffer_size=200_000)
_GPU_PQN = Work("ALE/Pong-v5", "nature", 128, preset="pqn-paper", **_ROLLOUTS)
_SMALL = Work("CartPole-v1", "mlp", 64, num_envs=16, agent="dqv", preset="fast")
_CUDA_GRAPHS = (("XLA_FLAGS", "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"),)
_GPU_MINATAR = dataclasses.replace(_MINATAR, seeds=32, num_envs=64, buffer_size=100_000)

CPU_CASES: dict[str, Sides] = {
    "cartpole": _classic("CartPole-v1"),
    "acrobot": _classic("Acrobot-v1"),
    "cartpole-8-seeds": _eight_seeds("CartPole-v1"),
    "acrobot-8-seeds": _eight_seeds("Acrobot-v1"),
    "minatar": {
        "dqv": _side("dqv", _MINATAR, 9_600),
        "SB3, 16 envs": _side("sb3", _MINATAR, 2_400),
        "rejax": _side("rejax", _MINATAR, 1_600),
    },
    "python-env": _python("gymnasium:CartPole-v1"),
    "python-dict": _python("masked_env:MaskedCartPole-v0"),
    "four-copies": {
        "dqv": _side("dqv", _FOUR_COPIES, 96_000),
        "rejax": _side("rejax", _FOUR_COPIES, 24_000),
    },
    "python-16-copies": _against_release("gymnasium:CartPole-v1", 4, 32_000),
    "fast-pong": _against_release("PongDeterministic-v4", 16, 6_400),
    "pqn": {"dqv": _side("dqv", _PQN, 819_200), "rejax": _side("rejax", _PQN, 409_600)},
    "pqn-minatar": {
        "dqv": _side("dqv", _PQN_MINATAR, 81_920),
        "rejax": _side("rejax", _PQN_MINATAR, 16_384),
    },
    "iqn": {"dqv": _side("dqv", _IQN, 16_000), "rejax": _side("rejax", _IQN, 3_200)},
    "qr-dqn": {
        "dqv": _side("dqv", _SMALL_QR_DQN, 12_000),
        "sb3-contrib": _side("sb3", _SMALL_QR_DQN, 2_400, threads=1),
    },
    "qr-dqn-lander": {
        "dqv": _side("dqv", _QR_DQN, 4_000),
        "sb3-contrib": _side("sb3", _QR_DQN, 400),
    },
    "pong": {
        "dqv": _side("dqv", _PONG, 480),
        "SB3, 1 env": _side("sb3", _PONG, 240, num_envs=1),
        "SB3, 16 envs": _side("sb3", _PONG, 320),
        "SBX, 16 envs": _side("sbx", _PONG, 32),
        "dqv in bfloat16": _side("dqv", _PONG, 480, precision="bfloat16"),
        "dqv's DQV": _side("dqv", _PONG, 320, agent="dqv"),
        "dqv's DQV-Max": _side("dqv", _PONG, 320, agent="dqv-max"),
    },
}
GPU_CASES: dict[str, Sides] = {
    "gpu-pong": {
        "dqv": _side("dqv", _GPU_PONG, 32_000),
        "dqv's DQV": _side("dqv", _GPU_PONG, 19_200, agent="dqv"),
        "dqv, loops in CUDA graphs": _side("dqv", _GPU_PONG, 32_000, variables=_CUDA_GRAPHS),
    },
    "gpu-pong-8-seeds": {
        "dqv": _side("dqv", _GPU_PONG, 16_000, seeds=8, num_envs=16),
        "one seed": _side("dqv", _GPU_PONG, 16_000, num_envs=16),
    },
    "gpu-pqn": {"dqv": _side("dqv", _GPU_PQN, 81_920)},
    "gpu-small": {
        "dqv": _side("dqv", _SMALL, 48_000),
        "on the CPU": _side("dqv", _SMALL, 48_000, variables=(("JAX_PLATFORMS", "cpu"),)),
    },
    "gpu-minatar": {
        "dqv": _side("dqv", _GPU_MINATAR, 64_000),
        "rejax": _side("rejax", _GPU_MINATAR, 6_400),
    },
}


class Side:
    """A library in a process of its own, idle between its turns."""

    def __init__(self, python: str, library: str, work: Work, cache: str) -> None:
        script = Path(__file__).with_name(f"side_{'dqv' if library == 'released' else library}.py")
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [python, script, json.dumps(dataclasses.asdict(work))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "JAX_COMPILATION_CACHE_DIR": cache,
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
                **dict(work.variables),
            },
        )
        self._reply()
        self.first_update_seconds = time.perf_counter() - started
        self.windows: list[dict[str, float]] = []

    def take_turn(self) -> None:
        print(file=self.process.stdin, flush=True)
        self.windows.append(self._reply())

    def close(self) -> None:
        self.process.communicate()

    def _reply(self) -> dict[str, float]:
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{self.process.args[1]} failed. Is its library installed for that Python?")
        return json.loads(line)


def run_case(name: str, case: Sides, pythons: dict[str, str], repeats: int) -> None:
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())  # empty: compiling counts
        sides = {
            label: stack.enter_context(
                contextlib.closing(Side(pythons[library], library, work, cache))
            )
            for label, (library, work) in case.items()
        }
        for _ in range(repeats):
            for side in sides.values():
                side.take_turn()
    for label, side in sides.items():
        asked = case[label][1].updates_per_step
        if any(window["updates_per_step"] != asked for window in side.windows):
            sys.exit(f"{name}: {label} did other work than asked: {side.windows}")
        pairs = zip(sides["dqv"].windows, side.windows, strict=True)
        ratios = [ours["speed"] / theirs["speed"] for ours, theirs in pairs]
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        speed, cores, memory = (
            statistics.median(window[key] for window in side.windows)
            for key in ("speed", "cores", "peak_mb")
        )
        cells = [name, label, f"{speed:,.0f}", ratio * (label != "dqv"), f"{cores:.1f}"]
        print(
            "|",
            " | ".join([*cells, f"{side.first_update_seconds:.1f} s", f"{memory:,.0f} MB"]),
            "|",
            flush=True,
        )


def main() -> None:
    cases = CPU_CASES | GPU_CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"{', '.join(cases)}; by default those for a CPU")
    parser.add_argument("--repeats", type=int, default=3)
    for library in PEERS:
        parser.add_argument(f"--{library}", default=sys.executable, help="a Python that has it")
    arguments = parser.parse_args()
    pythons = {"dqv": sys.executable} | {name: getattr(arguments, name) for name in PEERS}
    print("| work | side | steps/s | dqv is faster by | cores | first update | peak memory |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.cases or CPU_CASES:
        run_case(name, cases[name], pythons, arguments.repeats)


if __name__ == "__main__":
    main()
