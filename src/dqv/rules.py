"""TD rules. Each maps one transition, and the online and frozen estimates, to targets.

The compiler drops the estimates that a rule does not read, so they cost nothing.
"""

from jax import lax
from jax.nn import logsumexp

from dqv.core.types import Array, Estimates, Rule, Targets, Transition


def dqn(t: Transition, online: Estimates, frozen: Estimates) -> Targets:
    """Q-learning with a frozen copy (Mnih et al. 2015)."""
    return Targets(q=t.r_t + t.discount_t * frozen.q_t.max())


def ddqn(t: Transition, online: Estimates, frozen: Estimates) -> Targets:
    """The online network picks the action and the frozen one values it (van Hasselt 2016)."""
    return Targets(q=t.r_t + t.discount_t * frozen.q_t[online.q_t.argmax()])


def dqv(t: Transition, online: Estimates, frozen: Estimates) -> Targets:
    """Q and V share one target, from the frozen V (Sabatelli et al.)."""
    target = t.r_t + t.discount_t * frozen.v_t
    return Targets(q=target, v=target)


def dqv_max(t: Transition, online: Estimates, frozen: Estimates) -> Targets:
    """Q learns from the online V, and V from the frozen greedy Q (Sabatelli et al.)."""
    return Targets(q=t.r_t + t.discount_t * online.v_t, v=t.r_t + t.discount_t * frozen.q_t.max())


def bc_dqv_max(t: Transition, online: Estimates, frozen: Estimates) -> Targets:
    """V tracks max Q in the same state, so behaviour does not bias it (Daley et al. 2025)."""
    return Targets(q=t.r_t + t.discount_t * online.v_t, v=frozen.q_tm1.max())


def rdq(t: Transition, online: Estimates, frozen: Estimates, beta: float = 1e-3) -> Targets:
    """DQN, with a penalty that makes the split Q = V + A unique (Daley et al. 2025)."""
    size = online.v_tm1**2 + (online.advantage_tm1**2).sum()
    return dqn(t, online, frozen)._replace(penalty=beta / 2 * size)


def munchausen(
    t: Transition, online: Estimates, frozen: Estimates, tau: float = 0.03, alpha: float = 0.9
) -> Targets:
    """Soft Q-learning that adds the action's log-probability to r (Vieillard et al. 2020)."""

    def soft_value(q: Array) -> Array:
        return q.max() + tau * logsumexp((q - q.max()) / tau)

    scaled_log_pi = frozen.q_tm1[t.a_tm1] - soft_value(frozen.q_tm1)
    bonus = lax.stop_gradient(alpha * scaled_log_pi.clip(-1, 0))  # it has no spread of its own
    return Targets(q=t.r_t + bonus + t.discount_t * soft_value(frozen.q_t))


def expected_td(t: Transition, online: Estimates, frozen: Estimates, pi_t: Array) -> Targets:
    """Evaluates the fixed policy whose probabilities in the next state are `pi_t`."""
    return Targets(q=t.r_t + t.discount_t * (pi_t * online.q_t).sum())


def conservative(t: Transition, online: Estimates, frozen: Estimates) -> Targets:
    """A penalty alone. It lowers the Q of the actions that were not taken (Kumar et al. 2020)."""
    return Targets(q=online.q_tm1[t.a_tm1], penalty=logsumexp(online.q_tm1) - online.q_tm1[t.a_tm1])


RULES: dict[str, Rule] = {
    "dqn": dqn,
    "ddqn": ddqn,
    "dqv": dqv,
    "dqv-max": dqv_max,
    "bc-dqv-max": bc_dqv_max,
    "rdq": rdq,
    "munchausen": munchausen,
}

# To be said wherever a rule's Q is compared with returns.
CAVEATS = {
    "munchausen": "the Munchausen rule adds terms of its own to Q, which is not the policy's value"
}
