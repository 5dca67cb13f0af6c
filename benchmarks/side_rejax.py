"""rejax's side of the benchmark. It needs gymnax 0.0.9, so it has an environment of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from rejax import DQN
from rejax.networks import EpsilonGreedyPolicy

from work import Work, serve


class MinAtarNetwork(nn.Module):
    action_dim: int

    @nn.compact
    def __call__(self, screens: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(screens)).reshape(len(screens), -1)
        return nn.Dense(self.action_dim)(nn.relu(nn.Dense(128)(x)))

    def take(self, screens: jax.Array, actions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(self(screens), actions[:, None], axis=1)[:, 0]


def prepare(work: Work) -> Callable[[], tuple[int, int]]:
    minatar = work.network == "minatar"
    algorithm = DQN.create(
        env="Breakout-MinAtar" if minatar else work.env,
        agent_kwargs={"activation": "relu"},
        ddqn=False,
        polyak=0.0,
        learning_rate=1e-4,
        max_grad_norm=10.0,
        num_envs=work.num_envs,
        num_epochs=work.num_envs // work.train_freq,
        batch_size=work.batch_size,
        buffer_size=work.buffer_size,
        fill_buffer=work.learning_starts,
        target_update_freq=work.target_update_interval,
    )
    if minatar:
        algorithm = algorithm.replace(
            agent=EpsilonGreedyPolicy(MinAtarNetwork)(algorithm.action_dim)
        )

    # Its own `train` is this loop with a fixed length, and evaluations around it.
    def iterate(state: Any, count: int) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, state: algorithm.train_iteration(state), state)

    keys = jax.random.split(jax.random.PRNGKey(0), work.seeds)
    if work.seeds > 1:
        state, advance = jax.vmap(algorithm.init_state)(keys), jax.vmap(iterate, (0, None))
    else:
        state, advance = algorithm.init_state(keys[0]), iterate
    state = jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x)), state)
    advance = jax.jit(advance)
    state = jax.block_until_ready(advance(state, work.learning_starts // work.num_envs + 4))

    def counts() -> tuple[int, int]:
        return int(state.global_step.sum()), int(state.q_ts.step.sum())

    def train() -> tuple[int, int]:
        nonlocal state
        before, state = counts(), advance(state, work.window // work.num_envs)
        after = counts()
        return after[0] - before[0], after[1] - before[1]

    return train


if __name__ == "__main__":
    serve(prepare)
