"""The one learner, for every rule, network and source of experience."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dqv.core import device
from dqv.core.schedules import Round
from dqv.core.types import Array, Rule, Sequences, TimeStep
from dqv.learning import optimizer, returns
from dqv.learning.loss import ERROR_LOSSES, Loss, UpdateSummary
from dqv.learning.optimizer import Rates, make_optimizer
from dqv.learning.statistics import Statistics
from dqv.networks import Model
from dqv.networks.layouts import Network, scale_outputs
from dqv.settings import Config

_REVISION_INTERVAL = 512  # steps between revisions of the scaling
_LARGEST_GROWTH = 10  # of output weights at a revision


class LearnerState(NamedTuple):
    model: Model
    target_network: Network
    optimizer: Any
    rates: Rates
    statistics: Statistics


class Learner:
    """Pure functions over a `LearnerState`."""

    def __init__(self, config: Config, rule: Rule) -> None:
        self.config = config
        self._loss = Loss(rule, ERROR_LOSSES[config.loss])

    def initial_state(self, model: Model, rates: Rates) -> LearnerState:
        optimizer_state = make_optimizer(self.config, rates, 0).init(model.network)
        statistics = Statistics.empty(model.scaling)
        return LearnerState(model, model.network, optimizer_state, rates, statistics)

    def observe(self, state: LearnerState, timestep: TimeStep) -> LearnerState:
        """Take note of the sizes of a step's observations and rewards."""
        frames, scaling = timestep.observation.parts, state.model.scaling
        return state._replace(
            statistics=state.statistics.observed(frames, timestep.reward, scaling)
        )

    def before_round(self, state: LearnerState, round_: Round) -> LearnerState:
        periods = round_.multiples_passed(self.config.target_update_interval)
        periods = jnp.where(round_.is_first, 0, periods)
        state = device.when(periods > 0, functools.partial(self._update_target, periods), state)
        if not state.statistics.follows_anything:
            return state
        is_due = round_.is_due(_REVISION_INTERVAL)
        return device.when(is_due, self._revise_scaling, state, costly=True)

    def learn(
        self, state: LearnerState, sequences: Sequences, step: Array
    ) -> tuple[LearnerState, UpdateSummary]:
        model = state.model
        sequences = dataclasses.replace(sequences, reward=model.scaling.rewards(sequences.reward))
        batch = returns.n_step(sequences, self.config.gamma)
        with device.arithmetic(model.precision):
            gradient, summary = jax.grad(self._loss, has_aux=True)(
                model.network,
                state.target_network,
                model,
                batch,
                sequences.weights,
                sequences.extras,
            )
        change, optimizer_state = make_optimizer(self.config, state.rates, step).update(
            gradient, state.optimizer
        )
        model = dataclasses.replace(model, network=optax.apply_updates(model.network, change))
        return state._replace(model=model, optimizer=optimizer_state), summary

    def _update_target(self, periods: Array, state: LearnerState) -> LearnerState:
        share = 1 - (1 - self.config.tau) ** periods.astype(jnp.float32)
        moved = optax.incremental_update(state.model.network, state.target_network, share)
        return state._replace(target_network=moved)

    def _revise_scaling(self, state: LearnerState) -> LearnerState:
        """A new unit of value changes no value."""
        old = state.model.scaling
        statistics, new = state.statistics.revised(old, self.config.buffer_size)
        model = dataclasses.replace(state.model, scaling=new)
        state = state._replace(model=model, statistics=statistics)
        if old.reward is None:
            return state
        ratio = old.value_unit / new.value_unit
        # Before the first reward there are no values to keep. After the unit collapses they are
        # stale, and keeping them would take weights too large to learn away.
        ratio = jnp.where((old.reward.limit > 0) & (ratio <= _LARGEST_GROWTH), ratio, 1)
        return state._replace(
            model=dataclasses.replace(model, network=scale_outputs(model.network, ratio)),
            target_network=scale_outputs(state.target_network, ratio),
            optimizer=optimizer.rescaled(state.optimizer, ratio),
        )
