"""Runs a study: the tuning seeds if it has any, then the seeds that it reports."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dqv.core import device
from dqv.core.errors import UsageError
from dqv.runs.folder import check_is_free
from dqv.runs.footprint import seeds_that_fit
from dqv.runs.seeds import seeds_per_call
from dqv.studies import code_record, ray_pool
from dqv.studies.cells import Cell, make_cells
from dqv.studies.estimate import memory_bytes
from dqv.studies.index import check_is_same_study, write_index
from dqv.studies.jobs import Job
from dqv.studies.local_pool import run_locally
from dqv.studies.study_file import Study, read_study
from dqv.studies.tuning import best_cells

Pool = Callable[[Sequence[Job]], Iterator[tuple[Job, str | None]]]


@dataclass
class Summary:
    out: Path
    finished: int = 0  # runs that this call finished
    skipped: int = 0  # runs that were finished before it
    failures: list[str] = field(default_factory=list)
    awaits_tuning: bool = False  # so the reported seeds have not run


def study(
    name: str | Path,
    out: str | Path | None = None,
    *,
    size: str | None = None,
    workers: int | None = None,
    shard: str | None = None,
    ray: str | None = None,
    cpus_per_run: int = 1,
    gpus_per_run: float = 0,
    progress_bar: bool = False,
) -> Summary:
    """Run a study file, or a built-in study, as `dqv study` does. Finished runs are skipped."""
    part = _parse_shard(shard)
    if min(1 if workers is None else workers, cpus_per_run) < 1 or not gpus_per_run >= 0:
        raise UsageError(
            "workers and cpus_per_run must be at least 1, and gpus_per_run at least 0."
        )
    design, cells, folder = open_study(name, out, size)
    if ray:
        ray_pool.check_installed()
    else:
        for cell in cells:
            seeds_that_fit(cell.plan)
    on_gpu = gpus_per_run > 0 if ray else not device.on_cpu()

    def pool(jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        if ray:
            return ray_pool.run_on_ray(jobs, ray, cpus_per_run, gpus_per_run)
        return run_locally(jobs, workers)

    summary = Summary(folder)

    def run_phase(cells: list[Cell], seeds: list[int]) -> None:
        jobs = [job for cell in cells for job in _jobs(design, cell, seeds, on_gpu)]
        _run(jobs[part], pool, summary, progress_bar)

    _make_folders(folder, cells)
    chosen: list[Cell] | None = cells
    if design.tuning_seeds:
        write_index(folder, design, cells, best_cells(cells, design.tuning_seeds) or [])
        run_phase(cells, design.tuning_seeds)
        chosen = best_cells(cells, design.tuning_seeds)
    if chosen is None:
        summary.awaits_tuning = True
    else:
        write_index(folder, design, cells, chosen)
        run_phase(chosen, design.seeds)
    return summary


def open_study(
    name: str | Path, out: str | Path | None, size: str | None
) -> tuple[Study, list[Cell], Path]:
    design = read_study(name, size)
    default = Path("runs", "-".join(filter(None, [Path(name).stem, size])))
    folder = (default if out is None else Path(out)).expanduser().absolute()
    check_is_free(folder, for_study=True)
    cells = make_cells(design, folder)
    check_is_same_study(folder, design, cells)
    for cell in cells:
        code_record.check_unchanged(cell.plan, cell.folder)
    return design, cells, folder


def _run(jobs: list[Job], pool: Pool, summary: Summary, shown: bool) -> None:
    def finished_runs(job: Job) -> int:
        return sum(folder.result_file.exists() for folder in job.folders)

    before = {id(job): finished_runs(job) for job in jobs}
    summary.skipped += sum(before.values())
    for job in jobs:
        job.tidy()
    if not (jobs := [job for job in jobs if not job.is_finished()]):
        return
    if shown:
        print(
            f"{len(jobs)} jobs to do; {summary.skipped} runs were already finished", file=sys.stderr
        )
    for count, (job, problem) in enumerate(pool(jobs), start=1):
        summary.finished += finished_runs(job) - before[id(job)]
        if problem:
            summary.failures.append(f"{job.title}: {problem}")
        if shown:
            print(f"[{count}/{len(jobs)}] {job.title}: {problem or 'done'}", file=sys.stderr)


def _jobs(design: Study, cell: Cell, seeds: list[int], on_gpu: bool) -> Iterator[Job]:
    plan, config = cell.plan, cell.plan.config
    width = seeds_per_call(plan, on_gpu, len(seeds))
    for first in range(0, len(seeds), width):
        some = tuple(seeds[first : first + width])
        yield Job(
            title=f"{cell.title} on {config.env}, seed {' '.join(map(str, some))}",
            settings=plan.settings,
            seeds=some,
            folder=cell.folder,
            keep_replay=design.keep_replay,
            memory=memory_bytes(plan, len(some)),
            compiled=plan.setup.is_compiled,
        )


def _make_folders(out: Path, cells: list[Cell]) -> None:
    try:
        for cell in cells:
            cell.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot write to {out}: {error.strerror}. Choose another folder."
        ) from None


def _parse_shard(shard: str | None) -> slice:
    if shard is None:
        return slice(None)
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"shard must be I/N with I from 0 to N - 1, such as 0/4, not {shard!r}.")
    return slice(int(match[1]), None, int(match[2]))
