"""rejax's side of the benchmark. It needs gymnax 0.0.9, so it has an environment of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from rejax import DQN, IQN, PQN
from rejax.networks import EpsilonGreedyPolicy

from work import Work, serve


class MinAtarNetwork(nn.Module):
    action_dim: int
    layer_norm: bool

    @nn.compact
    def __call__(self, screens: jax.Array) -> jax.Array:
        def activated(x: jax.Array) -> jax.Array:
            return nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)

        x = activated(nn.Conv(16, (3, 3), padding="VALID")(screens)).reshape(len(screens), -1)
        return nn.Dense(self.action_dim)(activated(nn.Dense(128)(x)))

    def take(self, screens: jax.Array, actions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(self(screens), actions[:, None], axis=1)[:, 0]


def make_algorithm(work: Work) -> Any:
    minatar = work.network == "minatar"
    shared = {
        "env": "Breakout-MinAtar" if minatar else work.env,
        "learning_rate": 1e-4,
        "max_grad_norm": 10.0,
        "num_envs": work.num_envs,
        "normalize_observations": work.scales,
        "normalize_rewards": work.scales,
    }
    with_replay = {
        "polyak": 0.0,
        "num_epochs": work.num_envs // work.train_freq,
        "batch_size": work.batch_size,
        "buffer_size": work.buffer_size,
        "fill_buffer": work.learning_starts,
        "target_update_freq": work.target_update_interval,
    }
    if work.agent == "pqn":
        algorithm = PQN.create(
            **shared,
            num_steps=work.train_freq // work.num_envs,
            num_minibatches=work.train_freq // work.batch_size,
            num_epochs=work.n_epochs,
        )
    elif work.agent == "iqn":  # it adds the last hidden layer itself, and acts on 32 levels
        network = {"activation": "relu", "hidden_layer_sizes": work.hidden_sizes[:-1]}
        levels = {"num_tau_samples": work.n_quantiles, "num_tau_prime_samples": work.n_quantiles}
        algorithm = IQN.create(**shared, **with_replay, **levels, agent_kwargs=network)
    else:
        network = {"activation": "relu"}
        algorithm = DQN.create(**shared, **with_replay, ddqn=False, agent_kwargs=network)
    if not minatar:
        return algorithm
    agent = EpsilonGreedyPolicy(MinAtarNetwork)(algorithm.action_dim, work.agent == "pqn")
    return algorithm.replace(agent=agent)


def prepare(work: Work) -> Callable[[], tuple[int, int]]:
    algorithm = make_algorithm(work)
    iteration_steps = max(work.num_envs, work.train_freq)

    # Its own `train` is this loop with a fixed length, and evaluations around it.
    def iterate(state: Any, count: int) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, state: algorithm.train_iteration(state), state)

    keys = jax.random.split(jax.random.PRNGKey(0), work.seeds)
    if work.seeds > 1:
        state, advance = jax.vmap(algorithm.init_state)(keys), jax.vmap(iterate, (0, None))
    else:
        state, advance = algorithm.init_state(keys[0]), iterate
    # Its running statistics begin as integers, which only a loop of fixed length promotes.
    once = algorithm.train_iteration
    later = jax.eval_shape(jax.vmap(once) if work.seeds > 1 else once, state)
    state = jax.tree.map(lambda x, like: jnp.array(x, like.dtype), state, later)
    advance = jax.jit(advance)
    state = jax.block_until_ready(advance(state, work.warm_up // iteration_steps))

    def counts() -> tuple[int, int]:
        return int(state.global_step.sum()), int(state.q_ts.step.sum())

    def train() -> tuple[int, int]:
        nonlocal state
        before, state = counts(), advance(state, work.window // iteration_steps)
        after = counts()
        return after[0] - before[0], after[1] - before[1]

    return train


if __name__ == "__main__":
    serve(prepare)
