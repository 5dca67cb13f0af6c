"""A GRU between the torso and the streams (Cho et al. 2014), fed the previous action too."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array, HostOrDevice, Layout
from dqv.networks.kernels.linear import linear, transposed_product
from dqv.networks.layers import initial_weights
from dqv.settings import Config

_GATES = 3  # reset, keep, and the new content
_LONGEST_FIRST_HOLD = 64  # steps


class Memory(NamedTuple):
    """What a policy carries from step to step. All zeros at the start of an episode."""

    hidden: Array  # (batch, GRUs, units)
    action: Array  # (batch, dimensions): the previous one, as `remembered` gives it

    @classmethod
    def unpacked(cls, rows: Array, grus: int, units: int) -> Memory:
        hidden, action = jnp.split(rows, [grus * units], axis=1)
        return cls(hidden.reshape(len(rows), grus, units), action)

    @classmethod
    def after(cls, hidden: Array, action: Array) -> Memory:
        return cls(hidden, remembered(action.reshape(len(action), -1)))

    def packed(self) -> Array:
        """One row of floats for each environment, as it is stored and as users hold it."""
        return jnp.concatenate([self.hidden.reshape(len(self.hidden), -1), self.action], axis=1)


def remembered(action: Array) -> Array:
    """Its indices plus 1, so that zeros stand for no action."""
    return action.astype(jnp.float32) + 1


def memory_width(layout: Layout, config: Config) -> int:
    """Of a packed memory."""
    grus = 2 if config.network == "separate" else 1
    return grus * config.memory_size + len(layout.action_dimensions or [layout.num_actions])


class Gru(eqx.Module):
    input_weight: Array
    hidden_weight: Array
    bias: HostOrDevice
    dimensions: tuple[int, ...] = eqx.field(static=True)  # the choices in each of an action's

    def __init__(self, features: int, units: int, layout: Layout, rng: np.random.Generator) -> None:
        self.dimensions = layout.action_dimensions or (layout.num_actions,)
        inputs, outputs = features + layout.num_actions, _GATES * units
        self.input_weight, _ = initial_weights((outputs, inputs), inputs, outputs, rng)
        self.hidden_weight, _ = initial_weights((outputs, units), units, outputs, rng)
        # Units begin by holding their content for different times (Tallec and Ollivier 2018).
        keep = np.linspace(0, np.log(_LONGEST_FIRST_HOLD), units)
        self.bias = np.concatenate([np.zeros(units), keep, np.zeros(units)]).astype(np.float32)

    @property
    def units(self) -> int:
        return self.hidden_weight.shape[1]

    def __call__(self, features: Array, previous_action: Array, hidden: Array) -> Array:
        """The hidden state after each step. The first two have the shape (time, batch, ...)."""
        choices = [
            previous_action[..., dimension, None] == np.arange(1, count + 1, dtype=np.float32)
            for dimension, count in enumerate(self.dimensions)
        ]
        inputs = jnp.concatenate([features, *choices], axis=-1, dtype=jnp.float32)
        drive = linear(inputs.reshape(-1, inputs.shape[-1]), self.input_weight) + self.bias
        drive = drive.reshape(*inputs.shape[:2], -1)
        if len(drive) == 1:
            return _next_hidden(hidden, drive[0], hidden @ self.hidden_weight.T)[None]
        return _unrolled(self.hidden_weight, hidden, drive)


def _next_hidden(hidden: Array, drive: Array, feedback: Array) -> Array:
    reset_drive, keep_drive, content_drive = jnp.split(drive, _GATES, axis=1)
    reset_feedback, keep_feedback, content_feedback = jnp.split(feedback, _GATES, axis=1)
    reset = jax.nn.sigmoid(reset_drive + reset_feedback)
    keep = jax.nn.sigmoid(keep_drive + keep_feedback)
    return keep * hidden + (1 - keep) * jnp.tanh(content_drive + reset * content_feedback)


@jax.custom_vjp
def _unrolled(weight: Array, first: Array, drive: Array) -> Array:
    return _forward(weight, first, drive)[0]


def _forward(weight: Array, first: Array, drive: Array) -> tuple[Array, tuple[Array, ...]]:
    transposed = lax.optimization_barrier(weight.T)

    def one_step(before: Array, drive: Array) -> tuple[Array, tuple[Array, Array]]:
        feedback = before @ transposed
        after = _next_hidden(before, drive, feedback)
        return after, (after, feedback)

    after, feedback = lax.scan(one_step, first, drive)[1]
    return after, (weight, jnp.concatenate([first[None], after[:-1]]), drive, feedback)


def _backward(saved: tuple[Array, ...], slopes: Array) -> tuple[Array, Array, Array]:
    """Left to itself, JAX would sum the weight's gradient from a small product at every step."""
    weight, before, drive, feedback = saved

    def one_step_back(from_later: Array, step: tuple[Array, ...]) -> tuple[Array, tuple]:
        slope, *arguments = step
        by_hidden, by_drive, by_feedback = jax.vjp(_next_hidden, *arguments)[1](slope + from_later)
        return by_hidden + by_feedback @ weight, (by_drive, by_feedback)

    by_first, (by_drive, by_feedback) = lax.scan(
        one_step_back, jnp.zeros_like(before[0]), (slopes, before, drive, feedback), reverse=True
    )
    before, by_feedback = (x.reshape(-1, x.shape[-1]) for x in (before, by_feedback))
    return transposed_product(before, by_feedback).T, by_first, by_drive


_unrolled.defvjp(_forward, _backward)
