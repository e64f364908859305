"""The picture that each family of ops gets, and its sentence on the shape rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from itertools import dropwhile
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorviz.ops import picks
from tensorviz.ops.families import (
    Contraction,
    Elementwise,
    Movement,
    Reduction,
    Reversed,
    Scan,
    Scatter,
    Shape,
    Windows,
)
from tensorviz.tracing.model import Value
from tensorviz.widgets.explainer.colours import (
    axis_colours,
    inherited_colours,
    lane_colours,
    moved,
    position_colours,
)
from tensorviz.widgets.explainer.moves import memory_notes, movement_rule
from tensorviz.widgets.explainer.panel import Panel, fits
from tensorviz.widgets.explainer.scene import Scene, einsum_spec
from tensorviz.widgets.explainer.spans import Line, Span, shape_spans

__all__ = ["Staging", "alignment", "operand_shapes", "stage"]

_ALONG = "series-3"
_LANE_NOTES = {
    "softmax": "Each lane {along} becomes positive numbers that add up to 1.",
    "log_softmax": "Each lane {along} becomes the logarithms of numbers that add up to 1.",
    "normalize": "Each lane {along} is rescaled by its own statistics.",
    "batch_norm": "Each channel is rescaled by its statistics over the batch.",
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


class _Slide(NamedTuple):
    """A window along one axis, which takes `places` positions."""

    length: int
    places: int
    size: int
    stride: int
    low: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def pads(self) -> tuple[int, int]:
        """Padding that no window reaches is not in the rule, so assume that it is symmetric."""
        if self.fitting(2 * self.low) == self.places:
            return self.low, self.low
        end = (self.places - 1) * self.stride + self.reach
        return self.low, max(end - self.length - self.low, 0)

    def fitting(self, padding: int) -> int:
        return (self.length + padding - self.reach) // self.stride + 1


def stage(scene: Scene) -> Staging:
    """Colour, stretch and pad a scene's panels as its family asks, and describe it."""
    assert scene.result
    staging = _stage(scene.family, scene, scene.result)
    given, result = operand_shapes(scene), scene.result
    staging.shapes = [*given, " → " if given else "", *shape_spans(result.shape, result.styles)]
    if scene.step.phase == "backward":
        staging.notes.append(
            "A backward step: it is one part of the chain rule for the marked code."
        )
    return staging


def operand_shapes(scene: Scene) -> Line:
    """Write the shapes that went in, with the op's signs between them."""
    shown = [panel for panel in scene.inputs if panel.key or panel.shape or scene.signs]
    line: Line = []
    for sign, panel in zip(["", *(scene.signs or [""] * 3)], shown, strict=False):
        line += [
            f" {sign} " if sign else ", " * bool(line),
            *shape_spans(panel.shape, panel.styles),
        ]
    return [*line, ", …"] if len(shown) > 4 else line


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
    if scene.lanes is not None:
        return _mixing(scene.lanes, scene, result)
    if scene.copies:
        return Staging("no number changes: the elements are laid along new or longer axes.")
    if scene.relation is None:
        return Staging(f"`{scene.step.op}` has no rule here, so any element may feed any other.")
    return Staging(f"point at an element to see what `{scene.verb}` made it from.")


@_stage.register
def _broadcasting(family: Elementwise, scene: Scene, result: Panel) -> Staging:
    tensors = [panel for panel in scene.inputs if panel.shape and scene.broadcasts(panel)]
    stretched = [panel for panel in tensors if panel.shape != result.shape]
    memory = memory_notes(scene) if scene.copies else []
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
        if scene.small and 0 not in result.shape:
            panel.stretch = result.shape
        own = [axis - extra for axis in axes if axis >= extra]
        along = [f"its {_axes(own, panel)}"] if own else []
        if new := len(axes) - len(own):
            along.append("a new axis" if new == 1 else f"{new} new axes")
        if along:
            clauses.append(f"`{panel.label}` is repeated along {_listed(along)}")
    repeats = f". {', and '.join(clauses)}" if clauses else ""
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
    if source.fills:
        result.fills = lane_colours(prod(kept))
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
        if source.names:
            pairs = enumerate(source.names)
            staging.aside.names = [
                n for a, n in pairs if not (family.keepdims and a in family.axes)
            ]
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


def _mixing(axes: Shape, scene: Scene, result: Panel) -> Staging:
    source = _main(scene, scene.family.shapes[0]) if scene.family else None
    if source is None or not axes:
        return Staging("each element depends on a whole group of others.")
    _colour_lanes(source, axes, scene)
    if result.shape == source.shape:
        result.fills, result.styles = source.fills, source.styles
    along = f"along {_axes(axes, source)}"
    note = _LANE_NOTES.get(scene.means) if scene.output == 0 else None
    notes = [note.format(along=along)] if note else []
    return Staging(f"each element depends on its whole lane {along}.", notes)


@_stage.register
def _contracting(family: Contraction, scene: Scene, result: Panel) -> Staging:
    order = [*family.result[-2:], *family.summed, *family.result[:-2]]
    colours = dict(zip(order, axis_colours(len(order)), strict=True))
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
    notes = [] if spelt or not direct else [f"As an einsum, this is `{einsum_spec(family)}`."]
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
            slots[0].fills = inherited_colours(scene.provenance.steps, slots[0].tensor)
        else:
            for number, panel in enumerate(slots):
                panel.fills = position_colours(panel.shape, number, len(slots))
        result.fills = moved(family, [panel.fills or [] for panel in slots])
    return Staging(movement_rule(family, scene, result), memory_notes(scene))


@_stage.register
def _sliding(family: Windows, scene: Scene, result: Panel) -> Staging:
    count = len(family.size)
    settings = zip(family.size, family.stride, family.padding, family.dilation, strict=True)
    slides = [
        _Slide(length, places, *setting)
        for length, places, setting in zip(
            family.shapes[0][-count:], family.shape[-count:], settings, strict=True
        )
    ]
    # JAX gives the batch and channel axes a window too, of one element.
    moving = (
        list(dropwhile(lambda slide: slide[1:] == (slide.length, 1, 1, 0, 1), slides)) or slides
    )
    rule = f"a window of {'×'.join(str(slide.size) for slide in moving)} slides over the input"
    if set(family.spread) != {1}:
        return Staging(f"{rule}, which is first spread out by {_setting(family.spread)}.")
    source = scene.parts[0][1][0]
    if scene.parts[0][0] is family and scene.small and min(family.padding) >= 0:
        pads = [(0, 0)] * (len(source.shape) - count) + [slide.pads for slide in slides]
        if fits(replace(source, pads=pads).drawn):
            source.pads, source.pad_label = pads, "" if picks(scene.step.name) else "0"
    sums = dict.fromkeys(
        f"({s.length} + {sum(s.pads)} − {s.reach}) // {s.stride} + 1 = {s.places}"
        for s in moving
        if s.fitting(sum(s.pads)) == s.places
    )
    fit = "Along an axis, (length + padding − span) // stride + 1 windows fit"
    notes = [f"{fit}: {_listed([*sums])}."] if sums else []
    if family.mixes_channels and family.shapes[0][-count - 1] > family.groups:
        notes.append("Each output channel has its own kernel, and sums over the input channels.")
    if family.flipped:
        notes.append("As in any true convolution, the kernel is read backwards.")
    padding = [_setting(slide.pads, "{} before and {} after") for slide in moving]
    return Staging(
        f"{rule}, with stride {_setting([slide.stride for slide in moving])}, padding "
        f"{_setting(padding)} and dilation {_setting([slide.dilation for slide in moving])}.",
        notes,
    )


@_stage.register
def _reversing(family: Reversed, scene: Scene, result: Panel) -> Staging:
    return Staging("each element gathers the gradient of all that it fed on the way forward.")


@_stage.register
def _scattering(family: Scatter, scene: Scene, result: Panel) -> Staging:
    return Staging("each element goes where its index says, and those that meet are combined.")


def _main(scene: Scene, shape: Shape) -> Panel | None:
    """Give the first operand, unless the rule reshapes it first."""
    panel = scene.parts[0][1][0]
    return panel if panel.shape == shape else None


def _colour_lanes(panel: Panel, axes: Sequence[int], scene: Scene) -> None:
    panel.styles = [_ALONG if axis in axes else "" for axis in range(len(panel.shape))]
    kept = Reduction(panel.shape, axes, keepdims=True).shape
    if scene.small and prod(kept) > 1:
        colours = np.reshape(lane_colours(prod(kept)), kept)
        panel.fills = np.broadcast_to(colours, panel.shape).ravel().tolist()


def _axes(axes: Sequence[int], panel: Panel) -> str:
    names = [
        f"{axis} ({panel.names[axis]})" if panel.names and panel.names[axis] else axis
        for axis in axes
    ]
    return f"{'axis' if len(axes) == 1 else 'axes'} {_listed(names)}"


def _listed(items: Sequence[Any]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _setting(values: Sequence[Any], pattern: str = "") -> str:
    """Write one value for each axis or side, or just the one that they share."""
    if len(set(values)) == 1:
        return str(values[0])
    return pattern.format(*values) or f"({', '.join(map(str, values))})"
