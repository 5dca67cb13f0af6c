"""Whether a rule can work, found out before anything is trained."""

import inspect
from typing import Any

import jax
import numpy as np

from dqv.core.errors import UsageError
from dqv.core.types import Estimates, Rule, Targets, Transition
from dqv.networks.layouts import LAYOUTS
from dqv.settings import Config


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
    layout = LAYOUTS[config.network]
    if not layout.has_v:
        q_only = full._replace(v_tm1=None, advantage_tm1=None, v_t=None)
        try:
            jax.eval_shape(rule, transition, q_only, q_only)
            needs_v = learns_v
        except TypeError, AttributeError, ValueError:
            needs_v = True
        if needs_v:
            fitting = "separate, shared, branched or dueling" if learns_v else "dueling"
            raise UsageError(
                f"the rule {config.rule} needs V, and the single network has none. "
                f"Use network {fitting}."
            )
    elif not (learns_v or layout.q_includes_v):
        raise UsageError(
            f"the rule {config.rule} has no target for V, so the {config.network} network's V "
            "would never learn. Use network single or dueling, or a rule such as dqv."
        )
    return learns_v
