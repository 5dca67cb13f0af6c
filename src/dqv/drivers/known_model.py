"""Offline learning in a problem whose exact values are known."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import Array
from dqv.drivers.algorithm import Algorithm, Start
from dqv.drivers.loop import LoopDriver
from dqv.drivers.offline import OfflineLoop
from dqv.drivers.tally import Tally
from dqv.experience.known_model import KnownModel
from dqv.networks import Model


class KnownModelDriver(LoopDriver):
    """Scores a model against the exact values. In a sweep over rates, divergence is a result."""

    stops_at_divergence = False

    def __init__(self, algorithm: Algorithm, starts: Sequence[Start]) -> None:
        super().__init__(OfflineLoop(algorithm), starts)

    def exact_scores(self, member: int) -> dict[str, float]:
        error = float(_squared_error(self.algorithm.experience, self.model(member)))
        return {"squared_error": error if np.isfinite(error) else float(np.finfo(np.float32).max)}

    def metrics(self, tally: Tally) -> dict[str, float]:
        return {}


@functools.partial(jax.jit, static_argnums=0)
def _squared_error(problem: KnownModel, model: Model) -> Array:
    states, exact_q = problem.solution.inner_states, problem.solution.exact_q
    return jnp.square(model(problem.observed(states).parts).q - exact_q[states]).sum()
