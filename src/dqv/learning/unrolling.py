"""Runs a network with memory along stretches of episodes, to give the features of a batch."""

import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array, History
from dqv.networks import Model
from dqv.networks.layouts import Features, Network
from dqv.networks.recurrent import remembered


def unrolled_features(
    network: Network, model: Model, history: History, steps: Array
) -> tuple[Features, Features]:
    """At each row of the batch, and `steps` later."""
    first = network.unpacked(history.memory)
    taken = remembered(history.action.reshape(*history.action.shape[:2], -1))
    previous_actions = jnp.concatenate([first.action[None], taken.swapaxes(0, 1)])

    def along(times: np.ndarray, hidden: Array) -> Features:
        stacks = jax.vmap(history.observation_at)(times).parts
        inputs = model.inputs(tuple(x.reshape(-1, *x.shape[2:]) for x in stacks))
        return network.features_along(inputs, previous_actions[times], hidden)

    # The later steps are only bootstrapped from, and for many rules by the target network alone.
    early, late = np.split(np.arange(history.action.shape[1]), [history.learned_steps])
    learned = along(early, first.hidden)
    beyond = along(late, network.hidden_in(tuple(x[-1] for x in learned)))
    whole = tuple(map(jnp.concatenate, zip(learned, beyond, strict=True)))
    return (
        tuple(x[history.time, history.stretch] for x in learned),
        tuple(x[history.time + steps, history.stretch] for x in whole),
    )
