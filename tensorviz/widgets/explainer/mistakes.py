"""Why an op refused its operands' shapes, and a change that has been checked to work."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core.sources.text import count_text
from tensorviz.ops.arguments import loaded
from tensorviz.ops.families import Contraction, Shape
from tensorviz.tracing.model import Step
from tensorviz.widgets.explainer.layout import Staging, alignment, operand_shapes
from tensorviz.widgets.explainer.panel import Panel
from tensorviz.widgets.explainer.scene import Scene

__all__ = ["stage_mistake"]

Axis = tuple[int, int]
"""An operand's position, and one of its axes."""


class Clash(NamedTuple):
    """Two axes that the op needs to agree, or none if the ranks are at fault."""

    axes: tuple[Axis, ...]
    reason: str


Rule = Callable[[Sequence[Shape]], Shape | Clash]

_BROADCASTING = frozenset({"where", "clip", "isclose", "masked_fill", "lerp"})
_MOST_OPERANDS = 8
_MOST_FIXES = 2


def stage_mistake(scene: Scene) -> Staging:
    """Mark the axes that clash in a step that raised, and suggest a fix."""
    panels = scene.inputs
    rule = _rule(scene) if len(panels) <= _MOST_OPERANDS else None
    broadcasts = rule is _broadcast
    if rule and _writes(scene.step):
        rule = partial(_in_place, rule)
    clash = rule([panel.shape for panel in panels]) if rule else None
    if scene.means == "reshape" and panels:
        staging = _miscount(scene, panels[0])
    elif rule and isinstance(clash, Clash):
        for number, panel in enumerate(panels):
            axes = range(len(panel.shape))
            panel.styles = ["clash" if (number, axis) in clash.axes else "" for axis in axes]
        sides = [
            f"axis {axis} of `{panels[n].label}` has length {panels[n].shape[axis]}"
            for n, axis in clash.axes
        ]
        staging = Staging(f"{', but '.join(sides)}. {clash.reason}" if sides else clash.reason)
        staging.table = alignment(panels) if broadcasts else []
        staging.notes = _fixes(scene, rule, broadcasts) or [
            "No transpose or new axis makes these fit. Check the lines that made them."
        ]
    else:
        staging = None
    staging = staging or Staging("this op raised an error. The traceback says why.")
    staging.shapes = operand_shapes(scene)
    return staging


def _rule(scene: Scene) -> Rule | None:
    """Give the shape rule of an op that raised, which has no relation to read it from."""
    step, count = scene.step, len(scene.inputs)
    spec = next((argument for argument in step.args if isinstance(argument, str)), None)
    if count < 2:
        return None
    if spec and "einsum" in step.op:
        return partial(_contract, partial(Contraction, spec))
    if step.op == "tensordot" and count == 2:
        return partial(_tensordot, step.kwargs.get("axes", (*step.args, 2)[2]))
    if step.op in ("matmul", "mm", "bmm", "mv") or (
        step.op == "dot" and all(0 < len(panel.shape) <= 2 for panel in scene.inputs)
    ):
        return _matmul if count == 2 else None
    if step.op in ("addmm", "addmv", "baddbmm") and count == 3:
        return _after_bias
    if step.op in ("concatenate", "concat", "cat", "vstack", "hstack", "stack"):
        keywords = [step.kwargs[key] for key in ("axis", "dim", "dimension") if key in step.kwargs]
        axis = [*step.args[1:], *keywords, 0][0]
        return partial(_join, step.op, axis) if type(axis) is int else None
    if step.op == "setitem":
        return partial(_assign, loaded(step.args[1], step.inputs)) if step.inputs[0].ndim else None
    ufunc = getattr(np, scene.means, None)
    if (isinstance(ufunc, np.ufunc) and not ufunc.signature) or scene.means in _BROADCASTING:
        return _broadcast
    return None


def _writes(step: Step) -> bool:
    """Tell whether an op puts its result into its first operand."""
    augmented = re.match(r"[^=(]*[-+*/%&|^]=", step.source)
    return bool(augmented) or step.op == "setitem" or step.op.endswith("_")


def _broadcast(shapes: Sequence[Shape]) -> Shape | Clash:
    for (i, a), (j, b) in combinations(enumerate(shapes), 2):
        for back in range(1, min(len(a), len(b)) + 1):
            if a[-back] != b[-back] and 1 not in (a[-back], b[-back]):
                return Clash(
                    ((i, len(a) - back), (j, len(b) - back)),
                    "Shapes line up on the right, where lengths must be equal or 1.",
                )
    return np.broadcast_shapes(*shapes)


def _in_place(rule: Rule, shapes: Sequence[Shape]) -> Shape | Clash:
    result = rule(shapes)
    if isinstance(result, Clash) or result == shapes[0]:
        return result
    return Clash((), f"the result has shape {result}, so it cannot be written in place.")


def _assign(key: Any, shapes: Sequence[Shape]) -> Shape | Clash:
    try:
        region = np.broadcast_to(0, shapes[0])[key].shape
    except IndexError:
        return shapes[0]  # The key is at fault, and the traceback says how.
    if _broadcast([region, shapes[-1]]) in (
        region,
        (1,) * (len(shapes[-1]) - len(region)) + region,
    ):
        return shapes[0]
    return Clash((), f"the places written to have shape {region}, which {shapes[-1]} cannot fill.")


def _after_bias(shapes: Sequence[Shape]) -> Shape | Clash:
    """A linear layer is one op: a bias, and then the two factors."""
    result = _matmul(shapes[1:])
    if isinstance(result, Clash):
        return result._replace(axes=tuple((number + 1, axis) for number, axis in result.axes))
    if _broadcast([shapes[0], result]) != result:
        return Clash((), f"the product has shape {result}, which {shapes[0]} cannot be added to.")
    return result


def _matmul(shapes: Sequence[Shape]) -> Shape | Clash:
    if not all(shapes):
        return Clash((), "a matrix product takes no scalars. Multiply with `*`.")
    return _contract(lambda pair: Contraction.matmul(*pair), shapes, exact=True)


def _tensordot(axes: Any, shapes: Sequence[Shape]) -> Shape | Clash:
    def make(pair: Sequence[Shape]) -> Contraction:
        paired = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
        return Contraction.tensordot(
            pair[0], pair[1], *(np.ravel(side).tolist() for side in paired)
        )

    return _contract(make, shapes, exact=True)


def _contract(
    make: Callable[[Sequence[Shape]], Contraction], shapes: Sequence[Shape], exact: bool = False
) -> Shape | Clash:
    """Unless `exact`, even a summed axis of length 1 broadcasts, as in einsum."""
    try:
        family = make(shapes)
    except (ValueError, TypeError, IndexError, KeyError):
        return Clash((), "the axes that the op names are not those that the operands have.")
    seen: dict[Any, tuple[Axis, int]] = {}
    for number, (labels, shape) in enumerate(zip(family.labels, shapes, strict=True)):
        for axis, (label, size) in enumerate(zip(labels, shape, strict=True)):
            summed = label not in family.result
            if size == 1 and not (exact and summed):
                continue
            first, length = seen.setdefault(label, ((number, axis), size))
            if length != size:
                role = "are multiplied term by term" if summed else "run side by side"
                return Clash((first, (number, axis)), f"They {role}, so they must be equal.")
    return family.shape


def _join(op: str, axis: int, shapes: Sequence[Shape]) -> Shape | Clash:
    first = shapes[0]
    axis = int(len(first) > 1) if op == "hstack" else axis
    if op == "vstack" and min(map(len, shapes)) < 2:
        # A vector counts as a row, so its axes are not those that are drawn.
        result = _join(op, axis, [(1, 1, *shape)[-max(len(shape), 2) :] for shape in shapes])
        rows = Clash((), "the rows that are stacked must have one length.")
        return rows if isinstance(result, Clash) else result
    if any(len(shape) != len(first) for shape in shapes):
        return Clash((), "operands that are joined must have the same number of axes.")
    if not -len(first) - (op == "stack") <= axis < len(first) + (op == "stack"):
        return Clash((), f"the operands have no axis {axis}.")
    along = None if op == "stack" else axis % len(first)
    for number, shape in enumerate(shapes):
        for other, size in enumerate(shape):
            if other != along and size != first[other]:
                free = "No axis" if along is None else f"Only axis {along}, where they join,"
                return Clash(((0, other), (number, other)), f"{free} may differ.")
    if along is None:
        return tuple(np.insert(first, axis % (len(first) + 1), len(shapes)).astype(int).tolist())
    return (*first[:along], sum(shape[along] for shape in shapes), *first[along + 1 :])


def _fixes(scene: Scene, rule: Rule, broadcasts: bool) -> list[str]:
    """Try small changes to one operand at a time, and keep those that the rule accepts."""
    shapes = [panel.shape for panel in scene.inputs]
    ranks = set(map(len, shapes))
    rank = max(ranks) + (broadcasts and len(ranks) == 1)
    found = []
    for number in reversed(range(_writes(scene.step), len(shapes))):
        for suffix, shape in _changes(shapes[number], rank):
            result = rule([*shapes[:number], shape, *shapes[number + 1 :]])
            if not isinstance(result, Clash):
                found.append((prod(result), number, suffix, shape, result))
    # An outer product always fits, so prefer a fix whose result is no larger than an operand.
    largest = max(map(prod, shapes))
    modest = [fix for fix in found if fix[0] <= largest or not broadcasts]
    return [
        f"Try {_rewrite(scene, number, suffix)}: with shape {shape} it fits, and gives {result}."
        for _, number, suffix, shape, result in (modest or found)[:_MOST_FIXES]
    ]


def _changes(shape: Shape, rank: int) -> Iterator[tuple[str, Shape]]:
    if len(shape) >= 2:
        yield ".T" if len(shape) == 2 else ".mT", (*shape[:-2], shape[-1], shape[-2])
    missing = rank - len(shape)
    for kept in range(len(shape), -1, -1) if shape and missing else ():
        key = ", ".join([":"] * kept + ["None"] * missing)
        yield f"[{key}]", (*shape[:kept], *[1] * missing, *shape[kept:])
    if shape[-1:] == (1,):
        yield "[..., 0]", shape[:-1]


def _rewrite(scene: Scene, number: int, suffix: str) -> str:
    """Give the user's expression with the change made or, if that cannot be done, the change."""
    label = scene.inputs[number].label
    earlier = sum(panel.label == label for panel in scene.inputs[:number])
    try:
        tree = ast.parse(scene.step.source)
        nodes = [n for n in ast.walk(tree) if isinstance(n, ast.expr) and ast.unparse(n) == label]
        node, source = nodes[earlier], scene.step.source.encode()
    except (SyntaxError, IndexError):
        return f"`{suffix}` on `{label}`"
    atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    changed = f"{label if atom else f'({label})'}{suffix}".encode()
    return f"`{(source[: node.col_offset] + changed + source[node.end_col_offset :]).decode()}`"


def _miscount(scene: Scene, panel: Panel) -> Staging | None:
    given: Any = scene.step.args[1:] or (scene.step.kwargs.get("shape"),)
    wanted = tuple(given[0] if isinstance(given[0], tuple | list) else given)
    if not wanted or any(type(size) is not int for size in wanted) or wanted.count(-1) > 1:
        return None
    size, known = prod(panel.shape), prod(n for n in wanted if n != -1)
    if known <= 0 or (size % known == 0 if -1 in wanted else size == known):
        return None
    panel.styles = ["clash"] * len(panel.shape)
    holds = f"a multiple of {known}" if -1 in wanted else known
    elements = count_text(size, "element")
    staging = Staging(f"`{panel.label}` has {elements}, but shape {wanted} holds {holds}.")
    for axis in reversed(range(len(wanted))):
        rest = prod(wanted[:axis] + wanted[axis + 1 :])
        if rest > 0 and size % rest == 0 and not staging.notes:
            shape = (*wanted[:axis], size // rest, *wanted[axis + 1 :])
            staging.notes.append(f"Try the shape `{shape}`: it holds exactly {size}.")
    return staging
