"""Acting: frame stacks and epsilon-greedy choice, as compiled code."""

import jax
import jax.numpy as jnp
import numpy as np

from dqv.randomness import Purpose, fast_key_for
from dqv.types import Array, Layout

Stack = tuple[Array, ...]  # parts of the shape (environments, stack, ...), oldest frame first


def empty_stack(layout: Layout, num_envs: int, size: int) -> Stack:
    return tuple(jnp.zeros((num_envs, size, *part.shape), part.dtype) for part in layout.arrays)


def push(stack: Stack, parts: tuple[Array, ...], begins: Array) -> Stack:
    """Append a frame. Where an episode begins, the frames before it are zeros."""

    def push_one(old: Array, new: Array) -> Array:
        if old.shape[1] == 1:
            return new[:, None]
        kept = jnp.where(begins.reshape(-1, *[1] * (old.ndim - 1)), 0, old[:, 1:]).astype(old.dtype)
        return jnp.concatenate([kept, new[:, None]], axis=1)

    return tuple(map(push_one, stack, parts))


def exploration_draws(seed: Array, step: Array, num_envs: int, repeat: int) -> Array:
    """Numbers for `choose` that stay the same for 1, 2, 4, ... or `repeat` steps.

    Held actions reach places that jitter does not (Dabney et al. 2021). Environments take the
    durations in turn, so this needs no state, and epsilon remains the share of random steps.
    """
    lanes, time = np.arange(num_envs), step // num_envs
    durations = np.minimum(2 ** np.arange((repeat - 1).bit_length() + 1), repeat)
    turns = (time // repeat + lanes[: len(durations)]) % len(durations)  # later lanes repeat these
    held_since = time - time % repeat % jnp.asarray(durations)[turns]
    keys = fast_key_for(seed, Purpose.EXPLORATION, held_since * num_envs)
    by_turn = jax.vmap(lambda key: jax.random.uniform(key, (num_envs, 2)))(keys)
    return by_turn[lanes % len(durations), lanes]


def legal_only(q: Array, mask: Array | None) -> Array:
    # The lowest float, unlike -inf, gives no NaN when a rule weights it by zero.
    return q if mask is None else jnp.where(mask, q, jnp.finfo(q.dtype).min)


def choose(q: Array, mask: Array | None, epsilon: Array | float, draws: Array) -> Array:
    """Epsilon-greedy legal actions. `draws` has two uniform numbers for each environment."""
    if mask is None:
        random = (draws[:, 1] * q.shape[1]).astype(jnp.int32)
    else:
        legal_so_far = jnp.cumsum(mask, axis=1)
        random = jnp.argmax(legal_so_far > draws[:, 1:] * legal_so_far[:, -1:], axis=1)
    greedy = legal_only(q, mask).argmax(axis=1)
    return jnp.where(draws[:, 0] < epsilon, random, greedy).astype(jnp.int32)
