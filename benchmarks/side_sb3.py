"""Stable-Baselines3's side of the benchmark."""

from collections.abc import Callable
from typing import Any

import gymnasium
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from work import Work, serve


class MinAtarTorso(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, features_dim=16 * 8 * 8)
        self.convolution = torch.nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, screens: torch.Tensor) -> torch.Tensor:
        return self.convolution(screens.permute(0, 3, 1, 2)).relu().flatten(1)


def make_env(work: Work, wrapper: Any = None) -> VecEnv:
    if work.network == "nature":
        import ale_py

        gymnasium.register_envs(ale_py)
        return VecFrameStack(make_atari_env(work.env, work.num_envs), 4)
    if work.network == "minatar":
        import minatar.gym

        minatar.gym.register_envs()
    env_id = work.env.removeprefix("gymnasium:")
    return make_vec_env(lambda: gymnasium.make(env_id), work.num_envs, wrapper_class=wrapper)


def schedule_of(work: Work) -> dict[str, int]:
    return {
        "batch_size": work.batch_size,
        "buffer_size": work.buffer_size,
        "learning_starts": work.learning_starts,
        "target_update_interval": work.target_update_interval,
        "train_freq": max(work.train_freq // work.num_envs, 1),  # it counts vector steps
        "gradient_steps": max(work.num_envs // work.train_freq, 1),
    }


def make_model(work: Work) -> DQN | QRDQN:
    policy = "MultiInputPolicy" if work.has_dict else "MlpPolicy"
    options: dict[str, Any] = {"net_arch": list(work.hidden_sizes)}
    if work.network == "nature":
        rmsprop = {"alpha": 0.95, "eps": 0.01, "centered": True}
        policy = "CnnPolicy"
        options = {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": rmsprop}
    elif work.network == "minatar":
        options = {"features_extractor_class": MinAtarTorso, "net_arch": [128]}
    if work.agent == "qr-dqn":
        options["n_quantiles"] = work.n_quantiles
    kind = {"dqn": DQN, "qr-dqn": QRDQN}[work.agent]
    return kind(
        policy, make_env(work), policy_kwargs=options, max_grad_norm=10, **schedule_of(work)
    )


def trainer(model: Any, work: Work) -> Callable[[], tuple[int, int]]:
    if work.threads:
        torch.set_num_threads(work.threads)
    model.learn(work.warm_up)

    def train() -> tuple[int, int]:
        steps, updates = model.num_timesteps, model._n_updates
        model.learn(work.window, reset_num_timesteps=False)
        return model.num_timesteps - steps, model._n_updates - updates

    return train


if __name__ == "__main__":
    serve(lambda work: trainer(make_model(work), work))
