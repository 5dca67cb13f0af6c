"""The command line. Flags for settings are made from `Config`, and checked there."""

import argparse
import dataclasses
import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any, NoReturn

from dqv.core.errors import UsageError, unknown
from dqv.settings.parsing import unknown_setting
from dqv.settings.resolve import choices_of
from dqv.settings.schema import SETTINGS

_SECTIONS = {
    "agent": "what to run",
    "rule": "agent and network",
    "memory": "memory",
    "values": "values",
    "gamma": "learning",
    "replay": "replay",
    "noisy": "exploration",
    "num_envs": "environment",
    "eval_env": "evaluation",
    "log_interval": "the run",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """The command and the arguments that were really given."""
    parser = _Parser(prog="dqv", description="Fast value-based deep reinforcement learning.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for add in _train, _resume, _eval, _watch, _export, _study, _report, _list:
        summary = add.__doc__
        add(commands.add_parser(add.__name__[1:], help=summary, description=summary))
    if argv and not argv[0].startswith("-") and argv[0] not in commands.choices:
        raise unknown("command", argv[0], commands.choices)

    def with_hyphens(flag: re.Match) -> str:
        return flag[0].lower().replace("_", "-")

    words = [re.sub(r"^--[\w-]+", with_hyphens, word) for word in argv] or ["--help"]
    arguments, left_over = parser.parse_known_args(words)
    if left_over:
        command = commands.choices[arguments.command]
        flags = re.findall(r"--[\w-]+", command.format_help())
        word = left_over[0].partition("=")[0]
        kind = "flag" if word.startswith("-") else "argument"
        raise unknown_setting(kind, word, flags, f"See `{command.prog} --help`.")
    result = vars(arguments)
    for key in {"env_kwargs", "targets"} & result.keys():
        result[key] = _keywords(result[key])
    for key in {"hidden_sizes", "ignore_keys"} & result.keys():
        result[key] = " ".join(result[key])
    return result


def _train(parser: argparse.ArgumentParser) -> None:
    """Train an agent, with one seed or many."""
    parser.usage = "dqv train --env ID [--agent NAME] [--seeds N ...] [--out FOLDER] [settings]"
    parser.epilog = (
        "Flags beat the config file, and the file beats the preset. Periods and sizes count steps "
        "over all environments. A run's config.toml shows what each setting came to."
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    parser.add_argument("--seeds", nargs="+", metavar="N", help="train each of these seeds")
    parser.add_argument("--out", metavar="FOLDER", help="the run folder; by default under runs/")
    parser.add_argument(
        "--from", dest="start_from", metavar="RUN", help="begin with this run's or file's model"
    )
    _add_json(parser)
    _add_settings(parser)


def _resume(parser: argparse.ArgumentParser) -> None:
    """Continue a run from its checkpoints, or extend it."""
    parser.usage = "dqv resume RUN [--total-timesteps N] [settings]"
    parser.epilog = "Settings that shape the weights, the replay or the optimiser cannot change."
    parser.add_argument("run", help="a run folder, or one seed's")
    parser.add_argument("--total-timesteps", metavar="N", help="a new total, counted from step 0")
    parser.add_argument("--env", metavar="ID", help="the environment, if it must be given again")
    parser.add_argument("--eval-env", metavar="ID", help="likewise, where it evaluates")
    parser.add_argument("--rule", metavar="MODULE:FUNCTION", help="your own rule, given again")
    _add_json(parser)
    _add_settings(parser, but=("total_timesteps", "env", "eval_env", "rule"))


def _eval(parser: argparse.ArgumentParser) -> None:
    """Score saved agents on episodes apart from training, and check their value estimates."""
    _add_playing(parser, episodes=30)
    parser.add_argument("--record", metavar="FILE", help="also write the episodes as an .npz log")
    _add_json(parser)


def _watch(parser: argparse.ArgumentParser) -> None:
    """Film a saved agent, with its values beside the game."""
    _add_playing(parser, episodes=1)
    parser.add_argument("--video", metavar="FILE", required=True, help="an .mp4 or .gif file")
    parser.add_argument("--saliency", action="store_true", help="add value and advantage maps")


def _export(parser: argparse.ArgumentParser) -> None:
    """Write a saved agent's greedy policy as an ONNX graph."""
    parser.add_argument("run", help="a run with one seed, one seed's folder, or a model file")
    parser.add_argument("--onnx", metavar="FILE", required=True, help="an .onnx file")
    parser.add_argument("--best", action="store_true", help="use the best model, not the last")


def _study(parser: argparse.ArgumentParser) -> None:
    """Run a whole comparison. Run it again to go on where it stopped."""
    parser.add_argument("name", metavar="STUDY", help="a TOML file, or a name from `dqv list`")
    parser.add_argument("--out", metavar="FOLDER", help="by default under runs/")
    parser.add_argument("--size", metavar="NAME", help="one of the file's [sizes], such as small")
    parser.add_argument("--dry-run", action="store_true", help="list the runs and their cost")
    parser.add_argument("--show", action="store_true", help="print the file, to copy and edit")
    parser.add_argument("--workers", type=int, metavar="N", help="the most local runs at once")
    parser.add_argument("--shard", metavar="I/N", help="do part I of N, counted from 0")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster, or auto")
    parser.add_argument("--cpus-per-run", type=int, metavar="N", help="on Ray; default: 1")
    parser.add_argument("--gpus-per-run", type=float, metavar="X", help="on Ray; may be a fraction")


def _report(parser: argparse.ArgumentParser) -> None:
    """Turn runs and studies into one HTML page, with PDF figures and CSV tables."""
    parser.add_argument("paths", nargs="+", metavar="FOLDER", help="runs or studies")
    parser.add_argument("--out", metavar="FILE", default="report.html", help="default: report.html")
    parser.add_argument("--baseline", metavar="AGENT", help="what gains are measured against")
    parser.add_argument("--targets", nargs="+", metavar="ENV=SCORE", help="scores to time runs to")


def _list(parser: argparse.ArgumentParser) -> None:
    """List agents, presets, environments and studies."""
    parser.add_argument("topic", nargs="?", default="", help="only this one, in full")


def _add_playing(parser: argparse.ArgumentParser, episodes: int) -> None:
    parser.add_argument("run", help="a run folder, one seed's folder, or a model file")
    parser.add_argument("--episodes", metavar="N", default=episodes, help=f"default: {episodes}")
    parser.add_argument("--best", action="store_true", help="use the best model, not the last")
    parser.add_argument("--env", metavar="ID", help="another environment with the same spaces")
    parser.add_argument(
        "--seed", metavar="N", help="of the episodes; by default those that ended the run"
    )
    for name in "env_kwargs", "eval_eps", "eval_max_steps", "noop_max":
        _add_setting(parser, SETTINGS[name])


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", dest="as_json", help="a JSON line per seed")


def _add_settings(parser: argparse.ArgumentParser, but: tuple[str, ...] = ()) -> None:
    for name, field in SETTINGS.items():
        if name in _SECTIONS:
            section = parser.add_argument_group(_SECTIONS[name])
        if name not in but:
            _add_setting(section, field)


def _add_setting(parser: Any, field: dataclasses.Field) -> None:
    flag = field.name.replace("_", "-")
    choices = choices_of(field.name)
    meaning = field.metadata["meaning"] + (f": {', '.join(choices)}" if choices else "")
    shapes: dict[Any, dict[str, Any]] = {
        int: {"metavar": "N"},
        float: {"metavar": "X"},
        str: {"metavar": "NAME"},
        bool: {"nargs": "?", "const": True, "metavar": "BOOL"},
        tuple[int, ...]: {"nargs": "+", "metavar": "N"},
        tuple[str, ...]: {"nargs": "+", "metavar": "NAME"},
        dict[str, Any]: {"nargs": "+", "action": "extend", "metavar": "KEY=VALUE"},
    }
    parser.add_argument(f"--{flag}", help=meaning, **shapes[field.type])
    if field.type is bool:
        parser.add_argument(
            f"--no-{flag}", dest=field.name, action="store_false", help=argparse.SUPPRESS
        )


def _keywords(words: list[str]) -> dict[str, Any]:
    """From key=value pairs, or a JSON object."""
    result: dict[str, Any] = {}
    for word in words:
        key, has_value, text = word.partition("=")
        try:
            if word.startswith("{"):
                result |= json.loads(word)
            elif has_value and key:
                result[key] = _literal(text)
            else:
                raise ValueError(word)
        except ValueError:
            raise UsageError(f"cannot read {word!r}. Write key=value, such as size=8.") from None
    return result


def _literal(text: str) -> Any:
    """A number, boolean or list where the text spells one; otherwise the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text == "None":
        return None
    if re.fullmatch(r"[-+]?(\d+\.|\.\d+)", text):  # Python has these spellings, and TOML has not
        return float(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
