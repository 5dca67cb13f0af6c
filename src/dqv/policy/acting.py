"""The policy, as a pure function."""

from typing import NamedTuple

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
    rows: HostOrDevice  # of Q that an action with dimensions stands for; None for others
    quantiles: HostOrDevice = None  # of each action's return, for those who study a policy

    @property
    def chosen_rows(self) -> HostOrDevice:
        return self.action[:, None] if self.rows is None else self.rows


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
    values, actions = model(stack), model.actions
    q = actions.legal_only(values.q, mask)
    action = greedy = actions.greedy(q)
    if exploration is not None:
        if exploration.noise_key is not None:
            noisy_q = with_noise(model, exploration.noise_key)(stack).q
            action = actions.greedy(actions.legal_only(noisy_q, mask))
        action = exploration.applied_to(action, mask, actions)
    is_greedy = (action == greedy).reshape(len(action), -1).all(axis=1)
    rows = actions.rows(action) if action.ndim > 1 else None
    return Decision(
        stack, values._replace(q=actions.whole_values(q, greedy)), action, is_greedy, rows
    )
