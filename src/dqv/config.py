"""Every setting, with its meaning and its checks. One name serves keyword, TOML key and flag."""

import dataclasses
import json
import math
import numbers
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqv.errors import UsageError, unknown

MAX_STEPS = 1_000_000_000  # counters are 32-bit, and a cut episode takes an extra replay slot
MAX_SEED = 2**32 - 1


def _setting(
    default: Any,
    meaning: str,
    low: float = 0,
    high: float = MAX_STEPS,
    *,
    above: bool = False,
    choices: tuple[str, ...] = (),
) -> Any:
    limits = {"meaning": meaning, "low": low, "high": high, "above": above, "choices": choices}
    return dataclasses.field(default_factory=lambda: default, metadata=limits)


@dataclass(frozen=True)
class Config:
    """The resolved settings of one seed. Periods and sizes count steps over all environments."""

    agent: str = _setting("dqv", "a named rule, network and replay")
    env: str = _setting("", "an environment id, or module:id")
    env_kwargs: dict[str, Any] = dataclasses.field(
        default_factory=dict,
        hash=False,
        metadata={"meaning": "keyword arguments for the environment, as key=value"},
    )
    preset: str = _setting("fast", "a named set of settings")
    seed: int = _setting(0, "the seed of all randomness", high=MAX_SEED)
    total_timesteps: int = _setting(200_000, "steps to train for", 1)
    max_seconds: float = _setting(0.0, "stop and save a seed after this long; 0 is never")

    rule: str = _setting("dqv", "the TD rule, or module:function for your own")
    network: str = _setting(
        "separate",
        "how Q and V share weights",
        choices=("single", "separate", "shared", "branched", "dueling"),
    )
    torso: str = _setting("auto", "the first layers: auto, mlp, minatar, nature, patch or peaks")
    hidden_sizes: tuple[int, ...] = _setting((64, 64), "widths of the hidden layers", 1, 16_384)
    layer_norm: bool = _setting(False, "normalise each hidden layer")
    aggregation: str = _setting(
        "mean", "how a dueling network joins V and A", choices=("naive", "max", "mean")
    )
    branch_after: int = _setting(0, "the block that feeds V in a branched network; 0 is the last")
    rescale_gradient: bool = _setting(False, "scale a dueling torso's gradient by 1/sqrt(2)")
    precision: str = _setting(
        "float32", "arithmetic of the hidden layers", choices=("float32", "bfloat16")
    )

    gamma: float = _setting(0.99, "the discount", high=1)
    n_steps: int = _setting(1, "rewards summed in a target", 1, 1_000)
    loss: str = _setting("huber", "the loss on a TD error", choices=("huber", "squared"))
    optimizer: str = _setting("adam", "rmsprop is centred", choices=("adam", "rmsprop", "sgd"))
    optimizer_eps: float = _setting(1e-8, "the optimiser's epsilon", above=True)
    learning_rate: float = _setting(1e-3, "the step size for Q", above=True)
    value_learning_rate: float = _setting(
        1e-3, "the step size for weights that only V uses; by default Q's", above=True
    )
    learning_rate_decay_steps: int = _setting(0, "steps over which both rates fall; 0 is never")
    learning_rate_final_fraction: float = _setting(0.1, "what is left of them then", high=1)
    max_grad_norm: float = _setting(0.0, "clip the gradient to this norm; 0 is never")
    batch_size: int = _setting(32, "transitions in an update", 1, 65_536)
    train_freq: int = _setting(4, "steps between rounds of updates", 1)
    gradient_steps: int = _setting(1, "updates in a round", 1, 1_000_000)
    learning_starts: int = _setting(1_000, "random steps before the first update")
    target_update_interval: int = _setting(1_000, "steps between refreshes of the frozen copy", 1)
    tau: float = _setting(1.0, "how far a refresh moves the frozen copy", high=1, above=True)

    replay: str = _setting(
        "uniform", "how transitions are drawn", choices=("uniform", "proportional", "rank")
    )
    buffer_size: int = _setting(100_000, "transitions kept", 1)
    priority_alpha: float = _setting(0.6, "the exponent on priorities", high=2)
    priority_beta: float = _setting(0.4, "the first exponent on importance weights", high=1)
    priority_beta_steps: int = _setting(200_000, "steps over which that exponent reaches 1")

    exploration_initial_eps: float = _setting(1.0, "epsilon when learning starts", high=1)
    exploration_final_eps: float = _setting(0.01, "epsilon after exploration_steps", high=1)
    exploration_steps: int = _setting(20_000, "steps over which epsilon falls")
    exploration_repeat: int = _setting(1, "the most steps that a random action is held", 1, 65_536)

    num_envs: int = _setting(1, "environments stepped side by side", 1, 65_536)
    async_envs: bool = _setting(False, "run each Gymnasium environment in its own process")
    frame_stack: int = _setting(1, "observations that the network sees at once", 1, 128)
    normalize_observations: bool = _setting(False, "centre and scale inputs by running statistics")
    normalize_rewards: bool = _setting(False, "learn values in units of the typical reward")
    clip_rewards: bool = _setting(False, "clip rewards to [-1, 1] for learning; scores stay whole")
    terminal_on_life_loss: bool = _setting(False, "Atari: losing a life ends the bootstrap")
    noop_max: int = _setting(30, "Atari: the most no-ops before an episode", high=1_000)

    eval_env: str = _setting("", "where to evaluate, if not on fresh copies of env")
    eval_interval: int = _setting(0, "steps between evaluations; 0 is never")
    eval_episodes: int = _setting(10, "episodes in an evaluation during training", 1, 1_000_000)
    final_eval_episodes: int = _setting(30, "fresh episodes at the end; 0 is none", 0, 1_000_000)
    eval_eps: float = _setting(0.0, "epsilon in evaluation", high=1)
    eval_max_steps: int = _setting(10_000, "cut an evaluation episode after this many steps", 1)

    log_interval: int = _setting(2_000, "steps between rows of metrics", 1)
    checkpoint_interval: int = _setting(0, "also checkpoint every this many steps; 0 is never")
    checkpoint_seconds: float = _setting(840.0, "time between checkpoints; 0 is never")
    mapped_seeds: int = _setting(0, "seeds in one compiled call; 0 suits the device")
    tensorboard: bool = _setting(False, "also log to TensorBoard, in the seed's folder")
    wandb_project: str = _setting("", "also log to this Weights & Biases project")

    @property
    def checkpoints(self) -> bool:
        return bool(self.checkpoint_interval or self.checkpoint_seconds)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def for_compiler(self) -> "Config":
        """Without the settings that no compiled code reads, so that runs share that code."""
        blank = Config()
        return dataclasses.replace(self, **{name: getattr(blank, name) for name in _UNCOMPILED})


SETTINGS = {field.name: field for field in dataclasses.fields(Config)}
# Older runs' files lack these. A new setting goes here, with a default that changes nothing.
ADDED_SETTINGS = ("exploration_repeat", "eval_env")

_UNCOMPILED = [
    name
    for name in SETTINGS
    if name in ("agent", "preset", "seed", "total_timesteps", "max_seconds", "log_interval")
    or name.startswith(("env", "eval_", "final_eval", "checkpoint_", "tensorboard", "wandb"))
]

# Other libraries' names for settings
INSTEAD = {
    "exploration_fraction": "Give exploration_steps, a number of steps.",
    "policy_kwargs": "Give hidden_sizes and torso.",
    "tensorboard_log": "Give tensorboard=true; the logs go in the run's folder.",
    "n_envs": "Give num_envs.",
    "lr": "Give learning_rate.",
}


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under their own names and types, or an error for the first bad one."""
    result = {}
    for given, value in settings.items():
        name = canonical_key(given)
        if name not in SETTINGS:
            hint = INSTEAD.get(name, "`dqv train --help` lists the settings.")
            raise unknown("setting", given, () if name in INSTEAD else SETTINGS, hint)
        if name in result:
            raise UsageError(f"{name} is given twice. Keep one.")
        result[name] = _convert(SETTINGS[name], value)
    return result


def canonical_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def checked_seeds(seeds: Any) -> list[int]:
    result = [_convert(SETTINGS["seed"], seed) for seed in as_list(seeds)]
    if not result or len(set(result)) < len(result):
        raise UsageError(f"seeds must list one or more different seeds, not {seeds!r}.")
    return result


def as_list(value: Any) -> list[Any]:
    """A list from a sequence, a lone value, or text such as "64,64" or "[64, 64]"."""
    if isinstance(value, str):
        return re.findall(r"[^\s,\[\]()]+", value)
    return list(value) if hasattr(value, "__iter__") else [value]


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Lines look like gamma = 0.99, agent = "dqn" '
            "or layer_norm = true."
        ) from None


def _convert(field: dataclasses.Field, value: Any) -> Any:
    name, kind = field.name, field.type
    if kind in (int, float):
        return _number(field, value, whole=kind is int)
    if kind is bool:
        if str(value).strip().lower() not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {value!r}.")
        return str(value).strip().lower() == "true"
    if kind is str:
        return _text(field, value)
    if kind == tuple[int, ...]:
        if not (items := as_list(value)):
            raise UsageError(f"{name} needs at least one number, such as [64, 64].")
        return tuple(_number(field, item, whole=True) for item in items)
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a table of names and values, not {value!r}.")
    if not _is_plain(dict(value)):
        raise UsageError(
            f"{name} can hold only what config.toml gives back unchanged: text, numbers, booleans, "
            "lists, and tables with text keys. For other values, such as tuples, pass a function "
            "that makes the environment."
        )
    return json.loads(json.dumps(dict(value)))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _text(field: dataclasses.Field, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{field.name} must be text, not {value!r}.")
    text = value.strip()
    if field.name in ("env", "eval_env", "wandb_project") or ":" in text:
        return text
    return text.lower().replace("_", "-")


def _number(field: dataclasses.Field, value: Any, whole: bool) -> int | float:
    low, high, above = (field.metadata[key] for key in ("low", "high", "above"))
    try:
        is_number = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
        number = float(value) if is_number else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    in_range = (low < number if above else low <= number) and number <= high
    if not in_range or (whole and number % 1):
        kind = "a whole number" if whole else "a number"
        span = f"above {low} and at most {high:,}" if above else f"from {low} to {high:,}"
        raise UsageError(f"{field.name} must be {kind} {span}, not {value!r}.")
    return int(number) if whole else number
