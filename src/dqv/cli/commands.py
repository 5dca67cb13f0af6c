"""What each command calls, and what it prints."""

import contextlib
import json
import shlex
import statistics
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from dqv import backend, launch
from dqv.agent import evaluation_config
from dqv.analysis.evaluation import evaluate
from dqv.cli.listing import listing
from dqv.config import Config, as_list, canonical_key, checked, read_toml
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.runs.folder import seed_folders
from dqv.runs.model_file import Trained, load_model
from dqv.saved import override, recorded_env, source_for


def train(config: str | None = None, as_json: bool = False, **flags: Any) -> int:
    in_file = read_toml(config) if config else {}
    run = {
        canonical_key(k): in_file.pop(k)
        for k in list(in_file)
        if canonical_key(k) in ("out", "seeds")
    }
    try:
        settings = checked(in_file)
    except UsageError as error:
        raise UsageError(f"in {config}: {error}") from None
    if "seeds" in flags or "seed" in flags:
        run.pop("seeds", None)
        settings.pop("seed", None)
    if "seeds" in flags:
        run["seeds"] = as_list(" ".join(flags.pop("seeds")))
    if "out" in flags or "out" in run:
        run["out"] = str(flags.pop("out", run.get("out")))
    settings = override(settings, checked(flags))
    with _saying_how_to_resume():
        return _print_results(launch.train(**run, **settings, progress_bar=True), as_json)


def resume(run: str, as_json: bool = False, **changes: Any) -> int:
    with _saying_how_to_resume():
        return _print_results(launch.resume(run, **changes, progress_bar=True), as_json)


def eval_(run: str, as_json: bool = False, **options: Any) -> int:
    results = []
    for trained, source, config in _saved_agents(Path(run), **options):
        evaluation = evaluate(source, [trained.model], [config], config.eval_episodes)[0]
        results.append({**evaluation.to_dict(), "seed": trained.config.seed, "step": trained.step})
    return _print_results(results, as_json)


def watch(run: str, video: str, saliency: bool = False, **options: Any) -> int:
    from dqv.analysis.video import record

    trained, source, config = next(_saved_agents(Path(run), **options))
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


def _saved_agents(
    path: Path, episodes: Any, best: bool = False, env: str | None = None, **settings: Any
) -> Iterator[tuple[Trained, Source, Config]]:
    backend.prepare()
    files: dict[Path, Any] = {path: None}
    if not path.is_file() and path.suffix != ".safetensors":
        folders = {f.best_file if best else f.model_file: f for f in seed_folders(path)}
        files = {file: folder for file, folder in folders.items() if file.exists()}
        if not files:
            remedy = "It needs an eval_interval; leave --best out." if best else "Resume it first."
            raise UsageError(f"{path} has no {'best ' * best}model yet. {remedy}")
        for file in folders.keys() - files:
            print(f"dqv: {file} is missing, so that seed is left out.", file=sys.stderr)
    for file, folder in files.items():
        trained = load_model(file)
        config = evaluation_config(trained.config, episodes, settings)
        # Only a run's config.toml, which its owner can read, may name a module. A model may not.
        recorded = (folder.config().env, folder.path) if folder else (trained.config.env, None)
        yield trained, source_for(trained, env or recorded_env(*recorded)), config


@contextlib.contextmanager
def _saying_how_to_resume() -> Generator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        print(
            "dqv: stopped. `dqv resume FOLDER` goes on from the last checkpoint.", file=sys.stderr
        )
        raise


def _print_results(results: list[dict[str, Any]], as_json: bool) -> int:
    for result in results:
        result.pop("value_samples", None)
        if "failure" in result:
            print(f"dqv: {result['failure']}", file=sys.stderr)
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
    text += f", return {result['mean_return']:,.1f} (sd {spread:,.1f}, {episodes} episodes)"
    values = {"max Q": "mean_max_q", "V": "mean_v", "true value": "discounted_return"}
    for name, key in values.items():
        text += "" if result[key] is None else f", {name} {result[key]:.4g}"
    if result["capped"]:
        text += (
            f"; {result['capped']} episodes were cut at the cap of {result['max_steps']:,} steps"
        )
    return text
