"""sb3-contrib's QR-DQN on LunarLander. studies/against-sb3.toml gives dqv the same settings.

They are the RL Zoo's, but for 25 quantiles in place of 170, which would take hours on a CPU.
"""

import torch
from sb3_contrib import QRDQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV, SEEDS, STEPS, EPISODES = "LunarLander-v3", range(5), 100_000, 30


def score(seed: int) -> float:
    model = QRDQN(
        "MlpPolicy",
        ENV,
        learning_rate=lambda share_left: 1.5e-3 * share_left,
        batch_size=128,
        buffer_size=100_000,
        learning_starts=10_000,
        gamma=0.995,
        target_update_interval=1,
        train_freq=256,
        gradient_steps=256,
        exploration_fraction=0.24,
        exploration_final_eps=0.18,
        policy_kwargs={"net_arch": [256, 256], "n_quantiles": 25},
        seed=seed,
    ).learn(STEPS)
    mean, _ = evaluate_policy(model, make_vec_env(ENV, seed=1_000 + seed), EPISODES)
    return float(mean)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in SEEDS:
        print(f"seed {seed}: {score(seed):.1f}", flush=True)
