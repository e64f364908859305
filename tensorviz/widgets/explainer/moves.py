"""What is said about an op that only moves elements: where they go, and whether they are copied."""

from math import prod

from tensorviz.core.sources.text import count_text
from tensorviz.ops.families import Assignment, Indexing, Movement, Reshape, Shape, Transpose
from tensorviz.tracing.model import Value
from tensorviz.widgets.explainer.colours import axis_colours
from tensorviz.widgets.explainer.panel import Panel
from tensorviz.widgets.explainer.scene import Scene

__all__ = ["memory_notes", "movement_rule"]


def movement_rule(family: Movement, scene: Scene, result: Panel) -> str:
    """Give the shape rule, and colour the axes of a transpose."""
    source = scene.parts[0][1][0]
    if isinstance(family, Reshape):
        fastest = "last" if family.order == "C" else "first"
        count = prod(family.shape)
        return (
            f"the same {count_text(count, 'element')} in the same order, "
            f"counted with the {fastest} axis fastest."
        )
    if isinstance(family, Transpose) and source.shape == family.shapes[0]:
        source.styles = axis_colours(len(source.shape))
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


def memory_notes(scene: Scene) -> list[str]:
    """Say whether the result is a view, if the framework tells."""
    result = scene.step.outputs[scene.output]
    if result.strides is None or not result.shape or not scene.step.inputs:
        return []
    for label, value in zip(scene.labels, scene.step.inputs, strict=True):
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
