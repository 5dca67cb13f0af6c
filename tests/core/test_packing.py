import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dqv.core.packing import Packing

LEAVES = arrays(
    st.sampled_from(["float32", "int32", "uint32", "uint8", "bool"]),
    st.sampled_from([(), (1,), (3, 2), (100, 100)]),
)


@settings(max_examples=12)
@given(st.lists(LEAVES, max_size=4))
def test_a_tree_crosses_both_ways_bit_for_bit(leaves):
    tree = {"awkward": np.array([np.nan, -0.0, 1e-42], np.float32), "rest": leaves}
    packing = Packing(tree)
    packed = jax.jit(lambda x: packing.pack(packing.unpack(x)))(packing.pack_on_host(tree))
    back = packing.unpack(jax.device_get(packed))
    assert jax.tree.structure(back) == jax.tree.structure(tree)
    for a, b in zip(jax.tree.leaves(back), jax.tree.leaves(tree), strict=True):
        assert (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
