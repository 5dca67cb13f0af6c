"""What each command calls."""

import contextlib
import shlex
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from dqv.analysis.evaluation import evaluate
from dqv.cli.listing import listing
from dqv.cli.summary import print_results, warn
from dqv.runs import launch
from dqv.runs.playing import saved_agents
from dqv.settings.parsing import as_list


def train(seeds: list[str] | None = None, as_json: bool = False, **flags: Any) -> int:
    chosen = None if seeds is None else as_list(" ".join(seeds))
    with _saying_how_to_resume():
        return print_results(launch.train(**flags, seeds=chosen, progress_bar=True), as_json)


def resume(run: str, as_json: bool = False, **changes: Any) -> int:
    with _saying_how_to_resume():
        return print_results(launch.resume(run, **changes, progress_bar=True), as_json)


def eval_(run: str, as_json: bool = False, **options: Any) -> int:
    results = []
    for trained, source, config in saved_agents(Path(run), warn, **options):
        evaluation = evaluate(source, trained.model, config)
        results.append({**evaluation.to_dict(), "seed": trained.config.seed, "step": trained.step})
    return print_results(results, as_json)


def watch(run: str, video: str, saliency: bool = False, **options: Any) -> int:
    from dqv.analysis.video import record

    trained, source, config = next(saved_agents(Path(run), warn, **options))
    returns = record(Path(video), source, trained.model, config, config.eval_episodes, saliency)
    print(f"{video}: seed {trained.config.seed}, return {', '.join(f'{x:g}' for x in returns)}")
    return 0


def study(name: str, dry_run: bool = False, show: bool = False, **options: Any) -> int:
    from dqv.studies import estimate, runner, study_file

    if show:
        study_file.read_study(name)
        print(study_file.find_study(name).read_text("utf-8-sig"), end="")
        return 0
    if dry_run:
        design, cells, _ = runner.open_study(name, options.get("out"), options.get("size"))
        print(estimate.dry_run(design, cells, options.get("workers")))
        return 0
    summary = runner.study(name, **options, progress_bar=True)
    counts = f"{summary.finished} runs finished, {summary.skipped} skipped"
    print(f"{counts}, {len(summary.failures)} failed")
    for failure in summary.failures:
        print(f"failed: {failure}")
    if summary.awaits_tuning:
        print("Tuning is not finished. When it is, run this again for the reported seeds.")
    print(f"next: dqv report {shlex.quote(str(summary.out))}")
    return int(bool(summary.failures))


def report(paths: list[str], out: str, **options: Any) -> int:
    from dqv.reports import page

    page.report(*paths, out=out, **options)
    print(out)
    return 0


def list_(topic: str) -> int:
    print(listing(topic.lower()))
    return 0


COMMANDS: dict[str, Callable[..., int]] = {
    "train": train,
    "resume": resume,
    "eval": eval_,
    "watch": watch,
    "study": study,
    "report": report,
    "list": list_,
}


@contextlib.contextmanager
def _saying_how_to_resume() -> Generator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        warn("stopped. `dqv resume FOLDER` goes on from the last checkpoint.")
        raise
