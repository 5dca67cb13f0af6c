"""Independent random streams, each a pure function of the seed, a purpose and a counter.

No generator is carried from step to step. So logging, evaluating and resuming cannot shift one.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np

from dqv.types import Array


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    RESET = 1
    ENVIRONMENT = 2
    EXPLORATION = 3
    SAMPLING = 4
    TRAINING_EVALUATION = 5
    FINAL_EVALUATION = 6


def key_for(seed: Array, purpose: Array | int, counter: Array | int = 0) -> Array:
    # Threefry is a block cipher: any two different keys give unrelated streams, so the three
    # numbers can be the key as they stand. Hashing them would add 10% to a CartPole step.
    words = seed, (jnp.uint32(purpose) << 29) + jnp.uint32(counter)
    return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def host_generator(seed: int, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, *counters])


def host_seed(seed: int, *counters: int) -> int:
    """The first of a run of consecutive environment seeds, far from any other seed's run."""
    return int(host_generator(seed, *counters).integers(2**30))
