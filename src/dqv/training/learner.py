"""The one learner: any rule's targets become a loss, and the loss an update."""

import inspect
import operator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from dqv import backend
from dqv.errors import UsageError
from dqv.networks import Model
from dqv.networks.heads import Head, Separate, Single
from dqv.networks.model import scale_outputs
from dqv.settings import Config
from dqv.training.acting import legal_only
from dqv.types import Array, Batch, Estimates, Rule, Targets, Transition, Values

_RMSPROP_DECAY = 0.95


class Report(NamedTuple):
    """What an update saw. Errors and losses are in the network's units, values in the user's."""

    td_errors: Array
    td_loss: Array
    value_loss: Array
    q_mean: Array


class Learner:
    def __init__(self, config: Config, rule: Rule) -> None:
        self.config, self.rule = config, rule
        self.error_loss = optax.huber_loss if config.loss == "huber" else optax.l2_loss
        self.optimizer = {
            "adam": optax.scale_by_adam(eps=config.optimizer_eps),
            "rmsprop": optax.scale_by_stddev(_RMSPROP_DECAY, config.optimizer_eps),
            "sgd": optax.identity(),
        }[config.optimizer]

    def loss(
        self, head: Head, model: Model, frozen: Head, batch: Batch, weights: Array | float
    ) -> tuple[Array, Report]:
        """The sum of Q's loss, V's loss and the rule's penalty, as a function of `head`."""
        before, after = model.inputs(batch.s_tm1.parts), model.inputs(batch.s_t.parts)
        unit, transition = model.scaling.value_unit, batch.transition

        def estimates(tm1: Values, t: Values) -> Estimates:
            q_tm1, q_t = legal_only(tm1.q, batch.s_tm1.mask), legal_only(t.q, batch.s_t.mask)
            return Estimates(q_tm1, tm1.v, tm1.advantage, q_t, t.v)

        values = head(before)
        targets = jax.vmap(self.rule)(
            transition,
            estimates(values, head(after)),
            estimates(frozen(before), frozen(after)),
        )
        taken = jax.nn.one_hot(transition.a_tm1, values.q.shape[1], dtype=bool)
        q = jnp.where(taken, values.q, 0).sum(axis=1)
        td_errors = lax.stop_gradient(targets.q) - q
        td_loss = jnp.mean(weights * self.error_loss(td_errors))
        value_loss = jnp.zeros(())
        if targets.v is not None:
            value_errors = lax.stop_gradient(targets.v) - values.v
            value_loss = jnp.mean(weights * self.error_loss(value_errors))
        total = td_loss + value_loss + jnp.mean(weights * targets.penalty)
        return total, Report(td_errors, td_loss, value_loss, q.mean() * unit)

    def update(
        self,
        model: Model,
        frozen: Head,
        optimizer_state: Any,
        batch: Batch,
        weights: Array | float,
        rate_fraction: Array | float,
    ) -> tuple[Model, Any, Report]:
        with backend.arithmetic(model.precision):
            gradient, report = jax.grad(self.loss, has_aux=True)(
                model.head, model, frozen, batch, weights
            )
        direction, optimizer_state = self.optimizer.update(self._clipped(gradient), optimizer_state)
        head = jax.tree.map(
            lambda weight, change, rate: weight - rate * rate_fraction * change,
            model.head,
            direction,
            self._rates(model.head),
        )
        return Model(head, model.scaling, model.precision), optimizer_state, report

    def rescaled(self, optimizer_state: Any, ratio: Array) -> Any:
        """The optimiser's moments, had rewards and outputs always been `ratio` times as large."""
        if not hasattr(optimizer_state, "mu"):
            return optimizer_state
        # A hidden layer's gradient is an error times an output weight, so it grows by both.
        return optimizer_state._replace(
            mu=scale_outputs(optimizer_state.mu, ratio, others=ratio**2),
            nu=scale_outputs(optimizer_state.nu, ratio**2, others=ratio**4),
        )

    def _clipped(self, gradient: Head) -> Any:
        if not self.config.max_grad_norm:
            return gradient
        if isinstance(gradient, Separate):  # a shared norm would tie the two networks together
            return Separate(self._clipped(gradient.quality), self._clipped(gradient.value))
        norm = optax.tree.norm(gradient)
        return optax.tree.scale(jnp.minimum(1, self.config.max_grad_norm / norm), gradient)

    def _rates(self, head: Head) -> Head:
        rates = jax.tree.map(lambda _: self.config.learning_rate, head)
        if isinstance(head, Single):
            return rates
        value_rates = jax.tree.map(lambda _: self.config.value_learning_rate, head.value)
        return eqx.tree_at(operator.attrgetter("value"), rates, value_rates)


def check_rule(rule: Rule, config: Config, num_actions: int) -> bool:
    """Refuse a rule that cannot work on this network. Returns whether it has a target for V."""
    scalar: Any = np.float32(0)
    per_action: Any = np.zeros(num_actions, np.float32)
    transition = Transition(scalar.astype(np.int32), scalar, scalar)
    full = Estimates(per_action, scalar, per_action, per_action, scalar)
    try:
        inspect.signature(rule).bind(transition, full, full)
    except TypeError:
        raise UsageError(
            f"the rule {config.rule} must take (transition, online, frozen)."
        ) from None
    targets = jax.eval_shape(rule, transition, full, full)
    if not isinstance(targets, Targets) or any(x.shape for x in jax.tree.leaves(targets)):
        raise UsageError(
            f"the rule {config.rule} must return dqv.Targets of single numbers for one transition, "
            f"but returned {targets}."
        )
    learns_v = targets.v is not None
    if config.network == "single":
        q_only = full._replace(v_tm1=None, advantage_tm1=None, v_t=None)
        try:
            jax.eval_shape(rule, transition, q_only, q_only)
            needs_v = learns_v
        except (TypeError, AttributeError, ValueError):
            needs_v = True
        if needs_v:
            fitting = "separate, shared, branched or dueling" if learns_v else "dueling"
            raise UsageError(
                f"the rule {config.rule} needs V, and the single network has none. "
                f"Use network {fitting}."
            )
    elif config.network != "dueling" and not learns_v:
        raise UsageError(
            f"the rule {config.rule} has no target for V, so the {config.network} network's V "
            "would never learn. Use network single or dueling, or a rule such as dqv."
        )
    return learns_v
