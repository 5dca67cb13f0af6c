"""One seed's checkpoints.

A checkpoint is one file, step-N.safetensors, which appears only when all that it needs is on disk.
Large arrays go beside it in blocks named by their hash. So they never pass through memory whole,
and the part of a replay that has not changed is not written again.
"""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xxhash
from jax import lax

from dqv.core import device
from dqv.core.errors import UsageError
from dqv.core.types import Array
from dqv.runs import migrations
from dqv.runs.files import PARTIAL, damaged, read_arrays, read_facts, write_arrays, write_atomically
from dqv.runs.stored_names import NOT_STORED, leaf_names, stored_leaves
from dqv.settings import Config

BLOCK_BYTES = 16 * 2**20
_KIND = "dqv checkpoint"

Position = tuple[int, ...]  # of one seed in arrays mapped over seeds; empty if they are not


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        files = self.folder.glob("step-*.safetensors")
        numbers = [file.stem.removeprefix("step-") for file in files]
        return sorted(int(number) for number in numbers if number.isdigit())

    def facts(self, step: int) -> dict[str, Any]:
        return read_facts(self._file(step), _KIND)

    def save(self, step: int, tree: Any, position: Position, facts: dict[str, Any]) -> None:
        self.folder.mkdir(exist_ok=True)
        arrays, blocks, shapes = {}, {}, {}
        for name, leaf in stored_leaves(tree).items():
            leaf = jax.random.key_data(leaf) if _is_key(leaf) else leaf
            shape = shapes[name] = leaf.shape[len(position) :]
            if math.prod(shape) * leaf.dtype.itemsize <= BLOCK_BYTES:
                arrays[name] = np.asarray(leaf)[position]
                continue
            rows = max(1, BLOCK_BYTES // (math.prod(shape[1:]) * leaf.dtype.itemsize))
            starts = [min(start, shape[0] - rows) for start in range(0, shape[0], rows)]
            blocks[name] = [
                (start, self._save_block(np.asarray(_rows(leaf, (*position, start), rows))))
                for start in starts
            ]
        write_arrays(self._file(step), _KIND, arrays, {**facts, "blocks": blocks, "shapes": shapes})

    def restore(
        self, step: int, tree: Any, position: Position, config: Config
    ) -> tuple[Any, dict[str, Any]]:
        """`tree` with this checkpoint at `position`, and its facts. Drop `tree`: it is reused."""
        arrays, facts = read_arrays(self._file(step), _KIND)
        names, leaves = leaf_names(tree), []
        stored = [name for name in names if name is not NOT_STORED]
        arrays, facts = migrations.checkpoint(arrays, facts, stored, config)
        for name, original in zip(names, jax.tree.leaves(tree), strict=True):
            if name is NOT_STORED or name in facts.get("left_fresh", ()):
                leaves.append(original)
                continue
            leaf = jax.random.key_data(original) if _is_key(original) else original
            if facts["shapes"].get(name) != list(leaf.shape[len(position) :]):
                raise UsageError(
                    f"the checkpoint in {self.folder} does not fit this run at {name}. Resume with "
                    "the environment and torso that it was made with."
                )
            if name in arrays:
                leaf = (
                    _with_rows(leaf, position, arrays[name])
                    if position
                    else device.placed_like(leaf, arrays[name])
                )
            for start, digest in facts["blocks"].get(name, ()):
                block = self._load_block(digest, leaf.dtype).reshape(-1, *facts["shapes"][name][1:])
                leaf = _with_rows(leaf, (*position, start), block).block_until_ready()
            if _is_key(original):
                leaf = jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(original))
            leaves.append(leaf)
        return jax.tree.structure(tree).unflatten(leaves), facts

    def verify(self, step: int) -> None:
        for blocks in read_arrays(self._file(step), _KIND)[1]["blocks"].values():
            for _, digest in blocks:
                self._load_block(digest, np.dtype(np.uint8))

    def keep_only(self, step: int | None) -> None:
        """Delete the other checkpoints, and whatever an interrupted write left."""
        for other in set(self.steps()) - {step}:
            self._file(other).unlink()
        lists = [] if step is None else self.facts(step)["blocks"].values()
        needed = {digest for blocks in lists for _, digest in blocks}
        for file in [*self.folder.glob("*.block"), *self.folder.glob(f".*{PARTIAL}")]:
            if file.stem not in needed:
                file.unlink()

    def _file(self, step: int) -> Path:
        return self.folder / f"step-{step}.safetensors"

    def _save_block(self, block: np.ndarray) -> str:
        data = np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
        digest = xxhash.xxh3_128_hexdigest(data)
        if not (file := self.folder / f"{digest}.block").exists():
            write_atomically(file, data)
        return digest

    def _load_block(self, digest: str, dtype: np.dtype) -> np.ndarray:
        file = self.folder / Path(f"{digest}.block").name
        data = file.read_bytes() if file.exists() else b""
        if xxhash.xxh3_128_hexdigest(data) != digest:
            raise damaged(file, "it is missing or does not match its checksum")
        return np.frombuffer(data, dtype)


def resume_steps(stores: Mapping[int, Checkpoints]) -> list[int | None]:
    """For each seed, its last checkpoint that the seeds mapped with it also reached."""
    steps = {seed: store.steps() for seed, store in stores.items()}

    def is_complete(seed: int, step: int) -> bool:
        partners = set(stores[seed].facts(step)["seeds"]) & set(steps)
        return all(max(steps[partner], default=-1) >= step for partner in partners)

    return [
        next((step for step in reversed(steps[seed]) if is_complete(seed, step)), None)
        for seed in stores
    ]


def _is_key(leaf: Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


@functools.partial(jax.jit, static_argnums=2)
def _rows(array: Array, start: Position, count: int) -> Array:
    rest = array.shape[len(start) :]
    sizes = (*[1] * (len(start) - 1), count, *rest)
    return lax.dynamic_slice(array, (*start, *[0] * len(rest)), sizes)


@functools.partial(jax.jit, donate_argnums=0)
def _with_rows(array: Array, start: Position, values: Array) -> Array:
    values = values.reshape((1,) * (array.ndim - values.ndim) + values.shape)
    return lax.dynamic_update_slice(array, values, (*start, *[0] * (array.ndim - len(start))))
