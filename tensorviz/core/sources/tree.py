"""Finding the tensors in a nested collection or a model."""

import argparse
import dataclasses
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tensorviz.core.errors import BadValueError
from tensorviz.core.sources.adapters import is_tensor

__all__ = ["MAX_DEPTH", "MAX_ITEMS", "is_collection", "leaves"]

MAX_DEPTH = 64
MAX_ITEMS = 200_000


def leaves(obj: Any, gradients: bool = True, others: bool = False) -> list[tuple[str, Any]]:
    """List the tensors in `obj`, each with a path such as `layers[0].weight`.

    It opens mappings, sequences, dataclasses, namespaces, JAX pytrees and PyTorch modules. A list
    of numbers is one tensor. A container that holds itself is opened once.

    Parameters
    ----------
    gradients
        Whether a PyTorch tensor inside a collection is followed by its gradient, if it has one.
    others
        Whether leaves that are not tensors are listed too.
    """
    found: list[tuple[str, Any]] = []
    enclosing: set[int] = set()
    visited = 0

    def visit(path: str, item: Any) -> None:
        nonlocal visited
        visited += 1
        if visited > MAX_ITEMS or len(enclosing) > MAX_DEPTH:
            raise BadValueError(
                f"Cannot list a collection of more than {MAX_ITEMS} items, or one nested more than "
                f"{MAX_DEPTH} deep. Pass a part of it."
            )
        if is_tensor(item):
            if hasattr(type(item), "__jax_array__"):  # Flax NNX wraps each weight.
                item = item.__jax_array__()
            found.append((path.removeprefix("."), item))
            if gradients and path and (gradient := _gradient(item)) is not None:
                found.append((f"{path}.grad".removeprefix("."), gradient))
        elif (children := _children(item)) is None:
            if others:
                found.append((path.removeprefix("."), item))
        elif id(item) not in enclosing:
            enclosing.add(id(item))
            for step, child in children:
                visit(path + step, child)
            enclosing.remove(id(item))

    visit("", obj)
    return found


def is_collection(obj: Any) -> bool:
    """Tell whether `obj` holds tensors by name. A plain list may be meant as one tensor."""
    return not (type(obj) in (list, tuple) or is_tensor(obj)) and _children(obj) is not None


def _gradient(tensor: Any) -> Any:
    """PyTorch warns when asked for the gradient of a tensor that does not keep one."""
    keeps_one = getattr(tensor, "is_leaf", False) or getattr(tensor, "retains_grad", False)
    return getattr(tensor, "grad", None) if keeps_one else None


def _children(item: Any) -> Iterable[tuple[str, Any]] | None:
    """Give each child with its step of the path, or None if `item` is not a container."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if isinstance(item, Mapping):
        return _named(item.items())
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return _named(zip(item._fields, item, strict=True))
    if isinstance(item, list | tuple | deque):
        return _named(enumerate(item))
    if torch and isinstance(item, torch.nn.Module):
        return _named([*item.named_parameters(), *item.named_buffers()])
    if (zarr := sys.modules.get("zarr")) and isinstance(item, zarr.Group):
        return _named(sorted(item.members(), key=lambda member: member[0]))
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        names = [field.name for field in dataclasses.fields(item)]
        return _named((name, getattr(item, name, None)) for name in names)
    if isinstance(item, types.SimpleNamespace | argparse.Namespace):
        return _named(vars(item).items())
    if jax and item is not None and not jax.tree_util.all_leaves([item]):
        entries, _ = jax.tree_util.tree_flatten_with_path(item, lambda node: node is not item)
        return [(jax.tree_util.keystr(path), child) for path, child in entries]
    return None


def _named(entries: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Any]]:
    for key, child in entries:
        yield f".{key}" if isinstance(key, str) else f"[{key!r}]", child
