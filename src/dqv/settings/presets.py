"""Named agents and presets, as data."""

from typing import Any, NamedTuple

Table = dict[str, Any]


def _agent(rule: str, network: str, **more: Any) -> Table:
    plain = {"values": "scalar", "replay": "uniform", "noisy": False}
    return {"rule": rule, "network": network, **plain, **more}


_DUELING_TRICKS: Table = {"rescale_gradient": True, "max_grad_norm": 10.0}
_RAINBOW_PARTS: Table = {"replay": "proportional", "noisy": True, "n_steps": 3}
_WITHOUT_REPLAY: Table = {"replay": "none", "layer_norm": True, "conv_layer_norm": True}

AGENTS: dict[str, Table] = {
    "auto": _agent("ddqn", "dueling"),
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
    "c51": _agent("dqn", "single", values="categorical"),
    "qr-dqn": _agent("dqn", "single", values="quantile"),
    "iqn": _agent("dqn", "single", values="implicit"),
    "rainbow": _agent(
        "ddqn", "dueling", values="categorical", priority_alpha=0.5, **_RAINBOW_PARTS
    ),
    "btr": _agent("munchausen", "dueling", values="implicit", priority_alpha=0.2, **_RAINBOW_PARTS),
    "pqn": _agent("dqn", "single", **_WITHOUT_REPLAY),
    "dqv-lambda": _agent("dqv", "shared", **_WITHOUT_REPLAY),
}

ROWS_BY_FAMILY: dict[tuple[str, str], Table] = {
    ("auto", "minatar"): AGENTS["ddqn"],  # a second stream would double its largest layer
    ("auto", "atari"): AGENTS["dqv"],
}

# Schaul et al. 2016
REPLAYS: dict[str, Table] = {
    "none": {},
    "uniform": {},
    "proportional": {"priority_alpha": 0.6, "priority_beta": 0.4},
    "rank": {"priority_alpha": 0.7, "priority_beta": 0.5},
}

_NORMALIZED: Table = {"normalize_observations": True, "normalize_rewards": True}

_FAST_VECTOR: Table = {
    **_NORMALIZED,
    "total_timesteps": 200_000,
    "num_envs": 16,
    "acting_lag": 128,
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
    "weight_averaging": 0.1,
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
    "acting_lag": 128,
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

# What DQN Zoo's distributional agents have in common
_ZOO: Table = {
    **_NATURE,
    "optimizer": "adam",
    "optimizer_eps": 0.01 / 32,
    "max_grad_norm": 10.0,
    "exploration_final_eps": 0.01,
    "eval_eps": 0.001,
    "eval_max_steps": 108_000 // 4,
    "v_min": -10.0,
    "v_max": 10.0,
    "quantile_kappa": 1.0,
}

_PQN: Table = {
    "num_envs": 128,
    "train_freq": 128 * 32,
    "batch_size": 128,
    "gradient_steps": 64,  # so that an agent with a replay makes as many updates
    "learning_starts": 0,
    "loss": "squared",
    "optimizer": "radam",
    "optimizer_eps": 1e-8,
    "max_grad_norm": 10.0,
    "eval_eps": 0.0,
}

# For each preset, its settings for each family of environments that it suits.
PRESETS: dict[str, dict[str, Table]] = {
    "fast": {
        "vector": _FAST_VECTOR,
        "minatar": _FAST_MINATAR,
        "image": {**_FAST_PIXELS, **_NORMALIZED, "num_envs": 4, "weight_averaging": 0.1},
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
    "c51-paper": {"atari": _ZOO},
    "qr-dqn-paper": {"atari": {**_ZOO, "learning_rate": 5e-5, "n_quantiles": 201}},
    "iqn-paper": {
        "atari": {
            **_ZOO,
            "learning_rate": 5e-5,
            "max_grad_norm": 0.0,
            "learning_starts": 20_000,
            "n_quantiles": 64,
        }
    },
    "rainbow-paper": {
        "atari": {
            **_ZOO,
            "learning_rate": 6.25e-5,
            "optimizer_eps": 0.005 / 32,
            "target_update_interval": 8_000,
            "learning_starts": 20_000,
            "noisy_sigma": 0.1,
            "eval_eps": 0.0,
        }
    },
    "btr-paper": {
        "atari": {
            **_ZOO,
            "torso": "impala",
            "torso_width": 2,
            "torso_pool": 6,
            "n_quantiles": 8,
            "gamma": 0.997,
            "num_envs": 64,
            "train_freq": 64,
            "batch_size": 256,
            "learning_rate": 1e-4,
            "optimizer_eps": 0.005 / 256,
            "target_update_interval": 500 * 64,
            "buffer_size": 2**20,
            "learning_starts": 200_000,
            "terminal_on_life_loss": False,
            "eval_eps": 0.01,
        }
    },
    "pqn-paper": {
        "atari": {
            **_NATURE,
            **_PQN,
            "exploration_final_eps": 0.001,
            "exploration_steps": 5_000_000,
            "eval_max_steps": 108_000 // 4,
        },
        "minatar": {
            **_PQN,
            "total_timesteps": 10_000_000,
            "torso": "minatar",
            "hidden_sizes": (128,),
            "learning_rate": 5e-4,
            "learning_rate_decay_steps": 10_000_000,
            "learning_rate_final_fraction": 0.0,
            "exploration_final_eps": 0.05,
            "exploration_steps": 1_000_000,
            "eval_interval": 500_000,
            "log_interval": 50_000,
        },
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


class Case(NamedTuple):
    """What changes in a preset for some parts. A tuple in `when` stands for any of its items."""

    when: Table
    settings: Table

    def applies_to(self, facts: Table) -> bool:
        return all(
            facts[name] in (wanted if isinstance(wanted, tuple) else (wanted,))
            for name, wanted in self.when.items()
        )


_FAST_ROLLOUTS: Table = {"preset": "fast", "replay": "none"}
_WITH_REPLAY: Table = {"replay": ("uniform", "proportional", "rank")}
_NOISY_REPLAY: Table = {"noisy": True, **_WITH_REPLAY}
_FAST_RECURRENT_REPLAY: Table = {"preset": "fast", "memory": "gru", **_WITH_REPLAY}

_FAST_ONLINE: Table = {"preset": "fast", "task": "control", "memory": "none", **_WITH_REPLAY}
_OPEN_ENDED_SCHEDULES: Table = {
    "learning_rate_decay_steps": 0,
    "learning_rate_halving_steps": 100_000,
    "exploration_steps": 0,
    "exploration_halving_steps": 500,
}
_ANY_LENGTH: Table = {
    **_OPEN_ENDED_SCHEDULES,
    "n_steps": 8,
    "recheck_greedy": True,
    "learning_starts": 256,
    "extra_updates_until": 64_000,
}

_OFFLINE: Table = {
    "total_timesteps": 20_000,
    "conservatism": 0.3,
    "n_steps": 1,
    "watkins_cut": True,
    "learning_rate_decay_steps": 20_000,
    "target_update_interval": 100,
    "priority_beta_steps": 20_000,
    "eval_interval": 5_000,
    "log_interval": 1_000,
}
_OFFLINE_WITH_MEMORY: Table = {"total_timesteps": 10_000, "learning_rate_decay_steps": 10_000}

# Later ones overrule earlier ones.
CASES: list[Case] = [
    Case(
        {"preset": "dueling-paper", "replay": ("proportional", "rank")}, {"learning_rate": 6.25e-5}
    ),
    Case(
        {**_FAST_ONLINE, "family": "vector"},
        {
            **_ANY_LENGTH,
            "buffer_size": 200_000,
            "target_update_interval": 256,
            "optimizer_eps": 1e-5,
        },
    ),
    Case(
        {**_FAST_ONLINE, "family": "image"},
        {
            **_ANY_LENGTH,
            "buffer_size": 50_000,
            "target_update_interval": 1_024,
            "train_freq": 16,
            "loss": "squared",
            "learning_rate": 1e-3,
            "num_envs": 16,
        },
    ),
    Case(
        {**_FAST_ONLINE, "family": "minatar"},
        {
            **_OPEN_ENDED_SCHEDULES,
            "torso": "small-peaks",
            "num_envs": 64,
            "train_freq": 64,
            "batch_size": 64,
            "extra_updates_until": 256_000,
            "learning_rate": 2e-3,
            "learning_rate_halving_steps": 1_000_000,
            "weight_averaging": 0.1,
            "buffer_size": 200_000,
            "exploration_final_eps": 0.002,
        },
    ),
    Case(
        {**_FAST_ONLINE, "family": "atari"},
        {
            **_OPEN_ENDED_SCHEDULES,
            "frame_differences": True,
            "learning_starts": 2_000,
            "learning_rate_halving_steps": 500_000,
            "exploration_halving_steps": 100,
            "weight_averaging": 0.1,
        },
    ),
    Case({"preset": "fast", "values": "implicit"}, {"n_quantiles": 8}),
    Case(
        _FAST_ROLLOUTS,
        {
            "train_freq": 512,
            "td_lambda": 0.8,
            "watkins_cut": False,
            "learning_starts": 0,
            "exploration_repeat": 1,
            "acting_lag": 0,
        },
    ),
    Case(
        {**_FAST_ROLLOUTS, "family": "vector"},
        {"td_lambda": 0.9, "n_epochs": 8, "exploration_repeat": 8, "exploration_final_eps": 0.05},
    ),
    Case({**_FAST_ROLLOUTS, "family": "minatar"}, {"n_epochs": 4, "batch_size": 64}),
    Case({**_FAST_ROLLOUTS, "family": "image"}, {"n_epochs": 4}),
    # A batch must hold several stretches of episodes, so updates are larger and fewer.
    Case({"preset": "fast", "memory": "gru"}, {"batch_size": 256}),
    Case({**_FAST_RECURRENT_REPLAY, "family": "vector"}, {"train_freq": 32}),
    Case({**_FAST_RECURRENT_REPLAY, "family": ("minatar", "atari", "image")}, {"train_freq": 64}),
    # Without a replay, noise alone can lose an action for good.
    Case(
        _NOISY_REPLAY,
        {"exploration_steps": 0, "exploration_halving_steps": 0, "exploration_final_eps": 0.0},
    ),
    Case(
        {**_NOISY_REPLAY, "preset": "fast"},
        {"n_steps": 3, "watkins_cut": False, "recheck_greedy": False},
    ),
    Case({"preset": "fast", "branch_actions": True}, {"exploration_repeat": 1}),
    Case({"task": "offline"}, _OFFLINE),
    Case({"task": "offline", "memory": "gru"}, _OFFLINE_WITH_MEMORY),
    Case({"preset": "btr-paper"}, {"exploration_steps": 2_000_000, "exploration_final_eps": 0.01}),
]

# What a task fixes, whatever is given. Offline, and in policy evaluation, a step is one update.
TASKS: dict[str, Table] = {
    "control": {},
    "offline": {"train_freq": 1, "gradient_steps": 1, "learning_starts": 0},
    "policy-evaluation": {
        "num_envs": 1,
        "train_freq": 1,
        "gradient_steps": 1,
        "learning_starts": 0,
        "n_steps": 1,
        "watkins_cut": False,
        "frame_stack": 1,
        "normalize_rewards": False,
        "weight_averaging": 0.0,
        "acting_lag": 0,
        "eval_interval": 0,
        "final_eval_episodes": 0,
    },
}
