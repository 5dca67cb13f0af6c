"""The corridor experiment: expected TD(0) for a fixed policy, scored against its exact Q.

It uses the agents' own learner and heads. A step is one minibatch of pairs (s, a) drawn uniformly.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.envs import corridor
from dqv.networks import Model
from dqv.randomness import Purpose, fast_key_for
from dqv.runs import metrics_file
from dqv.runs.files import write_atomically, write_json
from dqv.runs.folder import SeedFolder
from dqv.runs.plan import Plan
from dqv.settings import Config
from dqv.training.learner import Learner
from dqv.types import Array, Batch, Estimates, Observation, Targets


class PolicyTransition(NamedTuple):
    a_tm1: Array
    r_t: Array
    discount_t: Array
    pi_t: Array  # the policy's probabilities in the next state


def expected_td(t: Any, online: Estimates, frozen: Estimates) -> Targets:
    return Targets(q=t.r_t + t.discount_t * (t.pi_t * online.q_t).sum())


def evaluate_policy(plans: Sequence[Plan], folders: Sequence[SeedFolder]) -> None:
    for plan, folder in zip(plans, folders, strict=True):
        started, config, model = time.monotonic(), plan.config, plan.new_model()
        # With the rate as an argument, a whole sweep over it shares one compiled program.
        shared = dataclasses.replace(config, seed=0, learning_rate=1.0, value_learning_rate=1.0)
        errors = np.asarray(_program(shared)(model, np.uint32(config.seed), config.learning_rate))
        # A rate that diverges is a result of the sweep, which JSON must be able to hold.
        errors = np.nan_to_num(errors, nan=float(np.finfo(np.float32).max)).tolist()
        rows = [
            {"step": i * config.log_interval, "eval/squared_error": x} for i, x in enumerate(errors)
        ]
        result = {
            "seed": config.seed,
            "step": rows[-1]["step"],
            "seconds": round(time.monotonic() - started, 3),
            "weights": model.weight_count,
            "squared_error": errors[-1],
        }
        write_atomically(folder.metrics_file, metrics_file.encoded(rows))
        folder.failure_file.unlink(missing_ok=True)
        write_json(folder.result_file, result)


@functools.lru_cache(maxsize=16)
def _program(config: Config) -> Callable[[Model, Any, float], Array]:
    env, learner = corridor.Corridor(corridor.IDS[config.env]), Learner(config, expected_td)
    exact, num_actions = env.exact_q(config.gamma)[env.inner_states], env.rewards.shape[1]
    tables = env.successors, env.rewards, config.gamma * ~env.ends, env.policy(config.gamma)
    successors, rewards, discounts, policy, states = map(jnp.asarray, (*tables, env.inner_states))

    def observed(state: Array) -> Observation:
        return Observation((jax.nn.one_hot(state, len(successors))[:, None],))

    def squared_error(model: Model) -> Array:
        return jnp.square(model(observed(states).parts).q - exact).sum()

    def run(model: Model, seed: Array, rate: float) -> Array:
        def update(step: Array, carry: tuple[Model, Any]) -> tuple[Model, Any]:
            model, optimizer = carry
            bits = jax.random.bits(fast_key_for(seed, Purpose.SAMPLING, step), (config.batch_size,))
            index, a = jnp.divmod((bits % exact.size).astype(jnp.int32), num_actions)
            s = states[index]
            after = successors[s, a]
            transition: Any = PolicyTransition(a, rewards[s, a], discounts[s, a], policy[after])
            batch = Batch(observed(s), transition, observed(after))
            return learner.update(model, model.head, optimizer, batch, 1.0, rate)[:2]

        def interval(carry: tuple[Model, Any], first: Any) -> tuple[tuple[Model, Any], Array]:
            carry = lax.fori_loop(first, first + config.log_interval, update, carry)
            return carry, squared_error(carry[0])

        firsts = np.arange(0, config.total_timesteps, config.log_interval, dtype=np.int32)
        errors = lax.scan(interval, (model, learner.optimizer.init(model.head)), firsts)[1]
        return jnp.concatenate([squared_error(model)[None], errors])

    return jax.jit(run)
