"""The step that both drivers repeat: act, store, learn. Pure functions over one state.

`step` counts environment steps. It is an argument, not state, so that it stays outside the map
over seeds, where every branch on it would run both of its sides.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax

from dqv.backend import compiler_options, on_cpu
from dqv.networks import Model
from dqv.networks.heads import Head
from dqv.networks.model import scale_outputs
from dqv.networks.resolution import seen_layout, shrunk
from dqv.randomness import Purpose, fast_key_for
from dqv.replay import Replay, ReplayState
from dqv.settings import Config
from dqv.training import acting, schedules
from dqv.training.learner import Learner, check_rule
from dqv.training.statistics import REVISION_INTERVAL, Statistics
from dqv.training.tally import Tally
from dqv.types import Array, HostOrDevice, Layout, Observation, Rule, TimeStep

T = TypeVar("T")

_USES_OF_INPUT = 32
_LARGEST_GROWTH = 10  # of output weights at a revision


class State(NamedTuple):
    model: Model
    seed: Array
    frozen: Head
    optimizer: Any
    statistics: Statistics
    replay: ReplayState
    tally: Tally


class Actor(NamedTuple):
    stack: acting.Stack
    action: HostOrDevice  # chosen, and not yet taken
    greedy: HostOrDevice  # None unless windows stop at exploration


class Algorithm:
    """A rule, a network and a replay, joined."""

    def __init__(self, config: Config, layout: Layout, rule: Rule) -> None:
        self.config, self.layout = config, layout
        self.learns_v = check_rule(rule, config, layout.num_actions)
        self.learner = Learner(config, rule)
        self._seen = seen_layout(layout, config)
        self.replay = Replay(self._seen, config)

    def compiler_options(self, weight_count: int) -> dict[str, str | bool]:
        # A convolution has few weights, but uses each input many times.
        inputs = self.config.frame_stack * sum(math.prod(part.shape) for part in self._seen.parts)
        return compiler_options(self.config.batch_size * max(weight_count, _USES_OF_INPUT * inputs))

    def initial_state(self, model: Model, seed: Array) -> State:
        optimizer = self.learner.optimizer.init(model.head)
        tally = Tally.empty(self.config.num_envs)
        tally = tally._replace(largest_reward=jnp.float32(model.scaling.value_unit))
        statistics = Statistics.empty(model.scaling)
        return State(model, seed, model.head, optimizer, statistics, self.replay.empty(), tally)

    def empty_stack(self) -> acting.Stack:
        return acting.empty_stack(self.layout, self.config.num_envs, self.config.frame_stack)

    def act(
        self,
        model: Model,
        seed: Array,
        stack: acting.Stack,
        observation: Observation,
        begins: Array,
        step: Array,
    ) -> Actor:
        stack = acting.push(stack, observation.parts, begins)
        draws = acting.exploration_draws(seed, step, len(begins), self.config.exploration_repeat)
        epsilon = schedules.epsilon(self.config, step)
        q = model(stack).q
        action = acting.choose(q, observation.mask, epsilon, draws)
        if not self.config.watkins_cut:
            return Actor(stack, action, None)
        is_best = action == acting.legal_only(q, observation.mask).argmax(axis=1)
        return Actor(stack, action, is_best & schedules.has_learned(self.config, step))

    def begin(self, state: State, observation: Observation) -> State:
        """Start an episode in every environment, cutting those that are open."""
        no = jnp.zeros(self.config.num_envs, bool)
        reset = TimeStep(observation, no.astype(jnp.float32), no, no, ~no, observation)
        greedy = no if self.config.watkins_cut else None
        replay = self.replay.add(
            state.replay, no.astype(jnp.int32), self._for_learning(reset), greedy
        )
        return state._replace(replay=replay, tally=state.tally.restarted())

    def absorb(
        self, state: State, action: Array, greedy: Any, timestep: TimeStep, step: Array
    ) -> State:
        """Store the transitions that bring the count to `step`, and do the updates now due."""
        tally = state.tally
        if timestep.flaw is not None:  # from the first one on, nothing more is stored
            tally = tally.after_flaw(timestep.flaw, step)
            blank = jax.tree.map(jnp.zeros_like, timestep)._replace(
                idle=jnp.ones_like(timestep.idle)
            )
            timestep = jax.tree.map(functools.partial(jnp.where, tally.is_flawed), blank, timestep)
        tally = tally.after_step(timestep)
        timestep = self._for_learning(timestep)
        statistics = state.statistics.observed(
            timestep.observation.parts, timestep.reward, state.model.scaling
        )
        if timestep.flaw is not None:
            statistics = jax.tree.map(
                functools.partial(jnp.where, tally.is_flawed), state.statistics, statistics
            )
        replay = self.replay.add(state.replay, action, timestep, greedy)
        state = state._replace(statistics=statistics, replay=replay, tally=tally)
        done = schedules.rounds_due(self.config, step - self.config.num_envs)
        due = schedules.rounds_due(self.config, step)
        return lax.fori_loop(done + 1, due + 1, self._round, state)

    def _for_learning(self, timestep: TimeStep) -> TimeStep:
        """The step with images at the size that the network sees, and rewards clipped."""
        outcome, observation = (
            x._replace(parts=shrunk(x.parts, self._seen.parts))
            for x in (timestep.outcome, timestep.observation)
        )
        reward = jnp.clip(timestep.reward, -1, 1) if self.config.clip_rewards else timestep.reward
        return timestep._replace(outcome=outcome, reward=reward, observation=observation)

    def _round(self, number: Array, state: State) -> State:
        """A round of updates. Its schedule knows only its own step, whatever `num_envs` is."""
        config = self.config
        step = number * config.train_freq
        first = step - config.train_freq <= config.learning_starts

        def passed(interval: int) -> Array:
            """Multiples of `interval` from the last round's step up to, but not at, this one's."""
            return (step - 1) // interval - (step - 1 - config.train_freq) // interval

        refreshes = jnp.where(first, 0, passed(config.target_update_interval))
        state = _when(refreshes > 0, functools.partial(self._refresh, refreshes), state)
        if jax.tree.leaves(state.statistics):
            state = _when(first | (passed(REVISION_INTERVAL) > 0), self._revise, state, True)
        if self.replay.rerank_interval:
            due = first | (passed(self.replay.rerank_interval) > 0)
            priorities = _when(due, self.replay.priorities.rerank, state.replay.priorities, True)
            state = state._replace(replay=state.replay._replace(priorities=priorities))
        return lax.fori_loop(0, config.gradient_steps, functools.partial(self._update, step), state)

    def _update(self, step: Array, _: Array, state: State) -> State:
        key = fast_key_for(state.seed, Purpose.SAMPLING, state.tally.updates)
        beta = schedules.priority_beta(self.config, step)
        sample = self.replay.sample(state.replay, key, beta, state.model.scaling.rewards)
        fraction = schedules.learning_rate_fraction(self.config, step)
        model, optimizer, report = self.learner.update(
            state.model, state.frozen, state.optimizer, sample.batch, sample.weights, fraction
        )
        return state._replace(
            model=model,
            optimizer=optimizer,
            replay=self.replay.reprioritize(state.replay, sample.slots, report.td_errors),
            tally=state.tally.after_update(report, step),
        )

    def _refresh(self, refreshes: Array, state: State) -> State:
        moved = 1 - (1 - self.config.tau) ** refreshes.astype(jnp.float32)
        return state._replace(
            frozen=optax.incremental_update(state.model.head, state.frozen, moved),
            tally=state.tally._replace(refreshes=state.tally.refreshes + jnp.uint32(refreshes)),
        )

    def _revise(self, state: State) -> State:
        """Bring the scaling up to date. A new unit of value changes no value."""
        head, frozen, optimizer = state.model.head, state.frozen, state.optimizer
        old = state.model.scaling
        statistics, new = state.statistics.revised(old, self.config.buffer_size)
        if old.reward is not None:
            ratio = old.value_unit / new.value_unit
            # Before the first reward there are no values to keep. After the unit collapses they
            # are stale, and keeping them would take weights too large to learn away.
            ratio = jnp.where((old.reward.limit > 0) & (ratio <= _LARGEST_GROWTH), ratio, 1)
            head, frozen = scale_outputs(head, ratio), scale_outputs(frozen, ratio)
            optimizer = self.learner.rescaled(optimizer, ratio)
        model = Model(head, new, state.model.precision)
        return state._replace(
            model=model, frozen=frozen, optimizer=optimizer, statistics=statistics
        )


@functools.lru_cache(maxsize=16)
def shared_algorithm(config: Config, layout: Layout, rule: Rule) -> Algorithm:
    """One `Algorithm` for equal arguments, so that its compiled code is reused."""
    return Algorithm(config, layout, rule)


def _when(condition: Array, change: Callable[[T], T], value: T, costly: bool = False) -> T:
    if on_cpu() or costly:
        # A loop of zero or one turns works in place; `cond` would copy what it leaves alone.
        # Tying the value to the counter keeps XLA from hoisting the work out, to do it every time.
        def turn(index: Array, value: T) -> T:
            return change(lax.optimization_barrier((index, value))[1])

        return lax.fori_loop(0, condition.astype(jnp.int32), turn, value)
    # A GPU does the work sooner than it can ask the host whether to.
    return jax.tree.map(
        lambda new, old: old if new is old else jnp.where(condition, new, old), change(value), value
    )
