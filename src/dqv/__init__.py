"""Value-based deep reinforcement learning: the DQV family, dueling networks and their baselines."""

import importlib
from typing import TYPE_CHECKING, Any

from dqv.core.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from dqv.agent import Agent
    from dqv.analysis.evaluation import Evaluation
    from dqv.core.types import Estimates, Targets, Transition
    from dqv.reports.page import report
    from dqv.reports.results import load_results
    from dqv.runs.launch import resume, train
    from dqv.studies.runner import study

__all__ = [
    "Agent",
    "Estimates",
    "Evaluation",
    "Targets",
    "TrainingError",
    "Transition",
    "UsageError",
    "load_results",
    "report",
    "resume",
    "study",
    "train",
]

# Imported on first use, so that `import dqv` and `dqv --help` do not wait for JAX.
_HOMES = {
    "Agent": "agent",
    "Estimates": "core.types",
    "Evaluation": "analysis.evaluation",
    "Targets": "core.types",
    "Transition": "core.types",
    "load_results": "reports.results",
    "report": "reports.page",
    "resume": "runs.launch",
    "study": "studies.runner",
    "train": "runs.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dqv' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dqv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
