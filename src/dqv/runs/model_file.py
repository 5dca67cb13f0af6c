"""A model file: weights, input scaling, spaces, settings and versions. Nothing in it is code."""

import functools
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqv.config import Config, checked
from dqv.envs.space_json import from_json, to_json
from dqv.envs.spaces import Spaces
from dqv.errors import UsageError
from dqv.networks import Model, build_model
from dqv.runs.files import read_arrays, write_arrays
from dqv.runs.trees import named_leaves

_KIND = "dqv model"


@dataclass(frozen=True)
class Trained:
    """A model with all that it takes to use it."""

    model: Model
    config: Config
    spaces: Spaces
    step: int
    score: float | None = None  # of the evaluation that made it the best


def save_model(path: Path, trained: Trained) -> None:
    spaces = trained.spaces
    facts = {
        "settings": trained.config.to_dict(),
        "observation_space": to_json(spaces.observation),
        "action_space": to_json(spaces.action),
        "masked": spaces.layout.masked,
        "step": trained.step,
        "score": trained.score,
        "versions": _versions(),
    }
    arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(trained.model).items()}
    write_arrays(path, _KIND, arrays, facts)


def load_model(path: Path, torso: Any = None) -> Trained:
    arrays, facts = read_arrays(path, _KIND)
    config = Config(**checked(facts["settings"]))
    observation, action = from_json(facts["observation_space"]), from_json(facts["action_space"])
    spaces = Spaces(observation, action, facts["masked"])
    template = build_model(spaces.layout, config, torso)
    shapes = {name: np.shape(leaf) for name, leaf in named_leaves(template).items()}
    if shapes != {name: array.shape for name, array in arrays.items()}:
        raise UsageError(
            f"the weights in {path} do not fit this torso. Pass the one that the agent was "
            f"trained with, {config.torso}."
        )
    model = jax.tree.structure(template).unflatten(arrays[name] for name in shapes)
    return Trained(model, config, spaces, facts["step"], facts["score"])


def saved_score(path: Path) -> float | None:
    return read_arrays(path, _KIND)[1]["score"]


@functools.cache
def _versions() -> dict[str, str]:
    names = ["dqv", "jax", "equinox", "gymnasium", "ale-py", "gymnax", "pgx"]
    return {name: metadata.version(name) for name in names}
