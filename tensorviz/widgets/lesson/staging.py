"""The picture that each family of ops gets, and its sentence on the shape rule."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from math import prod
from typing import Any

import numpy as np

from tensorviz.ops.families import (
    Assignment,
    Contraction,
    Elementwise,
    Indexing,
    Lanes,
    Movement,
    Reduction,
    Reshape,
    Reversed,
    Scan,
    Scatter,
    Shape,
    Transpose,
    Windows,
)
from tensorviz.tracing.values import Value
from tensorviz.widgets.lesson.panel import Panel, fits
from tensorviz.widgets.lesson.scene import Scene
from tensorviz.widgets.lesson.spans import Line, Span, joined, shape_spans

__all__ = ["Staging", "alignment", "stage"]

_AXIS_COLOURS = ("series-0", "series-1", "series-3", "series-2", "alarm-ink", "warn-ink")
_ALONG = "series-3"
_DEEPEST_INHERITANCE = 8
_LANE_NOTES = {
    "softmax": "Each lane {along} becomes positive numbers that add up to 1.",
    "log_softmax": "Each lane {along} becomes the logarithms of numbers that add up to 1.",
    "normalize": "Each lane {along} is rescaled by its own statistics.",
}


@dataclass
class Staging:
    """What is said about a scene.

    Attributes
    ----------
    rule
        One sentence on the shape of the result.
    notes
        Further sentences, with `code` in backticks.
    table
        The operands' shapes, aligned on the right: a label and a row of lengths for each.
    aside
        The result as it would be with another option.
    """

    rule: str = ""
    notes: list[str] = field(default_factory=list)
    table: list[tuple[str, list[Span]]] = field(default_factory=list)
    aside: Panel | None = None
    shapes: Line = field(default_factory=list)


def stage(scene: Scene) -> Staging:
    """Colour, stretch and pad a scene's panels as its family asks, and describe it."""
    assert scene.result
    staging = _stage(scene.family, scene, scene.result)
    shown = [panel for panel in scene.inputs if panel.key or panel.shape or scene.notation.symbol]
    given = [shape_spans(panel.shape, panel.styles) for panel in shown[:4]]
    between = f" {scene.notation.symbol} " if scene.notation.symbol else ", "
    staging.shapes = [
        *joined(between, given + [["…"]] * (len(shown) > 4)),
        " → " if given else "",
        *shape_spans(scene.result.shape, scene.result.styles),
    ]
    if scene.step.phase == "backward":
        staging.notes.append(
            "This is a backward step: it carries the gradient back through the marked code."
        )
    return staging


def alignment(panels: Sequence[Panel]) -> list[tuple[str, list[Span]]]:
    """Line shapes up on the right, as broadcasting does."""
    rank = max(len(panel.shape) for panel in panels)
    table = []
    for panel in panels:
        sizes = zip(panel.shape, panel.styles or [""] * len(panel.shape), strict=True)
        missing = [Span("(1)", "muted")] * (rank - len(panel.shape))
        table.append((panel.label, missing + [Span(str(size), style) for size, style in sizes]))
    return table


@singledispatch
def _stage(family: object, scene: Scene, result: Panel) -> Staging:
    if not scene.inputs or (scene.wiring and not scene.parts):
        return Staging("a new tensor: no element of another goes into it.")
    if scene.relation is None:
        return Staging(f"`{scene.step.op}` has no rule here, so any element may feed any other.")
    return Staging(f"point at an element to see what `{scene.step.op}` made it from.")


@_stage.register
def _broadcasting(family: Elementwise, scene: Scene, result: Panel) -> Staging:
    tensors = [panel for panel in scene.inputs if panel.shape and scene.broadcasts(panel)]
    stretched = [panel for panel in tensors if panel.shape != result.shape]
    memory = _memory(scene) if scene.copies else []
    if not stretched:
        scalar = result.shape and any(not panel.shape for panel in scene.inputs)
        also = ", and a scalar meets them all" if scalar else ""
        return Staging(f"each element comes from those in the same place{also}.", memory)
    clauses = []
    for panel in stretched:
        extra = len(result.shape) - len(panel.shape)
        padded = (1,) * extra + panel.shape
        axes = [axis for axis, n in enumerate(padded) if n != result.shape[axis]]
        panel.styles = [_ALONG if axis in axes else "" for axis in range(extra, len(padded))]
        if scene.small and prod(result.shape):
            panel.stretch = result.shape
        if axes:
            clauses.append(f"`{panel.label}` is repeated along {_axes(axes, result)}")
    repeats = f", and {' and '.join(clauses)}" if clauses else ""
    if any(panel.stretch for panel in stretched) and clauses:
        memory.append("The faint cells are the repeats. They take no memory.")
    return Staging(f"shapes line up on the right{repeats}.", memory, alignment([*tensors, result]))


@_stage.register
def _reducing(family: Reduction, scene: Scene, result: Panel) -> Staging:
    source = _main(scene, family.shapes[0])
    if source is None or result.shape != family.shape or not family.axes:
        return Staging("several elements collapse into each one.")
    kept = Reduction(source.shape, family.axes, keepdims=True).shape
    other = Reduction(source.shape, family.axes, not family.keepdims).shape
    _colour_lanes(source, family.axes, scene)
    if source.fills and prod(result.shape) > 1:
        result.fills = _lane_colours(prod(kept))
    verb = "collapses" if len(family.axes) == 1 else "collapse"
    if family.keepdims:
        result.styles = source.styles
        rule = f"{verb} to length 1, so the result still broadcasts against `{source.label}`."
    else:
        rule = f"{verb} and {'is' if len(family.axes) == 1 else 'are'} gone."
    staging = Staging(f"{_axes(family.axes, source)} {rule}")
    word = "Without" if family.keepdims else "With"
    staging.notes.append(f"{word} `keepdims` the same numbers would have shape {other}.")
    if result.shape and other and scene.small and result.values is not None:
        staging.aside = result.reshaped(f"{word.lower()} keepdims", other)
        staging.aside.styles = () if family.keepdims else source.styles
    return staging


@_stage.register
def _scanning(family: Scan, scene: Scene, result: Panel) -> Staging:
    source, side = _main(scene, family.shape), "after" if family.reverse else "before"
    if source is None:
        return Staging(f"the tensor is flattened, and each element takes in all {side} it.")
    _colour_lanes(source, [family.axis], scene)
    result.fills, result.styles = source.fills, source.styles
    along = _axes([family.axis], source)
    return Staging(f"the shape stays, and along {along} each element takes in all {side} it.")


@_stage.register
def _mixing(family: Lanes, scene: Scene, result: Panel) -> Staging:
    source = _main(scene, family.shapes[0])
    if source is None or not family.axes:
        return Staging("each element depends on a whole group of others.")
    _colour_lanes(source, family.axes, scene)
    if result.shape == source.shape:
        result.fills, result.styles = source.fills, source.styles
    along = f"along {_axes(family.axes, source)}"
    note = _LANE_NOTES.get(scene.means) if scene.output == 0 else None
    notes = [note.format(along=along)] if note else []
    return Staging(f"each element depends on its whole lane {along}.", notes)


@_stage.register
def _contracting(family: Contraction, scene: Scene, result: Panel) -> Staging:
    order = [*family.result[-2:], *family.summed, *family.result[:-2]]
    colours = {label: _AXIS_COLOURS[i % len(_AXIS_COLOURS)] for i, label in enumerate(order)}
    panels = [*scene.parts[0][1], result]
    spelt = any(isinstance(argument, str) for argument in scene.step.args)
    direct = [panel.shape for panel in panels] == [*family.shapes, family.shape]
    for panel, labels in (
        zip(panels, [*family.labels, family.result], strict=True) if direct else ()
    ):
        panel.styles = [colours[label] for label in labels]
        if spelt and not any(panel.names):
            panel.names = list(map(str, labels))
    lengths = [family.sizes[label] for label in family.summed]
    notes = [] if spelt or not direct else [f"As an einsum, this is `{family.spec}`."]
    if len(scene.parts) > 1:
        notes.append(f"Then `{scene.parts[1][1][0].label}` is added.")
    if not lengths:
        return Staging("no axis is summed away, so each element is a single term.", notes)
    shared = "shared " * (len(family.shapes) > 1)
    if spelt:
        which = _listed([f"`{label}`" for label in family.summed])
        subject = f"axis {which} is" if len(lengths) == 1 else f"axes {which} are"
        return Staging(f"{subject} missing from the result, and so summed away.", notes)
    subject = "axis of length {} is" if len(lengths) == 1 else "axes of lengths {} are"
    return Staging(f"the {shared}{subject.format(_listed(lengths))} summed away.", notes)


@_stage.register
def _moving(family: Movement, scene: Scene, result: Panel) -> Staging:
    if not scene.copies:
        return Staging("each element is made from a few others.")
    if scene.small and scene.parts[0][0] is family:
        slots = scene.parts[0][1]
        if len(slots) == 1 and isinstance(slots[0].tensor, Value):
            slots[0].fills = _inherited_colours(scene, slots[0].tensor, _DEEPEST_INHERITANCE)
        else:
            for number, panel in enumerate(slots):
                panel.fills = _position_colours(panel.shape, number, len(slots))
        result.fills = _moved(family, [panel.fills or [] for panel in slots])
    return Staging(_movement_rule(family, scene, result), _memory(scene))


@_stage.register
def _sliding(family: Windows, scene: Scene, result: Panel) -> Staging:
    count = len(family.size)
    rule = f"a window of {'×'.join(map(str, family.size))} slides over the input"
    if set(family.spread) != {1}:
        return Staging(f"{rule}, which is first spread out by {_setting(family.spread)}.")
    settings = list(zip(family.size, family.stride, family.padding, family.dilation, strict=True))
    sides = list(zip(family.shapes[0][-count:], family.shape[-count:], settings, strict=True))
    pads, sums = [], []
    for length, places, (size, stride, low, dilation) in sides:
        reach = dilation * (size - 1) + 1
        high = max((places - 1) * stride + reach - length - low, 0)
        # Padding that no window reaches leaves no trace in the rule, but is usually symmetric.
        high = low if (length + 2 * low - reach) // stride + 1 == places and low > 0 else high
        pads.append((low, high))
        sums.append(f"({length} + {low + high} − {reach}) // {stride} + 1 = {places}")
    source = _main(scene, family.shapes[0])
    if source and scene.parts[0][0] is family and scene.small and min(family.padding) >= 0:
        padded = replace(source, pads=[(0, 0)] * (len(source.shape) - count) + pads)
        if fits(padded.drawn):
            source.pads, source.pad_label = padded.pads, "" if "max" in scene.means else "0"
    notes = [
        f"(length + padding − reach) // stride + 1 gives {_listed(list(dict.fromkeys(sums)))}."
    ]
    if family.mixes_channels and family.shapes[0][-count - 1] > family.groups:
        notes.append("Each output channel has its own kernel, and sums over the input channels.")
    if family.flipped:
        notes.append("As in any true convolution, the kernel is read backwards.")
    return Staging(
        f"{rule}, with stride {_setting(family.stride)}, padding {_setting(family.padding)} "
        f"and dilation {_setting(family.dilation)}.",
        notes,
    )


@_stage.register
def _reversing(family: Reversed, scene: Scene, result: Panel) -> Staging:
    return Staging("each element gathers the gradient of all that it fed on the way forward.")


@_stage.register
def _scattering(family: Scatter, scene: Scene, result: Panel) -> Staging:
    return Staging("each element goes where its index says, and those that meet are combined.")


def _movement_rule(family: Movement, scene: Scene, result: Panel) -> str:
    source = scene.parts[0][1][0]
    if isinstance(family, Reshape):
        fastest = "last" if family.order == "C" else "first"
        count = prod(family.shape)
        return (
            f"the same {count} elements in the same order, counted with the {fastest} axis fastest."
        )
    if isinstance(family, Transpose) and source.shape == family.shapes[0]:
        source.styles = [_AXIS_COLOURS[i % len(_AXIS_COLOURS)] for i in range(len(source.shape))]
        result.styles = [source.styles[axis] for axis in family.axes]
        return f"the axes are taken in the order {family.axes}."
    if isinstance(family, Indexing):
        if family.basic:
            return "an integer drops its axis, a slice keeps it, and `None` adds one of length 1."
        return "index arrays pick elements one by one, and give the result their own shape."
    if isinstance(family, Assignment):
        return "the chosen places are overwritten, and the shape stays."
    if scene.means == "concatenate":
        if all(len(shape) < len(result.shape) for shape in family.shapes):
            return "the operands are stacked along a new axis."
        return "the operands are joined along one axis, and must agree on all the others."
    if scene.means == "pad":
        return "a border is added, and the elements keep their order inside it."
    return "no number changes: each element is copied to its new place."


def _memory(scene: Scene) -> list[str]:
    """Say whether the result is a view, if the framework tells."""
    result = scene.step.outputs[scene.output]
    if result.strides is None or not result.shape or not scene.step.inputs:
        return []
    for label, value in zip(scene.notation.inputs, scene.step.inputs, strict=True):
        if value.strides is not None and value.buffer == result.buffer:
            if scene.means == "assign" and value is scene.step.inputs[0]:
                return [f"In place: `{label}` changes, and so does every view of it."]
            return [
                f"A view: it shares the memory of `{label}`. Strides, in elements: "
                f"{_strides(value)} → {_strides(result)}."
            ]
    return [f"A copy: it has memory of its own. Strides, in elements: {_strides(result)}."]


def _strides(value: Value) -> Shape:
    return tuple(stride // value.dtype.itemsize for stride in value.strides or ())


def _main(scene: Scene, shape: Shape) -> Panel | None:
    """Give the first operand, unless it is laid out anew before the family sees it."""
    panel = scene.parts[0][1][0]
    return panel if panel.shape == shape else None


def _colour_lanes(panel: Panel, axes: Sequence[int], scene: Scene) -> None:
    panel.styles = [_ALONG if axis in axes else "" for axis in range(len(panel.shape))]
    kept = Reduction(panel.shape, axes, keepdims=True).shape
    if scene.small and prod(kept) > 1:
        colours = np.reshape(_lane_colours(prod(kept)), kept)
        panel.fills = np.broadcast_to(colours, panel.shape).ravel().tolist()


def _lane_colours(count: int) -> list[str]:
    return [_colour(0.6 + 0.382 * lane, 0.88) for lane in range(count)]


def _position_colours(shape: Shape, slot: int = 0, slots: int = 1) -> list[str]:
    """Give each row a hue, which deepens along it. Each of several slots gets a band of hues."""
    columns = shape[-1] if shape else 1
    rows = prod(shape[:-1])
    if rows == 1 and slots == 1:
        return [_colour(0.6 + 0.8 * column / columns, 0.84) for column in range(columns)]
    band = 0.9 if slots == 1 else 0.25 / slots
    return [
        _colour(0.58 + slot / slots + band * row / rows, 0.93 - 0.2 * column / max(columns - 1, 1))
        for row in range(rows)
        for column in range(columns)
    ]


def _inherited_colours(scene: Scene, value: Value, depth: int) -> list[str]:
    """Let elements keep the colours that they had in the step before, if that only moved them."""
    maker = scene.lineage.steps.maker(value)
    if depth and maker and len(maker.inputs) == 1 and maker.inputs[0].size == value.size:
        parts = getattr(maker.known_relation(maker.outputs.index(value)), "parts", ())
        if len(parts) == 1 and isinstance(family := parts[0].relation, Movement):
            # A flat range has no rows to tell apart, so its first reshape starts afresh.
            if len(family.shapes) == 1 and maker.inputs[0].ndim > 1:
                return _moved(family, [_inherited_colours(scene, maker.inputs[0], depth - 1)])
    return _position_colours(value.shape)


def _moved(family: Movement, fills: Sequence[list[str]]) -> list[str]:
    palette = ["", *(colour for colours in fills for colour in colours)]
    return [palette[position] for position in family.positions.ravel().tolist()]


def _colour(hue: float, lightness: float) -> str:
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(hue % 1, lightness, 0.7)).hex()


def _axes(axes: Sequence[int], panel: Panel) -> str:
    names = [
        f"{axis} ({panel.names[axis]})" if panel.names and panel.names[axis] else axis
        for axis in axes
    ]
    return f"{'axis' if len(axes) == 1 else 'axes'} {_listed(names)}"


def _listed(items: Sequence[Any]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _setting(values: Shape) -> str:
    return str(values[0] if len(set(values)) == 1 else values)
