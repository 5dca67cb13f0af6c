"""The policy, as a pure function."""

from typing import NamedTuple

import jax.numpy as jnp

from dqv.core.types import Array, HostOrDevice, Observation, Values
from dqv.networks import Model
from dqv.networks.noise import with_noise
from dqv.policy.exploration import Exploration
from dqv.policy.memory import Stack, push


class Decision(NamedTuple):
    stack: Stack  # what it was made on, and the policy's memory for the next one
    values: Values  # with the lowest float as the Q of an illegal action
    action: HostOrDevice
    is_greedy: HostOrDevice
    quantiles: HostOrDevice = None  # of each action's return, for those who study a policy


def act(
    model: Model,
    stack: Stack,
    observation: Observation,
    begins: Array,
    exploration: Exploration | None,
) -> Decision:
    """On one more frame. `begins` says where it is the first of an episode."""
    return decide(model, push(stack, observation.parts, begins), observation.mask, exploration)


def decide(
    model: Model, stack: Stack, mask: Array | None, exploration: Exploration | None
) -> Decision:
    if exploration is not None and exploration.noise_key is not None:
        model = with_noise(model, exploration.noise_key)
    values = legal_only(model(stack), mask)
    action = greedy = values.q.argmax(axis=1).astype(jnp.int32)
    if exploration is not None:
        action = exploration.applied_to(greedy, mask, num_actions=values.q.shape[1])
    return Decision(stack, values, action, action == greedy)


def legal_only(values: Values, mask: Array | None) -> Values:
    if mask is None:
        return values
    # The lowest float, unlike -inf, gives no NaN when a rule weights it by zero.
    return values._replace(q=jnp.where(mask, values.q, jnp.finfo(values.q.dtype).min))
