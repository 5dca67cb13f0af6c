"""Single steps drawn from the tables of a small problem, to evaluate a fixed policy in it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.randomness import random_below
from dqv.core.types import Array, Observation, Sequences
from dqv.envs.corridor import Solution
from dqv.experience.base import Experience, Sample


class KnownModel(Experience):
    """Every pair of a state and an action is as likely."""

    def __init__(self, solution: Solution, batch_size: int) -> None:
        self.solution, self._batch_size = solution, batch_size

    @property
    def example_extras(self) -> Mapping[str, Any]:
        return {"pi_t": self.solution.policy[0].astype(np.float32)}

    def observed(self, states: Any) -> Observation:
        one_hot = jax.nn.one_hot(states, len(self.solution.successors))
        return Observation((one_hot[:, None],))

    def sample(self, state: Any, key: Array, step: Array, planned: Any = None) -> Sample:
        tables = jax.tree.map(jnp.asarray, self.solution)
        num_actions = tables.successors.shape[1]
        pair = random_below(key, len(tables.inner_states) * num_actions, self._batch_size)
        s_tm1, action = tables.inner_states[pair // num_actions], pair % num_actions
        s_t = tables.successors[s_tm1, action]
        sequences = Sequences(
            action=action[:, None],
            reward=tables.rewards[s_tm1, action][:, None],
            terminal=tables.ends[s_tm1, action][:, None],
            is_greedy=None,
            is_recorded=jnp.ones((self._batch_size, 1), bool),
            observation_at=lambda time: self.observed(jnp.where(time == 0, s_tm1, s_t)),
            extras={"pi_t": tables.policy[s_t]},
        )
        return Sample(sequences)
