"""Independent random streams, each a pure function of the seed, a purpose and a counter.

No generator is carried from step to step. So logging, evaluating and resuming cannot shift one.
"""

import enum

import jax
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


def key_for(seed: Array, *counters: Array | int) -> Array:
    # On a CPU, Philox takes a tenth of the time of JAX's default generator.
    key = jax.random.key(seed, impl="philox4x32")
    for counter in counters:
        key = jax.random.fold_in(key, counter)
    return key


def host_generator(seed: int, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, *counters])


def host_seed(seed: int, *counters: int) -> int:
    """The first of a run of consecutive environment seeds, far from any other seed's run."""
    return int(host_generator(seed, *counters).integers(2**30))
