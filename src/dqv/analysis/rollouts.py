"""Plays whole episodes. Episode i of a seed is the same however many are played side by side."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core import device
from dqv.core.errors import ContractError
from dqv.core.randomness import Purpose, key_for
from dqv.core.types import Array, Flaw, HostOrDevice, Layout, Observation
from dqv.envs.source import CompiledEnv
from dqv.logs.recording import Steps
from dqv.networks import Model
from dqv.policy import memory
from dqv.policy.acting import Decision, act
from dqv.policy.exploration import Exploration, draws_per_step
from dqv.settings import Config

LEVELS = 0.05, 0.25, 0.5, 0.75, 0.95  # of the quantiles that are checked and drawn
COMPILED_WIDTH = 32  # fixed, so that every evaluation shares one compiled program
_STEPS_PER_CALL = 100

Past = tuple[memory.Stack, HostOrDevice]  # frames, and a recurrent network's memory


class Trace(NamedTuple):
    """Arrays of the shape (time, episodes). An episode's entries after its `last` mean nothing."""

    max_q: HostOrDevice
    v: HostOrDevice
    reward: HostOrDevice
    terminal: HostOrDevice
    last: HostOrDevice
    quantiles: HostOrDevice = None  # of the action taken, with a last axis for the levels
    steps: Steps | None = None  # where they are recorded


class Estimated(NamedTuple):
    """What a trace keeps of a decision."""

    action: HostOrDevice
    max_q: HostOrDevice
    v: HostOrDevice
    quantiles: HostOrDevice


class Place(NamedTuple):
    """Which episodes these are, and how far they have come. It crosses as one array."""

    seed: HostOrDevice
    purpose: HostOrDevice
    first_episode: HostOrDevice
    time: HostOrDevice


_ONE_STEP = np.array(Place(seed=0, purpose=0, first_episode=0, time=1), np.uint32)


def trace_compiled(
    env: CompiledEnv,
    layout: Layout,
    models: Sequence[Model],
    configs: Sequence[Config],
    purpose: Purpose,
    episodes: range,
    keeps_steps: bool = False,
) -> list[Trace | ContractError]:
    """Up to COMPILED_WIDTH episodes for each of several seeds, all in the same calls."""
    config = configs[0]
    start, play = _programs(env, keeps_steps)
    model = device.placed(jax.tree.map(lambda *x: np.stack(x), *models))
    counters = np.array([Place(c.seed, purpose, episodes.start, 0) for c in configs], np.uint32)
    carry, pieces = start(device.placed(counters), no_past(layout, COMPILED_WIDTH, config)), []
    over = np.zeros((len(models), len(episodes)), bool)
    while not over.all() and len(pieces) * _STEPS_PER_CALL < config.eval_max_steps:
        carry, piece = play(model, carry, np.float32(config.eval_eps) or None)
        trace, flaws = jax.device_get(piece)
        pieces.append((trace, flaws))
        over |= trace.last.any(axis=1)[:, : len(episodes)]

    def outcome_of(member: int) -> Trace | ContractError:
        def joined(*arrays: np.ndarray) -> np.ndarray:
            return np.concatenate([x[member] for x in arrays])[
                : config.eval_max_steps, : len(episodes)
            ]

        trace, flaws = jax.tree.map(joined, *pieces)
        if flaws is not None:
            earlier_ends = np.cumsum(trace.last, axis=0) - trace.last
            for time, episode in np.argwhere((flaws.place != 0) & (earlier_ends == 0)):
                flaw = Flaw(flaws.place[time, episode], flaws.value[time, episode])
                return at_step(env.refusal(flaw), int(time) + 1)
        return trace

    return [outcome_of(member) for member in range(len(models))]


def at_step(error: ContractError, step: int) -> ContractError:
    return type(error)(f"at step {step:,} of an evaluation episode, {error}")


def _keys(counters: Array, width: int, use: Purpose) -> Array:
    place = Place(*counters)
    episodes = place.first_episode + np.arange(width, dtype=np.uint32)
    moment = place.time * len(Purpose) + use

    def key_of(episode: Array) -> Array:
        return jax.random.fold_in(key_for(place.seed, place.purpose, episode), moment)

    return jax.vmap(key_of)(episodes)


def no_past(layout: Layout, width: int, config: Config) -> Past:
    stack = memory.empty_stack(layout, width, config.frame_stack)
    return stack, memory.empty_memory(layout, width, config)


def decide(
    model: Model, epsilon: Any, past: Past, observation: Observation, counters: Array
) -> Decision:
    """An `epsilon` of None spares it the draws."""
    width, exploration = len(observation.parts[0]), None
    if epsilon is not None:
        keys, shape = _keys(counters, width, Purpose.EXPLORATION), (draws_per_step(model.actions),)
        exploration = Exploration(epsilon, jax.vmap(lambda x: jax.random.uniform(x, shape))(keys))
    begins = jnp.zeros(width, bool)  # the past starts empty, and only the first episode counts
    decision = act(model, *past, observation, begins, exploration)
    if model.representation.is_distribution:
        features = model.features(decision.stack, past[1])
        quantiles = model.quantiles(features, jnp.array(LEVELS), observation.mask)
        decision = decision._replace(quantiles=quantiles)
    return decision


def estimates(decision: Decision) -> Estimated:
    max_q, v, quantiles = decision.values.q.max(axis=1), decision.values.v_or_max_q, None
    if decision.quantiles is not None:
        quantiles = decision.quantiles[np.arange(len(v)), decision.chosen_rows[:, 0]]
    return Estimated(decision.action, max_q, v, quantiles)


@functools.lru_cache(maxsize=16)
def _programs(env: CompiledEnv, keeps_steps: bool) -> tuple[Callable, Callable]:
    def start(counters: Array, past: Past) -> Any:
        states, observation = env.reset(_keys(counters, COMPILED_WIDTH, Purpose.RESET))
        return states, past, observation, counters

    def play(model: Model, carry: Any, epsilon: Array | None) -> tuple[Any, Any]:
        def one_step(carry: Any, _: None) -> tuple[Any, Any]:
            states, past, observation, counters = carry
            decision = decide(model, epsilon, past, observation, counters)
            keys = _keys(counters, COMPILED_WIDTH, Purpose.ENVIRONMENT)
            states, timestep = env.step(states, decision.action, keys)
            past = decision.stack, decision.memory
            carry = states, past, timestep.observation, counters + _ONE_STEP
            action, max_q, v, quantiles = estimates(decision)
            steps = Steps(observation, action, timestep.outcome) if keeps_steps else None
            outcome = timestep.reward, timestep.terminal, timestep.last
            return carry, (Trace(max_q, v, *outcome, quantiles, steps), timestep.flaw)

        return lax.scan(one_step, carry, length=_STEPS_PER_CALL)

    quick = device.quick_compiler_options()
    return jax.jit(jax.vmap(start, (0, None)), compiler_options=quick), jax.jit(
        jax.vmap(play, (0, 0, None))
    )
