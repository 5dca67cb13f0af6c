"""What each command calls, and what it prints."""

import contextlib
import json
import shlex
import statistics
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from dqv.analysis.evaluation import evaluate
from dqv.cli.listing import listing
from dqv.runs import launch
from dqv.runs.saved import saved_agents
from dqv.settings.parsing import as_list


def train(seeds: list[str] | None = None, as_json: bool = False, **flags: Any) -> int:
    chosen = None if seeds is None else as_list(" ".join(seeds))
    with _saying_how_to_resume():
        return _print_results(launch.train(**flags, seeds=chosen, progress_bar=True), as_json)


def resume(run: str, as_json: bool = False, **changes: Any) -> int:
    with _saying_how_to_resume():
        return _print_results(launch.resume(run, **changes, progress_bar=True), as_json)


def eval_(run: str, as_json: bool = False, **options: Any) -> int:
    results = []
    for trained, source, config in saved_agents(Path(run), _warn, **options):
        evaluation = evaluate(source, trained.model, config)
        results.append({**evaluation.to_dict(), "seed": trained.config.seed, "step": trained.step})
    return _print_results(results, as_json)


def watch(run: str, video: str, saliency: bool = False, **options: Any) -> int:
    from dqv.analysis.video import record

    trained, source, config = next(saved_agents(Path(run), _warn, **options))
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


def _warn(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(f"dqv: {text}", file=sys.stderr)


@contextlib.contextmanager
def _saying_how_to_resume() -> Generator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        _warn("stopped. `dqv resume FOLDER` goes on from the last checkpoint.")
        raise


def _print_results(results: list[dict[str, Any]], as_json: bool) -> int:
    for result in results:
        result.pop("value_samples", None)
        if "failure" in result:
            _warn(result["failure"])
        if result.get("updates") == 0:
            _warn(
                f"seed {result['seed']} stopped before its first update, and learned nothing. "
                "Resume it with a higher --max-seconds or --total-timesteps."
            )
        if as_json:
            print(json.dumps(result))
        elif "failure" not in result:
            print(_described(result))
    scores = [result["mean_return"] for result in results if "mean_return" in result]
    if not as_json and len(scores) > 1:
        spread = f"from {min(scores):,.1f} to {max(scores):,.1f}"
        middle = f"mean {statistics.mean(scores):,.1f}, median {statistics.median(scores):,.1f}"
        print(f"{len(scores)} seeds: {middle}, {spread}")
    if not as_json and "folder" in results[0]:
        print(f"run: {Path(results[0]['folder']).parent}")
    return int(any("failure" in result for result in results))


def _described(result: dict[str, Any]) -> str:
    text = f"seed {result['seed']}: {result['step']:,} steps"
    if "returns" not in result:
        return text
    spread, episodes = statistics.pstdev(result["returns"]), len(result["returns"])
    text += f", return {result['mean_return']:,.1f}"
    text += f" (sd {spread:,.1f}, {episodes} episodes)" if episodes > 1 else ""
    values = {"max Q": "mean_max_q", "V": "mean_v", "true value": "discounted_return"}
    for name, key in values.items():
        text += "" if result[key] is None else f", {name} {result[key]:.4g}"
    if result["capped"]:
        text += (
            f"; {result['capped']} episodes were cut at the cap of {result['max_steps']:,} steps"
        )
    return text
