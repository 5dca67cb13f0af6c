"""A model file: weights, input scaling, spaces, settings and versions. Nothing in it is code."""

import dataclasses
import functools
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqv.core.errors import UsageError
from dqv.envs.space_json import from_json, to_json
from dqv.envs.spaces import Spaces
from dqv.networks import Model, outline_model
from dqv.networks.torsos import TORSOS
from dqv.policy.export import onnx_bytes
from dqv.runs import migrations
from dqv.runs.files import read_arrays, read_facts, users_file, write_arrays, write_atomically
from dqv.runs.stored_names import stored_leaves
from dqv.settings import Config, Origin, Settings
from dqv.settings.parsing import checked

_KIND = "dqv model"


@dataclass(frozen=True)
class Trained:
    """A model with all that it takes to use it."""

    model: Model
    settings: Settings
    spaces: Spaces
    step: int
    score: float | None = None  # of the evaluation that made it the best

    @property
    def config(self) -> Config:
        return self.settings.config


def save_model(path: Path, trained: Trained) -> None:
    spaces = trained.spaces
    facts = {
        **settings_facts(trained.settings),
        "observation_space": to_json(spaces.observation),
        "action_space": to_json(spaces.action),
        "masked": spaces.layout.masked,
        "step": trained.step,
        "score": trained.score,
        "versions": _versions(),
    }
    arrays = {name: np.asarray(leaf) for name, leaf in stored_leaves(trained.model).items()}
    write_arrays(path, _KIND, arrays, facts)


def export_model(path: str | Path, trained: Trained) -> None:
    if Path(path).suffix.lower() != ".onnx":
        raise UsageError(f"cannot export to {path}. End its name in .onnx.")
    graph = onnx_bytes(trained.model, trained.spaces, trained.config)
    with users_file(path) as file:
        write_atomically(file, graph)


def load_model(path: Path, torso: Any = None) -> Trained:
    arrays, facts = read_arrays(path, _KIND)
    settings = settings_from(migrations.model_facts(facts))
    config = settings.config
    observation, action = from_json(facts["observation_space"]), from_json(facts["action_space"])
    spaces = Spaces(observation, action, facts["masked"], config.ignore_keys)
    if torso is None and config.torso not in TORSOS:
        raise UsageError(
            f"this agent has its own torso, {config.torso}. In Python, pass it as torso=..."
        )
    template = outline_model(spaces.layout, config, torso)
    shapes = {name: np.shape(leaf) for name, leaf in stored_leaves(template).items()}
    arrays = migrations.model_arrays(arrays, facts, shapes)
    if shapes != {name: array.shape for name, array in arrays.items()}:
        raise UsageError(
            f"the weights in {path} do not fit this torso. Pass the one that the agent was "
            f"trained with, {config.torso}."
        )
    model = jax.tree.structure(template).unflatten(arrays[name] for name in shapes)
    return Trained(model, settings, spaces, facts["step"], facts["score"])


def saved_score(path: Path) -> float | None:
    return read_arrays(path, _KIND)[1]["score"]


def saved_settings(path: Path) -> Settings:
    return settings_from(migrations.model_facts(saved_facts(path)))


def saved_facts(path: Path) -> dict[str, Any]:
    return read_facts(path, _KIND)


def settings_facts(settings: Settings) -> dict[str, Any]:
    return {"settings": settings.config.to_dict(), "origin": dataclasses.asdict(settings.origin)}


def settings_from(facts: dict[str, Any]) -> Settings:
    return Settings(Config(**checked(facts["settings"])), Origin.from_dict(facts["origin"]))


@functools.cache
def _versions() -> dict[str, str]:
    names = ["dqv", "jax", "equinox", "gymnasium", "ale-py", "gymnax", "pgx"]
    return {name: metadata.version(name) for name in names}
