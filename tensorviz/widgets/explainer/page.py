"""A scene with all that is said about it, as text and as the page takes it."""

from collections.abc import Iterable
from functools import cached_property
from itertools import zip_longest
from math import isfinite, isnan, prod

from tensorviz.core.errors import BadIndexError
from tensorviz.ops.call import Indices
from tensorviz.tracing.analysis.broadcasts import accidental_broadcast
from tensorviz.tracing.analysis.diagnosis import diagnose
from tensorviz.tracing.model import Step, StepKind
from tensorviz.tracing.model.values import worst
from tensorviz.widgets.code.excerpt import excerpt_of
from tensorviz.widgets.explainer.layout import Staging, stage
from tensorviz.widgets.explainer.mistakes import stage_mistake
from tensorviz.widgets.explainer.panel import Window, unflatten
from tensorviz.widgets.explainer.provenance import Provenance
from tensorviz.widgets.explainer.scene import MOST_PANELS, Reading, Scene
from tensorviz.widgets.explainer.spans import index_text, plain
from tensorviz.widgets.render.wire import Json

__all__ = ["Page"]

_NOT_KEPT = "The trace did not keep all of this step's numbers. A larger `memory=` keeps more."


class Page:
    """One result of one step, staged."""

    def __init__(self, provenance: Provenance, step: Step, output: int = 0) -> None:
        self.scene = scene = Scene(provenance, step, output)
        self.warning = (
            accidental_broadcast(provenance.steps, step) if step.phase == "forward" else None
        )
        if step.kind is StepKind.EVICTED:
            self.staging = Staging("this step was not kept. A larger `memory=` keeps more.")
        else:
            self.staging = stage(scene) if scene.result else stage_mistake(scene)
            if scene.result and any(panel.values is None for panel in scene.panels):
                self.staging.notes.append(_NOT_KEPT)
            elif scene.readable and step.inputs and (birth := self._birth(provenance)):
                self.staging.notes.insert(0, birth)

        if len(scene.inputs) > MOST_PANELS:
            self.staging.notes.append(
                f"Only {MOST_PANELS} of {len(scene.inputs)} operands are drawn."
            )

    @property
    def joints(self) -> list[str]:
        """The sign after each input panel. The last leads to the result."""
        scene = self.scene
        count = len(scene.inputs)
        if scene.signs:
            return [*scene.signs, "="]
        return [""] * (count - 1) + [f"{scene.verb} →"] * (count > 0)

    @cached_property
    def cost(self) -> int:
        """How many elements are read to let the page answer without a kernel."""
        result = self.scene.result
        return prod(result.shape) if result and self.scene.small else 0

    def _birth(self, provenance: Provenance) -> str | None:
        """Say why the step made a NaN or an Inf, if none of that kind went in."""
        scene = self.scene
        value, given = scene.step.outputs[scene.output], worst(scene.step.inputs)
        nan = isnan(value.peak)
        if value.finite or scene.copies or (isnan(given) if nan else not isfinite(given)):
            return None
        index = unflatten(scene.example(), value.shape)
        cause = diagnose(provenance.steps, scene.step, index, scene.output).cause
        return f"{'A NaN' if nan else 'An Inf'} is born here. {cause}"

    def sentence(self) -> str:
        """Give the shape rule in plain text."""
        return ": ".join(filter(None, [plain(self.staging.shapes), self.staging.rule]))

    def question(self, predict: str, flat: int | None) -> str:
        """Ask for the shape of the result, or for one of its elements."""
        result = self.scene.result
        assert result
        if predict == "value" and flat is not None:
            return f"What is {index_text(result.label, unflatten(flat, result.shape))}?"
        return f"What is the shape of {result.label}?"

    def focus(self, flat: int) -> tuple[Reading, list[Window | None]]:
        """Read an element of the result, and place each panel's window where it matters."""
        assert self.scene.result
        reading = self.scene.read(flat)
        centres = [
            int(found[min(len(found) // 2, 3)]) if len(found) else 0 for found in reading.sources
        ]
        return reading, self.windows([*centres, flat])

    def windows(self, centres: Iterable[int] = ()) -> list[Window | None]:
        """Give each panel's window. Operands beyond the first few are not drawn."""
        omitted = range(MOST_PANELS, len(self.scene.inputs))
        panels = enumerate(zip_longest(self.scene.panels, centres))
        return [
            None if n in omitted else panel.window(centre or 0) for n, (panel, centre) in panels
        ]

    def point(self, panel: int, flat: int) -> Json:
        """Answer for an element of any panel, with windows that show the answer."""
        scene = self.scene
        if not (scene.readable and scene.result and 0 <= flat < prod(scene.panels[panel].shape)):
            raise BadIndexError(f"There is no element {flat} to read in this step.")
        if panel == len(scene.inputs):
            reading, windows = self.focus(flat)
            answer: Json = {"reading": _reading(reading, windows)}
        else:
            fed = scene.fed(panel, flat)
            window = scene.result.window(int(fed[0]) if len(fed) else 0)
            windows = [*(None for _ in scene.inputs), window]
            answer = {"fed": _visible(fed, windows[-1]), "count": len(fed)}
        return {**answer, "windows": [window and window.payload() for window in windows]}

    def payload(self, offline: bool = False, brief: bool = False) -> Json:
        """Give the page as `static/explainer/scene.js` takes it.

        A small scene includes every element's formula, unless it is `brief`. A large one includes
        one formula or, for use `offline`, those of its window.
        """
        scene, staging, step = self.scene, self.staging, self.scene.step
        example, readings = None, {}
        whole = scene.small and scene.readable and not brief
        if scene.readable:
            example = scene.example()
            first, windows = self.focus(example)
            readings[example] = _reading(first, None if scene.small else windows)
            if (whole or offline) and windows[-1]:
                for flat in set(windows[-1].flats.tolist()) - {example}:
                    readings[flat] = _reading(scene.read(flat), None if scene.small else windows)
        else:
            windows = self.windows()
        panels = [
            panel.payload(window) for panel, window in zip(scene.panels, windows, strict=True)
        ]
        aside = staging.aside
        return {
            "number": None if step.hidden else step.number,
            "op": step.op,
            "backward": step.phase == "backward",
            "excerpt": excerpt_of(step.location, before=2, after=0).payload(),
            "inputs": panels[: len(scene.inputs)],
            "result": panels[-1] if scene.result else None,
            "aside": aside and aside.payload(aside.window()),
            "drawn": MOST_PANELS,
            "joints": self.joints,
            "moves": scene.copies,
            "whole": whole,
            "large": not scene.small,
            "shapes": staging.shapes,
            "rule": staging.rule,
            "notes": staging.notes,
            "table": staging.table,
            "warning": self.warning,
            "example": example,
            "questions": scene.result
            and {ask: self.question(ask, example) for ask in ("shape", "value")},
            "readings": readings,
        }


def _reading(reading: Reading, windows: list[Window | None] | None) -> Json:
    """Of a large tensor's sources, only those in its window are worth sending."""
    if windows is None:
        sources = [found.tolist() for found in reading.sources]
    else:
        sources = [_visible(*pair) for pair in zip(reading.sources, windows, strict=False)]
    return {**reading._asdict(), "sources": sources}


def _visible(flats: Indices, window: Window | None) -> list[int]:
    return window.flats[window.holds(flats)].tolist() if window else []
