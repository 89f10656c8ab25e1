"""A tree of arrays as a flat mapping with names such as `agent/networks/actor/weights/0/bias`, and back."""

from collections.abc import Mapping
from typing import Any, Protocol, Self, runtime_checkable

import jax
import numpy as np

from upslope.common.arrays import Tree
from upslope.errors import UpslopeError
from upslope.storage.names import STORED_NAMES


@runtime_checkable
class Packed(Protocol):
    """Arrays that are kept as one for speed, and stored apart under their own names."""

    def unpacked(self) -> Tree: ...

    def repacked(self, arrays: Tree) -> Self: ...


@runtime_checkable
class Buffer(Protocol):
    """Arrays whose first axis fills up. Only the filled rows are stored, so a resumed run may have a longer one."""

    def trimmed(self) -> Self: ...


def named_arrays(tree: Tree, name: str = "") -> dict[str, Any]:
    """The arrays of a tree in NumPy, by their stored names below `name`."""
    if _is_array(tree):
        return {name: tree}
    if isinstance(tree, Packed):
        return named_arrays(tree.unpacked(), name)
    if isinstance(tree, Buffer):
        tree = tree.trimmed()
    arrays: dict[str, Any] = {}
    for child_name, child in _children(tree, name)[0]:
        arrays |= named_arrays(child, child_name)
    return arrays


def restore(template: Tree, arrays: Mapping[str, Any], name: str = "", in_buffer: bool = False) -> Tree:
    """The inverse of `named_arrays`: a tree like `template`, holding `arrays`."""
    if _is_array(template):
        return _restore_array(template, np.asarray(arrays.get(name)), name, in_buffer)
    if isinstance(template, Packed):
        return template.repacked(restore(template.unpacked(), arrays, name))
    children, structure = _children(template, name)
    in_buffer = in_buffer or isinstance(template, Buffer)
    return structure.unflatten([restore(child, arrays, child_name, in_buffer) for child_name, child in children])


def _is_array(tree: Tree) -> bool:
    return isinstance(tree, np.ndarray | np.generic | jax.Array)


def _children(tree: Tree, name: str) -> tuple[list[tuple[str, Tree]], Any]:
    """One level of a tree: each child with its full name, and the structure that joins them."""
    children, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    if jax.tree_util.all_leaves([tree]):
        raise UpslopeError(f"A state may hold only arrays, but its {name} is a {type(tree).__name__}.")
    names = STORED_NAMES.get(type(tree)) or [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    full_names = ["/".join(filter(None, (name, own))) for own in names]
    return list(zip(full_names, (child for _, child in children), strict=True)), structure


def _restore_array(template: Any, stored: Any, name: str, in_buffer: bool) -> Any:
    if stored.dtype != template.dtype or stored.ndim != template.ndim:
        raise UpslopeError(f"The checkpoint does not fit this run: it lacks {name}.")
    if stored.shape == template.shape:
        return stored
    if not in_buffer or stored.shape[1:] != template.shape[1:]:
        raise UpslopeError(f"The checkpoint does not fit this run: {name} has another shape.")
    resized = np.zeros(template.shape, template.dtype)
    resized[: len(stored)] = stored[: len(resized)]
    return resized
