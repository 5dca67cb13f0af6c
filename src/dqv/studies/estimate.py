"""What a study will cost, for --dry-run. Times come from counting arithmetic, so they are rough."""

import dataclasses
import datetime
import functools

import jax

from dqv import machine
from dqv.runs.memory import needs
from dqv.runs.plan import Plan
from dqv.studies.cells import Cell
from dqv.studies.study_file import CONTROL, Study
from dqv.training.step import Algorithm

_PROCESS_BYTES = 600 * 2**20
_METRICS_ROW_BYTES = 300

# For one AVX2 core
_FLOPS = 45e9
_UPDATE_SECONDS = 4e-5
_START_SECONDS = 3
_STEP_SECONDS = {"atari": 5.5e-4, "minatar": 1e-5, "host": 1e-4, "compiled": 3e-6}


def memory_bytes(plan: Plan, seeds: int) -> int:
    return _PROCESS_BYTES + seeds * needs(plan).total


def dry_run(study: Study, cells: list[Cell], workers: int | None) -> str:
    seeds = study.tuning_seeds or study.seeds
    lines = [f"{'environment':32}{'agent':44}{'to run':>7}{'memory':>10}{'disk':>10}{'time':>20}"]
    runs, total_seconds, total_disk = 0.0, 0.0, 0.0
    for cell in cells:
        plan = cell.plan
        left = sum(not cell.seed_folder(seed).result_file.exists() for seed in seeds)
        seconds, disk = _seconds(plan, study.task), _kept_bytes(plan, study)
        sizes = f"{_size(memory_bytes(plan, 1)):>10}{_size(disk):>10}"
        lines.append(
            f"{plan.config.env:31} {cell.title:43} {left:7}{sizes}{_duration(seconds):>20}"
        )
        # Each grid point is as likely as any other to be the one that runs on the fresh seeds.
        count = left + bool(study.tuning_seeds) * len(study.seeds) / len(study.grid)
        runs += count
        total_seconds += count * seconds
        total_disk += count * disk
    workers = workers or machine.usable_cores()
    checkpoint = max(needs(cell.plan).replay for cell in cells)
    return "\n".join(
        [
            *lines,
            "Memory, disk and time are for one run on one CPU core.",
            f"{runs:,.0f} runs: roughly {_duration(total_seconds / workers)} on {workers} cores, "
            f"and {_size(total_disk)} of disk, plus up to {_size(checkpoint)} per run under way.",
        ]
    )


def _seconds(plan: Plan, task: str) -> float:
    config, source = plan.config, plan.source
    update = _UPDATE_SECONDS + _update_flops(_reduced(plan)) / _FLOPS
    if task != CONTROL:
        return config.total_timesteps * update
    updates = max(config.total_timesteps - config.learning_starts, 0) / config.train_freq
    step = (
        _STEP_SECONDS.get(source.family) or _STEP_SECONDS["compiled" if source.compiled else "host"]
    )
    seconds = (
        _START_SECONDS + config.total_timesteps * step + updates * config.gradient_steps * update
    )
    return min(seconds, config.max_seconds or seconds)


def _kept_bytes(plan: Plan, study: Study) -> int:
    config = plan.config
    metrics = _METRICS_ROW_BYTES * config.total_timesteps // config.log_interval
    if study.task != CONTROL:
        return metrics
    model = 4 * plan.outline().weight_count
    return metrics + 2 * model + study.keep_replay * (needs(plan).replay + 4 * model)


@dataclasses.dataclass(frozen=True)
class _Shape:
    """Plans that compare equal here have updates of about the same size."""

    key: tuple
    plan: Plan = dataclasses.field(compare=False)


def _reduced(plan: Plan) -> _Shape:
    names = "rule", "network", "torso", "hidden_sizes", "branch_after", "batch_size", "frame_stack"
    return _Shape(
        (plan.source.spaces.layout.parts, *(getattr(plan.config, x) for x in names)), plan
    )


@functools.cache
def _update_flops(shape: _Shape) -> float:
    algorithm: Algorithm = shape.plan.algorithm
    state = jax.eval_shape(algorithm.initial_state, shape.plan.outline(), 0)
    batch = jax.eval_shape(algorithm.replay.sample, state.replay, jax.random.key(0), 1.0).batch
    lowered = jax.jit(algorithm.learner.update).lower(
        state.model, state.frozen, state.optimizer, batch, 1.0, 1.0
    )
    return (lowered.cost_analysis() or {}).get("flops", 0.0)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
