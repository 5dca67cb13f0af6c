"""Atari runs beside published agents that trained for as long."""

import collections
import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from dqv.envs.atari import FRAME_SKIP
from dqv.reports import published
from dqv.reports.blocks import Section, Table
from dqv.reports.drawing import Colours
from dqv.reports.results import Results

# Aitchison et al. 2023
_ATARI_3 = {"battlezone": 0.3706, "namethisgame": 0.5133, "phoenix": 0.1015}
_DOPAMINE = (
    "Dopamine's baselines (Castro et al.) are training returns with sticky actions, interpolated "
    "to the same number of frames. Its Rainbow is C51 with 3-step targets and priorities."
)


class _Outcome(NamedTuple):
    env: str
    label: str
    frames: float
    score: float
    baselines: dict[str, float]


def against_published(results: Results, _: Colours) -> Section:
    outcomes = []
    for env, group in results.groups("mean_return").items():
        for label, runs in group.items():
            frames = FRAME_SKIP * statistics.median(run.result["step"] for run in runs)
            score = statistics.fmean(run.result["mean_return"] for run in runs)
            outcomes.append(
                _Outcome(env, label, frames, score, published.dopamine_scores(env, frames))
            )
    tables = [table for table in (_by_game(outcomes), _index(outcomes)) if table.rows]
    warnings = []
    if tables and any(
        x.baselines and published.protocol(x.env) != published.STICKY for x in outcomes
    ):
        warnings.append(
            "Some runs had no sticky actions, which makes games easier than Dopamine's."
        )
    return Section("Against published Atari agents", [*tables], warnings)


def atari_3(scores: Mapping[str, float]) -> float:
    """From the scores by id: an estimate of the median over 57 games, in percent of a human's."""
    exponent = 0.0
    for env, score in scores.items():
        percent = published.percent_of_human(env, score) or 0
        exponent += _ATARI_3[published.atari_game(env)] * math.log10(1 + max(percent, 0))
    return 10**exponent - 1


def _by_game(outcomes: list[_Outcome]) -> Table:
    outcomes = [x for x in outcomes if x.baselines]
    names = list(outcomes[0].baselines) if outcomes else []
    rows = [[x.env, x.label, x.frames, x.score, *map(x.baselines.get, names)] for x in outcomes]
    columns = ["environment", "agent", "frames", "mean", *(f"Dopamine's {name}" for name in names)]
    return Table("published-atari", _DOPAMINE, columns, rows)


def _index(outcomes: list[_Outcome]) -> Table:
    by_agent = collections.defaultdict(list)
    for outcome in outcomes:
        if published.atari_game(outcome.env) in _ATARI_3:
            by_agent[outcome.label, published.protocol(outcome.env)].append(outcome)
    rows: list[Any] = []
    for (label, protocol), games in by_agent.items():
        if len(games) < len(_ATARI_3):
            continue
        frames = statistics.fmean(game.frames for game in games)
        rows.append([label, protocol, frames, atari_3({game.env: game.score for game in games})])
        for name in games[0].baselines if all(game.baselines for game in games) else ():
            index = atari_3({game.env: game.baselines[name] for game in games})
            row = [f"Dopamine's {name}", published.STICKY, frames, index]
            if row not in rows:
                rows.append(row)
    caption = (
        "The Atari-3 index (Aitchison et al. 2023) estimates the median human-normalised score "
        "over 57 games, in percent, from Battle Zone, Name This Game and Phoenix."
    )
    return Table("atari-3", caption, ["agent", "games", "frames", "Atari-3"], rows)
