"""dqv's side of the benchmark, through its public API."""

import tempfile
from collections.abc import Callable
from typing import Any

import dqv
from work import Work, serve


def settings_for(work: Work) -> dict[str, Any]:
    quiet = {"eval_interval": 0, "final_eval_episodes": 0}
    if work.preset:
        own = ("preset", "learning_starts", "train_freq")  # the last rules out extra updates
        return quiet | {name: getattr(work, name) for name in own}
    shared = ("num_envs", "batch_size", "train_freq", "learning_starts", "buffer_size")
    settings = {name: getattr(work, name) for name in (*shared, "target_update_interval")}
    settings |= {**quiet, "max_grad_norm": 10}
    if work.network == "nature":
        return {**settings, "preset": "nature", "precision": work.precision}
    plain: dict[str, Any] = {
        "normalize_observations": work.scales,
        "normalize_rewards": work.scales,
    }
    plain |= {"layer_norm": work.layer_norm, "exploration_repeat": 1, "weight_averaging": 0}
    plain |= {"n_quantiles": work.n_quantiles, "quantile_kappa": 1}
    plain["torso"] = work.network
    if work.network == "mlp":
        plain |= {"hidden_sizes": work.hidden_sizes}
    if work.agent == "pqn":
        # A row of metrics every 2,000 steps would be hundreds a second, where rejax writes none.
        rollouts = {"layer_norm": True, "n_epochs": work.n_epochs, "log_interval": 100_000}
        return {**settings, **plain, **rollouts}
    return {**settings, **plain, "n_steps": 1, "learning_rate": 1e-4, "loss": "huber"}


def prepare(work: Work) -> Callable[[], tuple[int, int]]:
    settings, warm_up = settings_for(work), work.warm_up
    if work.seeds > 1:
        return _many_seeds(work, settings, warm_up)
    agent = dqv.Agent(work.agent, work.env, **settings).learn(warm_up)

    def train() -> tuple[int, int]:
        before = agent.metrics[-1]
        after = agent.learn(work.window).metrics[-1]
        return after["step"] - before["step"], after["updates"] - before["updates"]

    return train


def _many_seeds(
    work: Work, settings: dict[str, Any], warm_up: int
) -> Callable[[], tuple[int, int]]:
    def train(steps: int = work.window) -> tuple[int, int]:
        """A whole run, with its folders and final checkpoints. Warm-up steps do not count."""
        with tempfile.TemporaryDirectory() as out:
            seeds, total = range(work.seeds), work.learning_starts + steps
            results = dqv.train(
                work.agent, work.env, out=out, seeds=seeds, total_timesteps=total, **settings
            )
        learning_steps = sum(result["step"] - work.learning_starts for result in results)
        return learning_steps, sum(result["updates"] for result in results)

    train(warm_up)
    return train


if __name__ == "__main__":
    serve(prepare)
