"""Independent random streams, each a pure function of the seed, a purpose and a counter.

No generator is carried from step to step. So logging, evaluating and resuming cannot shift one.
"""

import enum
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array

_LAP = np.uint32(2**29)
_FAR = np.uint32(0x9E3779B9)
_ASIDE = 0x85EBCA6B
_SECOND_HALF = 64  # beyond the side keys that callers take


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    RESET = 1
    ENVIRONMENT = 2
    EXPLORATION = 3
    SAMPLING = 4
    TRAINING_EVALUATION = 5
    FINAL_EVALUATION = 6


def key_for(seed: Any, purpose: Array | int, counter: Any = 0) -> Array:
    """A key of JAX's default kind for each counter."""
    return jax.random.wrap_key_data(_words(seed, purpose, counter), impl="threefry2x32")


def fast_key_for(seed: Array, purpose: Array | int, counter: Array) -> Array:
    """A key that draws ten times faster on a CPU. Never split it: chains compile very slowly."""
    return jax.random.wrap_key_data(_words(seed, purpose, counter), impl="philox4x32")


def as_fast(keys: Array) -> Array:
    """Default keys as those of the fast kind, for code that is known to split them only once."""
    return jax.random.wrap_key_data(jax.random.key_data(keys), impl="philox4x32")


def side_key(key: Array, number: int) -> Array:
    """One of several more keys for the same occasion, counted from 1.

    It is a far-off seed's. `fold_in` would hash, and XLA copies that into all that reads the key.
    """
    offset = np.array([number * _ASIDE % 2**32, 0], np.uint32)
    return jax.random.wrap_key_data(
        jax.random.key_data(key) + offset, impl=jax.random.key_impl(key)
    )


def drawn_once(draw: Callable[[Array, tuple[int]], Array], key: Array, count: int) -> Array:
    """`count` numbers, from a loop over two halves.

    Without a loop, XLA would draw a number again for every element of every array that reads it.
    """
    half = (math.ceil(count / 2),)
    keys = jnp.stack([key, side_key(key, _SECOND_HALF)])
    return lax.map(lambda key: draw(key, half), keys).ravel()[:count]


def random_below(key: Array, bound: Array | int, count: int) -> Array:
    # `randint` would split the key. The remainder favours none of a million by over 0.03%.
    bits = jax.random.bits(key, (count,), jnp.uint32)
    return (bits % jnp.uint32(bound)).astype(jnp.int32)


def _words(seed: Array, purpose: Array | int, counter: Any) -> Array:
    # Both generators are block ciphers: different keys give unrelated streams, unhashed.
    # The purpose takes the counter's top bits, so those select a far-off seed instead.
    lap, counter = jnp.divmod(jnp.uint32(counter), _LAP)
    seed = jnp.uint32(seed) + lap * _FAR
    place = jnp.uint32(purpose) * _LAP + counter
    return jnp.stack(jnp.broadcast_arrays(seed, place), axis=-1)


def host_generator(seed: int, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, *counters])


def host_seed(seed: int, *counters: int) -> int:
    """The first of a run of consecutive environment seeds, far from any other seed's run."""
    return int(host_generator(seed, *counters).integers(2**30))
