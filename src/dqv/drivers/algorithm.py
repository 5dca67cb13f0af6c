"""A policy, a source of experience and a learner, joined. Drivers repeat these pure functions.

`step` counts environment steps. It is an argument, not state, so that it stays outside the map
over seeds, where every branch on it would run both of its sides.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core import device, schedules
from dqv.core.randomness import Purpose, fast_key_for, side_key
from dqv.core.types import Array, Choice, HostOrDevice, Layout, Observation, Rule, TimeStep
from dqv.drivers.tally import Tally
from dqv.experience.base import Experience
from dqv.learning.learner import Learner, LearnerState
from dqv.learning.optimizer import Rates
from dqv.learning.rule_check import check_rule
from dqv.networks import Model
from dqv.networks.actions import build_actions
from dqv.networks.resolution import seen_layout, shrunk
from dqv.policy import acting, exploration, memory
from dqv.settings import Config

_USES_OF_INPUT = 128  # a convolution has few weights, but uses each input about this often
_PLANNING, _LEARNING = 1, 2  # side keys of an update's. The learner takes those after its own

MakeExperience = Callable[[Layout, Config], Experience]


class Start(NamedTuple):
    """All that sets one seed's training apart from another's."""

    model: Model
    seed: HostOrDevice
    rates: Rates


class State(NamedTuple):
    seed: Array
    learner: LearnerState
    experience: Any
    tally: Tally


class Policy(NamedTuple):
    """What acting needs of the state."""

    model: Model
    seed: Array
    signals: Array

    @classmethod
    def of(cls, state: State) -> Policy:
        return cls(state.learner.model, state.seed, state.tally.signals)


class Actor(NamedTuple):
    """The policy's own state, between two steps."""

    stack: memory.Stack
    choice: Choice  # made, and not yet carried out


class Algorithm:
    def __init__(
        self, config: Config, layout: Layout, rule: Rule, make_experience: MakeExperience
    ) -> None:
        self.config, self.layout = config, layout
        self._seen = seen_layout(layout, config)
        self.experience = make_experience(self._seen, config)
        self.rule_choices = build_actions(layout, config).rule_choices
        rule_alone = functools.partial(rule, **self.experience.example_extras)
        self.learns_v = check_rule(rule_alone, config, self.rule_choices)
        self.learner = Learner(config, rule, self.learns_v)

    def update_size(self, model: Model) -> int:
        """Roughly, the multiplications in an update's forward pass."""
        inputs = self.config.frame_stack * sum(math.prod(part.shape) for part in self._seen.parts)
        uses_of_weights = model.weight_count * max(model.representation.embedded_levels, 1)
        if self.config.has_memory:  # its many small steps are what takes the time
            uses_of_weights //= self.config.sequence_length
        return self.config.batch_size * max(uses_of_weights, _USES_OF_INPUT * inputs)

    def initial_state(self, start: Start) -> State:
        learner = self.learner.initial_state(start.model, start.rates)
        tally = Tally.empty(self.config, start.model.scaling.value_unit)
        return State(start.seed, learner, self.experience.empty(), tally)

    def first_actor(self) -> Actor:
        """It remembers nothing, and its choice is never carried out."""
        config, layout, num_envs = self.config, self.layout, self.config.num_envs
        choice = self.choice(
            np.zeros((num_envs, *layout.action_shape), np.int32),
            np.zeros(num_envs, bool),
            memory.empty_memory(layout, num_envs, config),
        )
        return Actor(memory.empty_stack(layout, num_envs, config.frame_stack), choice)

    def act(
        self,
        policy: Policy,
        stack: memory.Stack,
        remembered: Array | None,
        observation: Observation,
        begins: Array,
        step: Array,
    ) -> Actor:
        model, seed, signals = policy
        explore = exploration.in_training(self.config, model.actions, seed, step, signals)
        decision = acting.act(model, stack, remembered, observation, begins, explore)
        # What untrained weights prefer is as good as random.
        step_of_weights = step - self.config.num_envs - self.config.extra_lag
        has_learned = self._last_round(step_of_weights) > self._last_round(0)
        choice = self.choice(decision.action, decision.is_greedy & has_learned, decision.memory)
        return Actor(decision.stack, choice)

    def choice(self, action: HostOrDevice, is_greedy: HostOrDevice, memory: HostOrDevice) -> Choice:
        return Choice(action, is_greedy if self.config.watkins_cut else None, memory)

    def reviewed(self, state: State, choice: Choice) -> Choice:
        """Before it is stored. What only older weights preferred must not count as greedy."""
        if choice.is_greedy is None or not self.config.extra_lag:
            return choice
        seen, remembered = self.experience.newest(state.experience)
        model = state.learner.model
        q = model(seen.parts, remembered).q
        agrees = model.actions.are_among_the_best(q, choice.action, seen.mask)
        return choice._replace(is_greedy=choice.is_greedy & agrees)

    def begin(self, state: State, observation: Observation) -> State:
        """Start an episode in every environment, truncating those that are open."""
        no = jnp.zeros(self.config.num_envs, bool)
        reset = TimeStep(
            outcome=observation,
            reward=no.astype(jnp.float32),
            terminal=no,
            last=no,
            idle=~no,
            observation=observation,
        )
        no_choice = self.first_actor().choice
        experience = self.experience.add(state.experience, no_choice, self._for_learning(reset))
        return state._replace(experience=experience, tally=state.tally.restarted())

    def store(self, state: State, choice: Choice, timestep: TimeStep) -> State:
        seen = self._for_learning(timestep)
        return state._replace(
            learner=self.learner.observe(state.learner, seen),
            experience=self.experience.add(state.experience, choice, seen),
            tally=state.tally.after_step(timestep),
        )

    def learn(self, state: State, step: Array) -> State:
        """The rounds of updates that fell due as the count rose to `step`."""
        done, due = self._last_round(step - self.config.num_envs), self._last_round(step)
        return lax.fori_loop(done + 1, due + 1, self._round, state)

    def _last_round(self, step: Array | int) -> Array:
        return schedules.last_round(step, self.config.train_freq, self.config.learning_starts)

    def _for_learning(self, timestep: TimeStep) -> TimeStep:
        """The step with images at the size that the network sees, and rewards clipped."""
        outcome, observation = (
            x._replace(parts=shrunk(x.parts, self._seen.parts))
            for x in (timestep.outcome, timestep.observation)
        )
        reward = clipped(timestep.reward, self.config)
        return timestep._replace(outcome=outcome, reward=reward, observation=observation)

    def _round(self, number: Array, state: State) -> State:
        config = self.config
        round_ = schedules.Round(
            number * config.train_freq, config.train_freq, config.learning_starts
        )
        state = state._replace(
            learner=self.learner.before_round(state.learner, round_),
            experience=self.experience.before_round(state.experience, round_),
        )

        def update(state: State, planned: Any) -> tuple[State, None]:
            return self.update(state, round_.step, planned), None

        if config.extra_updates_until:
            multiple = schedules.update_multiple(round_.step, config.extra_updates_until)
            count = multiple * config.updates_per_round
            return lax.fori_loop(0, count, lambda _, state: update(state, None)[0], state)
        return lax.scan(update, state, self.plan_round(state), config.updates_per_round)[0]

    def plan_round(self, state: State) -> Any:
        key = side_key(_update_key(state), _PLANNING)
        lambda_returns = functools.partial(self.learner.lambda_returns, state.learner)
        return self.experience.plan_round(state.experience, key, lambda_returns)

    def update(self, state: State, step: Array, planned: Any) -> State:
        key = _update_key(state)
        sequences, places = self.experience.sample(state.experience, key, step, planned)
        learning_key = side_key(key, _LEARNING)
        learner, summary = self.learner.learn(state.learner, sequences, step, learning_key)
        experience = state.experience
        if summary.renewed.is_greedy is not None:  # or XLA copies the flags that were just read
            experience, summary = lax.optimization_barrier((experience, summary))
        experience = self.experience.after_update(
            experience, places, summary.td_errors, summary.renewed
        )
        tally = state.tally.after_update(summary, step)
        return state._replace(learner=learner, experience=experience, tally=tally)


def _update_key(state: State) -> Array:
    return fast_key_for(state.seed, Purpose.SAMPLING, state.tally.updates)


def clipped(rewards: HostOrDevice, config: Config) -> HostOrDevice:
    """Rewards as the learner sees them."""
    return rewards.clip(-1, 1) if config.clip_rewards else rewards


@functools.lru_cache(maxsize=16)
def shared_algorithm(*arguments: Any) -> Algorithm:
    """One object for equal arguments, so that its compiled code is reused."""
    device.make_room_for_code()
    return Algorithm(*arguments)
