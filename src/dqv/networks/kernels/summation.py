"""A sum over samples that is fast on a CPU, where XLA would first write out every term."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from dqv.core import device
from dqv.core.types import Array

_TERMS_AT_ONCE = 8


def sum_over[T](term: Callable[[Array], T], samples: Array) -> T:
    """The sum of `term(sample)` along the first axis of `samples`."""
    if not device.on_cpu():
        return jax.tree.map(lambda x: x.sum(axis=0), jax.vmap(term)(samples))

    def add(total: T, sample: Array) -> tuple[T, None]:
        return jax.tree.map(jnp.add, total, term(sample)), None

    zeros = jax.tree.map(jnp.zeros_like, term(samples[0]))
    return lax.scan(add, zeros, samples, unroll=_TERMS_AT_ONCE)[0]
