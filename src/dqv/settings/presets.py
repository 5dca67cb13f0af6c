"""Named agents and presets, as data."""

from typing import Any

Table = dict[str, Any]


def _agent(rule: str, network: str, **more: Any) -> Table:
    return {"rule": rule, "network": network, "replay": "uniform", **more}


_DUELING_TRICKS: Table = {"rescale_gradient": True, "max_grad_norm": 10.0}

AGENTS: dict[str, Table] = {
    "dqn": _agent("dqn", "single"),
    "ddqn": _agent("ddqn", "single"),
    "dueling": _agent("ddqn", "dueling", **_DUELING_TRICKS),
    "prioritized-dueling": _agent("ddqn", "dueling", replay="rank", **_DUELING_TRICKS),
    "rdq": _agent("rdq", "dueling", aggregation="naive"),
    "m-dqn": _agent("munchausen", "single"),
    "dqv": _agent("dqv", "separate"),
    "dqv-max": _agent("dqv-max", "separate"),
    "bc-dqv-max": _agent("bc-dqv-max", "separate"),
    "hard-dqv": _agent("dqv", "shared"),
    "dueling-dqv": _agent("dqv", "branched"),
}

# Schaul et al. 2016
REPLAYS: dict[str, Table] = {
    "uniform": {},
    "proportional": {"priority_alpha": 0.6, "priority_beta": 0.4},
    "rank": {"priority_alpha": 0.7, "priority_beta": 0.5},
}

_NORMALIZED: Table = {"normalize_observations": True, "normalize_rewards": True}

_FAST_VECTOR: Table = {
    **_NORMALIZED,
    "total_timesteps": 200_000,
    "num_envs": 16,
    "hidden_sizes": (64, 64),
    "batch_size": 64,
    "train_freq": 4,
    "layer_norm": True,
    "loss": "squared",
    "n_steps": 10,
    "watkins_cut": True,
    "learning_rate": 1e-3,
    "learning_rate_decay_steps": 200_000,
    "learning_rate_final_fraction": 0.02,
    "target_update_interval": 400,
    "buffer_size": 50_000,
    "exploration_steps": 60_000,
    "exploration_repeat": 64,
    "eval_interval": 20_000,
}

_FAST_MINATAR: Table = {
    "total_timesteps": 1_000_000,
    "num_envs": 16,
    "torso": "minatar",
    "hidden_sizes": (128,),
    "train_freq": 16,
    "n_steps": 5,
    "watkins_cut": True,
    "loss": "squared",
    "learning_rate": 1e-3,
    "learning_rate_decay_steps": 1_000_000,
    "buffer_size": 50_000,
    "optimizer_eps": 1e-4,
    "target_update_interval": 1_000,
    "learning_starts": 5_000,
    "exploration_steps": 100_000,
    "priority_beta_steps": 1_000_000,
    "eval_interval": 100_000,
    "log_interval": 10_000,
}

_FAST_PIXELS: Table = {
    "normalize_observations": True,
    "total_timesteps": 1_000_000,
    "hidden_sizes": (128,),
    "layer_norm": True,
    "train_freq": 8,
    "n_steps": 8,
    "watkins_cut": True,
    "learning_rate": 5e-4,
    "optimizer_eps": 1.5e-4,
    "max_grad_norm": 10.0,
    "target_update_interval": 512,
    "buffer_size": 25_000,
    "learning_starts": 4_000,
    "exploration_steps": 25_000,
    "priority_beta_steps": 1_000_000,
    "eval_interval": 250_000,
    "log_interval": 10_000,
}

_ATARI: Table = {"frame_stack": 4, "clip_rewards": True, "num_envs": 16}

_FAST_ATARI: Table = {
    **_FAST_PIXELS,
    **_ATARI,
    "total_timesteps": 2_500_000,
    "torso": "peaks",
    "train_freq": 16,
    "n_steps": 5,
    "learning_rate": 1e-3,
    "learning_rate_decay_steps": 2_500_000,
    "optimizer_eps": 1e-5,
    "buffer_size": 32_000,
    "exploration_repeat": 32,
    "priority_beta_steps": 2_500_000,
    "eval_interval": 500_000,
    "eval_eps": 0.001,
}

_NATURE: Table = {
    **_ATARI,
    "total_timesteps": 50_000_000,
    "torso": "nature",
    "hidden_sizes": (512,),
    "optimizer": "rmsprop",
    "optimizer_eps": 0.01 / 32**2,  # the paper's 0.01 is for a loss summed over the batch
    "learning_rate": 2.5e-4,
    "target_update_interval": 10_000,
    "buffer_size": 1_000_000,
    "learning_starts": 50_000,
    "exploration_final_eps": 0.1,
    "exploration_steps": 1_000_000,
    "priority_beta_steps": 50_000_000,
    "terminal_on_life_loss": True,
    "eval_interval": 250_000,
    "eval_episodes": 30,
    "eval_eps": 0.05,
    "eval_max_steps": 18_000 // 4,
    "log_interval": 10_000,
}

_DUELING_PAPER: Table = {
    **_NATURE,
    "target_update_interval": 30_000,
    "exploration_final_eps": 0.01,
    "max_grad_norm": 10.0,
    "eval_eps": 0.001,
    "eval_max_steps": 108_000 // 4,
}

# For each preset, its settings for each family of environments that it suits.
PRESETS: dict[str, dict[str, Table]] = {
    "fast": {
        "vector": _FAST_VECTOR,
        "minatar": _FAST_MINATAR,
        "image": {**_FAST_PIXELS, **_NORMALIZED, "num_envs": 4},
        "atari": _FAST_ATARI,
    },
    "nature": {"atari": _NATURE},
    "dqv-paper": {
        "atari": {
            **_NATURE,
            "total_timesteps": 10_000_000,
            "priority_beta_steps": 10_000_000,
            "train_freq": 1,
            "terminal_on_life_loss": False,
        }
    },
    "dueling-paper": {"atari": _DUELING_PAPER},
    "single-clip": {"atari": {**_DUELING_PAPER, "hidden_sizes": (1024,)}},
    "munchausen-paper": {
        "atari": {
            **_NATURE,
            "optimizer": "adam",
            "optimizer_eps": 0.01 / 32,
            "learning_rate": 5e-5,
            "target_update_interval": 8_000,
            "learning_starts": 20_000,
            "exploration_final_eps": 0.01,
            "exploration_steps": 250_000,
            "terminal_on_life_loss": False,
            "noop_max": 0,
            "eval_eps": 0.001,
            "eval_max_steps": 108_000 // 4,
        }
    },
    "daley": {
        "minatar": {
            "total_timesteps": 5_000_000,
            "num_envs": 4,
            "torso": "minatar",
            "hidden_sizes": (128,),
            "loss": "squared",
            "learning_rate": 2.5e-4,
            "optimizer_eps": 3.125e-4,
            "exploration_steps": 250_000,
            "priority_beta_steps": 5_000_000,
            "rescale_gradient": False,
            "max_grad_norm": 0.0,
            "eval_interval": 250_000,
            "eval_eps": 0.01,
            "log_interval": 10_000,
        }
    },
}

# A paper's preset overrules an agent's row, as it is that paper's protocol. These do not.
YIELD_TO_AGENTS = {"fast"}

# What a preset changes when the replay is prioritized.
WITH_PRIORITIES: dict[str, Table] = {"dueling-paper": {"learning_rate": 6.25e-5}}

# What a task fixes, whatever is given. A step of policy evaluation is one minibatch.
TASKS: dict[str, Table] = {
    "control": {},
    "policy-evaluation": {
        "num_envs": 1,
        "train_freq": 1,
        "gradient_steps": 1,
        "learning_starts": 0,
        "n_steps": 1,
        "watkins_cut": False,
        "frame_stack": 1,
        "normalize_rewards": False,
        "eval_interval": 0,
        "final_eval_episodes": 0,
    },
}
