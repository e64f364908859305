"""Shorthand that the ATen rules share."""

from collections.abc import Hashable, Sequence
from typing import Any

from tensorviz.ops import Operand, Site, Wiring
from tensorviz.ops.families import Composed, Family, Labelled, Reshape, Shape

__all__ = ["aten", "gradient_asked", "labelled", "name_of", "numbers"]

Labels = Sequence[Hashable]
# An argument, a label for each of its axes, and the shape to read it in if that is not its own.
Slot = tuple[Any, Labels] | tuple[Any, Labels, Shape]


def aten(names: str) -> list[str]:
    """Spell each op in its plain, in-place and `_foreach_` forms."""
    forms = ("aten.{}", "aten.{}_", "aten._foreach_{}", "aten._foreach_{}_")
    return [form.format(name) for name in names.split() for form in forms]


def name_of(site: Site) -> str:
    """Give the plain form of the op's name."""
    return site.call.op.removeprefix("aten.").removeprefix("_foreach_").removesuffix("_")


def numbers(*arguments: Any) -> list[Any]:
    """Keep the tensors and the numbers among some arguments."""
    return [x for x in arguments if isinstance(x, Operand) or type(x) in (int, float, complex)]


def gradient_asked(site: Site, mask: Sequence[bool]) -> int:
    """Tell which of a backward op's gradients this output is. Those not asked for are left out."""
    return [position for position, asked in enumerate(mask) if asked][site.output]


def labelled(site: Site, result: Labels, *slots: Slot, shape: Shape | None = None) -> Wiring:
    """Wire arguments whose elements feed those of the output that agree on every shared label.

    `shape` is the shape to read the output in. Arguments that are `None` are left out.
    """
    given = [slot for slot in slots if slot[0] is not None]
    own = [site.shape_of(slot[0]) for slot in given]
    read = [slot[2] if len(slot) == 3 else mine for slot, mine in zip(given, own, strict=True)]
    labels = [slot[1] for slot in given]
    shape = site.shape if shape is None else shape
    if [*map(len, labels), len(result)] != [*map(len, read), len(shape)]:
        raise ValueError("The labels do not fit the shapes.")
    family: Family = Labelled(labels, read, result, shape)
    if read != own or shape != site.shape:
        before = [None if a == b else Reshape(a, b) for a, b in zip(own, read, strict=True)]
        family = Composed(family, before, Reshape(shape, site.shape))
    return site.wire(family, *(slot[0] for slot in given))
