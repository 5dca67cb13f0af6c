"""Scores that others published.

- atari-57-random-human.csv: random and human no-op scores, from Wang et al. 2016 and DQN Zoo.
- dqv-paper-table-1.csv: Table 1 of Sabatelli, Louppe, Geurts and Wiering, as printed.
- dopamine-atari.csv: training returns with sticky actions, as means over seeds, from Dopamine's
  published baselines (Castro et al.).
- minatar-daley.csv: means at 5M of their 10M steps, from Daley et al. 2025 (arXiv 2507.09523).
"""

import csv
import functools
import re
from importlib import resources

import numpy as np

from dqv.settings import Config

STICKY = "v5"
HUMAN_SOURCE = "the 57-game table of Wang et al. 2016"
SCORE_SOURCES = (
    "Published Atari scores are from Table 1 of the DQV family paper, without sticky actions. It "
    "quotes its DQN and DDQN columns from papers with other protocols, and its 1000131 on Crazy "
    "Climber looks like a typing error. MinAtar scores are from Daley et al. 2025, at 5M "
    "steps of their 10M."
)
_PUBLISHED_AS = {
    ("dqn", "single", "uniform"): "dqn",
    ("ddqn", "single", "uniform"): "ddqn",
    ("dqv", "separate", "uniform"): "dqv",
    ("dqv-max", "separate", "uniform"): "dqv-max",
    ("dqn", "dueling", "uniform"): "dueling",  # Daley's has DQN's rule
    ("rdq", "dueling", "uniform"): "rdq",
}


def random_and_human(env: str) -> tuple[float, float] | None:
    row = _table("atari-57-random-human.csv").get(atari_game(env))
    return (row["random"], row["human"]) if row else None


def percent_of_human(env: str, score: float) -> float | None:
    if not (reference := random_and_human(env)):
        return None
    random, human = reference
    return 100 * (score - random) / (human - random)


def published_score(config: Config) -> float | None:
    if config.values != "scalar" or config.noisy:
        return None
    agent = _PUBLISHED_AS.get((config.rule, config.network, config.replay), "")
    if minatar := re.fullmatch(r"MinAtar/(\w+)-v1", config.env):
        return _table("minatar-daley.csv").get(minatar[1].lower(), {}).get(agent)
    return _table("dqv-paper-table-1.csv").get(atari_game(config.env), {}).get(agent)


def dopamine_scores(env: str, frames: float) -> dict[str, float]:
    """By agent, interpolated in log frames. Empty for a game or a length that they do not cover."""
    scores = {}
    for row in _rows("dopamine-atari.csv"):
        if row["game"] != atari_game(env):
            continue
        curve = {
            1e6 * int(k.removesuffix("M_frames")): float(x)
            for k, x in row.items()
            if k.endswith("M_frames")
        }
        if min(curve) <= frames <= max(curve):
            name = (
                row["agent"] if row["network"] == "nature" else f"{row['agent']}, {row['network']}"
            )
            scores[name] = float(np.interp(np.log(frames), np.log([*curve]), [*curve.values()]))
    return scores


def atari_game(env: str) -> str:
    match = re.fullmatch(r"(\w+)(?:Deterministic|NoFrameskip)-v4|ALE/(\w+)-v5", env)
    return (match[1] or match[2]).lower() if match else ""


def protocol(env: str) -> str:
    """Of an Atari id."""
    return STICKY if env.startswith("ALE/") else env[len(atari_game(env)) :]


@functools.cache
def _rows(name: str) -> list[dict[str, str]]:
    text = resources.files(__name__).joinpath(name).read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


@functools.cache
def _table(name: str) -> dict[str, dict[str, float]]:
    return {
        row["game"].replace("_", "").lower(): {k: float(x) for k, x in row.items() if k != "game"}
        for row in _rows(name)
    }
