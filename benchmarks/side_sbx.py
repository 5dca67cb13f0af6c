"""SBX's side of the benchmark. It has no LayerNorm, gradient clipping or Dict observations."""

from typing import Any

import optax
from gymnasium.wrappers import FlattenObservation
from sbx import DQN

from side_sb3 import make_env, schedule_of, trainer
from work import Work, serve


def make_model(work: Work) -> DQN:
    if work.network == "nature":
        options: dict[str, Any] = {
            "net_arch": [512],
            "optimizer_class": optax.rmsprop,
            "optimizer_kwargs": {"decay": 0.95, "eps": 0.01, "centered": True},
        }
        return DQN("CnnPolicy", make_env(work), policy_kwargs=options, **schedule_of(work))
    env = make_env(work, FlattenObservation if work.has_dict else None)
    options = {"net_arch": list(work.hidden_sizes)}
    return DQN("MlpPolicy", env, policy_kwargs=options, **schedule_of(work))


if __name__ == "__main__":
    serve(lambda work: trainer(make_model(work), work))
