"""The policy, as a pure function."""

from typing import NamedTuple

import jax.numpy as jnp

from dqv.core.types import Array, HostOrDevice, Observation, Values
from dqv.networks import Model
from dqv.networks.noise import with_noise
from dqv.networks.recurrent import Memory
from dqv.policy.exploration import Exploration
from dqv.policy.memory import Stack, push


class Decision(NamedTuple):
    stack: Stack  # what it was made on, and what the next frame is pushed onto
    values: Values  # with the lowest float as the Q of an illegal action
    action: HostOrDevice
    is_greedy: HostOrDevice
    rows: HostOrDevice  # of Q that an action with dimensions stands for; None for others
    quantiles: HostOrDevice = None  # of each action's return, for those who study a policy
    memory: HostOrDevice = None  # a recurrent network's, after this decision

    @property
    def chosen_rows(self) -> HostOrDevice:
        return self.action[:, None] if self.rows is None else self.rows


def act(
    model: Model,
    stack: Stack,
    memory: Array | None,
    observation: Observation,
    begins: Array,
    exploration: Exploration | None,
) -> Decision:
    """On one more frame. `begins` says where it is the first of an episode."""
    if memory is not None:
        memory = jnp.where(begins[:, None], 0, memory)
    stack = push(stack, observation.parts, begins)
    return decide(model, stack, memory, observation.mask, exploration)


def decide(
    model: Model,
    stack: Stack,
    memory: Array | None,
    mask: Array | None,
    exploration: Exploration | None,
) -> Decision:
    features = model.features(stack, memory)
    values, actions = model.values(features), model.actions
    q = actions.legal_only(values.q, mask)
    action = greedy = actions.greedy(q)
    if exploration is not None:
        if exploration.noise_key is not None:
            noisy_q = with_noise(model, exploration.noise_key).values(features).q
            action = actions.greedy(actions.legal_only(noisy_q, mask))
        action = exploration.applied_to(action, mask, actions)
    is_greedy = (action == greedy).reshape(len(action), -1).all(axis=1)
    rows = actions.rows(action) if action.ndim > 1 else None
    if memory is not None:
        memory = Memory.after(model.network.hidden_in(features), action).packed()
    values = values._replace(q=actions.whole_values(q, greedy))
    return Decision(stack, values, action, is_greedy, rows, memory=memory)


def q_values(model: Model, stack: Stack, memory: Array | None, mask: Array | None) -> Array:
    """As users get them: illegal actions have theirs too."""
    q, actions = model(stack, memory).q, model.actions
    return actions.whole_values(q, actions.greedy(actions.legal_only(q, mask)))
