"""Carries a tree into and out of compiled code in few arrays.

Each array in a call costs microseconds, whatever its size. So the small leaves share one array of
32-bit words, and the large ones, which would be slow to copy, follow it as they are.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dqv.core.types import HostOrDevice

_SMALL = 2**13  # elements

Packed = list[HostOrDevice]


class Packing:
    """For trees with the shapes and dtypes of `template`."""

    def __init__(self, template: Any) -> None:
        self._leaves, self._structure = jax.tree.flatten(template)
        self._large = [i for i, leaf in enumerate(self._leaves) if not _fits_in_words(leaf)]
        self._small = [
            (i, leaf.dtype if leaf.dtype.itemsize == 4 else np.dtype(np.int32))
            for i, leaf in enumerate(self._leaves)
            if _fits_in_words(leaf)
        ]
        self._bytes = sum(4 * self._leaves[i].size for i, _ in self._small)

    def pack(self, tree: Any) -> Packed:
        leaves = jax.tree.leaves(tree)
        words = [leaves[i].astype(word).view(np.int32).ravel() for i, word in self._small]
        return [jnp.concatenate(words), *(leaves[i] for i in self._large)]

    def pack_on_host(self, tree: Any) -> Packed:
        leaves = jax.tree.leaves(tree)
        words = b"".join([np.asarray(leaves[i], word).tobytes() for i, word in self._small])
        if len(words) != self._bytes:
            raise ValueError(f"expected {self._leaves}, but got {list(map(np.shape, leaves))}")
        return [np.frombuffer(words, np.int32), *[leaves[i] for i in self._large]]

    def unpack(self, packed: Packed) -> Any:
        words, *large = packed
        leaves = dict(zip(self._large, large, strict=True))
        ends = itertools.accumulate(self._leaves[i].size for i, _ in self._small)
        for (i, word), end in zip(self._small, ends, strict=True):
            leaf = self._leaves[i]
            flat = words[end - leaf.size : end].view(word)
            leaves[i] = flat.astype(leaf.dtype).reshape(leaf.shape)
        return self._structure.unflatten(leaves[i] for i in range(len(leaves)))


def _fits_in_words(leaf: Any) -> bool:
    return leaf.size <= _SMALL and (leaf.dtype.itemsize == 4 or leaf.dtype == bool)
