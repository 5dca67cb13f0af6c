"""Plays whole episodes. Episode i of a seed is the same however many are played side by side."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core import device
from dqv.core.errors import ContractError
from dqv.core.randomness import Purpose, host_seed, key_for
from dqv.core.types import Array, Flaw, HostOrDevice, Layout, Observation, TimeStep
from dqv.envs.source import CompiledEnv, HostEnv
from dqv.logs.recording import Steps
from dqv.networks import Model
from dqv.policy import memory
from dqv.policy.acting import Decision, act
from dqv.policy.exploration import Exploration, draws_per_step
from dqv.settings import Config

LEVELS = 0.05, 0.25, 0.5, 0.75, 0.95  # of the quantiles that are checked and drawn
COMPILED_WIDTH = 32  # fixed, so that every evaluation shares one compiled program
_STEPS_PER_CALL = 100

_Past = tuple[memory.Stack, HostOrDevice]  # frames, and a recurrent network's memory


class Trace(NamedTuple):
    """Arrays of the shape (time, episodes). An episode's entries after its `last` mean nothing."""

    max_q: HostOrDevice
    v: HostOrDevice
    reward: HostOrDevice
    terminal: HostOrDevice
    last: HostOrDevice
    quantiles: HostOrDevice = None  # of the action taken, with a last axis for the levels
    steps: Steps | None = None  # where they are recorded


class _Place(NamedTuple):
    """Which episodes these are, and how far they have come. It crosses as one array."""

    seed: HostOrDevice
    purpose: HostOrDevice
    first_episode: HostOrDevice
    time: HostOrDevice


_ONE_STEP = np.array(_Place(seed=0, purpose=0, first_episode=0, time=1), np.uint32)


def play_on_host(
    env: HostEnv, layout: Layout, model: Model, config: Config, purpose: Purpose, first: int
) -> Iterator[tuple[Observation, Decision, Callable[[], TimeStep]]]:
    """Episodes from number `first`, one in each environment, until all are over or cut.

    Yields each observation, the decision on it, and a function that carries that out, which the
    caller must call. The decision has the memory that it was made with.
    """
    leaves, structure = jax.tree.flatten(device.placed(model))
    past = device.placed(_no_past(layout, env.num_envs, config))
    observation = env.reset(host_seed(config.seed, purpose) + first)
    over = np.zeros(env.num_envs, bool)

    def take(action: np.ndarray) -> TimeStep:
        nonlocal observation, over
        env.send(action)
        timestep = env.receive()
        observation, over = timestep.observation, over | timestep.last
        return timestep

    for time in range(config.eval_max_steps):
        counters = np.array(_Place(config.seed, purpose, first, time), np.uint32)
        decision = _decide_flat(structure, config.eval_eps, leaves, past, observation, counters)
        earlier_memory, past = past[1], (decision.stack, decision.memory)
        decision = jax.tree.map(np.asarray, decision._replace(stack=None, memory=None))
        decision = decision._replace(stack=past[0], memory=earlier_memory)
        yield observation, decision, functools.partial(take, decision.action)
        if over.all():
            return


def trace_on_host(
    env: HostEnv,
    layout: Layout,
    model: Model,
    config: Config,
    purpose: Purpose,
    episodes: range,
    stop: threading.Event | None,
    keeps_steps: bool = False,
) -> Trace | None:
    """None if it was stopped."""
    rows = []
    try:
        for observation, decision, take in play_on_host(
            env, layout, model, config, purpose, episodes.start
        ):
            if stop and stop.is_set():
                return None
            rows.append(trace_row(observation, decision, take(), keeps_steps))
    except ContractError as error:
        raise _at_step(error, len(rows) + 1) from None
    return jax.tree.map(lambda *by_time: np.array(by_time), *rows)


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
    counters = np.array([_Place(c.seed, purpose, episodes.start, 0) for c in configs], np.uint32)
    carry, pieces = start(device.placed(counters), _no_past(layout, COMPILED_WIDTH, config)), []
    over = np.zeros((len(models), len(episodes)), bool)
    while not over.all() and len(pieces) * _STEPS_PER_CALL < config.eval_max_steps:
        carry, piece = play(model, carry, np.float32(config.eval_eps))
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
                return _at_step(env.refusal(flaw), time + 1)
        return trace

    return [outcome_of(member) for member in range(len(models))]


def _at_step(error: ContractError, step: int) -> ContractError:
    return type(error)(f"at step {step:,} of an evaluation episode, {error}")


def _keys(counters: Array, width: int, use: Purpose) -> Array:
    place = _Place(*counters)
    episodes = place.first_episode + np.arange(width, dtype=np.uint32)
    moment = place.time * len(Purpose) + use

    def key_of(episode: Array) -> Array:
        return jax.random.fold_in(key_for(place.seed, place.purpose, episode), moment)

    return jax.vmap(key_of)(episodes)


def _no_past(layout: Layout, width: int, config: Config) -> _Past:
    stack = memory.empty_stack(layout, width, config.frame_stack)
    return stack, memory.empty_memory(layout, width, config)


def _decide(
    model: Model, epsilon: Any, past: _Past, observation: Observation, counters: Array
) -> Decision:
    width = len(observation.parts[0])
    keys = _keys(counters, width, Purpose.EXPLORATION)
    draws = jax.vmap(lambda key: jax.random.uniform(key, (draws_per_step(model.actions),)))(keys)
    begins = jnp.zeros(width, bool)  # the past starts empty, and only the first episode counts
    decision = act(model, *past, observation, begins, Exploration(epsilon, draws))
    if model.representation.is_distribution:
        features = model.features(decision.stack, past[1])
        quantiles = model.quantiles(features, jnp.array(LEVELS), observation.mask)
        decision = decision._replace(quantiles=quantiles)
    # Each array that a call returns costs time.
    return decision._replace(values=decision.values._replace(advantage=None), is_greedy=None)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _decide_flat(structure: Any, epsilon: float, leaves: list[Array], *arguments: Any) -> Decision:
    return _decide(structure.unflatten(leaves), epsilon, *arguments)


def trace_row(
    observation: Observation, decision: Decision, timestep: TimeStep, keeps_steps: bool
) -> Trace:
    max_q, v, quantiles = decision.values.q.max(axis=1), decision.values.v_or_max_q, None
    if decision.quantiles is not None:
        quantiles = decision.quantiles[np.arange(len(v)), decision.chosen_rows[:, 0]]
    steps = Steps(observation, decision.action, timestep.outcome) if keeps_steps else None
    return Trace(max_q, v, timestep.reward, timestep.terminal, timestep.last, quantiles, steps)


@functools.lru_cache(maxsize=16)
def _programs(env: CompiledEnv, keeps_steps: bool) -> tuple[Callable, Callable]:
    def start(counters: Array, past: _Past) -> Any:
        states, observation = env.reset(_keys(counters, COMPILED_WIDTH, Purpose.RESET))
        return states, past, observation, counters

    def play(model: Model, carry: Any, epsilon: Array) -> tuple[Any, Any]:
        def one_step(carry: Any, _: None) -> tuple[Any, Any]:
            states, past, observation, counters = carry
            decision = _decide(model, epsilon, past, observation, counters)
            keys = _keys(counters, COMPILED_WIDTH, Purpose.ENVIRONMENT)
            states, timestep = env.step(states, decision.action, keys)
            past = decision.stack, decision.memory
            carry = states, past, timestep.observation, counters + _ONE_STEP
            return carry, (trace_row(observation, decision, timestep, keeps_steps), timestep.flaw)

        return lax.scan(one_step, carry, length=_STEPS_PER_CALL)

    return jax.jit(jax.vmap(start, (0, None))), jax.jit(jax.vmap(play, (0, 0, None)))
