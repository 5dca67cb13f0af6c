"""Which pixels move the value, and which the best action's advantage (Wang et al. 2016)."""

import jax
import jax.numpy as jnp

from dqv.core.types import Array
from dqv.networks import Model


@jax.jit
def saliency_maps(
    model: Model, stack: tuple[Array, ...], action: Array, memory: Array | None = None
) -> tuple[Array, Array]:
    """|dV/ds| and |dA(s, action)/ds| over the first image of one stacked observation.

    Each pixel shows its largest magnitude over frames and channels.
    """

    def value_and_advantage(image: Array) -> Array:
        values = model((image, *stack[1:]), memory)
        q = values.q[0]
        v = q.mean() if values.v is None else values.v[0]
        # Under the max aggregation the best action's Q - V is always zero, and shows nothing.
        baseline = q.mean() if model.network.best_advantage_is_zero else v
        return jnp.stack([v, q[action] - baseline])

    _, pull_back = jax.vjp(value_and_advantage, stack[0].astype(jnp.float32))
    kept = [axis + 2 for axis in model.scaling.parts[0].image_axes or ()]
    others = [axis for axis in range(stack[0].ndim) if axis not in kept]
    value, advantage = (jnp.abs(pull_back(row)[0]).max(axis=others) for row in jnp.eye(2))
    return value, advantage
