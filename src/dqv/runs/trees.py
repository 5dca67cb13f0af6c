"""Names for the arrays in a tree. They are part of the stored format."""

from typing import Any

import jax


def named_leaves(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
