"""Prints the tables of docs/findings.md from seeds.csv."""

import csv
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dqv.reports import statistics
from dqv.reports.statistics import Comparison

HERE = Path(__file__).parent
IMAGES = HERE.parent / "docs" / "images"
SUITES = {
    "classic control": ["CartPole-v1", "Acrobot-v1"],
    "MinAtar": [f"MinAtar/{game}-v1" for game in ("Breakout", "Asterix", "SpaceInvaders")],
    "Atari": ["PongDeterministic-v4", "EnduroDeterministic-v4"],
}
MAIN_AGENTS = "dqn", "ddqn", "dqv", "dqv-max"
MEASURES = {
    "by_steps": "by steps",
    "by_seconds": "by seconds",
    "score": "final score",
    "seconds": "seconds of training",
    "overestimation": "max Q − true value",
    "v_above_max_q": "V above max Q, % of states",
}


class Pair(NamedTuple):
    first: str
    second: str
    measure: str


def pairs(names: str, *measures: str) -> list[Pair]:
    return [Pair(*pair.split(">"), measure) for measure in measures for pair in names.split()]


_AGAINST_BASELINES = "dqv>dqn dqv>ddqn dqv-max>dqn dqv-max>ddqn dqv-max>dqv"
_ONE_STEP = re.sub(r"[\w-]+", r"\g<0>-1-step", _AGAINST_BASELINES)
CLAIMS = {
    "speed": pairs(_AGAINST_BASELINES, "by_steps", "by_seconds", "score"),
    "one-step": pairs(_ONE_STEP, "by_steps"),
    "fast-v": pairs(
        "dqv-fast-v>dqv dqv-fast-v>dqn dqv-max-fast-v>dqv-max dqv-max-fast-v>dqn "
        "dqv-1-step-fast-v>dqv-1-step dqv-1-step-fast-v>dqn-1-step",
        "by_steps",
    ),
    "overestimation": pairs(
        "dqv-max>dqv dqn>dqv-max dqv-max-1-step>dqv-1-step dqn-1-step>dqv-max-1-step",
        "overestimation",
    ),
    "sharing": pairs(
        "dqv>hard-dqv dqv>dueling-dqv dqv-deep>branch-3rd branch-3rd>branch-1st "
        "dqn-wide>dqn dqv>dqn-wide",
        "by_steps",
    ),
    "additions": pairs(
        "dueling>ddqn dueling>ddqn-clip prioritized-dueling>dueling bc-dqv-max>dqv-max rdq>dqn",
        "by_steps",
        "score",
    ),
}

Seeds = dict[tuple[str, str], dict[str, np.ndarray]]  # columns, by environment and agent


def read_seeds() -> Seeds:
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    for row in csv.DictReader((HERE / "seeds.csv").read_text().splitlines()):
        groups.setdefault((row.pop("env"), row.pop("agent")), []).append(row)
    seeds = {
        key: {name: np.array([float(row[name] or "nan") for row in rows]) for name in rows[0]}
        for key, rows in groups.items()
    }
    for columns in seeds.values():
        columns["overestimation"] = columns["max_q"] - columns["true_value"]
    return seeds


def compare(seeds: Seeds, claim: list[Pair]) -> dict[tuple[Pair, str], Comparison]:
    """By pair and suite: the probability that the first is higher, its interval, and a verdict."""
    samples = {}
    for pair in claim:
        for suite, envs in SUITES.items():
            shared = [env for env in envs if {(env, pair.first), (env, pair.second)} <= set(seeds)]
            if shared:
                first = [seeds[env, pair.first][pair.measure] for env in shared]
                second = [seeds[env, pair.second][pair.measure] for env in shared]
                samples[pair, suite] = first, second
    return dict(zip(samples, statistics.comparisons([*samples.values()]), strict=True))


def markdown(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header, *lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *lines])


def comparison_table(results: dict[tuple[Pair, str], Comparison]) -> str:
    def cell(result: Comparison) -> str:
        mark = "**" if result.verdict in ("better", "worse") else ""
        return f"{mark}{result.probability:.2f}{mark} ({result.low:.2f} to {result.high:.2f})"

    suites = [suite for suite in SUITES if any(suite in key for key in results)]
    rows = [
        [
            f"`{pair.first}` over `{pair.second}`",
            MEASURES[pair.measure],
            *(cell(results[pair, suite]) if (pair, suite) in results else "" for suite in suites),
        ]
        for pair in dict.fromkeys(pair for pair, _ in results)
    ]
    return markdown(["", "measure", *suites], rows)


def means_table(seeds: Seeds, column: str, agents: Iterable[str], factor: float = 1) -> str:
    def cell(x: np.ndarray) -> str:
        mean, _, high = statistics.estimate_mean(factor * x)
        digits = max(0, 1 - math.floor(math.log10(high - mean))) if high - mean > 1e-9 else 0
        digits = min(digits, 2)
        return f"{mean:.{digits}f} ± {high - mean:.{digits}f}".replace("-", "−")

    envs = [env for envs in SUITES.values() for env in envs]
    rows = [[env, *(cell(seeds[env, agent][column]) for agent in agents)] for env in envs]
    return markdown([MEASURES[column], *(f"`{agent}`" for agent in agents)], rows)


def tables(seeds: Seeds) -> list[str]:
    return [
        *(comparison_table(compare(seeds, claim)) for claim in CLAIMS.values()),
        *(means_table(seeds, name, MAIN_AGENTS) for name in ("score", "seconds", "overestimation")),
        means_table(seeds, "v_above_max_q", ("dqv", "dqv-max"), factor=100),
    ]


if __name__ == "__main__":
    print(*tables(read_seeds()), sep="\n\n")
