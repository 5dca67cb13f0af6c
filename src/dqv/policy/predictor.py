"""The policy, called from Python with observations in the user's own form."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dqv.core import device
from dqv.core.errors import UsageError
from dqv.core.types import Array, Observation
from dqv.envs.contract import checked_mask
from dqv.envs.spaces import Spaces
from dqv.networks import Model
from dqv.policy import acting, memory, user_input
from dqv.policy.exploration import Exploration, draws_per_step
from dqv.settings import Config
from dqv.settings.schema import DISTRIBUTIONS

_LARGEST_BATCH = 1024


class Predictor:
    def __init__(self, model: Model, spaces: Spaces, config: Config) -> None:
        self._spaces, self._stack_size = spaces, config.frame_stack
        self._config, self._action = config, _acting_with(config.exploration_final_eps)
        self._draws_per_step = draws_per_step(model.actions)
        # A flat list crosses into compiled code sooner than a tree of modules.
        self._weights, self._structure = jax.tree.flatten(device.placed(model))

    def q_values(self, observation: Any, action_masks: Any) -> np.ndarray:
        stack, is_batch = user_input.as_stacks(self._spaces, observation, self._stack_size)
        q = self._ask(_q, [stack.parts, self._mask(stack, action_masks)])
        return q if is_batch else q[0]

    def state_value(self, observation: Any, action_masks: Any) -> np.ndarray:
        stack, is_batch = user_input.as_stacks(self._spaces, observation, self._stack_size)
        value = self._ask(_state_value, [stack.parts, self._mask(stack, action_masks)])
        return value if is_batch else value[0, ...]

    def quantiles(self, observation: Any, levels: Any, action_masks: Any) -> np.ndarray:
        if not self._config.learns_distributions:
            raise UsageError(
                f"this agent's values are {self._config.values}, which learn only the mean of the "
                f"return. Train one whose values are {' or '.join(DISTRIBUTIONS)}."
            )
        levels = user_input.as_levels(levels)
        rising, places = np.unique(levels, return_inverse=True)
        stack, is_batch = user_input.as_stacks(self._spaces, observation, self._stack_size)
        batch = [stack.parts, self._mask(stack, action_masks)]
        quantiles = self._ask(_quantiles, batch, rising)[..., places.reshape(levels.shape)]
        return quantiles if is_batch else quantiles[0]

    def predict(
        self,
        observation: Any,
        state: Any,
        episode_start: Any,
        action_masks: Any,
        explorer: np.random.Generator | None,
    ) -> tuple[np.ndarray, Any]:
        if stack := self._pushed(observation, state, episode_start):
            state, is_batch = stack.parts, np.ndim(episode_start) > 0
        else:
            stack, is_batch = user_input.as_stacks(self._spaces, observation, self._stack_size)
        shape = len(stack.parts[0]), self._draws_per_step
        draws = None if explorer is None else explorer.random(shape, np.float32)
        batch = [stack.parts, self._mask(stack, action_masks), draws]
        indices = self._ask(self._action, batch)
        actions = self._spaces.actions.values(indices)
        return (actions if is_batch else actions[0]), state

    def _pushed(self, observation: Any, stack: Any, episode_start: Any) -> Observation | None:
        """From single frames with `episode_start`, as Stable-Baselines3's evaluate_policy sends."""
        if self._stack_size == 1 or episode_start is None:
            return None
        begins = np.asarray(episode_start, bool)
        if (frames := user_input.as_frames(self._spaces, observation, begins.shape)) is None:
            return None
        if stack is None:
            stack = memory.empty_stack(self._spaces.layout, begins.size, self._stack_size)
        return Observation(
            jax.device_get(_push(stack, frames.parts, begins.reshape(-1))), frames.mask
        )

    def _mask(self, stack: Observation, action_masks: Any) -> np.ndarray | None:
        if action_masks is None:
            return stack.mask
        shape = len(stack.parts[0]), self._spaces.layout.num_actions
        given = np.broadcast_to(
            checked_mask(action_masks, [shape, shape[1:]], "action_masks"), shape
        )
        return self._spaces.actions.legal(given if stack.mask is None else given & stack.mask)

    def _ask(self, question: Callable, batch: list[Any], *more: Any) -> np.ndarray:
        """`question(model, *batch, *more)`. Every array in `batch` has a row for each stack."""
        size = len(batch[0][0])
        if size > _LARGEST_BATCH:
            pieces = [
                jax.tree.map(lambda x, first=first: x[first : first + _LARGEST_BATCH], batch)
                for first in range(0, size, _LARGEST_BATCH)
            ]
            return np.concatenate([self._ask(question, piece, *more) for piece in pieces])
        # Padding to a few sizes spares a compile for every new size of batch.
        if spare := (1 << (size - 1).bit_length()) - size:
            batch = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), batch)
        answer = _answer(question, self._structure, self._weights, *batch, *more)
        return np.array(answer)[:size]


_push = jax.jit(memory.push)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _answer(question: Callable, structure: Any, weights: list[Array], *arguments: Any) -> Array:
    return question(structure.unflatten(weights), *arguments)


def _q(model: Model, stack: memory.Stack, mask: Array | None) -> Array:
    q, actions = model(stack).q, model.actions
    return actions.whole_values(q, actions.greedy(actions.legal_only(q, mask)))


def _quantiles(model: Model, stack: memory.Stack, mask: Array | None, levels: Array) -> Array:
    return model.quantiles(stack, levels, mask)


def _state_value(model: Model, stack: memory.Stack, mask: Array | None) -> Array:
    return acting.decide(model, stack, mask, None).values.v_or_max_q


@functools.cache
def _acting_with(epsilon: float) -> Callable:
    def action(model: Model, stack: memory.Stack, mask: Array | None, draws: Array | None) -> Array:
        exploration = None if draws is None else Exploration(epsilon, draws)
        return acting.decide(model, stack, mask, exploration).action

    return action
