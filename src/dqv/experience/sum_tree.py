"""A wide sum tree: draws a leaf in proportion to its mass, in logarithmic time.

A parent is always summed afresh from its children, never adjusted, so sums cannot drift.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from dqv.core.types import Array

FAN_OUT = 32
Tree = tuple[Array, ...]  # levels of the shape (nodes, FAN_OUT), leaves first


def build(masses: Array) -> Tree:
    levels = []
    while not levels or len(masses) > 1:
        nodes = math.ceil(len(masses) / FAN_OUT)
        levels.append(jnp.pad(masses, (0, nodes * FAN_OUT - len(masses))).reshape(nodes, FAN_OUT))
        masses = levels[-1].sum(axis=1)
    return tuple(levels)


def assign(tree: Tree, leaves: Array, masses: Array) -> Tree:
    """Set the masses of `leaves`. A negative leaf is skipped."""
    levels, index = [], leaves
    for level in tree:
        node, child = index // FAN_OUT, index % FAN_OUT
        level = level.at[node, child].set(masses, mode="drop", wrap_negative_indices=False)
        levels.append(level)
        index, masses = node, level[node].sum(axis=1)
    return tuple(levels)


def draw(tree: Tree, fractions: Array, fine_fractions: Array) -> tuple[Array, Array]:
    """The leaves at `fractions` of the total mass, and their masses.

    float32 cannot address a million leaves evenly, so the last level uses `fine_fractions`.
    """
    children = np.arange(FAN_OUT)
    up_to = np.triu(np.ones((FAN_OUT, FAN_OUT), np.float32))
    node = jnp.zeros(len(fractions), jnp.int32)
    for depth, level in enumerate(reversed(tree), start=1):
        masses = level[node]
        ends = jnp.matmul(masses, up_to, precision=lax.Precision.HIGHEST)
        finest = depth == len(tree) and depth > 1
        point = (fine_fractions if finest else fractions) * ends[:, -1]
        # Whatever the rounding, this picks a child that has mass.
        reached = (masses > 0) & (ends - masses <= point[:, None])
        last_reached = jnp.where(reached, children, -1).max(axis=1)
        child = jnp.where(last_reached < 0, jnp.argmax(masses > 0, axis=1), last_reached)
        rows = np.arange(len(node))
        mass = masses[rows, child]
        fractions = (point - ends[rows, child] + mass) / mass
        node = node * FAN_OUT + child
    return node, mass
