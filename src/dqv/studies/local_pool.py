"""Runs jobs in worker processes on this machine, as many as cores and memory allow."""

import collections
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from dqv.core import device, machine
from dqv.runs.stopping import stop_requests
from dqv.studies.jobs import ATTEMPTS, Job, prepare_worker, run_job

_CORES_TO_FEED_A_GPU = 4


class _Worker:
    """A process that takes one job after another, and so keeps what it has compiled."""

    def __init__(self, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs, threads, str(Path.cwd())))
        self.process.start()
        theirs.close()


def default_workers(jobs: Sequence[Job]) -> int:
    cores = machine.usable_cores()
    if device.on_cpu():
        return cores
    fill_the_card = all(job.compiled or len(job.seeds) > 1 for job in jobs)
    return 1 if fill_the_card else max(1, cores // _CORES_TO_FEED_A_GPU)


def run_locally(jobs: Sequence[Job], workers: int | None) -> Iterator[tuple[Job, str | None]]:
    """Yields each job as it ends, with what went wrong. A signal saves the running ones."""
    budget, largest = device.free_memory(), max(job.memory for job in jobs)
    workers = min(workers or default_workers(jobs), len(jobs))
    # Compiled runs always get one thread, so that their results do not depend on their company.
    side_by_side = max(1, min(workers, budget // largest))
    threads = (
        1 if any(job.compiled for job in jobs) else max(1, machine.usable_cores() // side_by_side)
    )
    waiting, idle, busy = collections.deque(jobs), list[_Worker](), dict[_Worker, Job]()
    losses = collections.Counter[str]()

    def has_room() -> bool:
        taken = sum(job.memory for job in busy.values())
        return not busy or (len(busy) < workers and taken + waiting[0].memory <= budget)

    with stop_requests() as stop:
        try:
            while (waiting or busy) and not stop.is_set():
                while waiting and has_room():
                    worker = idle.pop() if idle else _Worker(threads)
                    busy[worker] = waiting.popleft()
                    with contextlib.suppress(ConnectionError):  # found below, as a lost worker
                        worker.pipe.send(busy[worker])
                ready = multiprocessing.connection.wait([worker.pipe for worker in busy], 0.2)
                for worker in [worker for worker in busy if worker.pipe in ready]:
                    job = busy.pop(worker)
                    try:
                        problem = worker.pipe.recv()
                        idle.append(worker)
                    except EOFError, ConnectionError:
                        worker.process.join()
                        if stop.is_set():
                            continue
                        losses[job.title] += 1
                        if losses[job.title] < ATTEMPTS:
                            waiting.append(job)
                            continue
                        problem = job.give_up(f"exit code {worker.process.exitcode}")
                    yield job, problem
        finally:
            for worker in *idle, *busy:
                worker.process.terminate()  # a run saves when it gets this
            for worker in *idle, *busy:
                worker.process.join()


def _work(pipe: multiprocessing.connection.Connection, threads: int, directory: str) -> None:
    prepare_worker(threads, directory)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, KeyboardInterrupt, ConnectionError):
        while True:
            pipe.send(run_job(pipe.recv()))


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
