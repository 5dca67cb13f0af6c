"""Scores that others published.

- atari-57-random-human.csv: random and human no-op scores, from Wang et al. 2016 and DQN Zoo.
- dqv-paper-table-1.csv: Table 1 of Sabatelli, Louppe, Geurts and Wiering, as printed.
- minatar-daley.csv: means at 5M of their 10M steps, from Daley et al. 2025 (arXiv 2507.09523).
"""

import csv
import functools
import re
from importlib import resources

from dqv.settings import Config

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


def published_score(config: Config) -> float | None:
    agent = _PUBLISHED_AS.get((config.rule, config.network, config.replay), "")
    if minatar := re.fullmatch(r"MinAtar/(\w+)-v1", config.env):
        return _table("minatar-daley.csv").get(minatar[1].lower(), {}).get(agent)
    return _table("dqv-paper-table-1.csv").get(atari_game(config.env), {}).get(agent)


def atari_game(env: str) -> str:
    match = re.fullmatch(r"(\w+)(?:Deterministic|NoFrameskip)-v4|ALE/(\w+)-v5", env)
    return (match[1] or match[2]).lower() if match else ""


@functools.cache
def _table(name: str) -> dict[str, dict[str, float]]:
    rows = csv.DictReader(resources.files(__name__).joinpath(name).read_text("utf-8").splitlines())
    return {
        row.pop("game").replace("_", "").lower(): {k: float(x) for k, x in row.items()}
        for row in rows
    }
