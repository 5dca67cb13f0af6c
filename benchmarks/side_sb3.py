"""Stable-Baselines3's side of the benchmark."""

from collections.abc import Callable
from typing import Any

import gymnasium
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

from work import Work, serve


class MinAtarTorso(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, features_dim=16 * 8 * 8)
        self.convolution = torch.nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, screens: torch.Tensor) -> torch.Tensor:
        return self.convolution(screens.permute(0, 3, 1, 2)).relu().flatten(1)


def make_model(work: Work) -> DQN | QRDQN:
    policy, options = "MlpPolicy", dict[str, Any](net_arch=list(work.hidden_sizes))
    if work.network == "nature":
        import ale_py

        gymnasium.register_envs(ale_py)
        env = VecFrameStack(make_atari_env(work.env, work.num_envs), 4)
        rmsprop = {"alpha": 0.95, "eps": 0.01, "centered": True}
        policy = "CnnPolicy"
        options = {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": rmsprop}
    else:
        if work.network == "minatar":
            import minatar.gym

            minatar.gym.register_envs()
            options = {"features_extractor_class": MinAtarTorso, "net_arch": [128]}
        env = make_vec_env(
            lambda: gymnasium.make(work.env.removeprefix("gymnasium:")), work.num_envs
        )
    if work.agent == "qr-dqn":
        options["n_quantiles"] = work.n_quantiles
    return {"dqn": DQN, "qr-dqn": QRDQN}[work.agent](
        policy,
        env,
        policy_kwargs=options,
        max_grad_norm=10,
        batch_size=work.batch_size,
        buffer_size=work.buffer_size,
        learning_starts=work.learning_starts,
        target_update_interval=work.target_update_interval,
        train_freq=max(work.train_freq // work.num_envs, 1),  # it counts vector steps
        gradient_steps=max(work.num_envs // work.train_freq, 1),
    )


def prepare(work: Work) -> Callable[[], tuple[int, int]]:
    if work.threads:
        torch.set_num_threads(work.threads)
    model = make_model(work).learn(work.warm_up)

    def train() -> tuple[int, int]:
        steps, updates = model.num_timesteps, model._n_updates
        model.learn(work.window, reset_num_timesteps=False)
        return model.num_timesteps - steps, model._n_updates - updates

    return train


if __name__ == "__main__":
    serve(prepare)
