"""The one learner, for every rule, network and source of experience."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dqv.core import device
from dqv.core.schedules import Round
from dqv.core.types import Array, ArrayOrNone, Rule, Sequences, Targets, TimeStep
from dqv.learning import optimizer, returns, value_range
from dqv.learning.loss import Loss, UpdateSummary, widest
from dqv.learning.optimizer import Rates, make_optimizer
from dqv.learning.statistics import Statistics
from dqv.networks import Model
from dqv.networks.layouts import Network, scale_outputs
from dqv.settings import Config

REVISION_INTERVAL = 512  # steps between revisions of the scaling
_LARGEST_GROWTH = 10  # of output weights at a revision
# Observations narrow as a policy settles. Only a replay can teach the other states anew after that.
_SLACK_WITHOUT_REPLAY = 5


class LearnerState(NamedTuple):
    model: Model
    target_network: Network
    optimizer: Any
    rates: Rates
    statistics: Statistics
    reach: ArrayOrNone  # the lowest and highest recent target, where bins follow them
    average: Network | None  # of the recent weights

    def with_networks(self, change: Callable[[Network], Network]) -> LearnerState:
        """The online, target and average networks, all changed alike."""
        return self._replace(
            model=dataclasses.replace(self.model, network=change(self.model.network)),
            target_network=change(self.target_network),
            average=self.average and change(self.average),
        )


class Learner:
    """Pure functions over a `LearnerState`."""

    def __init__(self, config: Config, rule: Rule, learns_v: bool) -> None:
        self.config, self._learns_v = config, learns_v
        self._loss = Loss(rule, config)

    def initial_state(self, model: Model, rates: Rates) -> LearnerState:
        optimizer_state = make_optimizer(self.config, rates, 0).init(model.network)
        statistics = Statistics.empty(model.scaling)
        follows_targets = self.config.has_bins and not self.config.fixes_range
        reach = value_range.reach_of(model.representation) if follows_targets else None
        average = model.network if self.config.weight_averaging else None
        return LearnerState(
            model, model.network, optimizer_state, rates, statistics, reach, average
        )

    def delivered(self, model: Model, average: Network | None, step: Any) -> Model:
        """The model to evaluate and to save: the average, brought up to date."""
        if average is None:
            return model
        remembered = self.config.weight_averaging * step
        share = REVISION_INTERVAL / (REVISION_INTERVAL + remembered)
        network = jax.tree.map(lambda old, new: old + share * (new - old), average, model.network)
        return dataclasses.replace(model, network=network)

    def observe(self, state: LearnerState, timestep: TimeStep) -> LearnerState:
        """Take note of the sizes of a step's observations and rewards."""
        frames, scaling = timestep.observation.parts, state.model.scaling
        return state._replace(
            statistics=state.statistics.observed(frames, timestep.reward, scaling)
        )

    def before_round(self, state: LearnerState, round_: Round) -> LearnerState:
        if self.config.uses_rollouts:  # a rollout's targets are those of the weights that made it
            state = state._replace(target_network=state.model.network)
        else:
            periods = round_.multiples_passed(self.config.target_update_interval)
            periods = jnp.where(round_.is_first, 0, periods)
            state = device.when(periods > 0, functools.partial(self._update_target, periods), state)
        is_due = round_.is_due(REVISION_INTERVAL)
        if state.statistics.follows_anything:
            state = device.when(is_due, self.with_revised_scaling, state, costly=True)
        if state.reach is not None:
            state = device.when(is_due, self._follow_targets, state, costly=True)
        if state.average is not None:
            state = device.when(is_due, functools.partial(self._average, round_.step), state)
        return state

    def lambda_returns(
        self, state: LearnerState, steps_from: Callable[[Array], Sequences], length: int
    ) -> Targets:
        model, config = state.model, self.config
        with device.arithmetic(model.precision):
            return returns.lambda_returns(
                lambda time: _in_units_of(model, steps_from(time)),
                length,
                functools.partial(self._loss.rule_on, model),
                config.gamma,
                config.td_lambda,
                self._learns_v,
            )

    def learn(
        self, state: LearnerState, sequences: Sequences, step: Array, key: Array
    ) -> tuple[LearnerState, UpdateSummary]:
        model, sequences = state.model, _in_units_of(state.model, sequences)
        with device.arithmetic(model.precision):
            gradient, summary = jax.grad(self._loss, has_aux=True)(
                model.network, state.target_network, model, sequences, step, key
            )
        change, optimizer_state = make_optimizer(self.config, state.rates, step).update(
            gradient, state.optimizer
        )
        model = dataclasses.replace(model, network=optax.apply_updates(model.network, change))
        reach = None if state.reach is None else widest(state.reach, summary.reach)
        return state._replace(model=model, optimizer=optimizer_state, reach=reach), summary

    def _update_target(self, periods: Array, state: LearnerState) -> LearnerState:
        share = 1 - (1 - self.config.tau) ** periods.astype(jnp.float32)
        moved = optax.incremental_update(state.model.network, state.target_network, share)
        return state._replace(target_network=moved)

    def _average(self, step: Array, state: LearnerState) -> LearnerState:
        return state._replace(average=self.delivered(state.model, state.average, step).network)

    def with_revised_scaling(self, state: LearnerState) -> LearnerState:
        """A new unit of value changes no value."""
        old = state.model.scaling
        slack = _SLACK_WITHOUT_REPLAY if self.config.uses_rollouts else 1
        statistics, new = state.statistics.revised(old, self.config.buffer_size, slack)
        model = dataclasses.replace(state.model, scaling=new)
        state = state._replace(model=model, statistics=statistics)
        if old.reward is None:
            return state
        ratio = old.value_unit / new.value_unit
        if self.config.fixes_range:  # which is in the user's units
            return _with_bins_scaled(state, ratio)
        # Before the first reward there are no values to keep. After the unit collapses they are
        # stale, and keeping them would take weights too large to learn away.
        ratio = jnp.where((old.reward.limit > 0) & (ratio <= _LARGEST_GROWTH), ratio, 1)
        if self.config.has_bins:
            return _with_bins_scaled(state, ratio)
        # The slope of a quantile's loss is the same for an error of any size.
        slope_ratio = 1.0 if self.config.learns_distributions else ratio
        state = state.with_networks(lambda network: scale_outputs(network, ratio))
        return state._replace(optimizer=optimizer.rescaled(state.optimizer, ratio, slope_ratio))

    def _follow_targets(self, state: LearnerState) -> LearnerState:
        old: Any = state.model.representation
        new = value_range.around(old, state.reach)

        def move(state: LearnerState) -> LearnerState:
            state = state.with_networks(lambda network: value_range.moved(network, old, new))
            return state._replace(model=dataclasses.replace(state.model, representation=new))

        state = device.when(value_range.must_move(old, state.reach), move, state, costly=True)
        # A target that does not come again is forgotten, as its transition is.
        fading = 0.5 ** (REVISION_INTERVAL / self.config.buffer_size)
        return state._replace(reach=fading * state.reach)


def _in_units_of(model: Model, sequences: Sequences) -> Sequences:
    return dataclasses.replace(sequences, reward=model.scaling.rewards(sequences.reward))


def _with_bins_scaled(state: LearnerState, ratio: Array | float) -> LearnerState:
    bins, reach = jax.tree.map(lambda x: x * ratio, (state.model.representation, state.reach))
    return state._replace(model=dataclasses.replace(state.model, representation=bins), reach=reach)
