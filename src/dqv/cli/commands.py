"""What each command calls."""

import contextlib
import shlex
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from dqv.analysis.evaluation import evaluate
from dqv.cli.listing import listing
from dqv.cli.summary import print_results, warn
from dqv.logs.recording import Recording
from dqv.runs import launch
from dqv.runs.model_file import export_model, load_model
from dqv.runs.playing import model_files, saved_agents
from dqv.runs.saved import only_seed
from dqv.settings.parsing import as_list


def train(seeds: list[str] | None = None, as_json: bool = False, **flags: Any) -> int:
    chosen = None if seeds is None else as_list(" ".join(seeds))
    with _saying_how_to_resume():
        return print_results(launch.train(**flags, seeds=chosen, progress_bar=True), as_json)


def resume(run: str, as_json: bool = False, **changes: Any) -> int:
    with _saying_how_to_resume():
        return print_results(launch.resume(run, **changes, progress_bar=True), as_json)


def eval_(run: str, as_json: bool = False, record: str | None = None, **options: Any) -> int:
    results, recording = [], None
    for trained, source, config in saved_agents(Path(run), warn, **options):
        if record is not None:
            recording = recording or Recording(record, source.spaces)
        evaluation = evaluate(source, trained.model, config, recording)
        results.append({**evaluation.to_dict(), "seed": trained.config.seed, "step": trained.step})
    if recording:
        recording.write()
    return print_results(results, as_json)


def watch(run: str, video: str, saliency: bool = False, **options: Any) -> int:
    from dqv.analysis.video import record

    trained, source, config = next(saved_agents(Path(run), warn, **options))
    returns = record(Path(video), source, trained.model, config, config.eval_episodes, saliency)
    print(f"{video}: seed {trained.config.seed}, return {', '.join(f'{x:g}' for x in returns)}")
    return 0


def export(run: str, onnx: str, best: bool = False) -> int:
    path = Path(run)
    (file,) = model_files(only_seed(path).path if path.is_dir() else path, warn, best)
    export_model(onnx, load_model(file))
    print(onnx)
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
    "export": export,
    "study": study,
    "report": report,
    "list": list_,
}


@contextlib.contextmanager
def _saying_how_to_resume() -> Generator[None]:
    try:
        yield
    except KeyboardInterrupt, SystemExit:
        warn("stopped. `dqv resume FOLDER` goes on from the last checkpoint.")
        raise
