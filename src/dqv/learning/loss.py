"""From any rule's targets to a loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from dqv.core.types import Array, Estimates, Rule, Values
from dqv.learning.returns import Batch
from dqv.networks import Model
from dqv.networks.layouts import Network
from dqv.policy.acting import legal_only

ERROR_LOSSES = {"huber": optax.huber_loss, "squared": optax.l2_loss}


class UpdateSummary(NamedTuple):
    """Errors and losses are in the network's units, and `mean_q` in the user's."""

    td_errors: Array
    td_loss: Array
    value_loss: Array
    mean_q: Array


@dataclass(frozen=True)
class Loss:
    rule: Rule
    of_error: Callable[[Array], Array]

    def __call__(
        self,
        online: Network,
        target: Network,
        model: Model,
        batch: Batch,
        weights: Array | float,
        extras: Mapping[str, Array],
    ) -> tuple[Array, UpdateSummary]:
        """Q's loss, V's loss and the rule's penalty. `model` only scales the inputs."""
        inputs_tm1, inputs_t = model.inputs(batch.s_tm1.parts), model.inputs(batch.s_t.parts)

        def estimates(tm1: Values, t: Values) -> Estimates:
            tm1, t = legal_only(tm1, batch.s_tm1.mask), legal_only(t, batch.s_t.mask)
            return Estimates(tm1.q, tm1.v, tm1.advantage, t.q, t.v)

        values = online(inputs_tm1)
        targets = jax.vmap(self.rule)(
            batch.transition,
            estimates(values, online(inputs_t)),
            estimates(target(inputs_tm1), target(inputs_t)),
            **extras,
        )
        is_taken = jax.nn.one_hot(batch.transition.a_tm1, values.q.shape[1], dtype=bool)
        q = jnp.where(is_taken, values.q, 0).sum(axis=1)
        td_errors = lax.stop_gradient(targets.q) - q
        td_loss = jnp.mean(weights * self.of_error(td_errors))
        value_loss = jnp.zeros((), jnp.float32)
        if targets.v is not None:
            value_errors = lax.stop_gradient(targets.v) - values.v
            value_loss = jnp.mean(weights * self.of_error(value_errors))
        total = td_loss + value_loss + jnp.mean(weights * targets.penalty)
        mean_q = q.mean() * model.scaling.value_unit
        return total, UpdateSummary(td_errors, td_loss, value_loss, mean_q)
