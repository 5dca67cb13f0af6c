"""Stable-Baselines3's DQN on Pong for a fixed time, with the Atari settings of RL Zoo 2.9.2."""

import argparse
import time

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack


def pong(seed: int) -> VecEnv:
    return VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=seed), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    gymnasium.register_envs(ale_py)
    model = DQN(
        "CnnPolicy",
        pong(arguments.seed),
        buffer_size=100_000,
        learning_rate=1e-4,
        batch_size=32,
        learning_starts=100_000,
        target_update_interval=1_000,
        train_freq=4,
        exploration_fraction=0.1,
        exploration_final_eps=0.01,
        seed=arguments.seed,
    )
    # The Zoo's whole length is asked for, as ε falls over a tenth of it.
    model.learn(10_000_000, callback=lambda *_: time.monotonic() < deadline)
    mean, deviation = evaluate_policy(model, pong(arguments.seed + 1), n_eval_episodes=30)
    print(
        f"{model.num_timesteps:,} steps, ε {model.exploration_rate:.2f}: "
        f"return {mean:.1f} (sd {deviation:.1f}, 30 episodes)"
    )


if __name__ == "__main__":
    main()
