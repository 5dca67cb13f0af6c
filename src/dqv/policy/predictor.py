"""The policy, called from Python with observations in the user's own form."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from dqv.core import device
from dqv.core.errors import UsageError
from dqv.core.types import Array, HostOrDevice, Observation
from dqv.envs.contract import checked_mask
from dqv.envs.spaces import Spaces
from dqv.networks import Model
from dqv.policy import acting, memory, user_input
from dqv.policy.exploration import Exploration, draws_per_step
from dqv.settings import Config
from dqv.settings.schema import DISTRIBUTIONS

_LARGEST_BATCH = 1024


class _Situation(NamedTuple):
    """Every array has a row for each environment."""

    stack: memory.Stack
    memory: HostOrDevice
    mask: HostOrDevice


class Predictor:
    def __init__(self, model: Model, spaces: Spaces, config: Config) -> None:
        self._spaces, self._stack_size = spaces, config.frame_stack
        self._config, self._action = config, _acting_with(config.exploration_final_eps)
        self._draws_per_step = draws_per_step(model.actions)
        # A flat list crosses into compiled code sooner than a tree of modules.
        self._weights, self._structure = jax.tree.flatten(device.placed(model))

    def q_values(self, *given: Any) -> np.ndarray:
        """`given` is, here and below, the observation, state, episode_start and action_masks."""
        situation, is_batch, _ = self._situation(*given)
        q = self._ask(_q, [situation])
        return q if is_batch else q[0]

    def state_value(self, *given: Any) -> np.ndarray:
        situation, is_batch, _ = self._situation(*given)
        value = self._ask(_state_value, [situation])
        return value if is_batch else value[0, ...]

    def quantiles(self, levels: Any, *given: Any) -> np.ndarray:
        if not self._config.learns_distributions:
            raise UsageError(
                f"this agent's values are {self._config.values}, which learn only the mean of the "
                f"return. Train one whose values are {' or '.join(DISTRIBUTIONS)}."
            )
        levels = user_input.as_levels(levels)
        rising, places = np.unique(levels, return_inverse=True)
        situation, is_batch, _ = self._situation(*given)
        quantiles = self._ask(_quantiles, [situation], rising)[..., places.reshape(levels.shape)]
        return quantiles if is_batch else quantiles[0]

    def predict(self, explorer: np.random.Generator | None, *given: Any) -> tuple[np.ndarray, Any]:
        """The state is the memory. Where frames come singly, it is a tuple that has them first."""
        situation, is_batch, has_stacked = self._situation(*given)
        shape = len(situation.stack[0]), self._draws_per_step
        draws = None if explorer is None else explorer.random(shape, np.float32)
        indices, state = self._ask(self._action, [situation, draws])
        if has_stacked:
            state = situation.stack if state is None else (*situation.stack, state)
        actions = self._spaces.actions.values(indices)
        return (actions if is_batch else actions[0]), state

    def _situation(
        self, observation: Any, state: Any, episode_start: Any, action_masks: Any
    ) -> tuple[_Situation, bool, bool]:
        """Also whether a batch was given, and whether its frames had to be stacked."""
        frames, layout = self._single_frames(observation, episode_start), self._spaces.layout
        if frames is None:
            stack, is_batch = user_input.as_stacks(self._spaces, observation, self._stack_size)
        else:
            stack, is_batch = frames, np.ndim(episode_start) > 0
        size = len(stack.parts[0])
        remembered = memory.empty_memory(layout, size, self._config)
        if frames is not None or remembered is not None:
            earlier = () if frames is None else memory.empty_stack(layout, size, self._stack_size)
            earlier, remembered = user_input.as_state(state, earlier, remembered)
            begins = user_input.as_flags(episode_start, size)
            if remembered is not None:
                remembered = np.where(begins[:, None], 0, remembered)
            if frames is not None:
                stack = frames._replace(parts=jax.device_get(_push(earlier, frames.parts, begins)))
        situation = _Situation(stack.parts, remembered, self._mask(stack, action_masks))
        return situation, is_batch, frames is not None

    def _single_frames(self, observation: Any, episode_start: Any) -> Observation | None:
        """They come with `episode_start`, as Stable-Baselines3's evaluate_policy sends them."""
        if self._stack_size == 1 or episode_start is None:
            return None
        return user_input.as_frames(self._spaces, observation, np.shape(episode_start))

    def _mask(self, stack: Observation, action_masks: Any) -> np.ndarray | None:
        if action_masks is None:
            return stack.mask
        shape = len(stack.parts[0]), self._spaces.layout.num_actions
        given = np.broadcast_to(
            checked_mask(action_masks, [shape, shape[1:]], "action_masks"), shape
        )
        return self._spaces.actions.legal(given if stack.mask is None else given & stack.mask)

    def _ask(self, question: Callable, batch: list[Any], *more: Any) -> Any:
        """`question(model, *batch, *more)`. Every array in `batch` has a row for each stack."""
        size = len(batch[0].stack[0])
        if size > _LARGEST_BATCH:
            pieces = [
                jax.tree.map(lambda x, first=first: x[first : first + _LARGEST_BATCH], batch)
                for first in range(0, size, _LARGEST_BATCH)
            ]
            answers = [self._ask(question, piece, *more) for piece in pieces]
            return jax.tree.map(lambda *by_piece: np.concatenate(by_piece), *answers)
        # Padding to a few sizes spares a compile for every new size of batch.
        if spare := (1 << (size - 1).bit_length()) - size:
            batch = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), batch)
        answer = _answer(question, self._structure, self._weights, *batch, *more)
        return jax.tree.map(lambda x: np.array(x)[:size], answer)


_push = jax.jit(memory.push)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _answer(question: Callable, structure: Any, weights: list[Array], *arguments: Any) -> Any:
    return question(structure.unflatten(weights), *arguments)


def _q(model: Model, situation: _Situation) -> Array:
    return acting.q_values(model, *situation)


def _quantiles(model: Model, situation: _Situation, levels: Array) -> Array:
    stack, remembered, mask = situation
    return model.quantiles(model.features(stack, remembered), levels, mask)


def _state_value(model: Model, situation: _Situation) -> Array:
    return acting.decide(model, *situation, None).values.v_or_max_q


@functools.cache
def _acting_with(epsilon: float) -> Callable:
    def action(model: Model, situation: _Situation, draws: Array | None) -> tuple[Array, Any]:
        exploration = None if draws is None else Exploration(epsilon, draws)
        decision = acting.decide(model, *situation, exploration)
        return decision.action, decision.memory

    return action
