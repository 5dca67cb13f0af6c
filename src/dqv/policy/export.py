"""The greedy policy as an ONNX graph, with its encoding, scaling and masking inside."""

import dataclasses
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from dqv.core.errors import UsageError
from dqv.core.types import Array
from dqv.envs.leaves import Leaf, Words, flat_name
from dqv.envs.spaces import MASK, Spaces
from dqv.networks import Model
from dqv.networks.recurrent import memory_width
from dqv.networks.torsos import TORSOS
from dqv.policy import acting
from dqv.settings import Config

_BATCH = "batch"
_STATE, _OUTPUTS = "state", ("action", "q_values", "next_state")
_INSIDE = "dqv::"  # keeps the converted graph's names apart from the user's


class _Input(NamedTuple):
    name: str
    shape: tuple[int, ...]  # without the batch
    dtype: np.dtype
    has_remainder: bool = False  # beyond float32, which the network gets apart


def onnx_bytes(model: Model, spaces: Spaces, config: Config) -> bytes:
    if importlib.util.find_spec("jax2onnx") is None:
        raise UsageError('exporting needs dqv\'s extra `onnx`. Install it: pip install ".[onnx]".')
    from jax2onnx import to_onnx

    inputs = _inputs(spaces, config)
    in_float32 = dataclasses.replace(model, precision="float32")
    shapes = [x.shape for x in inputs] + [x.shape for x in inputs if x.has_remainder]
    # Traced first, so that the converter sees plain operations and none of our kernels' wrappers.
    traced = jax.make_jaxpr(_policy(in_float32, spaces, config, inputs))(
        *(np.zeros(shape, np.float32) for shape in shapes)
    )
    try:
        converted = to_onnx(
            jax.vmap(jax.extend.core.jaxpr_as_fun(traced)),
            [jax.ShapeDtypeStruct((_BATCH, *shape), np.float32) for shape in shapes],
            model_name="dqv",
        )
    except Exception as error:
        if config.torso in TORSOS:
            raise
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"jax2onnx cannot convert the torso {config.torso}: {cause}. Build it of other layers."
        ) from error
    return _with_interface(converted, inputs).SerializeToString()


def _inputs(spaces: Spaces, config: Config) -> list[_Input]:
    """The observation's leaves, then any mask beside them, and then any memory."""
    layout, stack = spaces.layout, (config.frame_stack,) if config.frame_stack > 1 else ()
    others = []
    if layout.masked and spaces.mask_leaf is None:
        others.append(_Input(MASK, (layout.num_actions,), np.dtype(bool)))
    if config.has_memory:
        others.append(_Input(_STATE, (memory_width(layout, config),), np.dtype(np.float32)))
    taken = {*_OUTPUTS, *(x.name for x in others)}

    def of_leaf(leaf: Leaf) -> _Input:
        name = flat_name(leaf.path)
        if name in taken or not isinstance(spaces.observation, gymnasium.spaces.Dict):
            name = flat_name(("observation", *leaf.path))
        flat: Any = (
            gymnasium.spaces.flatten_space(leaf.space) if isinstance(leaf, Words) else leaf.space
        )
        has_remainder = layout.has_remainder and leaf.is_wide
        return _Input(name, (*stack, *flat.shape), flat.dtype, has_remainder)

    return [*map(of_leaf, spaces.leaves), *others]


def _policy(model: Model, spaces: Spaces, config: Config, inputs: list[_Input]) -> Callable:
    """For one observation, from each input in float32, and after those their remainders."""
    leaf_count, names = len(spaces.leaves), [x.name for x in inputs]

    def as_frames(x: Array) -> Array:
        return x if config.frame_stack > 1 else x[None]

    def policy(*arrays: Array) -> list[Array]:
        others = dict(zip(names[leaf_count:], arrays[leaf_count:], strict=False))
        frames = spaces.encode([as_frames(x) for x in arrays[:leaf_count]], xp=jnp)
        parts = frames.parts
        if spaces.layout.has_remainder:
            remainders = iter(arrays[len(inputs) :])
            by_leaf = [
                as_frames(next(remainders) if x.has_remainder else jnp.zeros(x.shape))
                for x in inputs[:leaf_count]
            ]
            parts = (*parts[:-1], spaces.encode(by_leaf, xp=jnp).parts[-2])
        mask = None if frames.mask is None else frames.mask[-1:]
        if MASK in others:
            mask = spaces.actions.legal(others[MASK][None] != 0, jnp)
        stack = tuple(x[None] for x in parts)
        memory = others[_STATE][None] if config.has_memory else None
        decision = acting.decide(model, stack, memory, mask, None)
        q = acting.q_values(model, stack, memory, mask)
        outputs = spaces.actions.values(decision.action), q, decision.memory
        return [x[0] for x in jax.tree.leaves(outputs)]

    return policy


def _with_interface(converted: Any, inputs: list[_Input]) -> Any:
    """Gives the graph its names, and the environment's own dtypes, of which JAX lacks some."""
    from onnx import TensorProto, compose, helper

    converted = compose.add_prefix(converted, _INSIDE)
    graph, before, after = converted.graph, [], []
    inner = [x.name for x in graph.input]
    inner_remainders = iter(inner[len(inputs) :])

    def cast(source: str, target: str, kind: int) -> Any:
        return helper.make_node("Cast", [source], [target], to=kind)

    for given, rounded in zip(inputs, inner, strict=False):
        before.append(cast(given.name, rounded, TensorProto.FLOAT))
        if given.has_remainder:
            exact, near, lost = (f"{rounded}::{step}" for step in ("exact", "near", "lost"))
            before += [
                cast(given.name, exact, TensorProto.DOUBLE),
                cast(rounded, near, TensorProto.DOUBLE),
                helper.make_node("Sub", [exact, near], [lost]),
                cast(lost, next(inner_remainders), TensorProto.FLOAT),
            ]
    for output, name in zip(graph.output, _OUTPUTS, strict=False):
        kind = TensorProto.INT64 if name == "action" else TensorProto.FLOAT
        after.append(cast(output.name, name, kind))
        output.name, output.type.tensor_type.elem_type = name, kind

    nodes = [*before, *graph.node, *after]
    del graph.input[:], graph.node[:]
    graph.node.extend(nodes)
    _drop_unread_constants(graph)
    for x in inputs:
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(x.name, kind, [_BATCH, *x.shape]))
    return converted


def _drop_unread_constants(graph: Any) -> None:
    """onnxruntime would warn of each."""

    def names_read(graph: Any) -> Iterator[str]:
        for node in graph.node:
            yield from node.input
            for attribute in node.attribute:
                yield from names_read(attribute.g)

    read = set(names_read(graph))
    for constant in [x for x in graph.initializer if x.name not in read]:
        graph.initializer.remove(constant)
