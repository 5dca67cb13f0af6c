"""What changes with the step count. Nothing here depends on the length of the run."""

import jax.numpy as jnp

from dqv.settings import Config
from dqv.types import Array


def epsilon(config: Config, step: Array) -> Array:
    first, final = config.exploration_initial_eps, config.exploration_final_eps
    decayed = _linear(config, step, first, final, config.exploration_steps)
    return jnp.where(step < config.learning_starts, 1.0, decayed)


def priority_beta(config: Config, step: Array) -> Array:
    return _linear(config, step, config.priority_beta, 1.0, config.priority_beta_steps)


def learning_rate_fraction(config: Config, step: Array) -> Array | float:
    steps = config.learning_rate_decay_steps
    return _linear(config, step, 1.0, config.learning_rate_final_fraction, steps) if steps else 1.0


def rounds_due(config: Config, step: Array) -> Array:
    """The number of the last round of updates at or before `step`; none falls in the warm-up."""
    return jnp.maximum(step, config.learning_starts) // config.train_freq


def has_learned(config: Config, step: Array) -> Array:
    """Whether an update comes before the action that is chosen at `step`."""
    return rounds_due(config, step - config.num_envs) > config.learning_starts // config.train_freq


def _linear(config: Config, step: Array, first: float, final: float, steps: int) -> Array:
    left = jnp.clip((config.learning_starts + steps - step) / max(steps, 1), 0, 1)
    return final + left * (first - final)
