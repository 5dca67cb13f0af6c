"""When a policy acts at random, and how."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dqv.core import schedules
from dqv.core.randomness import Purpose, fast_key_for, side_key
from dqv.core.types import Array, HostOrDevice
from dqv.networks.actions import Listed
from dqv.settings import Config


class Exploration(NamedTuple):
    epsilon: HostOrDevice
    draws: HostOrDevice  # uniform numbers for each environment: whether, and then which
    noise_key: Array | None = None  # for noisy layers

    def applied_to(self, greedy: Array, mask: Array | None, actions: Listed) -> Array:
        """With the chance epsilon, a random legal action in place of the greedy one."""
        explores = jnp.expand_dims(self.draws[:, 0] < self.epsilon, range(1, greedy.ndim))
        return jnp.where(explores, actions.random(self.draws[:, 1:], mask), greedy)


def draws_per_step(actions: Listed) -> int:
    return 1 + actions.draws_needed


def in_training(config: Config, actions: Listed, seed: Array, step: Array) -> Exploration:
    draws = held_draws(
        seed, step, config.num_envs, config.exploration_repeat, draws_per_step(actions)
    )
    key = fast_key_for(seed, Purpose.EXPLORATION, step)
    noise_key = side_key(key, 1) if config.noisy else None
    return Exploration(epsilon(config, step), draws, noise_key)


def epsilon(config: Config, step: Array) -> Array:
    falling = schedules.linear(
        config.exploration_initial_eps,
        config.exploration_final_eps,
        config.exploration_steps,
        config.learning_starts,
    )
    if config.pretrained:
        return jnp.asarray(falling(step))
    return jnp.where(step < config.learning_starts + config.extra_lag, 1.0, falling(step))


def held_draws(seed: Array, step: Array, num_envs: int, longest: int, count: int = 2) -> Array:
    """Draws that stay the same for 1, 2, 4, ... or `longest` steps.

    Held actions reach places that jitter does not (Dabney et al. 2021). Time falls into spells of
    `longest` steps, and each environment moves on to the next duration at each spell. So this needs
    no state, and epsilon remains the share of random steps.
    """
    doublings = (longest - 1).bit_length()
    durations = np.minimum(2 ** np.arange(doublings + 1), longest)
    time = step // num_envs
    spell, time_in_spell = time // longest, time % longest

    # Environments with the same duration form a team, which shares a key.
    teams = np.arange(min(num_envs, len(durations)))
    duration = jnp.asarray(durations)[(spell + teams) % len(durations)]
    held_since = time - time_in_spell % duration
    keys = fast_key_for(seed, Purpose.EXPLORATION, held_since * num_envs)
    draws_by_team = jax.vmap(lambda key: jax.random.uniform(key, (num_envs, count)))(keys)
    environments = np.arange(num_envs)
    return draws_by_team[environments % len(durations), environments]
