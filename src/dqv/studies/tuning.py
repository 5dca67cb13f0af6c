"""Chooses each agent's best point of a grid."""

import collections
import math
import operator
import statistics

from dqv.runs.folder import SeedFolder
from dqv.studies.cells import Cell
from dqv.studies.jobs import was_lost


def best_cells(cells: list[Cell], tuning_seeds: list[int]) -> list[Cell] | None:
    """For each agent and environment, the grid point with the best mean; None until all are in."""
    rivals = collections.defaultdict(list)
    for cell in cells:
        scores = [_score(cell.seed_folder(seed)) for seed in tuning_seeds]
        if any(map(math.isnan, scores)):
            return None
        merit = statistics.fmean(scores), _training_return(cell, tuning_seeds)
        rivals[cell.label, cell.plan.config.env].append((merit, cell))
    return [max(points, key=operator.itemgetter(0))[1] for points in rivals.values()]


def _score(folder: SeedFolder) -> float:
    """NaN while the run is still to come."""
    if result := folder.result():
        return result["mean_return"] if "mean_return" in result else -result["squared_error"]
    return -math.inf if folder.failure() and not was_lost(folder) else math.nan


def _training_return(cell: Cell, seeds: list[int]) -> float:
    """Breaks a tie, as between points that all end at a task's ceiling."""
    rows = [row for seed in seeds for row in cell.seed_folder(seed).metrics()]
    returns = [row["charts/episodic_return"] for row in rows if "charts/episodic_return" in row]
    return statistics.fmean(returns) if returns else -math.inf
